"""Reads of jobs, trials, rigs and results."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, select

from arcfleet_controller.analysis.records import Job
from arcfleet_controller.scheduling.state import OPEN_STATES
from arcfleet_controller.store.stored import StoredJob, StoredTrial
from arcfleet_controller.store.tables import jobs, members, results, rigs, seats, trials
from arcfleet_controller.view import RESULT_FILTERS, PastTrial, ResultRow
from arcfleet_proto.errors import NotFound
from arcfleet_proto.v1.control_pb2 import JobStatus, LogText, Placement, RigStatus
from arcfleet_proto.v1.rig_pb2 import RigInfo

_JOB_FACTS = [jobs.c[name] for name in ("name", "state", "reason", "submitter", "submitted_at")]
_ENDED = trials.c.outcome.is_not(None)
_TRIALS_OF_JOB = select(*(trials.c[name] for name in StoredTrial._fields), trials.c.position).where(
    trials.c.job_id == bindparam("job"), _ENDED
)
_TRIALS_OF_SEAT = _TRIALS_OF_JOB.where(trials.c.rig == bindparam("rig"))
_RESULT_ROWS = 5000
_RECENT_NAMES = 50


def job_statuses(connection: Connection, limit: int) -> list[JobStatus]:
    ids = connection.scalars(select(jobs.c.id).order_by(jobs.c.id.desc()).limit(limit)).all()
    return _statuses(connection, min(ids), max(ids)) if ids else []


def job_status(connection: Connection, job_id: str) -> JobStatus:
    number = _job_row(connection, job_id).id
    return _statuses(connection, number, number)[0]


def job_of_submission(connection: Connection, submission: str) -> str:
    return str(connection.scalar(select(jobs.c.id).where(jobs.c.submission == submission)) or "")


def past_placements(connection: Connection, job_id: str) -> list[Placement]:
    of_job = trials.c.job_id == int(job_id)
    counts = select(trials.c.rig, func.count()).where(of_job, _ENDED).group_by(trials.c.rig)
    done = {row[0]: row[1] for row in connection.execute(counts)}
    query = select(seats.c.rig, seats.c.reason).where(seats.c.job_id == int(job_id))
    return [
        Placement(rig=rig, state="finished", reason=reason, trials_done=done.get(rig, 0))
        for rig, reason in connection.execute(query.order_by(seats.c.number))
        if rig or reason
    ]


def stored_job(connection: Connection, job_id: str) -> StoredJob:
    row = _job_row(connection, job_id, *_JOB_FACTS, jobs.c.ended_at, jobs.c.plan)
    seat_count = select(func.count()).where(seats.c.job_id == row.id)
    facts = _fields(row, id=job_id, rigs=connection.scalar(seat_count))
    plan = facts.pop("plan")
    rows = connection.execute(_TRIALS_OF_JOB, {"job": row.id})
    return StoredJob(Job(**facts), plan, _in_order(rows))


def trials_of_seat(connection: Connection, job_id: str, rig: str) -> list[StoredTrial]:
    return _in_order(connection.execute(_TRIALS_OF_SEAT, {"job": int(job_id), "rig": rig}))


def logged_trials(connection: Connection, job_id: str) -> list[str]:
    """Oldest first."""
    query = select(trials.c.id).where(trials.c.job_id == _job_row(connection, job_id).id, _ENDED)
    return list(connection.scalars(query.order_by(trials.c.ended_at)))


def logs(connection: Connection, trial_ids: Sequence[str]) -> list[LogText]:
    query = select(trials.c.id, trials.c.rig, trials.c.variant, trials.c.log)
    return [
        LogText(trial_id=row.id, rig=row.rig, variant=row.variant, text=row.log.decode())
        for row in connection.execute(
            query.where(trials.c.id.in_(trial_ids)).order_by(trials.c.ended_at)
        )
        if row.log
    ]


def enrolled_rigs(connection: Connection) -> list[RigStatus]:
    query = (
        select(members.c.name, rigs.c.info, rigs.c.last_seen)
        .outerjoin(rigs, rigs.c.name == members.c.name)
        .where(members.c.role == "rig", members.c.token_hash.is_not(None))
    )
    return [
        RigStatus(name=name, info=info and RigInfo.FromString(info), last_seen=last_seen)
        for name, info, last_seen in connection.execute(query)
    ]


def rig_history(connection: Connection, rig: str, limit: int = 100) -> list[PastTrial]:
    shown = trials.c.variant, trials.c.outcome, trials.c.cause, trials.c.ended_at
    query = (
        select(trials.c.id, trials.c.job_id, jobs.c.name, *shown)
        .join(jobs, jobs.c.id == trials.c.job_id)
        .where(trials.c.rig == rig, trials.c.ended_at.is_not(None))
        .order_by(trials.c.ended_at.desc())
        .limit(limit)
    )
    return [PastTrial(row[0], str(row[1]), *row[2:]) for row in connection.execute(query)]


def unsummarised(connection: Connection) -> list[str]:
    query = select(jobs.c.id).where(jobs.c.state.not_in(OPEN_STATES), ~jobs.c.summarised)
    return [str(number) for number in connection.scalars(query)]


def find_results(connection: Connection, model: str, engine: str, hardware: str) -> list[ResultRow]:
    wanted = zip(RESULT_FILTERS, (model, engine, hardware), strict=True)
    # No stored text holds a NUL, and PostgreSQL refuses to look for one.
    matches = (results.c[name] == text.replace("\0", "?") for name, text in wanted if text)
    return _result_rows(connection, *matches)


def latest_results(connection: Connection) -> list[ResultRow]:
    newest = func.max(jobs.c.id)
    done = select(newest).where(jobs.c.summarised, jobs.c.state == "done").group_by(jobs.c.name)
    ids = connection.scalars(done.order_by(newest.desc()).limit(_RECENT_NAMES)).all()
    return _result_rows(connection, results.c.job_id.in_(ids))


def result_filters(connection: Connection) -> dict[str, list[str]]:
    return {
        name: sorted(connection.scalars(select(results.c[name]).distinct().limit(500)))
        for name in RESULT_FILTERS
    }


def _in_order(rows: Iterable[Row[*tuple[Any, ...]]]) -> list[StoredTrial]:
    """Sorted here, because the database would shuffle the large results about to do it."""
    ordered = sorted(rows, key=lambda row: (row.rig, row.round, row.position))
    return [StoredTrial(*row[:-1]) for row in ordered]


def _result_rows(connection: Connection, *conditions: ColumnElement[bool]) -> list[ResultRow]:
    query = select(results).where(*conditions).order_by(results.c.job_id.desc()).limit(_RESULT_ROWS)
    return [ResultRow(**_fields(row, job_id=str(row.job_id))) for row in connection.execute(query)]


def _job_row(
    connection: Connection, job_id: str, *columns: ColumnElement[Any]
) -> Row[*tuple[Any, ...]]:
    number = int(job_id) if re.fullmatch("[1-9][0-9]{0,8}", job_id) else 0
    row = connection.execute(select(jobs.c.id, *columns).where(jobs.c.id == number)).first()
    if row is None:
        raise NotFound(f"there is no job {job_id[:80]}: see `arcfleet jobs`")
    return row


def _fields(row: Row[*tuple[Any, ...]], **changes: object) -> dict[str, Any]:
    return row._asdict() | changes


def _statuses(connection: Connection, first: int, last: int) -> list[JobStatus]:
    query = select(jobs.c.id, *_JOB_FACTS, jobs.c.ended_at, jobs.c.description)
    statuses = {
        row.id: JobStatus(**_fields(row, id=str(row.id)))
        for row in connection.execute(
            query.where(jobs.c.id.between(first, last)).order_by(jobs.c.id.desc())
        )
    }
    group = trials.c.job_id, trials.c.outcome
    counts = select(*group, func.count()).where(trials.c.job_id.between(first, last), _ENDED)
    for job_id, outcome, count in connection.execute(counts.group_by(*group)):
        statuses[job_id].outcomes[outcome] = count
        statuses[job_id].trials_done += count
    return list(statuses.values())
