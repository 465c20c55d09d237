"""Writes to tracks, and to what they keep of a job that is deleted or a rig that is renamed."""

import secrets
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import Connection, delete, func, insert, select, update

from arcfleet_controller.spec.schedules import next_due
from arcfleet_controller.store import tracks as reads
from arcfleet_controller.store.tables import (
    jobs,
    members,
    notices,
    track_findings,
    track_points,
    track_runs,
    tracks,
)
from arcfleet_controller.tracking import findings
from arcfleet_controller.tracking.files import TrackFile
from arcfleet_controller.tracking.history import Finding, History
from arcfleet_controller.tracking.runs import TrackRun
from arcfleet_proto.errors import BadInput
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.tracks_pb2 import TrackStatus

MOST_TRACKS, MOST_OWN_TRACKS = 100, 20
_RUN = TypeAdapter(TrackRun)
_IS_OPEN = track_runs.c.ended_at.is_(None)


class OpenRun(NamedTuple):
    track: str
    number: int
    key: str
    started_at: float
    submitter: str
    source: str
    # It is None until the run has pinned its version.
    progress: TrackRun | None

    def submission(self, place: int) -> str:
        return f"{self.key}{place:06x}"


def add(connection: Connection, new: TrackStatus, source: str, submitter: str, now: float) -> None:
    """A track that exists keeps its history, and its submitter unless they have been revoked."""
    file = {"source": source.encode(), "settings": new.SerializeToString()}
    due_at = next_due(new.every, new.at, now, now) if new.at else now
    if old := connection.execute(select(tracks).where(tracks.c.name == new.name)).first():
        if old.source != file["source"] and _has_open_run(connection, new.name):
            raise BadInput(f"{new.name} has a run open: wait for it, or cancel its jobs")
        earlier = TrackStatus.FromString(old.settings)
        is_same_time = (earlier.every, earlier.at) == (new.every, new.at)
        submitter = old.submitter if _is_member(connection, old.submitter) else submitter
        due_at = old.due_at if is_same_time else due_at
        _update(connection, new.name, **file, submitter=submitter, due_at=due_at)
        return
    submitters = connection.scalars(select(tracks.c.submitter)).all()
    if submitters.count(submitter) >= MOST_OWN_TRACKS:
        raise BadInput(f"{submitter} has {MOST_OWN_TRACKS} tracks, the limit: remove one")
    if len(submitters) >= MOST_TRACKS:
        raise BadInput(f"the controller has {MOST_TRACKS} tracks, the limit: remove one")
    row = {"name": new.name, "submitter": submitter, "paused": False, "due_at": due_at}
    connection.execute(insert(tracks), row | file | {"history": {}})


def set_paused(connection: Connection, name: str, paused: bool) -> None:
    if not paused:
        require_submitter(connection, name)
    _update(connection, name, paused=paused)


def remove(connection: Connection, name: str) -> None:
    for table in (notices, track_findings, track_points, track_runs):
        connection.execute(delete(table).where(table.c.track == name))
    connection.execute(delete(tracks).where(tracks.c.name == name))


def accept(connection: Connection, name: str) -> list[int]:
    """Returns the numbers of the findings that were open."""
    old = reads.history(connection, name, most_points=0)
    _save_history(connection, name, old, findings.accept(old))
    return [finding.number for finding in old.findings if finding.is_open]


def wanting_work(connection: Connection, now: float) -> list[str]:
    """Names the tracks that are due, and those that have a run open."""
    is_open = tracks.c.name.in_(select(track_runs.c.track).where(_IS_OPEN))
    is_due = ~tracks.c.paused & (tracks.c.due_at <= now)
    return list(connection.scalars(select(tracks.c.name).where(is_open | is_due)))


def start_if_due(connection: Connection, name: str, now: float) -> None:
    row = reads.row_of(connection, name)
    if not row.paused and row.due_at <= now:
        if _is_member(connection, row.submitter):
            start(connection, name, now)
        else:
            _update(connection, name, paused=True)


def start(connection: Connection, name: str, now: float) -> None:
    """It does nothing while a run is open. The run stands for every time that has come by now."""
    require_submitter(connection, name)
    if _has_open_run(connection, name):
        return
    last = select(func.max(track_runs.c.number)).where(track_runs.c.track == name)
    run = {"track": name, "number": (connection.scalar(last) or 0) + 1, "started_at": now}
    connection.execute(insert(track_runs), run | {"key": secrets.token_hex(12), "reason": ""})
    _skip_missed(connection, name, now)


def open_run(connection: Connection, name: str) -> OpenRun | None:
    query = select(track_runs, tracks.c.submitter, tracks.c.source).join(tracks)
    row = connection.execute(query.where(track_runs.c.track == name, _IS_OPEN)).first()
    if row is None:
        return None
    progress = _RUN.validate_python(row.progress) if row.progress else None
    source = row.source.decode()
    return OpenRun(name, row.number, row.key, row.started_at, row.submitter, source, progress)


def save_progress(connection: Connection, run: OpenRun, progress: TrackRun) -> None:
    """It does nothing if the run has changed since it was read, as when a rig was renamed."""
    if open_run(connection, run.track) == run:
        _update_run(connection, run, progress=_RUN.dump_python(progress, mode="json"))


def save_reason(connection: Connection, run: OpenRun, reason: str) -> None:
    _update_run(connection, run, reason=one_line(reason, 1000))


def fail(connection: Connection, run: OpenRun, reason: str, now: float, retry_at: float) -> None:
    """Ends a run that could not begin. The track is due again by `retry_at`."""
    if open_run(connection, run.track) != run:
        return
    _update_run(connection, run, ended_at=now, progress=None, reason=one_line(reason, 1000))
    _skip_missed(connection, run.track, now)
    _update(connection, run.track, due_at=min(reads.row_of(connection, run.track).due_at, retry_at))


def conclude(connection: Connection, run: OpenRun, old: History, new: History, now: float) -> None:
    """Stores the run's points and findings, puts their notices in the outbox, and ends it.

    It does nothing if the run or the findings have changed since they were read.
    """
    known = reads.history(connection, run.track, most_points=0)
    if open_run(connection, run.track) != run or known != replace(old, points=()):
        return
    if points := [point for point in new.points if point.run == run.number]:
        rows = [vars(point) | {"track": run.track, "job": int(point.job)} for point in points]
        connection.execute(insert(track_points), rows)
    _save_history(connection, run.track, old, new)
    targets = TrackStatus.FromString(reads.row_of(connection, run.track).settings).notify
    for finding in new.findings[len(old.findings) :]:
        for target in targets if finding.is_told else ():
            notice = {"track": run.track, "finding": finding.number, "target": target}
            connection.execute(insert(notices), notice | {"attempts": 0, "due_at": 0})
    _update_run(connection, run, ended_at=now, progress=None)
    _skip_missed(connection, run.track, now)


def require_no_open_run(connection: Connection, job_id: str) -> None:
    of_run = select(track_runs.c.track).join(jobs, jobs.c.submission.startswith(track_runs.c.key))
    if name := connection.scalar(of_run.where(jobs.c.id == int(job_id), _IS_OPEN)):
        raise BadInput(f"the track {name} still needs job {job_id}: wait until its run has ended")


def forget_job(connection: Connection, job_id: str) -> None:
    """The job's points go with it. A finding stays, and names the job no more."""
    connection.execute(delete(track_points).where(track_points.c.job == int(job_id)))
    _change_findings(
        connection,
        lambda finding: replace(
            finding,
            jobs=tuple(job for job in finding.jobs if job != job_id),
            bisections=tuple(job for job in finding.bisections if job != job_id),
        ),
    )


def rename_rig(connection: Connection, old: str, new: str, own_jobs: Collection[int]) -> None:
    """`own_jobs` leaves out those of an earlier machine that had the name."""
    for number in own_jobs:
        named = track_points.c.job == number, track_points.c.rig == old
        connection.execute(update(track_points).where(*named).values(rig=new))
    ids = set(map(str, own_jobs))
    _change_findings(
        connection, lambda f: f if f.jobs and ids.isdisjoint(f.jobs) else f.with_rig_as(old, new)
    )
    for name, source in connection.execute(select(tracks.c.name, tracks.c.source)).all():
        if old.lower().encode() in source.lower():
            renamed = TrackFile(source.decode()).with_rig_as(old, new)
            _update(connection, name, source=renamed.encode())
        if (run := open_run(connection, name)) and run.progress:
            save_progress(connection, run, run.progress.with_rig_as(old, new))


def _change_findings(connection: Connection, change: Callable[[Finding], Finding]) -> None:
    for name, _, stored in connection.execute(select(track_findings)).all():
        finding = reads.FINDING.validate_python(stored)
        if (changed := change(finding)) != finding:
            _save_finding(connection, name, changed)


def _save_history(connection: Connection, name: str, old: History, new: History) -> None:
    rest = reads.HISTORY.dump_python(replace(new, points=(), findings=()), mode="json")
    _update(connection, name, history=rest)
    for place, finding in enumerate(new.findings):
        if old.findings[place : place + 1] != (finding,):
            _save_finding(connection, name, finding)


def _save_finding(connection: Connection, name: str, finding: Finding) -> None:
    key = {"track": name, "number": finding.number}
    connection.execute(delete(track_findings).filter_by(**key))
    stored = reads.FINDING.dump_python(finding, mode="json")
    connection.execute(insert(track_findings), key | {"finding": stored})


def _skip_missed(connection: Connection, name: str, now: float) -> None:
    row = reads.row_of(connection, name)
    if row.due_at <= now:
        settings = TrackStatus.FromString(row.settings)
        _update(connection, name, due_at=next_due(settings.every, settings.at, row.due_at, now))


def _has_open_run(connection: Connection, name: str) -> bool:
    own = select(track_runs.c.number).where(track_runs.c.track == name)
    return bool(connection.scalar(own.where(_IS_OPEN)))


def _is_member(connection: Connection, name: str) -> bool:
    active = members.c.token_hash.is_not(None)
    return bool(connection.scalar(select(members.c.name).where(members.c.name == name, active)))


def require_submitter(connection: Connection, name: str) -> None:
    if not _is_member(connection, submitter := reads.row_of(connection, name).submitter):
        raise BadInput(f"{name} is {submitter}'s, who has been revoked: an admin can add it again")


def _update(connection: Connection, name: str, **values: object) -> None:
    connection.execute(update(tracks).where(tracks.c.name == name), values)


def _update_run(connection: Connection, run: OpenRun, **values: object) -> None:
    connection.execute(update(track_runs).where(track_runs.c.key == run.key), values)
