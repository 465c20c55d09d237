"""Reads of tracks for those who only look. Their cost does not grow with a track's rigs."""

import hashlib
from collections.abc import Mapping

from sqlalchemy import Connection, func, select

from arcfleet_controller.store import tracks
from arcfleet_controller.store.tables import jobs, track_findings, track_points, track_runs
from arcfleet_controller.store.tables import tracks as tracks_table
from arcfleet_controller.track_view import Spread, TrackSummary
from arcfleet_proto.outcomes import FINDINGS

_MOST_FINDINGS = 50


def summaries(
    connection: Connection, earlier: Mapping[str, TrackSummary], salt: str
) -> dict[str, TrackSummary]:
    """Reads only those anew whose edition has changed. A new `salt` changes every edition."""
    found = {}
    for name, facts in _facts(connection).items():
        edition = hashlib.sha256(repr((salt, facts)).encode()).hexdigest()[:16]
        is_current = name in earlier and earlier[name].edition == edition
        found[name] = earlier[name] if is_current else _summary(connection, name, edition)
    return found


def _facts(connection: Connection) -> dict[str, tuple[object, ...]]:
    track, run, others = tracks_table.c, track_runs.c, track_runs.alias().c
    latest = select(func.max(others.number)).where(others.track == track.name).scalar_subquery()
    findings = select(func.count()).where(track_findings.c.track == track.name).scalar_subquery()
    own = jobs.c.submission.between(run.key, run.key + "z")
    counts = findings, select(func.count()).where(own).scalar_subquery()
    columns = track.name, track.settings, track.paused, track.due_at
    query = select(*columns, *counts, run.key, run.ended_at, run.reason).outerjoin_from(
        tracks_table, track_runs, (run.track == track.name) & (run.number == latest)
    )
    return {row.name: tuple(row) for row in connection.execute(query.order_by(track.name))}


def _summary(connection: Connection, name: str, edition: str) -> TrackSummary:
    history, point = tracks.history(connection, name, most_points=0), track_points.c
    latest = connection.scalar(select(func.max(point.run)).where(point.track == name)) or 0
    simulated = select(point.run).where(point.track == name, point.run == latest, point.simulated)
    return TrackSummary(
        edition,
        tracks.status(connection, name),
        history.newest,
        history.standings(),
        [finding for finding in history.findings if finding.is_told][-_MOST_FINDINGS:],
        spreads(connection, name, latest),
        connection.scalar(simulated.limit(1)) is not None,
    )


def spreads(connection: Connection, name: str, first_run: int) -> list[Spread]:
    """Gives them in the order of their kinds, metrics and runs."""
    point = track_points.c
    key = point.kind, point.metric, point.run, point.order
    query = select(
        *key,
        *(func.min(point.time), func.min(point.job), func.min(point.value), func.max(point.value)),
        func.count(),
        func.count().filter(point.outcome.in_([outcome.value for outcome in FINDINGS])),
    ).where(point.track == name, point.run >= first_run)
    rows = connection.execute(query.group_by(*key).order_by(*key))
    # A run also measured the version that it compared with, which comes first.
    return list({row[:3]: Spread._make(row) for row in rows}.values())
