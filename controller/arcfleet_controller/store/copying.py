"""Copies a job from one store into another, which may be in use by a running controller."""

import time
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from arcfleet_controller.store import job_queries
from arcfleet_controller.store.tables import jobs, members, seats, trials
from arcfleet_proto.errors import ArcfleetError
from arcfleet_proto.states import OPEN_STATES, JobState


def copy_job(source: Connection, target: Connection, job_id: str, policies: object = None) -> str:
    """Returns the job's new id. A job that is still open arrives as cancelled, and unsummarised."""
    number = job_queries.next_job_id(target)
    target.execute(insert(jobs), _ended(source, job_id) | {"id": number, "policies": policies})
    _copy_parts(source, target, job_id, number)
    return str(number)


def lend_job(source: Connection, target: Connection, job_id: str) -> str:
    """Copies a job to a temporary fleet, whose rigs then count as those that ran it."""
    target.execute(update(members).values(joined_at=0))
    return copy_job(source, target, job_id)


def copy_extension(source: Connection, target: Connection, job_id: str, target_id: str) -> None:
    """Adds the rounds that a lent job has gained to the job that it was copied from."""
    after_round = job_queries.source_and_plan(source, job_id)[1].extension.after_round
    number = int(job_queries.job_status(target, target_id).id)
    later = trials.c.job_id == number, trials.c.round > after_round
    if target.scalar(select(trials.c.id).where(*later).limit(1)):
        raise ArcfleetError(f"job {target_id} was extended meanwhile, so these rounds are not kept")
    job = _ended(source, job_id)
    changed = ("state", "reason", "ended_at", "plan", "summarised", "pruned")
    target.execute(update(jobs).where(jobs.c.id == number), {name: job[name] for name in changed})
    target.execute(delete(seats).where(seats.c.job_id == number))
    _copy_parts(source, target, job_id, number, after_round)


def _ended(source: Connection, job_id: str) -> dict[str, Any]:
    job = source.execute(select(jobs).where(jobs.c.id == int(job_id))).one()._asdict()
    if job["state"] in OPEN_STATES:
        job |= {"state": JobState.CANCELLED.value, "ended_at": time.time()}
    return job | {"summarised": False}


def _copy_parts(
    source: Connection, target: Connection, job_id: str, number: int, after_round: int = 0
) -> None:
    # No rig of the other store will ever report on them.
    for table, query, settled in (
        (seats, select(seats), {"open": False}),
        (trials, select(trials).where(trials.c.round > after_round), {"awaited": False}),
    ):
        for row in source.execute(query.where(table.c.job_id == int(job_id))):
            target.execute(insert(table), row._asdict() | settled | {"job_id": number})
