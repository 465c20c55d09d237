"""Reads of tracks: how each stands, and its history."""

from collections.abc import Collection
from dataclasses import fields, replace
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, Row, func, select

from arcfleet_controller.store.tables import jobs, track_findings, track_points, track_runs, tracks
from arcfleet_controller.tracking.history import Finding, History, Point
from arcfleet_proto.errors import NotFound
from arcfleet_proto.states import OPEN_STATES
from arcfleet_proto.text import NAME, one_line
from arcfleet_proto.v1.tracks_pb2 import TrackStatus

FINDING, HISTORY = TypeAdapter(Finding), TypeAdapter(History)
# A history holds the points of as many of the latest runs as fit in this.
MOST_POINTS = 50_000
_POINT = [track_points.c[field.name] for field in fields(Point)]


def row_of(connection: Connection, name: str) -> Row[*tuple[Any, ...]]:
    query = select(tracks).where(tracks.c.name == name)
    if not NAME.fullmatch(name) or not (row := connection.execute(query).first()):
        raise NotFound(f"there is no track {one_line(name, 80)}: see `arcfleet track list`")
    return row


def statuses(connection: Connection) -> list[TrackStatus]:
    names = connection.scalars(select(tracks.c.name)).all()
    return [status(connection, name) for name in sorted(names)]


def status(connection: Connection, name: str) -> TrackStatus:
    row, known = row_of(connection, name), history(connection, name, most_points=0)
    found = TrackStatus(
        name=name,
        submitter=row.submitter,
        paused=row.paused,
        next_run_at=None if row.paused else row.due_at,
        version=known.newest.name if known.newest else "",
        safety={standing.kind: standing.safety for standing in known.standings()},
        open_findings=sum(finding.is_open for finding in known.findings),
    )
    found.MergeFromString(row.settings)
    runs = select(track_runs).where(track_runs.c.track == name)
    if run := connection.execute(runs.order_by(track_runs.c.number.desc()).limit(1)).first():
        found.runs, found.running = run.number, run.ended_at is None
        found.last_run_at, found.reason = run.started_at, run.reason
        # Submissions are hex digits, so this range holds those that begin with the key.
        own = select(jobs.c.id).where(jobs.c.submission.between(run.key, f"{run.key}z"))
        found.jobs.extend(map(str, connection.scalars(own.order_by(jobs.c.id))))
    return found


def history(
    connection: Connection, name: str, most_points: int = MOST_POINTS, from_run: int = 0
) -> History:
    known = HISTORY.validate_python(row_of(connection, name).history)
    stored = select(track_findings.c.finding).where(track_findings.c.track == name)
    findings = connection.scalars(stored.order_by(track_findings.c.number))
    return replace(
        known,
        findings=tuple(map(FINDING.validate_python, findings)),
        points=_points(connection, name, most_points, from_run) if most_points else (),
    )


def finding(connection: Connection, name: str, number: int) -> Finding:
    key = track_findings.c.track == name, track_findings.c.number == number
    stored = connection.execute(select(track_findings.c.finding).where(*key))
    return FINDING.validate_python(stored.scalar_one())


def first_ended(connection: Connection, job_ids: Collection[str]) -> str:
    """A job that has been deleted counts as ended."""
    asked = jobs.c.id.in_([int(job_id) for job_id in job_ids])
    running = set(connection.scalars(select(jobs.c.id).where(asked, jobs.c.state.in_(OPEN_STATES))))
    return next((job_id for job_id in job_ids if int(job_id) not in running), "")


def _points(connection: Connection, name: str, most: int, from_run: int) -> tuple[Point, ...]:
    """The latest run comes whole, however many points it has."""
    run = track_points.c.run
    own = (track_points.c.track == name) & (run >= from_run)
    sizes = connection.execute(select(run, func.count()).where(own).group_by(run).order_by(run))
    first = 0
    for number, size in reversed(sizes.all()):
        if (most := most - size) < 0 and first:
            break
        first = number
    order = track_points.c.order, run, track_points.c.rig, track_points.c.metric
    rows = connection.execute(select(*_POINT).where(own, run >= first).order_by(*order))
    return tuple(Point(row.run, str(row.job), *row[2:]) for row in rows)
