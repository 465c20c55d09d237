"""`arcfleet track` and `arcfleet targets`."""

from pathlib import Path

import click

from arcfleet.client import Client
from arcfleet.output import format_option, note, print_json, print_table, print_text, when
from arcfleet_controller.reports import track_standing as words
from arcfleet_controller.reports.wording import listed
from arcfleet_controller.tracking.history import Safety
from arcfleet_proto.errors import ArcfleetError
from arcfleet_proto.plain import plain
from arcfleet_proto.v1.notices_pb2 import TargetStatus
from arcfleet_proto.v1.tracks_pb2 import TrackStatus

_name = click.argument("name")


@click.group()
def track() -> None:
    """Follow upstream on a schedule, and be told which commit broke what."""


@track.command()
@click.argument("file", type=click.Path(path_type=Path))
@format_option()
def add(file: Path, format: str) -> None:
    """Add a job file that has `track`. One of the same name is replaced, and keeps its history."""
    # The commands that only read should not wait for these imports.
    from arcfleet.job_files import read_job
    from arcfleet_controller.spec.plan import read_plan

    text = read_job(file)
    read_plan(text, str(file))  # a bad file is told apart from a controller that is away
    with Client() as client:
        added = client.add_track_text(text, str(file))
        _print_status(added, format, f"{added.name} is tracked. {words.track_timing(added)}")
        try:
            client.submit_text(text, str(file), dry_run=True)
        except ArcfleetError as error:
            # A rig that fits may yet join, so the track stays.
            note(f"note: its runs cannot start as things stand: {error}")
    note(f"Next: `arcfleet track show {added.name}`.")


@track.command("list")
@format_option()
def list_(format: str) -> None:
    """List the tracks, and say of each whether its newest version is safe."""
    with Client() as client:
        found = client.tracks()
        if format == "json":
            print_json([plain(each) for each in found])
        elif found:
            header = "NAME", "STATE", "BY", "SCHEDULE", "NEXT RUN", "NEWEST VERSION"
            print_table(header, map(_row, found))
        else:
            note("No tracks yet: `arcfleet track add FILE` makes one.")
        _warn_of_targets(client, *found)


@track.command()
@_name
@format_option()
def show(name: str, format: str) -> None:
    """Show where the newest version is safe, and what was found. JSON has every point."""
    with Client() as client:
        _show(client, name, format)


@track.command()
@_name
@click.option("--wait", is_flag=True, help="Wait until the run ends, then show the track.")
@click.option(
    "--fail-on",
    type=click.Choice(["regression", "none"], case_sensitive=False),
    default="none",
    show_default=True,
    help="With --wait: exit with 1 if the newest version is slower or broken on any kind of card.",
)
@format_option()
def run(name: str, wait: bool, fail_on: str, format: str) -> None:
    """Run a track now. A run that is open is not started again."""
    if fail_on != "none" and not wait:
        raise click.UsageError("--fail-on goes with --wait")
    with Client() as client:
        status = client.run_track(name)
        if not wait:
            _print_status(status, format, f"Run {status.runs} of {name} is open.")
            return
        note(f"Run {status.runs} of {name} is open. Ctrl-C stops the waiting, and not the run.")
        status = _follow(client, status)
        _show(client, name, format)
    if status.reason:
        raise ArcfleetError(f"run {status.runs} of {name} fell short: {status.reason}")
    if fail_on == "regression" and {Safety.SLOWER, Safety.BROKEN} & set(status.safety.values()):
        note("arcfleet: found regression (see --fail-on)")
        raise click.exceptions.Exit(1)


@track.command()
@_name
@format_option()
def pause(name: str, format: str) -> None:
    """Start no more runs on the schedule. One that is open goes on."""
    with Client() as client:
        _print_status(client.pause_track(name), format, f"{name} is paused.")


@track.command()
@_name
@format_option()
def resume(name: str, format: str) -> None:
    """Run on the schedule again."""
    with Client() as client:
        status = client.resume_track(name)
    _print_status(status, format, f"{name} is resumed. {words.track_timing(status)}")


@track.command()
@_name
@format_option()
def remove(name: str, format: str) -> None:
    """Remove a track with its history, for good. Its jobs stay."""
    with Client() as client:
        _print_status(client.remove_track(name), format, f"{name} is removed.")


@track.command()
@_name
@format_option()
def accept(name: str, format: str) -> None:
    """Take the open findings as the new normal."""
    with Client() as client:
        reply = client.accept_track(name)
    if format == "json":
        print_json(plain(reply))
    elif reply.findings:
        accepted = listed((f"finding {number}" for number in reply.findings), 20)
        print_text(f"Accepted {accepted}. {words.track_verdict(reply.track)}")
    else:
        print_text(f"{name} has nothing to accept.")


@click.command()
@click.option("--try", "name", metavar="NAME", help="Send it a test notice. Only an admin may.")
@format_option()
def targets(name: str | None, format: str) -> None:
    """List the targets of notices and how each fares, or try one."""
    with Client() as client:
        if name is not None:
            client.try_target(name)
            note(f"{name} took the test notice.")
        found = client.targets()
    if format == "json":
        print_json([plain(each) for each in found.targets])
    elif found.targets:
        header = "NAME", "DELIVERED", "LAST", "WAITING", "GIVEN UP", "WHY"
        print_table(header, map(_target_row, found.targets))
    else:
        note(f"No targets yet: on the controller, write `NAME: ADDRESS` into {found.file}.")


def _print_status(status: TrackStatus, format: str, sentence: str) -> None:
    if format == "json":
        print_json({"track": plain(status)})
    else:
        print_text(sentence)


def _show(client: Client, name: str, format: str) -> None:
    if format == "json":
        print_json(client.show_track(name))
    else:
        print_text(client.track_document(name).rstrip("\n"))
    _warn_of_targets(client, client.track(name))


def _follow(client: Client, status: TrackStatus) -> TrackStatus:
    said = set()
    for now in client.watch_track(status.name):
        for line in [*(f"job {job} is in" for job in now.jobs), now.reason if now.running else ""]:
            if line and line not in said:
                said.add(line)
                note(f"{now.name}: {line}")
    return now


def _warn_of_targets(client: Client, *tracks: TrackStatus) -> None:
    if names := {name for each in tracks for name in each.notify}:
        try:
            known = {target.name: target for target in client.targets().targets}
        except ArcfleetError as error:
            note(f"No notice can be sent: {error}")
        else:
            for name in sorted(names):
                if name not in known:
                    note(f"The controller's file of targets has no {name}, so it gets no notices.")
                elif known[name].error:
                    note(words.target_trouble(known[name]))


def _row(status: TrackStatus) -> tuple[str, ...]:
    due = when(status.next_run_at) if status.HasField("next_run_at") else "-"
    trouble = f" Run {status.runs}: {status.reason}" if status.reason else ""
    about = status.name, words.track_state(status), status.submitter, words.track_schedule(status)
    return *about, due, words.track_verdict(status) + trouble


def _target_row(target: TargetStatus) -> tuple[object, ...]:
    last = when(target.last_delivered_at) if target.delivered else "-"
    return target.name, target.delivered, last, target.waiting, target.given_up, target.error
