# A name and an Apprise address on each line.
maintainers: json://hooks.example.org/arcfleet
mail: "mailto://user:placeholder@example.org?to=list@example.org"
