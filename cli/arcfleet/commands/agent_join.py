"""`arcfleet agent join`, `install-service` and `leave`."""

import json
import sys
from dataclasses import replace as changed

import click

from arcfleet.output import format_option, note, print_json, print_text
from arcfleet_agent import files
from arcfleet_agent.policy.rules import Policy
from arcfleet_agent.scrub import Scrubber
from arcfleet_agent.setup import membership, service
from arcfleet_proto import units
from arcfleet_proto.engines import DEFAULT_ENGINE
from arcfleet_proto.errors import ArcfleetError, BadInput
from arcfleet_proto.home import agent_dir, write_durably
from arcfleet_proto.invites import Invite
from arcfleet_proto.names import check_member_name
from arcfleet_proto.plain import plain
from arcfleet_proto.v1.rig_pb2 import RigInfo

_ALSO_SENT = """\
  Beside it: free memory, and why the rig is unavailable (such as "on battery").
  With each trial: timings, memory and sensor readings, the model's replies and the engine's log,
  without home paths, user and host names, and secrets. The controller sees your IP address."""
_yes_option = click.option("--yes", "-y", is_flag=True, help="Ask nothing, even on a terminal.")


@click.command()
@click.argument("invite")
@click.option("--name", help="The rig's public name. By default it is made from the hardware.")
@click.option("--replace", is_flag=True, help="Change fleets, keeping the policy and downloads.")
@_yes_option
@format_option()
def join(invite: str, name: str | None, replace: bool, yes: bool, format: str) -> None:
    """Enrol this machine in a fleet.

    It first shows what may run and exactly what will be sent.
    """
    # Here, so that the group's other commands do without pydantic.
    from arcfleet_agent.policy.file import read_policy, template
    from arcfleet_agent.survey.inventory import inventory

    parsed, policy_path = Invite.parse(invite), files.path(files.POLICY)
    _check_joinable(name, replace)
    policy = read_policy(policy_path)
    show = note if format == "json" else print_text
    asks = has_terminal() and not yes
    if policy.gpus is None:
        policy = changed(policy, gpus=_ask_for_cards(policy, asks and not policy_path.exists()))
    rig = inventory(policy)
    Scrubber.for_this_machine(engine.api_key for engine in policy.engines.values()).message(rig)
    name = name or membership.suggested_name(rig)
    sent = plain(rig)
    show(f"Found\n{_found(rig)}\n\nWhat may run\n{_may_run(policy, rig)}\n")
    fields = (f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in sent.items())
    show("\n".join([f"What will be sent to {parsed.address}", f'  name: "{name}"', *fields]))
    show(f"{_ALSO_SENT}\n")
    if asks and not click.confirm("Join?", default=True, err=True):
        raise ArcfleetError("not joined: nothing was sent, and the invite is unspent")
    if not policy_path.exists():
        write_durably(policy_path, template(policy.gpus).encode())
    joined = membership.join(parsed, name)
    if format == "json":
        about = {"name": joined.name, "controller": joined.address, "policy": str(policy_path)}
        print_json(about | {"rig": sent})
    show(f"Joined as {joined.name}. Your policy is {policy_path}; edits apply at once.")
    if rig.gpus:
        show("`arcfleet agent selftest` proves your cards, in a few minutes.")
    if asks and click.confirm("Run the agent now and at each login?", default=True, err=True):
        _install()
    else:
        show("Start it with `arcfleet agent run`, or `arcfleet agent install-service`.")


@click.command()
def install_service() -> None:
    """Run the agent as a systemd user service.

    It starts now, and at each login.
    """
    files.credentials()
    _install()


@click.command()
@click.option("--force", is_flag=True, help="Also if the controller cannot be told.")
@_yes_option
def leave(force: bool, yes: bool) -> None:
    """Leave the fleet, and clean up.

    It revokes the rig's token, and removes the service, the policy and the downloads.
    """
    if not agent_dir().exists():
        note("This machine has joined no fleet.")
        return
    paths = membership.belongings()
    listing = "".join(f"\n  {path}" for path in paths)
    if has_terminal() and not yes:
        note(f"This revokes the rig's token, and removes:{listing}")
        if not click.confirm("Leave?", err=True):
            raise ArcfleetError("nothing was changed")
    try:
        if files.path(files.CREDENTIALS).exists():
            membership.revoke(files.credentials())
    except ArcfleetError as error:
        if not force:
            raise ArcfleetError(
                f"{error}. Nothing was removed: try again later, or leave with --force"
            ) from error
        note(f"The token is not revoked ({error}): ask the operator to do that.")
    membership.clear_out()
    note(f"Left the fleet, and removed:{listing}")


def has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def _ask_for_cards(policy: Policy, may_ask: bool) -> tuple[str, ...] | None:
    """Returns the addresses to offer, if the owner adds a card that `gpus: all` leaves out."""
    from arcfleet_agent.hardware.gpus.registry import needs_consent
    from arcfleet_agent.survey.inventory import inventory

    cards, added = inventory(policy, own_use=True).gpus, []
    for card in (card for card in cards if needs_consent(card) and not card.problem):
        title = f"the {card.product} at {card.address}"
        if not may_ask:
            note(f"To offer {title} as a reference card, name it under `gpus:` in the policy.")
        elif click.confirm(f"Also offer {title}, to jobs that ask for it?", err=True):
            added.append(card.address)
    usual = [card.address for card in cards if not needs_consent(card)]
    return (*usual, *added) if added else None


def _check_joinable(name: str | None, replace: bool) -> None:
    if name is not None:
        check_member_name(name, "--name: ")
    if files.path(files.CREDENTIALS).exists() and not replace:
        raise BadInput(
            "this machine has already joined a fleet (see `arcfleet agent status`). "
            "Add --replace to change; the invite is unspent"
        )
    if files.agent_is_running():
        raise BadInput("the agent is running: stop it before you change fleets")


def _install() -> None:
    running = files.agent_is_running()
    service.install(start=not running)
    unit = service.unit_path()
    note(f"Installed {unit}. Its log: journalctl --user -u {unit.stem}")
    if running:
        note(f"An agent is running. Once it has stopped: systemctl --user start {unit.stem}")
    note("To keep it running after you log out: loginctl enable-linger")


def _found(rig: RigInfo) -> str:
    lines = [f"{rig.cpu}, {rig.cpus} threads, {units.show(rig.ram, 'B')} of RAM"]
    for card in rig.gpus:
        memory = units.show(card.vram, "B") if card.HasField("vram") else "shared memory"
        trouble = f"; unusable, as {card.problem}" if card.problem else ""
        lines.append(f"{card.product} at {card.address}, {memory}{trouble}")
    if not rig.gpus:
        lines.append("No GPU on offer, so only jobs for the CPU will come")
    if not rig.sandboxed:
        lines.append("No sandbox: engines run with your rights. See `arcfleet agent doctor`")
    return "\n".join(f"  {line}" for line in lines)


def _may_run(policy: Policy, rig: RigInfo) -> str:
    allow, when = policy.allow, policy.when
    clock = [f"{minutes // 60:02}:{minutes % 60:02}" for minutes in when.hours or ()]
    times = [
        "-".join(clock) or "at any hour",
        f"{'also' if when.on_battery else 'not'} on battery",
        f"{'also' if when.while_busy else 'not'} while you use the machine",
    ]
    lines = {
        "engines": ", ".join([f"released {DEFAULT_ENGINE}", *policy.engines]),
        "builds of": ", ".join(allow.repos) or "none",
        "pull requests": "yes" if rig.offer.pull_requests else "no",
        "images": ", ".join(allow.images) or "none",
        "tasks": ", ".join(map(str, policy.task_dirs)) or "none",
        "models": ", ".join([*allow.models, *map(str, policy.model_dirs)]) or "none",
        "when": ", ".join(times),
        "limits": f"{units.show(policy.disk, 'B')} of disk; "
        f"{units.show(policy.keep_free_ram, 'B')} of RAM stays free",
    }
    return "\n".join(f"  {name:<15}{text}" for name, text in lines.items())
