"""`arcfleet agent`: everything that the owner of a rig does."""

import os
import sys
from dataclasses import asdict
from pathlib import Path

import click

from arcfleet.commands.agent_checks import doctor, selftest
from arcfleet.commands.agent_join import install_service, join, leave
from arcfleet.commands.agent_results import results
from arcfleet.options import Duration, policy_option
from arcfleet.output import format_option, note, print_json, print_table, print_text
from arcfleet_agent import files
from arcfleet_agent.hardware.gpus import registry
from arcfleet_agent.hardware.sources import Sources
from arcfleet_agent.setup import service
from arcfleet_agent.supervisor import pauses
from arcfleet_agent.supervisor.quarantine import saved_fault
from arcfleet_agent.supervisor.status import AgentStatus
from arcfleet_proto import units
from arcfleet_proto.errors import BadInput

_SHOWN_HISTORY = 10
_gpu_option = click.option("--gpu", metavar="ADDRESS", help="Only the card at this PCI address.")


@click.group(commands=[join, doctor, selftest, install_service, results, leave])
def agent() -> None:
    """Lend this machine to a fleet."""


@agent.command()
@policy_option()
def run(policy: Path | None) -> None:
    """Take work until stopped."""
    # The process that stays for weeks should not carry this command's imports.
    os.execv(sys.executable, [*service.COMMAND, *([f"--policy={policy}"] if policy else [])])


@agent.command()
@format_option()
def status(format: str) -> None:
    """Show what runs and for whom, or why nothing does.

    It also lists the last trials.
    """
    credentials, now, paused = files.credentials(), AgentStatus.load(), pauses.current()
    if not files.agent_is_running():
        state, reason = "stopped", "start it with `arcfleet agent run`"
        now.running, now.link_trouble = None, ""
    elif now.running:
        state, reason = "running", _describe_trial(now.running)
    elif now.unavailable:
        state, reason = "unavailable", now.unavailable
    elif now.link_trouble:
        state, reason = "offline", "it keeps trying"
    else:
        state, reason = "idle", "waiting for work"
    if format == "json":
        about = {"name": credentials.name, "controller": credentials.address, "state": state}
        left = {target: pause.seconds_left() for target, pause in paused.items()}
        print_json(about | asdict(now) | {"paused": left, "quarantine": saved_fault()})
        return
    lines = {
        "rig": credentials.name,
        "controller": now.link_trouble or credentials.address,
        "state": f"{state}: {reason}",
        "paused": "; ".join(_describe_pause(*each) for each in paused.items()),
        "quarantine": saved_fault(),
        "unsent": f"{now.unsent_results} result(s)" if now.unsent_results else "",
    }
    print_text("\n".join(f"{name:<12}{text}" for name, text in lines.items() if text))
    if now.history:
        columns = ("ended", "job", "submitter", "variant", "outcome", "cause")
        print_text("")
        rows = [[trial.get(name, "") for name in columns] for trial in now.history]
        print_table([name.upper() for name in columns], rows[:_SHOWN_HISTORY])


@agent.command()
@click.option("--for", "duration", type=Duration(), help="Such as 90min or 2h.")
@_gpu_option
def pause(duration: float | None, gpu: str | None) -> None:
    """Stop the running trial and take no work.

    The pause lasts until `resume`, or for the time given.
    """
    files.credentials()
    target = pauses.WHOLE_RIG if gpu is None else _card(gpu)
    wanted = pauses.Pause() if duration is None else pauses.Pause.lasting(duration)
    pauses.save(pauses.current() | {target: wanted})
    note(f"{'This rig' if gpu is None else f'The card at {target}'} is paused {_lasting(wanted)}.")


@agent.command()
@_gpu_option
@click.option("--lift-quarantine", is_flag=True, help="Without waiting for the canary to pass.")
def resume(gpu: str | None, lift_quarantine: bool) -> None:
    """End every pause, or that of one card."""
    files.credentials()
    paused = pauses.current()
    ended = set(paused) if gpu is None else {_card(gpu, *paused)} & set(paused)
    left = {target: pause for target, pause in paused.items() if target not in ended}
    pauses.save(left)
    if lift_quarantine and saved_fault():
        files.path(files.QUARANTINE).unlink(missing_ok=True)
        note("The quarantine is lifted.")
    else:
        note("Resumed." if ended else "That was not paused.")
    for each in left.items():
        note(f"Still paused: {_describe_pause(*each)}.")


def _describe_trial(trial: dict[str, str]) -> str:
    if not trial["job"]:
        return f"a test of this rig ({trial['phase']})"
    return (
        "{variant} of the job {job}, for {submitter} ({phase})\n"
        "            {engine} with {model}".format_map(trial)
    )


def _describe_pause(target: str, pause: pauses.Pause) -> str:
    return f"{'the whole rig' if target == pauses.WHOLE_RIG else target} {_lasting(pause)}"


def _lasting(pause: pauses.Pause) -> str:
    left = pause.seconds_left()
    return "until `arcfleet agent resume`" if left is None else f"for {units.show(left, 's')}"


def _card(written: str, *also: str) -> str:
    """Takes the short form that lspci prints, too."""
    present = [device.address for device in registry.devices(Sources.from_environment())]
    address = written.strip().lower()
    for known in (*present, *also):
        if known in (address, f"0000:{address}"):
            return known
    cards = f"this machine has {', '.join(present)}" if present else "this machine has none"
    raise BadInput(f"--gpu: there is no card at {written!r}; {cards}")
