"""What a review and a report cost in a large job. The trials are simulated, with real replies."""

import os
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import product
from pathlib import Path
from statistics import median

import psutil
from sqlalchemy import insert

from arcfleet.local import LocalFleet
from arcfleet_controller.store.briefs import brief_of
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_controller.store.tables import jobs, trial_briefs, trials
from arcfleet_proto.connection import enrol
from arcfleet_proto.invites import Invite
from arcfleet_proto.v1.agent_pb2 import Round, State
from benchmarks.rows import Row, print_rows
from tests.analysis.making import make_plan
from tests.controller.wire import Wire
from tests.support.commands import command_line
from tests.support.made_up import job_text
from tests.support.realistic import realistic_result

_EARLY, _LATE = 10, 1000
# Each time is the median of so many rounds to either side.
_AROUND = 4
_RIGS, _VARIANTS, _ROUNDS = 100, 10, 100
# In so many trials, a timed reply is worded as in no other.
_REWORDED = 0.01
_JOB_ID = 1000


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch, LocalFleet(Path(scratch)) as fleet:
        yield _review_row(fleet)
        yield from _report_rows(fleet)


def _review_row(fleet: LocalFleet) -> Row:
    """From a round's last result to the next round, on a real stream and through Ray."""
    draw, waits = random.Random(0), []
    credentials = enrol(Invite.parse(fleet.client.invite("rig").invite), "rig")
    with Wire(credentials, timeout=900) as wire:
        job = fleet.client.submit_text(job_text(rounds=2 * _LATE)).id
        round = wire.expect("round")
        while len(waits) < _LATE + _AROUND:
            round, wait = play_round(wire, round, draw)
            waits.append(wait)
        fleet.client.cancel(job)
    early, late = (median(waits[n - 1 - _AROUND : n + _AROUND]) for n in (_EARLY, _LATE))
    return Row(
        "Judging a rig's 1,000th round against its 10th",
        "at most twice the time",
        f"{late / early:.2f} times ({late * 1000:.0f} against {early * 1000:.0f} ms)",
        late <= 2 * early,
    )


def play_round(wire: Wire, round: Round, draw: random.Random) -> tuple[Round, float]:
    """Returns the next round, and how long after the last result it came."""
    for spec in round.trials:
        result = realistic_result(draw, wire.name, reworded=_REWORDED)
        result.trial_id, began = spec.id, time.perf_counter()
        wire.send(result=result)
        if spec != round.trials[-1]:
            wire.expect("receipt")
    wire.send(state=State(ticket=round.ticket + 1))
    return wire.expect("round"), time.perf_counter() - began


def _report_rows(fleet: LocalFleet) -> list[Row]:
    """The whole command. The memory is the most that the controller's processes gain together."""
    with closing(Database(sqlite_url(fleet.home / "controller" / "arcfleet.db"))) as database:
        store_job(database, _JOB_ID, _RIGS, _VARIANTS, _ROUNDS)
    controller = psutil.Process(fleet.controller.pid)
    before = most = _memory(controller)
    began, home = time.perf_counter(), {"ARCFLEET_HOME": str(fleet.home)}
    words = command_line("report", _JOB_ID)
    with subprocess.Popen(words, env=os.environ | home, stdout=subprocess.DEVNULL) as command:
        while True:
            with suppress(subprocess.TimeoutExpired):
                assert command.wait(0.2) == 0
                break
            most = max(most, _memory(controller))
    seconds, gained = time.perf_counter() - began, (most - before) / (1 << 30)
    what = f"The report of {_RIGS * _VARIANTS * _ROUNDS:,} trials"
    return [
        Row(what, "under 10 s", f"{seconds:.1f} s", seconds < 10),
        Row(f"{what}, memory", "under 1 GiB", f"{gained:.2f} GiB", gained < 1),
    ]


def _memory(root: psutil.Process) -> int:
    total = 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def ended_job(job_id: int, variants: list[str], rounds: int) -> dict[str, object]:
    job = dict.fromkeys(("description", "reason", "submitter"), "") | {"name": "simulated"}
    job |= {"id": job_id, "submission": str(job_id), "state": "done", "source": b""}
    job |= {"submitted_at": time.time(), "ended_at": time.time(), "summarised": True}
    return job | {"pruned": False, "plan": make_plan(*variants, rounds=rounds).SerializeToString()}


def store_job(database: Database, job_id: int, rigs: int, variants: int, rounds: int) -> None:
    """Stores an ended job as the Scheduler would have."""
    draw, names = random.Random(job_id), [f"v{number}" for number in range(variants)]
    shared = {"job_id": job_id, "selector": 0, "awaited": False, "outcome": "ok", "cause": ""}
    with database.writing() as connection:
        connection.execute(insert(jobs), ended_job(job_id, names, rounds))
    for round in range(1, rounds + 1):
        rows, briefs = [], []
        for rig, at in product((f"rig-{n}" for n in range(rigs)), range(variants)):
            result = realistic_result(draw, rig, 50 + at, _REWORDED)
            id = result.trial_id = f"{job_id}-{draw.getrandbits(40):010x}.{at}"
            place = {"id": id, "rig": rig, "round": round, "position": at, "variant": names[at]}
            rows.append(shared | place | {"result": result.SerializeToString()})
            briefs.append({"trial_id": id, **brief_of(result)._asdict()})
        with database.writing() as connection:
            connection.execute(insert(trials), rows)
            connection.execute(insert(trial_briefs), briefs)


if __name__ == "__main__":
    print_rows(run())
