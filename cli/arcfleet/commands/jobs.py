"""The commands that send a job and look after it."""

from pathlib import Path

import click

from arcfleet.client import Client
from arcfleet.following import exit_for, follow, print_document
from arcfleet.options import REPORT_FORMATS, fail_on_option, job_source, local_option
from arcfleet.output import format_option, note, print_json, print_table, print_text, when
from arcfleet_controller.reports.standing import job_reason, job_state
from arcfleet_proto.plain import plain
from arcfleet_proto.states import BYSTANDING, JobState
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.control_pb2 import JobStatus, Placement


@click.command()
@click.argument("job", type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Say where it would run, and queue nothing.")
@click.option("--wait", is_flag=True, help="Follow the job, then print its report.")
@fail_on_option("wrong_output")
@format_option(*REPORT_FORMATS)
def submit(job: Path, dry_run: bool, wait: bool, fail_on: set[str], format: str) -> None:
    """Send a job to the fleet. A JOB of - is read from standard input."""
    if format in REPORT_FORMATS and (dry_run or not wait):
        raise click.UsageError(f"--format {format} is for a report: add --wait")
    # The commands that only read should not wait for these imports.
    from arcfleet.job_files import note_track, read_job
    from arcfleet_controller.spec.plan import read_plan

    text = read_job(job)
    read_plan(text, str(job))  # a bad file is told apart from a controller that is away
    note_track(text)
    with Client() as client:
        sent = client.submit_text(text, str(job), dry_run=dry_run)
        if dry_run or not wait:
            print_status(sent, format)
            if not dry_run:
                note(f"Next: `arcfleet status {sent.id}`, then `arcfleet report {sent.id}`.")
            return
        note(
            f"Job {sent.id} is in. Ctrl-C stops the waiting; `arcfleet cancel {sent.id}` stops it."
        )
        follow(client, sent.id)
        document = client.document(sent.id, format)
    print_document(document)
    exit_for(document, fail_on)


@click.command()
@click.option("--limit", type=click.IntRange(1, 10_000), default=50, show_default=True)
@click.option("--name", default="", help="Only jobs of exactly this name.")
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice([state.value for state in JobState if state != JobState.DRY_RUN]),
    help="Only jobs in this state. It may be repeated.",
)
@local_option
@format_option()
def jobs(limit: int, name: str, states: tuple[str, ...], local: bool, format: str) -> None:
    """List jobs, the newest first."""
    with job_source(local) as client:
        listed = client.jobs(limit, name, states)
    if format == "json":
        print_json([plain(job) for job in listed])
    elif listed:
        header = "ID", "NAME", "STATE", "BY", "SUBMITTED", "TRIALS", "WHY"
        print_table(header, map(_row, listed))
    elif name or states:
        note("No job matches.")
    else:
        note("No jobs yet: `arcfleet compare`, `run` and `submit` make them.")


@click.command()
@click.argument("job_id", metavar="ID")
@local_option
@format_option()
def status(job_id: str, local: bool, format: str) -> None:
    """Show how a job stands, and why it does or does not run on each rig."""
    with job_source(local) as client:
        print_status(client.status(job_id), format)


@click.command()
@click.argument("job_id", metavar="ID")
@click.option("-f", "--follow", "following", is_flag=True, help="Go on until the job ends.")
@local_option
@format_option()
def logs(job_id: str, following: bool, local: bool, format: str) -> None:
    """Print the engine and build logs of a job. With -f, JSON comes one object a line."""
    with job_source(local) as client:
        if format == "json" and not following:
            print_json([plain(log) for log in client.logs(job_id)])
            return
        trial_id = ""
        for log in client.logs(job_id, following):
            if format == "json":
                print_json(plain(log), indent=None)
                continue
            if log.trial_id != trial_id:
                trial_id = log.trial_id
                print_text(f"==> {one_line(log.variant)} on {log.rig} (trial {trial_id}) <==")
            print_text(log.text.removesuffix("\n"))


@click.command()
@click.argument("job_id", metavar="ID")
@format_option()
def cancel(job_id: str, format: str) -> None:
    """Stop a job. What it has measured is kept."""
    with Client() as client:
        job = client.cancel(job_id)
    if format == "json":
        print_status(job, format)
    else:
        verb = "is" if job.state == JobState.CANCELLED else "had ended:"
        print_text(f"Job {job.id} {verb} {job.state}.")


@click.command()
@click.argument("job_id", metavar="ID|NAME")
@click.option("--repro", is_flag=True, help="The pinned job file, and one trial's own commands.")
@click.option(
    "--trial",
    default="",
    metavar="TRIAL",
    help="With --repro: only the commands of this trial, or of the variant of this name.",
)
@fail_on_option("none")
@local_option
@format_option(*REPORT_FORMATS)
def report(
    job_id: str, repro: bool, trial: str, fail_on: set[str], local: bool, format: str
) -> None:
    """Print what a job has found, so far or in the end. A name stands for its newest job."""
    if trial and not repro:
        raise click.UsageError("--trial goes with --repro")
    with job_source(local) as client:
        document = client.document(job_id, "repro" if repro else format, trial)
    if repro and format == "json":
        print_json({"repro": document.text})
    else:
        print_document(document)
    if fail_on:
        exit_for(document, fail_on)


def print_status(job: JobStatus, format: str) -> None:
    if format == "json":
        print_json({"job": plain(job)})
        return
    title = f"Job {job.id}, {job.name}: {job_state(job)}" if job.id else f"{job.name}, as a dry run"
    print_text(one_line(f"{title}. Trials: {_trials(job)}"))
    if reason := job_reason(job):
        print_text(reason)
    if job.rigs:
        print_table(("RIG", "STATE", "DONE", "LEFT", "AHEAD", "WHY"), map(_placement, job.rigs))
    for row in job.rigs:
        for download in row.downloads:
            print_text(f"{row.rig} will {one_line(download)}")
        for variant, why in sorted(row.refusals.items()):
            print_text(f"{row.rig} will refuse {one_line(variant)}: {one_line(why)}")


def _row(job: JobStatus) -> tuple[str, ...]:
    submitted = job.submitter, when(job.submitted_at)
    return job.id, job.name, job_state(job), *submitted, _trials(job), job_reason(job)


def _trials(job: JobStatus) -> str:
    parts = [f"{count} {outcome}" for outcome, count in sorted(job.outcomes.items())]
    parts += [f"{job.trials_left} or more to go"] if job.trials_left else []
    return ", ".join(parts) or "none"


def _placement(row: Placement) -> tuple[object, ...]:
    if row.state in BYSTANDING:
        return row.rig, row.state, "-", "-", "-", row.reason
    step = row.activity.progress
    doing = step.phase and f"{row.activity.variant}: {step.phase} {step.detail}"
    why = row.reason or doing
    return row.rig or "-", row.state, row.trials_done, row.trials_left, row.jobs_ahead, why
