"""`arcfleet import`."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import click

from arcfleet.imports.llama_bench import read_output
from arcfleet.options import database_option, database_url
from arcfleet.output import format_option, note, print_json, print_text
from arcfleet_controller import analysis_tasks
from arcfleet_controller.reports.imported import MARK, row_fields
from arcfleet_controller.reports.wording import counted
from arcfleet_controller.scheduler.ledger import SqlLedger
from arcfleet_controller.store import job_queries
from arcfleet_controller.store.database import Database
from arcfleet_controller.store.imports import KeptRow, keep_rows
from arcfleet_proto.documents import read_text
from arcfleet_proto.home import database_file
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.plan_pb2 import ImportedRow

_MOST_NOTES = 20


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=Path)
@click.option("--hardware", default="", metavar="NAME", help="As B70, where a file does not say.")
@database_option
@format_option()
def import_(files: tuple[Path, ...], hardware: str, database: str | None, format: str) -> None:
    """Keep the figures of llama-bench's Markdown, JSON, JSONL or CSV. A FILE of - is stdin."""
    # Every file is read first, so that a bad one leaves the store as it was.
    read = [(file, _read(file, one_line(hardware, 100))) for file in files]
    database_file().parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with closing(Database(database_url(database))) as store:
        store.upgrade()
        kept = [(file, _keep(store, file, rows)) for file, rows in read]
    for file, rows in kept:
        (note if format == "json" else print_text)(_summary(file, rows))
        for vague in dict.fromkeys(
            each.row.hardware for each in rows if each.row.hardware_is_vague
        ):
            advice = "To name it, import the file again with --hardware NAME."
            note(f"note: the hardware of {one_line(str(file))} is kept as {vague!r}. {advice}")
    if format == "json":
        every = (each for _, rows in kept for each in rows)
        print_json([row_fields(each.job_id, each.row) | {"new": each.is_new} for each in every])
    else:
        note(f"Next: `arcfleet report {kept[-1][1][-1].job_id}{'' if database else ' --local'}`.")


def _read(file: Path, hardware: str) -> list[ImportedRow]:
    output = read_output(read_text(file), str(file))
    for why in output.left_out[:_MOST_NOTES]:
        note(f"note: left out {why}")
    if more := len(output.left_out[_MOST_NOTES:]):
        note(f"note: left out {counted(more, 'more result')} of {file}")
    for row in output.rows:
        if hardware and row.hardware_is_vague:
            row.hardware, row.hardware_is_vague = hardware, False
    return output.rows


def _keep(database: Database, file: Path, rows: Sequence[ImportedRow]) -> list[KeptRow]:
    name = "pasted" if file.name == "-" else one_line(file.name, 200)
    ledger = SqlLedger()
    with database.writing() as ledger.connection:
        number, reason = job_queries.next_job_id(ledger.connection), f"{MARK}, from llama-bench"
        kept, changed = keep_rows(ledger.connection, number, name, reason, rows)
        for job_id in changed:
            _, results = analysis_tasks.summarise(job_queries.stored_job(ledger.connection, job_id))
            ledger.save_summary(job_id, results)
    return kept


def _summary(file: Path, rows: Sequence[KeptRow]) -> str:
    new = [each for each in rows if each.is_new]
    parts = [f"added {counted(len(new), 'result')} as job {new[0].job_id}"] if new else []
    if old := [each.job_id for each in rows if not each.is_new]:
        homes = ", ".join(dict.fromkeys(old))
        parts.append(f"had {counted(len(old), 'result')} already, in job {homes}")
    hardware = "; ".join(dict.fromkeys(each.row.hardware for each in rows))
    return one_line(f"{file}: {'; '.join(parts)}; {MARK}. Hardware: {hardware}", 1000)
