"""Rebuilds the scheduler from the store, as a restarted actor must."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby

from sqlalchemy import Connection, func, select, true, update

from arcfleet_controller.scheduler.core import fairness, matching
from arcfleet_controller.scheduler.core.matching import SeatCard
from arcfleet_controller.scheduler.core.scheduler import Scheduler
from arcfleet_controller.scheduler.core.seat_states import SeatState
from arcfleet_controller.scheduler.core.state import OpenRound, PresumedLost, ScheduledJob, Seat
from arcfleet_controller.store import rig_queries
from arcfleet_controller.store.tables import jobs, rigs, seats, trials
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.states import OPEN_STATES, JobState
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.rig_pb2 import RigInfo
from arcfleet_proto.v1.trial_pb2 import TrialResult

# A large fleet cannot dial all at once. A slow controller lets in about so many rigs a second.
_RETURNS_A_SECOND = 50


def recover(connection: Connection, scheduler: Scheduler, rigs_due_at: float) -> None:
    """Leases and waits begin again at `rigs_due_at`, since the outage is not the rigs' fault."""
    rows = connection.execute(select(rigs)).all()
    rigs_due_at += len(rows) // _RETURNS_A_SECOND
    for row in rows:
        known = scheduler.register_rig(row.name, RigInfo.FromString(row.info))
        known.since, known.usage = rigs_due_at, row.shares or {}
    silences = _recover_silences(connection, scheduler)
    unfinished = jobs.c.state.in_(OPEN_STATES) | jobs.c.id.in_(
        select(trials.c.job_id).where(trials.c.awaited)
    )
    for number in connection.scalars(select(jobs.c.id).where(unfinished).order_by(jobs.c.id)).all():
        _recover_job(connection, scheduler, number, silences[str(number)], rigs_due_at)
    for name in scheduler.rigs.keys() - {rig.name for rig in rig_queries.enrolled_rigs(connection)}:
        scheduler.remove_rig(name)


def recover_reopened_job(connection: Connection, scheduler: Scheduler, job_id: str) -> None:
    silent = trials.c.job_id == int(job_id), trials.c.presumed == true()
    rows = connection.execute(select(trials.c.rig, trials.c.variant).where(*silent))
    silences = [(row.rig, row.variant) for row in rows]
    _recover_job(connection, scheduler, int(job_id), silences, scheduler.now)


def _recover_job(
    connection: Connection,
    scheduler: Scheduler,
    number: int,
    silences: Iterable[tuple[str, str]],
    rigs_due_at: float,
) -> None:
    row = connection.execute(select(jobs).where(jobs.c.id == number)).one()
    plan = JobPlan.FromString(row.plan)
    job = ScheduledJob(str(row.id), plan, row.submitter, scheduler.pools, JobState(row.state))
    job.spent.update(row.spent or ())
    _recover_seats(connection, job, scheduler, rigs_due_at)
    _recover_history(connection, job)
    _recover_rounds(connection, job, scheduler)
    for rig, variant in silences:
        job.two_rig_rule.suspect(rig, variant, rigs_due_at)
        if rig not in scheduler.rigs:
            job.two_rig_rule.stop_awaiting(rig)
    if job.open:
        scheduler.resume_job(job)


def _recover_silences(
    connection: Connection, scheduler: Scheduler
) -> dict[str, list[tuple[str, str]]]:
    """Returns, by job, each rig that has not explained its silence, and its variant."""
    # Version 0.1 left no mark, but only a presumed outcome can still be awaited.
    unmarked = trials.c.awaited, trials.c.outcome.is_not(None), trials.c.presumed.is_(None)
    connection.execute(update(trials).where(*unmarked).values(presumed=True))
    silences = defaultdict(list)
    query = select(trials.c.id, trials.c.job_id, trials.c.rig, trials.c.variant)
    for row in connection.execute(query.where(trials.c.presumed == true())):
        silences[str(row.job_id)].append((row.rig, row.variant))
        if row.rig in scheduler.rigs:
            scheduler.rigs[row.rig].presumed = PresumedLost(row.id, str(row.job_id), row.variant)
    return silences


def _recover_seats(
    connection: Connection, job: ScheduledJob, scheduler: Scheduler, rigs_due_at: float
) -> None:
    query = select(seats).where(seats.c.job_id == int(job.id)).order_by(seats.c.number)
    for row in connection.execute(query).all():
        seat = Seat(job, row.number, row.selector, row.kind, row.rig, reason=row.reason)
        if row.reason or not job.open:
            seat.state = SeatState.CLOSED
        elif row.rig:
            seat.state = SeatState.JUDGING if row.open else SeatState.FINISHED
        if row.cards is not None:
            seat.cards = tuple(SeatCard(*card) for card in row.cards)
        elif seat.rig in scheduler.rigs:
            seat.cards = _cards_of_old_seat(connection, seat, scheduler.rigs[seat.rig].info)
            where = seats.c.job_id == row.job_id, seats.c.number == row.number
            connection.execute(update(seats).where(*where).values(cards=seat.cards))
        seat.begin_waiting(scheduler.now)
        seat.attended_at = rigs_due_at
        job.add_seat(seat)


def _cards_of_old_seat(connection: Connection, seat: Seat, rig: RigInfo) -> tuple[SeatCard, ...]:
    """Version 0.1 stored no cards. The seat keeps those of its first measurement on a card."""
    query = select(trials.c.result).where(
        trials.c.job_id == int(seat.job.id),
        trials.c.rig == seat.rig,
        trials.c.outcome == Outcome.OK,
    )
    for data in connection.scalars(query.order_by(trials.c.round)).all():
        result = TrialResult.FromString(data)
        names = {card.address: card.name for card in result.rig.gpus}
        if result.gpus and names.keys() >= set(result.gpus):
            return tuple(SeatCard(address, names[address]) for address in result.gpus)
    return matching.choose_cards(seat.demand.selector, rig)


def _recover_history(connection: Connection, job: ScheduledJob) -> None:
    group = trials.c.rig, trials.c.variant, trials.c.outcome, trials.c.awaited, trials.c.presumed
    query = select(*group, func.count(), func.max(trials.c.round)).group_by(*group)
    rows = connection.execute(query.where(trials.c.job_id == int(job.id)))
    for rig, variant, outcome, awaited, presumed, count, last_round in rows:
        job.rounds[rig] = max(job.rounds[rig], last_round)
        if outcome and not presumed:
            job.answered[rig] = max(job.answered[rig], last_round)
        if outcome and not awaited:
            job.count_result(rig, variant, outcome, count)
    # An earlier version did not store them, but its trials show those that matter most.
    job.spent.update(rig for rig, count in job.counted.items() if count and rig not in job.seat_of)


def _recover_rounds(connection: Connection, job: ScheduledJob, scheduler: Scheduler) -> None:
    query = (
        select(trials.c.id, trials.c.rig, trials.c.round, trials.c.variant, trials.c.outcome)
        .where(trials.c.awaited, trials.c.job_id == int(job.id))
        .order_by(trials.c.rig, trials.c.position)
    )
    for rig, group in groupby(connection.execute(query), key=lambda row: str(row.rig)):
        rows, seat = list(group), job.seat_of[rig]
        round_id = rows[0].id.rpartition(".")[0]
        pending = {row.id: row.variant for row in rows}
        lapsed = any(row.outcome for row in rows)
        scheduler.rigs[rig].round = OpenRound(
            round_id, seat, rig, rows[0].round, pending, scheduler.now, lapsed
        )
        fairness.start_turn(scheduler.rigs[rig], job)
        if job.open:
            seat.state = SeatState.SILENT if lapsed else SeatState.RUNNING
        for variant in () if lapsed else pending.values():
            job.two_rig_rule.start(rig, variant)
