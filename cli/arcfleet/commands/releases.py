"""`arcfleet releases`, which asks conda-forge and needs no controller."""

import click

from arcfleet.output import format_option, print_json, print_table
from arcfleet_controller.pinning.releases import published
from arcfleet_controller.spec.addresses import LATEST, PREVIOUS
from arcfleet_proto.home import cache_dir


@click.command()
@click.option("--limit", type=click.IntRange(min=1), help="Only this many, from the newest.")
@format_option()
def releases(limit: int | None, format: str) -> None:
    """List the releases that `release:` can name, the newest first."""
    names = published(cache_dir() / "releases")[::-1][:limit]
    aliases = dict(zip(names, (LATEST, PREVIOUS), strict=False))
    if format == "json":
        print_json([{"release": name, "alias": aliases.get(name)} for name in names])
    else:
        print_table(("RELEASE", "ALIAS"), ((name, aliases.get(name, "")) for name in names))
