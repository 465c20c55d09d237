<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
<id>{{ id }}</id>
<title>{{ title }}</title>
<updated>{{ updated }}</updated>
<author><name>arcfleet</name></author>
<link rel="self" href="{{ path }}"/>
<link rel="alternate" type="text/html" href="{{ page }}"/>
{% for entry in entries %}
<entry>
<id>{{ entry.id }}</id>
<title>{{ entry.notice.title }}</title>
<updated>{{ entry.updated }}</updated>
<link rel="alternate" type="text/html" href="{{ entry.page }}"/>
{% for kind in entry.kinds %}
<category term="{{ kind }}"/>
{% endfor %}
<content type="xhtml"><div xmlns="http://www.w3.org/1999/xhtml">
{% for sentence in entry.notice.sentences %}
<p>{{ sentence.text }}{% if sentence.link %} <a href="{{ sentence.link }}">{{ sentence.link }}</a>{% endif %}{% if sentence.command %} <code>{{ sentence.command }}</code>{% endif %}</p>
{% endfor %}
</div></content>
</entry>
{% endfor %}
</feed>
