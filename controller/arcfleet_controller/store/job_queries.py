"""Reads of jobs, and of their trials and logs."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, case, func, select, true

from arcfleet_controller.analysis.records import JobRecord
from arcfleet_controller.store.imports import require_runnable
from arcfleet_controller.store.rig_queries import run_by
from arcfleet_controller.store.search import holds, storable
from arcfleet_controller.store.stored import StoredJob
from arcfleet_controller.store.tables import deleted_jobs, jobs, seats, trials
from arcfleet_controller.store.trial_queries import trials_of_job
from arcfleet_controller.view import Listing
from arcfleet_proto.errors import NotFound
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.states import OPEN_STATES, PlacementState
from arcfleet_proto.v1.control_pb2 import JobStatus, LogText, Placement
from arcfleet_proto.v1.plan_pb2 import JobPlan

_JOB_FACTS = [jobs.c[name] for name in ("name", "state", "reason", "submitter", "submitted_at")]
_ENDED = trials.c.outcome.is_not(None)


def job_statuses(
    connection: Connection, limit: int, name: str = "", states: Sequence[str] = ()
) -> list[JobStatus]:
    query = select(jobs.c.id).where(
        jobs.c.name == storable(name) if name else true(),
        jobs.c.state.in_([storable(state) for state in states]) if states else true(),
    )
    return _statuses(connection, query.order_by(jobs.c.id.desc()).limit(limit))


def job_id_of(connection: Connection, id_or_name: str) -> str:
    """A name stands for the newest job that has it. A number is always an id."""
    if id_or_name.isdigit():
        return id_or_name
    newest = select(func.max(jobs.c.id)).where(jobs.c.name == storable(id_or_name))
    return str(connection.scalar(newest) or id_or_name)


def next_job_id(connection: Connection) -> int:
    highest = (connection.scalar(select(func.max(table.c.id))) for table in (jobs, deleted_jobs))
    return max(number or 0 for number in highest) + 1


def has_ended(connection: Connection, job_id: str) -> bool:
    """It is false for a job that has been deleted or reopened."""
    state = connection.scalar(select(jobs.c.state).where(jobs.c.id == int(job_id)))
    return state not in (None, *OPEN_STATES)


def source_and_plan(connection: Connection, job_id: str) -> tuple[str, JobPlan]:
    """Returns what running the job again takes."""
    row = _job_row(connection, job_id, jobs.c.source, jobs.c.plan)
    plan = JobPlan.FromString(row.plan)
    require_runnable(job_id, plan)
    return row.source.decode(), plan


def policies(connection: Connection, job_id: str) -> Any:
    return _job_row(connection, job_id, jobs.c.policies).policies


def found_jobs(connection: Connection, listing: Listing) -> list[JobStatus]:
    """Returns a part of the ended jobs and every open one, the newest first."""
    texts = jobs.c.name, jobs.c.submitter, jobs.c.state
    found = select(jobs.c.id).where(holds(listing.text, *texts))
    ended = found.where(jobs.c.state.not_in(OPEN_STATES)).order_by(jobs.c.id.desc())
    statuses = _statuses(connection, ended.offset(listing.skip).limit(listing.most))
    statuses += _statuses(connection, found.where(jobs.c.state.in_(OPEN_STATES)))
    return sorted({int(job.id): job for job in statuses}.values(), key=lambda job: -int(job.id))


def job_status(connection: Connection, job_id: str) -> JobStatus:
    number = _job_row(connection, job_id).id
    return _statuses(connection, [number])[0]


def job_of_submission(connection: Connection, submission: str) -> str:
    return str(connection.scalar(select(jobs.c.id).where(jobs.c.submission == submission)) or "")


def past_placements(connection: Connection, job_id: str) -> list[Placement]:
    of_job = trials.c.job_id == int(job_id)
    counts = select(trials.c.rig, func.count()).where(of_job, _ENDED).group_by(trials.c.rig)
    done = {row[0]: row[1] for row in connection.execute(counts)}
    query = select(seats.c.rig, seats.c.reason).where(seats.c.job_id == int(job_id))
    return [
        Placement(
            rig=rig, state=PlacementState.FINISHED, reason=reason, trials_done=done.get(rig, 0)
        )
        for rig, reason in connection.execute(query.order_by(seats.c.number))
        if rig or reason
    ]


def stored_job(connection: Connection, job_id: str) -> StoredJob:
    row = _job_row(connection, job_id, *_JOB_FACTS, jobs.c.ended_at, jobs.c.plan)
    seat_count = select(func.count()).where(seats.c.job_id == row.id)
    facts = _fields(row, id=job_id, rigs=connection.scalar(seat_count))
    plan = facts.pop("plan")
    return StoredJob(JobRecord(**facts), plan, trials_of_job(connection, row.id))


def logged_trials(connection: Connection, job_id: str) -> list[str]:
    """Returns their ids, the oldest first."""
    query = select(trials.c.id).where(trials.c.job_id == _job_row(connection, job_id).id, _ENDED)
    return list(connection.scalars(query.order_by(trials.c.ended_at)))


def telling_trials(connection: Connection, job_id: str, most: int) -> list[str]:
    """Returns one id for each way in which a variant failed on a rig, and then the latest."""
    alike = trials.c.rig, trials.c.variant, trials.c.outcome
    latest = trials.c.ended_at.desc()
    repeat = func.row_number().over(partition_by=alike, order_by=latest)
    logged = trials.c.job_id == _job_row(connection, job_id).id, trials.c.log.is_not(None)
    ranked = select(trials.c.id, trials.c.outcome, trials.c.ended_at, repeat.label("repeat"))
    rows = ranked.where(*logged).subquery()
    urgency = case(((rows.c.outcome != Outcome.OK) & (rows.c.repeat == 1), 0), else_=1)
    query = select(rows.c.id).order_by(urgency, rows.c.ended_at.desc()).limit(most)
    return list(connection.scalars(query))


def logs(connection: Connection, trial_ids: Sequence[str]) -> list[LogText]:
    query = select(trials.c.id, trials.c.rig, trials.c.variant, trials.c.outcome, trials.c.log)
    return [
        LogText(
            trial_id=row.id,
            rig=row.rig,
            variant=row.variant,
            text=row.log.decode(),
            outcome=row.outcome,
        )
        for row in connection.execute(
            query.where(trials.c.id.in_(trial_ids)).order_by(trials.c.ended_at)
        )
        if row.log
    ]


def own_part_of_job(connection: Connection, job_id: str, rig: str) -> StoredJob:
    """Leaves out the other rigs' trials, and the job's reason, which may name those rigs."""
    of_job = trials.c.job_id == _job_row(connection, job_id).id
    own = set(connection.scalars(select(trials.c.id).where(of_job, run_by(rig))))
    if not own:
        raise NotFound(f"this rig has run no trial of job {job_id}: see `arcfleet agent results`")
    job, plan, every = stored_job(connection, job_id)
    return StoredJob(replace(job, reason=""), plan, [trial for trial in every if trial.id in own])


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


def _statuses(connection: Connection, ids: Select[int] | list[int]) -> list[JobStatus]:
    one_machine = jobs.c.policies.is_not(None).label("one_machine")
    query = select(jobs.c.id, *_JOB_FACTS, jobs.c.ended_at, jobs.c.description, one_machine)
    statuses = {
        row.id: JobStatus(**_fields(row, id=str(row.id)))
        for row in connection.execute(query.where(jobs.c.id.in_(ids)).order_by(jobs.c.id.desc()))
    }
    group = trials.c.job_id, trials.c.outcome
    counts = select(*group, func.count()).where(trials.c.job_id.in_(list(statuses)), _ENDED)
    for job_id, outcome, count in connection.execute(counts.group_by(*group)):
        statuses[job_id].outcomes[outcome] = count
        statuses[job_id].trials_done += count
    return list(statuses.values())
