"""Tracks as many nights would have left them in the store. Their numbers are simulated."""

import asyncio
import random
from dataclasses import replace

from sqlalchemy import func, select

from arcfleet_controller.gateway.renderer import Renderer
from arcfleet_controller.gateway.track_board import TrackBoard
from arcfleet_controller.store import tables
from arcfleet_controller.store.tracks import FINDING, HISTORY
from arcfleet_controller.tracking.history import EffectState, History, KindRecord, Point
from arcfleet_proto.v1.tracks_pb2 import TrackStatus
from tests.notices.findings import DRIVER, GARBLED, MENDED, METRIC, SLOWER, version
from tests.web.view import FakeView

SPEEDS = {"b70-0": 71, "b70-1": 66, "b580-0": 48, "b390-0": 21}
FIRST_NIGHT = 1.79e9


def nights(count=30, speeds=SPEEDS, taint=""):
    """In the last month the B70 slows, the B580 garbles for four nights, and a kernel costs 12%."""
    dice, versions = random.Random(1), tuple(version(n) for n in range(1, count + 1))
    slowed, garbled, mended, upgraded = (count - back for back in (20, 14, 10, 5))
    points = []
    for run in range(1, count + 1):
        for rig, speed in speeds.items():
            kind, drift = rig.partition("-")[0].upper(), dice.gauss(1, 0.015)
            new_kernel = kind == "B390" and run >= upgraded
            drivers = {"driver": "xe", "kernel": "6.18.0" if new_kernel else f"{taint}6.17.2"}
            for order in range(max(1, run - 1), run + 1):
                loss = 0.94 if kind == "B70" and order >= slowed else 0.88 if new_kernel else 1
                wrong = kind == "B580" and garbled <= order < mended
                where = run, str(run), _time(run), taint + rig, taint + kind, versions[order - 1].id
                for metric, value in (
                    (METRIC, speed * loss * drift),
                    ("prefill_tps@1", speed * 20 * drift),
                ):
                    found = (None, "wrong_output") if wrong else (value, "ok")
                    points.append(Point(*where, order, metric, *found, drivers, simulated=True))

    def told(finding, number, run, effect, **changes):
        suspects = tuple(replace(each, subject=taint + each.subject) for each in finding.suspects)
        return replace(
            finding, number=number, run=run, time=_time(run), before=versions[run - 2],
            after=versions[run - 1], jobs=(str(run),), bisections=(), untested=(), simulated=True,
            effects=(replace(effect, kind=taint + effect.kind),), suspects=suspects, **changes,
        )  # fmt: skip

    findings = (
        told(SLOWER, 1, slowed, SLOWER.effects[0]),
        told(GARBLED, 2, garbled, replace(GARBLED.effects[0], state=EffectState.CLOSED)),
        told(MENDED, 3, mended, MENDED.effects[1], mends=(2,)),
        told(DRIVER, 4, upgraded, DRIVER.effects[0]),
    )
    newest = versions[-1]
    kinds = {point.kind: KindRecord(newest, newest, newest) for point in points}
    kinds[f"{taint}B70"] = KindRecord(newest, newest, versions[slowed - 2])
    return History(versions, newest, tuple(points), findings, kinds)


def _time(run):
    return FIRST_NIGHT + 86400 * run


def store_track(database, name, history, targets=()):
    """The track is paused, and each of its findings has a notice waiting for each target."""
    known = HISTORY.dump_python(replace(history, points=(), findings=()), mode="json")
    settings = TrackStatus(follows="ggml-org/llama.cpp@master", every=86400, notify=targets)
    runs = sorted({point.run for point in history.points})
    with database.writing() as connection:

        def add(table, rows, **same):
            if rows := [same | row for row in rows]:
                connection.execute(table.insert(), rows)

        own = {"name": name, "submitter": "admin", "source": b""}
        state = {"settings": settings.SerializeToString(), "history": known}
        add(tables.tracks, [own | state], paused=True, due_at=0)
        last_job = connection.scalar(select(func.max(tables.jobs.c.id))) or 0
        jobs = [{"id": last_job + run, "submission": f"{name}{run:06}"} for run in runs]
        ended = {
            "state": "done",
            "submitted_at": 0,
            "ended_at": 0,
            "summarised": True,
            "pruned": True,
        }
        add(tables.jobs, jobs, **own, **ended, description="", reason="", plan=b"")
        times = [
            {"number": n, "key": f"{name}{n:06}", "started_at": _time(n), "ended_at": _time(n)}
            for n in runs
        ]
        add(tables.track_runs, times, track=name, reason="")
        points = (vars(point) | {"job": last_job + point.run} for point in history.points)
        add(tables.track_points, points, track=name)
        for finding in history.findings:
            stored = {
                "number": finding.number,
                "finding": FINDING.dump_python(finding, mode="json"),
            }
            add(tables.track_findings, [stored], track=name)
            rows = ({"finding": finding.number, "target": target} for target in targets)
            add(tables.notices, rows, track=name, attempts=0, due_at=0)


def view_of(database, taint=""):
    """A stand-in for the controller, whose tracks are really read from this store."""
    view = FakeView(taint)
    view.tracks = TrackBoard(database, Renderer(asyncio.to_thread))
    return view
