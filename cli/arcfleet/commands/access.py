"""Who is in the fleet: `invite`, `login` and `revoke`."""

import click

from arcfleet.client import Client
from arcfleet.options import Duration
from arcfleet.output import format_option, note, print_json, print_table, print_text, when
from arcfleet_proto.invites import COMMAND_OF_ROLE
from arcfleet_proto.plain import plain
from arcfleet_proto.v1.control_pb2 import AccessList


@click.command(context_settings={"show_default": True})
@click.option("--name", default="", help="The newcomer's public name; several get numbers.")
@click.option(
    "--role", type=click.Choice(list(COMMAND_OF_ROLE), case_sensitive=False), default="rig"
)
@click.option(
    "--uses", type=click.IntRange(1, 10_000), default=1, help="How many may join with it."
)
@click.option("--expires", type=Duration(), default="24 h", help="How long it can be used.")
@click.option("--address", default="", metavar="HOST:PORT", help="Where the newcomer reaches us.")
@click.option("--list", "listing", is_flag=True, help="List open invites and members instead.")
@format_option()
def invite(
    name: str, role: str, uses: int, expires: float, address: str, listing: bool, format: str
) -> None:
    """Make an invite. It is the last word of the output, and is shown only this once."""
    with Client() as client:
        if listing:
            _print_access(client.access(), format)
            return
        made = client.invite(name, role, uses, expires, address)
    if format == "json":
        print_json(plain(made))
        return
    times = "once" if uses == 1 else f"{uses} times"
    note(f"{made.id} works {times}, until {when(made.expires_at)}. Send this line privately:")
    print_text(f"{COMMAND_OF_ROLE[role]} {made.invite}")


@click.command()
@click.argument("invite")
@format_option()
def login(invite: str, format: str) -> None:
    """Become a submitter, with an invite from the fleet's operator."""
    with Client.login(invite) as client:
        name, address = client.credentials.name, client.credentials.address
    if format == "json":
        print_json({"name": name, "address": address})
    else:
        print_text(f"Logged in to {address} as {name}. Next: `arcfleet rigs`.")


@click.command()
@click.argument("name")
@format_option()
def revoke(name: str, format: str) -> None:
    """Shut out a rig or a submitter by name, at once, or withdraw an invite by its id."""
    with Client() as client:
        revoked = client.revoke(name)
    if format == "json":
        print_json({"name": name, "revoked": revoked})
    else:
        print_text(f"Revoked the {revoked} {name}.")


def _print_access(access: AccessList, format: str) -> None:
    if format == "json":
        print_json(plain(access))
        return
    members = ((one.name, one.role, when(one.joined_at)) for one in access.members)
    print_table(("MEMBER", "ROLE", "JOINED"), members)
    if access.invites:
        print_text("")
        print_table(
            ("INVITE", "NAME", "ROLE", "USES LEFT", "EXPIRES"),
            (
                (i.id, i.name or "-", i.role, i.uses_left, when(i.expires_at))
                for i in access.invites
            ),
        )
