"""How soon commands answer and live data shows. Only the rigs and trials are simulated."""

import random
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import islice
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
from benchmarks.judging import ended_job, play_round, store_job
from benchmarks.rows import Row, print_rows
from tests.controller.wire import Wire
from tests.support.commands import arcfleet, command_line
from tests.support.made_up import job_text
from tests.support.waiting import until
from tests.system.link import Link

_REPEATS = 5
_READERS = 10
_ROUNDS = 30


def run() -> list[Row]:
    rows = [
        _command_row("`arcfleet --help`", 0.15, "--help"),
        _command_row("`arcfleet validate`", 0.5, "validate", shipped("jobs") / "b390-tuning.yaml"),
    ]
    with tempfile.TemporaryDirectory() as scratch, LocalFleet(Path(scratch)) as fleet:
        return [*rows, *_stored_rows(fleet), _readers_row(fleet, 2 * _REPEATS), *_live_rows(fleet)]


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
            stored = list(islice(ids, _REPEATS))
            for job_id in stored:
                store_job(database, job_id, rigs=5, variants=10, rounds=size // 50)
            fresh = iter(stored)
            return _seconds(lambda: arcfleet("report", next(fresh), home=fleet.home))

        def listing(more_jobs: int) -> float:
            for _ in range(more_jobs):
                _store_bare_job(database, next(ids))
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


def _store_bare_job(database: Database, job_id: int) -> None:
    """Its 1,000 trials have no results, which a list of jobs does not read."""
    shared = {"job_id": job_id, "selector": 0, "awaited": False, "outcome": "ok", "cause": ""}
    shared |= {"rig": "rig", "position": 0, "variant": "v"}
    rows = [shared | {"id": f"{job_id}.{n}", "round": n + 1} for n in range(1000)]
    with database.writing() as connection:
        connection.execute(insert(jobs), ended_job(job_id, ["v"], len(rows)))
        connection.execute(insert(trials), rows)


def _readers_row(fleet: LocalFleet, read_job: int) -> Row:
    """Each reader asks for the job's page again as soon as it has come."""
    draw, enough = random.Random(0), threading.Event()

    def keep_loading() -> None:
        while not enough.is_set():
            urllib.request.urlopen(f"{fleet.http}/jobs/{read_job}").read()

    credentials = enrol(Invite.parse(fleet.client.invite("waiting").invite), "rig")
    with Wire(credentials) as wire, ThreadPoolExecutor(_READERS) as threads:
        job = fleet.client.submit_text(job_text(rounds=100)).id
        round, waits = wire.expect("round"), []
        try:
            for count in (0, _READERS):
                readers = [threads.submit(keep_loading) for _ in range(count)]
                for _ in range(_ROUNDS):
                    round, wait = play_round(wire, round, draw)
                    waits.append(wait)
                    time.sleep(0.1)
        finally:
            enough.set()
        for reader in readers:
            reader.result()
        fleet.client.cancel(job)
    fleet.client.revoke("waiting")
    alone, beside = median(waits[:_ROUNDS]), median(waits[_ROUNDS:])
    return Row(
        "Another job's wait between rounds, while ten readers load one unchanged page",
        "under 0.3 s",
        f"{beside:.3f} s; {alone:.3f} s alone",
        beside < 0.3,
    )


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
