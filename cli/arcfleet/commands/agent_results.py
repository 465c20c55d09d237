"""`arcfleet agent results`: what a volunteer's own rig has measured."""

import json
from typing import Any

import click
import grpc

from arcfleet.output import format_option, note, print_json, print_table, print_text
from arcfleet_agent import files
from arcfleet_controller.reports.endings import OWN_FORMATS
from arcfleet_proto import metrics, units
from arcfleet_proto.connection import explain
from arcfleet_proto.v1.agent_pb2 import OwnResultsRequest
from arcfleet_proto.v1.agent_pb2_grpc import FleetStub

_CALL_TIMEOUT = 330.0
_TABLE_FORMATS = ("text", "json")


@click.command()
@click.argument("job_id", metavar="[ID]", default="")
@format_option(*(name for name in OWN_FORMATS if name not in _TABLE_FORMATS))
def results(job_id: str, format: str) -> None:
    """Show what this rig has measured.

    With an ID, it prints this rig's part of that job's report.
    The controller is asked, because only it knows whether the output was sound.
    """
    if not job_id and format not in _TABLE_FORMATS:
        raise click.UsageError(f"--format {format} is for a report: add a job's id")
    text = _ask(OwnResultsRequest(job_id=job_id, format=format))
    if job_id:
        (print_text if format == "text" else click.echo)(text.removesuffix("\n"))
    elif format == "json":
        print_json(json.loads(text))
    elif rows := json.loads(text):
        print_table(("JOB", "NAME", "VARIANT", "METRIC", "MEDIAN", "NOTE"), map(_cells, rows))
        note("`arcfleet agent results ID` prints this rig's part of a job's report.")
    else:
        note("No job that this rig has run has ended yet.")


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    known = metrics.describe(row["metric"])
    median = "-" if row["value"] is None else units.show(row["value"], known.unit if known else "")
    unchecked = row["value"] is not None and row["check"] != "passed"
    notes = (
        "simulated" if row["simulated"] else "",
        row["failure"],
        f"output check: {row['check'].replace('_', ' ')}" if unchecked else "",
    )
    facts = (row[name] for name in ("job_id", "job_name", "variant", "metric"))
    return *facts, median, "; ".join(filter(None, notes))


def _ask(request: OwnResultsRequest) -> str:
    credentials = files.credentials()
    with credentials.channel() as channel:
        try:
            call = FleetStub(channel).GetOwnResults
            return call(request, metadata=credentials.metadata, timeout=_CALL_TIMEOUT).text
        except grpc.RpcError as error:
            raise explain(error, credentials.address) from error
