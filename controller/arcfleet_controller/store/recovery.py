"""Rebuilds the scheduler from the store, as a restarted actor must."""

from itertools import groupby

from sqlalchemy import Connection, func, select

from arcfleet_controller.scheduling.fleet import Fleet
from arcfleet_controller.scheduling.state import OPEN_STATES, Job, Round, Seat
from arcfleet_controller.store.tables import jobs, rigs, seats, trials
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.rig_pb2 import RigInfo


def recover(connection: Connection, fleet: Fleet) -> None:
    """Leases and waits begin again, since the time that has passed is not the rigs' fault."""
    for row in connection.execute(select(rigs.c.name, rigs.c.info)):
        fleet.know(row.name, RigInfo.FromString(row.info))
    unfinished = jobs.c.state.in_(OPEN_STATES) | jobs.c.id.in_(
        select(trials.c.job_id).where(trials.c.awaited)
    )
    for row in connection.execute(select(jobs).where(unfinished).order_by(jobs.c.id)).all():
        plan = JobPlan.FromString(row.plan)
        job = Job(str(row.id), plan, row.submitter, fleet.pools, row.state)
        _recover_seats(connection, job, fleet.now)
        _recover_history(connection, job)
        _recover_rounds(connection, job, fleet)
        if job.open:
            fleet.jobs.resume(job)


def _recover_seats(connection: Connection, job: Job, now: float) -> None:
    query = select(seats).where(seats.c.job_id == int(job.id)).order_by(seats.c.number)
    for row in connection.execute(query):
        seat = Seat(job, row.number, row.selector, row.kind, row.rig, row.open, row.reason)
        seat.waiting_since = seat.attended_at = now
        job.add_seat(seat)


def _recover_history(connection: Connection, job: Job) -> None:
    group = trials.c.rig, trials.c.variant, trials.c.outcome, trials.c.awaited
    query = select(*group, func.count(), func.max(trials.c.round)).group_by(*group)
    rows = connection.execute(query.where(trials.c.job_id == int(job.id)))
    for rig, variant, outcome, awaited, count, last_round in rows:
        job.rounds[rig] = max(job.rounds[rig], last_round)
        if outcome and not awaited:
            job.tally(rig, variant, outcome, count)


def _recover_rounds(connection: Connection, job: Job, fleet: Fleet) -> None:
    query = (
        select(trials.c.id, trials.c.rig, trials.c.round, trials.c.variant, trials.c.outcome)
        .where(trials.c.awaited, trials.c.job_id == int(job.id))
        .order_by(trials.c.rig, trials.c.position)
    )
    for rig, group in groupby(connection.execute(query), key=lambda row: str(row.rig)):
        rows = list(group)
        round_id = rows[0].id.rpartition(".")[0]
        pending = {row.id: row.variant for row in rows}
        round = Round(round_id, job.seat_of[rig], rig, rows[0].round, pending, fleet.now)
        fleet.rigs[rig].round = round
        for variant in pending.values():
            job.exposure.start(rig, variant)
        if presumed := [row.id for row in rows if row.outcome]:
            round.lapsed, round.presumed = True, presumed[0]
            job.suspect(round)
