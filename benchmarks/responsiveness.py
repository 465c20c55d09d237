"""How soon commands answer and live data shows. Only the rigs and trials are simulated."""

import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import median

from sqlalchemy import insert

from arcfleet.local import LocalFleet
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_controller.store.tables import jobs, trials
from arcfleet_proto.connection import enrol
from arcfleet_proto.invites import Invite
from arcfleet_proto.shipped import shipped
from arcfleet_proto.v1.agent_pb2 import Log, Telemetry
from arcfleet_proto.v1.rig_pb2 import Sample
from benchmarks.rows import Row, print_rows
from tests.analysis.making import make_plan, ok, recorded
from tests.controller.wire import Wire
from tests.reports.samples import sample_report, sample_trials
from tests.support.commands import arcfleet, command_line
from tests.support.made_up import job_text
from tests.support.waiting import until
from tests.system.link import Link

_REPEATS = 5


def run() -> list[Row]:
    rows = [
        _command_row("`arcfleet --help`", 0.15, "--help"),
        _command_row("`arcfleet validate`", 0.5, "validate", shipped("jobs") / "b390-tuning.yaml"),
    ]
    with tempfile.TemporaryDirectory() as scratch, LocalFleet(Path(scratch)) as fleet:
        return rows + _stored_rows(fleet) + _live_rows(fleet)


def _seconds(action: Callable[[], object], repeats: int = _REPEATS) -> float:
    def once() -> float:
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    return median(once() for _ in range(repeats))


def _command_row(what: str, limit: float, *words: object) -> Row:
    seconds = _seconds(
        lambda: subprocess.run(command_line(*words), capture_output=True, check=True), 15
    )
    return Row(what, f"under {limit} s", f"{seconds:.2f} s", seconds < limit)


def _stored_rows(fleet: LocalFleet) -> list[Row]:
    """Whole commands, with the client's start. Each report is of a job not seen before."""
    with closing(Database(sqlite_url(fleet.home / "controller" / "arcfleet.db"))) as database:
        ids = iter(range(1, 1000))

        def report(size: int) -> float:
            fresh = iter([_store(database, next(ids), size, whole=True) for _ in range(_REPEATS)])
            return _seconds(lambda: arcfleet("report", next(fresh), home=fleet.home))

        def listing(more_jobs: int) -> float:
            for _ in range(more_jobs):
                _store(database, next(ids), 1000, whole=False)
            return _seconds(lambda: arcfleet("jobs", "--limit", "1000", home=fleet.home))

        reports, listings = (report(100), report(1000)), (listing(5), listing(90))
    return [
        Row(
            what,
            "under 2 s, and at most 10 times a tenth's",
            f"{full:.2f} s, {full / tenth:.1f} times",
            full < 2 and full <= 10 * tenth,
        )
        for what, (tenth, full) in (
            ("`report` of a job of 1,000 trials", reports),
            ("`jobs` with 100,000 trials stored", listings),
        )
    ]


def _store(database: Database, job_id: int, size: int, whole: bool) -> int:
    """5 rigs and 10 variants. A whole trial has real check replies and 60 samples."""
    names = [f"v{number}" for number in range(10)]
    series = sample_trials(sample_report(1, 1, 1))[0].result.series
    extras = {"replies": recorded("control"), "series": series} if whole else {}
    results = [ok(100 + number, **extras).SerializeToString() for number in range(7)]
    job = dict.fromkeys(("description", "reason", "submitter"), "") | {"name": "simulated"}
    job |= {"id": job_id, "submission": str(job_id), "state": "done", "source": b""}
    job |= {"submitted_at": time.time(), "ended_at": time.time(), "summarised": True}
    job |= {"pruned": False, "plan": make_plan(*names, rounds=size // 50).SerializeToString()}
    shared = {"job_id": job_id, "selector": 0, "awaited": False, "outcome": "ok", "cause": ""}
    rows = [
        shared
        | {"id": f"{job_id}.{n}", "rig": f"rig-{n // 10 % 5}", "round": n // 50 + 1}
        | {"position": n % 10, "variant": names[n % 10], "result": results[n % 7]}
        for n in range(size)
    ]
    with database.writing() as connection:
        connection.execute(insert(jobs), job)
        connection.execute(insert(trials), rows)
    return job_id


def _live_rows(fleet: LocalFleet) -> list[Row]:
    """From the moment that a rig sends. A real agent holds log lines for up to half a second."""
    client = fleet.client
    credentials = enrol(Invite.parse(client.invite("live").invite), "rig")
    with (
        Link(credentials.address) as link,
        Wire(replace(credentials, address=link.address)) as wire,
    ):
        job = client.submit_text(job_text()).id
        trial, marks = wire.expect("round").trials[0].id, iter(range(987_001, 988_000))
        wire.send(log=Log(trial_id=trial, text="first\n"))
        lines = client.logs(job, follow=True)
        next(lines)

        def sample() -> None:
            mark = next(marks)
            wire.send(telemetry=Telemetry(trial_id=trial, sample=Sample(time=1, rss=mark)))
            until(
                lambda: (
                    f" {mark}" in urllib.request.urlopen(f"{fleet.http}/metrics").read().decode()
                )
            )

        def line() -> None:
            wire.send(log=Log(trial_id=trial, text="next\n"))
            next(lines)

        def silence() -> None:
            link.state = "silent"
            until(lambda: client.rigs("live")[0].state == "offline")

        timings = (
            ("A rig's sample shows in `/metrics`", 2, _seconds(sample)),
            ("A rig's log line shows in `logs -f`", 1, _seconds(line)),
            ("A dead link is noticed", 30, _seconds(silence, repeats=1)),
        )
    return [Row(what, f"within {most} s", f"{s:.3g} s", s <= most) for what, most, s in timings]


if __name__ == "__main__":
    print_rows(run())
