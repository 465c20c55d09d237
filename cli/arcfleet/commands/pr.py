"""`arcfleet pr`."""

import time
from pathlib import Path

import click

from arcfleet.client import Client
from arcfleet.commands.jobs import print_status
from arcfleet.following import exit_for, follow, print_document
from arcfleet.job_files import read_job
from arcfleet.options import REPORT_FORMATS, Duration, fail_on_option
from arcfleet.output import format_option, note
from arcfleet_controller.spec.plan import read_plan
from arcfleet_controller.spec.pull_requests import with_pull_request
from arcfleet_proto.errors import ArcfleetError
from arcfleet_proto.states import JobState
from arcfleet_proto.v1.control_pb2 import JobStatus


@click.command()
@click.argument("pull_request", metavar="NUMBER|ADDRESS")
@click.argument("job", type=click.Path(path_type=Path))
@click.option(
    "--base",
    default="",
    metavar="REF",
    help="What it is merged onto; by default the job's `ref`, or else the default branch.",
)
@click.option("--head", default="", metavar="COMMIT", help="Test this commit, not its newest.")
@click.option("--timeout", type=Duration(), help="Then stop the job and report what it has found.")
@click.option("--dry-run", is_flag=True, help="Say where it would run, and queue nothing.")
@fail_on_option("regression")
@format_option(*REPORT_FORMATS)
def pr(
    pull_request: str,
    job: Path,
    base: str,
    head: str,
    timeout: float | None,
    dry_run: bool,
    fail_on: set[str],
    format: str,
) -> None:
    """Run a job with and without a pull request, and say what it changes on each kind of card."""
    if format in REPORT_FORMATS and dry_run:
        raise click.UsageError(f"--format {format} is for a report, and a dry run has none")
    text = with_pull_request(read_job(job), str(job), pull_request, base, head)
    read_plan(text, str(job))  # a bad file is told apart from a controller that is away
    with Client() as client:
        sent = client.submit_text(text, str(job), dry_run=dry_run, enrolled_only=True)
        if dry_run:
            print_status(sent, format)
            return
        note(
            f"Job {sent.id} is in. Ctrl-C stops the waiting; `arcfleet cancel {sent.id}` stops it."
        )
        began = time.monotonic()

        def stop_if_late(_: JobStatus) -> None:
            if timeout and time.monotonic() - began > timeout:
                client.cancel(sent.id)

        follow(client, sent.id, stop_if_late)
        document = client.document(sent.id, format)
    print_document(document)
    exit_for(document, fail_on)
    if document.state != JobState.DONE:
        raise ArcfleetError(f"the verdict is incomplete: the job's state is {document.state}")
