"""The commands that take up or change what has already run."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from arcfleet import one_machine
from arcfleet.client import Client
from arcfleet.commands.jobs import print_status
from arcfleet.following import exit_for, follow, print_document
from arcfleet.options import REPORT_FORMATS, fail_on_option, job_source, local_option, save_option
from arcfleet.output import format_option, note, print_json, print_text
from arcfleet_controller.reports.endings import KIND_OF_ENDING
from arcfleet_proto import local_controller
from arcfleet_proto.errors import BadInput, Unreachable
from arcfleet_proto.home import controller_dir
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.control_pb2 import JobStatus

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _running_options(command: _Command) -> _Command:
    options = (
        click.argument("job_id", metavar="ID|NAME"),
        click.option("--wait", is_flag=True, help="On a fleet: follow it, then print its report."),
        save_option,
        fail_on_option("wrong_output"),
        local_option,
        format_option(*REPORT_FORMATS),
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_running_options
def rerun(**options: Any) -> None:
    """Run a job again as a new one, with the same commits, models and settings."""
    _run_again(rounds=0, **options)


@click.command()
@click.option("--rounds", type=click.IntRange(1, 10_000), required=True, help="How many to add.")
@_running_options
def extend(**options: Any) -> None:
    """Add rounds to a job that has ended, and judge all its rounds together."""
    _run_again(**options)


@click.command()
@click.argument("job_id", metavar="ID")
@local_option
@format_option()
def delete(job_id: str, local: bool, format: str) -> None:
    """Delete a job that has ended, with its trials, logs and results. It cannot be undone."""
    if not job_id.isdigit():
        raise BadInput("a job is deleted by its id, never by its name: see `arcfleet jobs`")
    with job_source(local) as source:
        job = source.delete(job_id)
    if format == "json":
        print_json({"deleted": job.id})
    else:
        print_text(f"Deleted job {job.id}, {one_line(job.name)}.")


@click.command()
@click.argument("old")
@click.argument("new")
@local_option
@format_option()
def rename(old: str, new: str, local: bool, format: str) -> None:
    """Give a rig another name, in its earlier jobs too. Its agent needs no change."""
    with job_source(local) as source:
        source.rename_rig(old, new)
        if _is_on_this_machine(source) and old == one_machine.rig_name():
            one_machine.set_rig_name(new)
    if format == "json":
        print_json({"old": old, "new": new})
    else:
        print_text(f"{one_line(old)} is now {new}.")


def _run_again(
    job_id: str,
    rounds: int,
    wait: bool,
    save: tuple[Path, ...],
    fail_on: set[str],
    local: bool,
    format: str,
) -> None:
    one_machine.check_destinations(save)
    with job_source(local) as source:
        job = source.status(job_id)
        if job.one_machine and _is_on_this_machine(source):
            exit_for(one_machine.show_report(_run_here(job, rounds), format, save), fail_on)
            return
        if not isinstance(source, Client):
            from arcfleet_controller.store.imports import require_runnable

            require_runnable(job.id, source.stored(job.id).open()[1])
            raise Unreachable(f"job {job.id} did not run on this machine alone: it needs its fleet")
        if not wait and (save or format in REPORT_FORMATS):
            raise click.UsageError("--save and that --format are for a report: add --wait")
        sent = source.extend(job.id, rounds) if rounds else source.rerun(job.id)
        if not wait:
            print_status(sent, format)
            note(f"Next: `arcfleet status {sent.id}`, then `arcfleet report {sent.id}`.")
            return
        note(f"Ctrl-C stops the waiting; `arcfleet cancel {sent.id}` stops job {sent.id}.")
        follow(source, sent.id)
        for path in save:
            saved = source.document(sent.id, KIND_OF_ENDING[path.suffix.lower()].format)
            path.write_text(saved.text, encoding="utf-8")
        document = source.document(sent.id, format)
    print_document(document)
    exit_for(document, fail_on)


def _run_here(job: JobStatus, rounds: int) -> one_machine.KeptJob:
    from arcfleet.kept_jobs import KeptJobs
    from arcfleet_controller.strategies import check_extension

    one_machine.require_controller()
    if rounds:
        with KeptJobs() as kept:
            check_extension(kept.stored(job.id).open()[1], rounds)
    return one_machine.run_again(job.id, rounds)


def _is_on_this_machine(source: object) -> bool:
    """A client asks the controller of this machine, if one is running."""
    return not isinstance(source, Client) or local_controller.is_running(controller_dir())
