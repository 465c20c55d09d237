"""Says, rig by rig, why a job runs there or does not."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from heapq import nsmallest
from itertools import chain, islice

from arcfleet_controller.reports.wording import listed
from arcfleet_controller.scheduler.core import fairness, matching, seating
from arcfleet_controller.scheduler.core.pools import Pool
from arcfleet_controller.scheduler.core.scheduler import Scheduler
from arcfleet_controller.scheduler.core.seat_states import ROUND_IS_OUT, SeatState
from arcfleet_controller.scheduler.core.state import KnownRig, ScheduledJob, Seat
from arcfleet_proto.errors import ArcfleetError, BadInput
from arcfleet_proto.states import JobState, PlacementState
from arcfleet_proto.v1.control_pb2 import JobStatus, Placement
from arcfleet_proto.v1.rig_pb2 import Offer

MAX_OPEN_JOBS = 500  # for one submitter
# Rigs that have no part in a job are listed only up to this many.
_BYSTANDERS = 100
_DOWNLOADS = 8
_REFUSALS = 100
_SLOW_ANALYSIS = 15.0
# A job's place in the queue is judged on so many of the rigs that it waits for.
_RIGS_FOR_A_PLACE = 8
_REASONS = 3
_KnownRefusals = dict[tuple[int, bool, bytes], dict[str, str]]


def backlog(scheduler: Scheduler) -> tuple[int, float]:
    """Returns the trials not yet given out, and the longest that a job has had no round."""
    out = [rig.round for rig in scheduler.rigs.values() if rig.round and rig.working]
    active = {round.seat.job for round in out}
    jobs = scheduler.open_jobs.values()
    waits = (scheduler.now - job.waiting_since for job in jobs if job not in active)
    waiting = sum(job.trials_left for job in jobs) - sum(len(round.pending) for round in out)
    return max(0, waiting), max(waits, default=0.0)


def too_many_open_jobs(scheduler: Scheduler, submitter: str) -> BadInput | None:
    own = sum(other.submitter == submitter for other in scheduler.open_jobs.values())
    if own >= MAX_OPEN_JOBS:
        return BadInput(f"{submitter} has {own} open jobs, the limit: wait, or cancel some")
    return None


def refusal(
    scheduler: Scheduler, job: ScheduledJob, enrolled: Collection[str]
) -> ArcfleetError | None:
    if too_many := too_many_open_jobs(scheduler, job.submitter):
        return too_many
    # A rig that has not yet said what it is gets the benefit of the doubt only where the job
    # names it, or where there is no other.
    unknown = undescribed_rigs(scheduler, enrolled)
    named = any(d.selector.name and d.takes_name(n) for d in job.demands for n in unknown)
    if named or (unknown and len(unknown) == len(enrolled)) or any(job.pools):
        return None
    if _paused_rigs(scheduler.rigs.values(), job.demands):
        return None
    remark = f". Not yet connected, and so not considered: {listed(unknown)}" if unknown else ""
    return ArcfleetError(_nearest_miss(scheduler, job) + remark)


def undescribed_rigs(scheduler: Scheduler, enrolled: Collection[str]) -> list[str]:
    rigs = scheduler.rigs
    return sorted(name for name in enrolled if not (name in rigs and rigs[name].info.features))


def dry_run_status(job: ScheduledJob) -> JobStatus:
    return JobStatus(
        name=job.plan.name,
        state=JobState.DRY_RUN,
        description=job.plan.description,
        trials_left=job.trials_left,
    )


def _nearest_miss(scheduler: Scheduler, job: ScheduledJob) -> str:
    misses = [
        (0 if fit.refuses_pull_request else len(fit.misses), rig.name, index, fit.misses)
        for rig in scheduler.rigs.values()
        for index, fit in enumerate(_fits(job, rig))
    ]
    if not misses:
        return "no rig is enrolled: run `arcfleet invite` and have one join"
    _, name, index, reasons = min(misses)
    wanted = matching.describe(job.plan.selectors[index])
    why = "; ".join(reasons)
    return f"no enrolled rig can run this job. The nearest is {name}, for {wanted}: {why}"


def placements(scheduler: Scheduler, job: ScheduledJob) -> Iterator[Placement]:
    """The rigs are chosen at once, so the scheduler may go on while their rows are made."""
    seated = list(job.seat_of.items())
    vacant = {key: list(seats) for key, seats in job.vacant.items()}
    bystanders: list[KnownRig] = []
    others = (rig for name, rig in scheduler.rigs.items() if name not in job.seat_of)
    rigs = sorted(others, key=_readiness)
    for rig in rigs:
        if len(bystanders) >= _BYSTANDERS and not any(vacant.values()):
            break
        seat = seating.seat_for(job, rig.name)
        if seat and (free := vacant[seat.selector, seat.kind]):
            seated.append((rig.name, free.pop()))
        else:
            bystanders.append(rig)
    unfilled = [seat for seats in vacant.values() for seat in seats]
    unfilled += [seat for seat in job.seats if not seat.open and not seat.rig]
    with_pause = [rig for rig in rigs if rig.info.paused_gpus]
    last = [_vacancy_row(seat, with_pause) for seat in unfilled[:_BYSTANDERS]]
    last += [_bystander_row(job, rig) for rig in bystanders[:_BYSTANDERS]]
    known: _KnownRefusals = {}
    return chain((_seat_row(scheduler, seat, name, known) for name, seat in seated), last)


def standings(scheduler: Scheduler, jobs: Iterable[ScheduledJob]) -> dict[str, JobStatus]:
    """Gives, by id, what each open job has left, and its place and reason if it has to wait."""
    rigs = scheduler.rigs
    working = {r.round.seat.job for r in rigs.values() if r.round and r.working and r.connected}
    with_pause = [rig for rig in rigs.values() if rig.info.paused_gpus]

    @cache
    def places(rig: KnownRig) -> dict[ScheduledJob, int]:
        return _places(rig, scheduler.seats_in_turn(rig))

    @cache
    def readiest(pool: Pool, kind: str) -> list[KnownRig]:
        return sorted((rigs[name] for name in pool.names(kind)), key=_readiness)

    def waiting(job: ScheduledJob) -> JobStatus:
        held = {
            rigs[name]: seat for name, seat in job.seat_of.items() if seat.open and name in rigs
        }
        seats = {rig: held[rig] for rig in nsmallest(_RIGS_FOR_A_PLACE, held, key=_readiness)}
        obstacles = []
        for seat, *_ in job.vacant.values():
            fitting = readiest(seat.pool, seat.kind)
            free = (rig for rig in fitting if seating.seat_for(job, rig.name) is seat)
            takers = dict.fromkeys(islice(free, _RIGS_FOR_A_PLACE), seat)
            seats |= takers
            obstacles += [] if takers else [_why_vacant(seat, with_pause)]
        blocked = {rig: _obstacle(seat, rig, scheduler.now) for rig, seat in seats.items()}
        if able := [rig for rig in seats if not blocked[rig]]:
            rig = min(able, key=lambda rig: places(rig).get(job, 1))
            place = places(rig).get(job, 1)
            reason = f"it waits for its turn on {rig.name}" if place > 1 else ""
            return JobStatus(place=place, reason=reason)
        obstacles[:0] = [f"{rig.name}: {why}" for rig, why in blocked.items()]
        place = min((places(rig).get(job, 1) for rig in seats), default=0)
        return JobStatus(place=place, held_up=True, reason="; ".join(obstacles[:_REASONS]))

    found = {}
    for job in jobs:
        found[job.id] = JobStatus() if job in working else waiting(job)
        found[job.id].trials_left = job.trials_left
    return found


def _readiness(rig: KnownRig) -> tuple[bool, bool, str]:
    return not rig.present, rig.working, rig.name


def _places(rig: KnownRig, queue: Iterable[Seat]) -> dict[ScheduledJob, int]:
    """Numbers the jobs in a rig's queue from 1. The job whose round it runs comes first."""
    running = [rig.round.seat.job] if rig.round and rig.working else []
    jobs = dict.fromkeys([*running, *(seat.job for seat in queue)])
    return {job: place for place, job in enumerate(jobs, start=1)}


def _fits(job: ScheduledJob, rig: KnownRig) -> list[matching.Fit]:
    return [demand.fit(rig.name, rig.info) for demand in job.demands]


def _seat_row(
    scheduler: Scheduler, seat: Seat, name: str, known_refusals: _KnownRefusals
) -> Placement:
    rig = scheduler.rigs.get(name)
    row = Placement(rig=name, trials_done=seat.job.ended[name], trials_left=seat.trials_left)
    if not seat.open or rig is None:
        row.state, row.reason = PlacementState.FINISHED, seat.reason
    elif rig.working and seat.state in ROUND_IS_OUT and seat.rig == name:
        row.state, row.held_up = PlacementState.RUNNING, not rig.connected
        row.reason = "" if rig.connected else "its link is down; the round may well go on"
    else:
        others = (other for other in scheduler.seats_in_turn(rig) if other.job is not seat.job)
        places = _places(rig, fairness.in_turn(rig, {seat, *others}))
        row.state, row.jobs_ahead = PlacementState.CHOSEN, places[seat.job] - 1
        obstacle = _obstacle(seat, rig, scheduler.now)
        row.held_up = bool(obstacle)
        row.reason = obstacle or f"it fits {seat.demand.description}"
        if not row.trials_done:
            downloads = seat.demand.downloads(rig.info)
            if len(downloads) > _DOWNLOADS:
                downloads[_DOWNLOADS:] = [f"and up to {len(downloads) - _DOWNLOADS} more"]
            row.downloads.extend(downloads)
        if not seat.job.id:
            row.refusals.update(_refusals(seat, rig, known_refusals))
    return row


def _refusals(seat: Seat, rig: KnownRig, known: _KnownRefusals) -> dict[str, str]:
    """Most rigs have the same policy, so each distinct offer is held against the variants once."""
    offer = Offer()
    offer.CopyFrom(rig.info.offer)
    offer.ClearField("cached")
    key = seat.selector, bool(rig.cards), offer.SerializeToString(deterministic=True)
    if key not in known:
        reasons = (
            (variant.name, seat.demand.refusal(variant.configs[seat.selector], rig.info))
            for variant in seat.job.plan.variants
        )
        known[key] = dict(islice(((name, why) for name, why in reasons if why), _REFUSALS))
    return known[key]


def _obstacle(seat: Seat, rig: KnownRig, now: float) -> str:
    job = seat.job
    if not rig.connected:
        return "it is offline"
    if rig.unavailable:
        return rig.unavailable
    if not seat.pool.is_willing(rig.name):
        fit = seat.demand.fit(rig.name, rig.info)
        return "; ".join(fit.misses) or f"it will probably refuse: {fit.doubt}"
    if missing := seat.missing_cards(rig):
        return f"it waits for its {matching.describe_cards(missing)}, on which the job began"
    if rig.rests_until is not None:
        return f"it rests, since its last {rig.setbacks} rounds were interrupted or dropped"
    if seat.state is SeatState.JUDGING and now - seat.waiting_since > _SLOW_ANALYSIS:
        return "its last round waits for the analysis, which is slow or stuck"
    if job.two_rig_rule.keeps_waiting(rig.name):
        return "a new variant starts on two rigs at most, and is out on two others"
    if doubted := job.in_doubt(rig.name):
        return f"rigs fell silent under {', '.join(sorted(doubted))}, which waits for their word"
    return ""


def _paused_rigs(rigs: Iterable[KnownRig], demands: Sequence[matching.Demand]) -> list[str]:
    """Names, each with its pause, the rigs that will fit once a card is resumed."""
    return [
        f"{rig.name}: {'; '.join(fit.misses)}"
        for rig in rigs
        for demand in (demands if rig.info.paused_gpus else ())
        if (fit := demand.fit(rig.name, rig.info)).is_paused
    ]


def _why_vacant(seat: Seat, rigs: Iterable[KnownRig]) -> str:
    wanted = seat.kind or seat.demand.description
    free = (rig for rig in rigs if rig.name not in seat.job.seat_of)
    return next(iter(_paused_rigs(free, [seat.demand])), f"no enrolled rig is left for {wanted}")


def _vacancy_row(seat: Seat, rigs: Iterable[KnownRig]) -> Placement:
    if not seat.open:
        return Placement(state=PlacementState.FINISHED, reason=seat.reason)
    reason = _why_vacant(seat, rigs)
    return Placement(
        state=PlacementState.ABSENT, reason=reason, held_up=True, trials_left=seat.trials_left
    )


def _bystander_row(job: ScheduledJob, rig: KnownRig) -> Placement:
    fit = min(_fits(job, rig), key=lambda fit: (len(fit.misses), bool(fit.doubt)))
    if fit.misses or fit.doubt:
        return Placement(
            rig=rig.name, state=PlacementState.UNFIT, reason="; ".join(fit.misses) or fit.doubt
        )
    if rig.name in job.spent:
        return Placement(
            rig=rig.name, state=PlacementState.UNFIT, reason="it could run none of the variants"
        )
    reason = "other rigs fill the places that it fits" if rig.connected else "it is offline"
    return Placement(rig=rig.name, state=PlacementState.SPARE, reason=reason)
