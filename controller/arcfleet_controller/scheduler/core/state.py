"""What the scheduler holds in memory.

A restart rebuilds it from the store and from what the agents say. Only the clocks of leases, waits
and back-off begin again.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple, Protocol

from arcfleet_controller.scheduler.core import matching
from arcfleet_controller.scheduler.core.matching import Demand, SeatCard
from arcfleet_controller.scheduler.core.pools import Pool, Pools, Presence
from arcfleet_controller.scheduler.core.seat_states import SeatEvent, SeatState, state_after
from arcfleet_controller.scheduler.core.two_rig_rule import Restrictions, TwoRigRule
from arcfleet_controller.strategies import strategy_of
from arcfleet_controller.strategies.kind_progress import KindProgress
from arcfleet_controller.strategies.recap import Recap
from arcfleet_controller.strategies.rounds import Review, review
from arcfleet_proto import hardware, units, vendors
from arcfleet_proto.outcomes import COUNTED
from arcfleet_proto.states import OPEN_STATES, JobState
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.rig_pb2 import RigInfo
from arcfleet_proto.v1.trial_pb2 import TrialResult

_OPENINGS_KEPT = 4


class PresumedLost(NamedTuple):
    """The trial that a rig was running when it fell silent stands as `lost` until word comes."""

    trial_id: str
    job_id: str
    variant: str


@dataclass(eq=False)
class KnownRig:
    name: str
    info: RigInfo
    connected: bool = False
    # Set while the agent asks for a round.
    ticket: int | None = None
    unavailable: str = ""
    round: "OpenRound | None" = None
    # When its link last went down, or it last asked for a round. After a restart this lies a
    # little in the future, since the rig is not absent before it has had the time to dial again.
    since: float = 0.0
    presumed: PresumedLost | None = None
    # How many rounds in a row it has dropped or interrupted, and when it may have the next.
    setbacks: int = 0
    rests_until: float | None = None
    # Fair shares: each submitter's weighted seconds here, and the mark that a newcomer starts at.
    usage: dict[str, float] = field(default_factory=dict)
    usage_mark: float = 0.0

    def __post_init__(self) -> None:
        self.set_info(self.info)

    def set_info(self, info: RigInfo) -> None:
        self.info = info
        # A reference card beside an Arc card does not make another kind of rig.
        arc = [card for card in info.gpus if not card.problem and not vendors.is_reference(card)]
        self.kind = one_line(hardware.kind(RigInfo(gpus=arc) if arc else info))
        self.cards = matching.usable_cards(info)
        self.machine = info.machine or self.name

    @property
    def present(self) -> bool:
        return self.connected and not self.unavailable

    @property
    def presence(self) -> Presence:
        if not self.connected:
            return Presence.OFFLINE
        return Presence.CONNECTED if self.unavailable else Presence.PRESENT

    @property
    def working(self) -> bool:
        return self.round is not None and not self.round.lapsed


@dataclass(eq=False)
class Seat:
    """A place for one rig in a job."""

    job: "ScheduledJob"
    number: int
    selector: int
    # The hardware that it is for, in a job that names no rigs.
    kind: str = ""
    rig: str = ""
    # They are fixed when the seat is filled, so that a series is measured on one set of cards.
    cards: tuple[SeatCard, ...] = ()
    state: SeatState = SeatState.VACANT
    # Why it is closed.
    reason: str = ""
    # What to run next, while it is ready.
    review: Review | None = None
    # Once it is finished: the most rigs that the job may have with its verdicts still settled.
    settled_up_to: int = 0
    # Counts the reviews asked for, so that an outdated answer is known as such.
    revision: int = 0
    # What its last review left for the next, by the rigs and late crashes that it knew of.
    recaps: dict[Hashable, Recap] = field(default_factory=dict)
    # Set these two with `expect_trials` and `begin_waiting`, which keep the job's totals.
    trials_left: int = 0
    # When it began to wait for its review or its turn.
    waiting_since: float = 0.0
    # While it is vacant or its rig is absent: since when.
    attended_at: float = 0.0

    def expect_trials(self, count: int) -> None:
        self.job.trials_left += count - self.trials_left
        self.trials_left = count

    def begin_waiting(self, now: float) -> None:
        self.waiting_since = self.job.waiting_since = now

    def move(self, event: SeatEvent) -> None:
        """Changes the state by the table. Only recovery sets it in any other way."""
        self.state = state_after(self.state, event)
        self.review = None
        self.revision += 1

    @property
    def open(self) -> bool:
        return self.state not in (SeatState.FINISHED, SeatState.CLOSED)

    def missing_cards(self, rig: KnownRig) -> list[SeatCard]:
        needed = self.cards if self.demand.uses_cards else ()
        return [card for card in needed if card not in rig.cards]

    def fits(self, rig: KnownRig) -> bool:
        return self.pool.has(rig.name) and not self.missing_cards(rig)

    @property
    def demand(self) -> Demand:
        return self.job.demands[self.selector]

    @property
    def pool(self) -> Pool:
        return self.job.pools[self.selector]

    @property
    def is_reference(self) -> bool:
        return self.demand.selector.is_reference

    @property
    def reserved(self) -> bool:
        """Under `count: all` no other rig can stand in."""
        return not self.demand.selector.count and not self.demand.selector.each_kind

    @property
    def transferable(self) -> bool:
        """Another rig may take the seat over, as long as its own has measured nothing."""
        return not self.job.counted[self.rig] and not self.reserved

    def expiry_reason(self, rig: KnownRig | None) -> str:
        who = self.rig or self.kind or self.demand.description
        what = f"an absent rig ({who})"
        if rig and rig.present and (missing := self.missing_cards(rig)):
            what = f"the {matching.describe_cards(missing)} of {who}"
        return f"waited {units.show(self.job.plan.wait_for_rigs, 's')} for {what}"


@dataclass(eq=False)
class OpenRound:
    id: str
    seat: Seat
    rig: str
    number: int
    # Trial id -> variant, in running order, until each has its result.
    pending: dict[str, str]
    started_at: float
    # Its lease ran out. Results that still come count, unless the seat has been given up.
    lapsed: bool = False
    interrupted: bool = False


class ScheduledJob:
    def __init__(
        self,
        id: str,
        plan: JobPlan,
        submitter: str,
        pools: Pools,
        state: JobState = JobState.QUEUED,
    ) -> None:
        self.id = id
        self.plan = plan
        self.submitter = submitter
        self.state = state
        self.variants = {variant.name: variant for variant in plan.variants}
        self.demands = [Demand(plan, index) for index in range(len(plan.selectors))]
        self.pools = [pools.obtain(demand) for demand in self.demands]
        self.opening = review(plan, [], seed=id, rigs=1, suspended=frozenset())
        self._openings = lru_cache(_OPENINGS_KEPT)(partial(review, plan, (), seed=id))
        self.seats: list[Seat] = []
        # Over all its seats: the kinds that they are for, the sum, and the latest.
        self.kinds: set[str] = set()
        self.trials_left = 0
        self.waiting_since = 0.0
        # A seat is indexed by its rig or, while it is vacant, by its selector and kind.
        self.seat_of: dict[str, Seat] = {}
        self.vacant: dict[tuple[int, str], list[Seat]] = {}
        # These rigs measured nothing and passed their seat on. They get no other in this job.
        self.spent: set[str] = set()
        self.progress = KindProgress(strategy_of(plan).design_of_looks)
        # These seats have ended, and a review is to bring what their rigs measured.
        self.awaited_evidence: set[Seat] = set()
        self.two_rig_rule = TwoRigRule()
        # As they stood when the seats were last told of them.
        self.restrictions = Restrictions()
        # By rig: the number of its latest round, and of the latest from which a result came.
        self.rounds: Counter[str] = Counter()
        self.answered: Counter[str] = Counter()
        # By rig: the trials that have ended, and those of them that gave a measurement or finding.
        self.ended: Counter[str] = Counter()
        self.counted: Counter[str] = Counter()
        # Nothing else changes a round once a later one has begun.
        self.late_crashes = 0

    @property
    def open(self) -> bool:
        return self.state in OPEN_STATES

    @property
    def rig_count(self) -> int:
        """How many share the job's risk of a false verdict. The rigs of a kind count as one."""
        return self.progress.shares(len(self.seats))

    @property
    def has_open_seat(self) -> bool:
        # Seats mostly close in order, so the search from the end is short.
        return any(seat.open for seat in reversed(self.seats))

    def reference_rig(self) -> str:
        if not any(selector.is_reference for selector in self.plan.selectors):
            return ""
        return next((seat.rig for seat in self.seats if seat.is_reference), "")

    def seed(self, rig: str) -> str:
        return f"{self.id}/{rig}"

    def opening_for(self, rig: str) -> Review:
        """Seats with no trials share a review. Each round is put in order when it is sent."""
        return self._openings(rigs=self.rig_count, suspended=self.left_out(rig))

    def left_out(self, rig: str) -> frozenset[str]:
        """Returns the variants that the rig may not be given now."""
        return self.restrictions.suspended | self._new_to(rig, self.restrictions.withheld)

    def in_doubt(self, rig: str) -> frozenset[str]:
        """Returns those that it may yet be given, once silent rigs have said what happened."""
        return self._new_to(rig, self.restrictions.in_doubt)

    def dropped_rounds(self, rig: str) -> int:
        """Counts the rig's latest rounds that have brought no result."""
        return self.rounds[rig] - self.answered[rig]

    def closing_reason(self) -> str:
        reasons = list(dict.fromkeys(seat.reason for seat in self.seats if seat.reason))
        if len(reasons) > 5:
            reasons[5:] = [f"and {len(reasons) - 5} more"]
        unconfirmed = " (not confirmed: a silent rig may only be asleep or switched off)"
        limits = self.restrictions
        for variants, remark in (limits.suspended, ""), (limits.withheld, unconfirmed):
            if names := ", ".join(sorted(variants)):
                reasons.append(f"suspended after two rigs went down: {names}{remark}")
        return "; ".join(reasons)

    def add_seat(self, seat: Seat) -> Seat:
        self.seats.append(seat)
        seat.expect_trials(self.opening.trials_left if seat.open else 0)
        self.index(seat)
        return seat

    def index(self, seat: Seat) -> None:
        self.kinds.add(seat.kind)
        if seat.rig:
            self.seat_of[seat.rig] = seat
        elif seat.open:
            self.vacant.setdefault((seat.selector, seat.kind), []).append(seat)

    def unindex(self, seat: Seat) -> None:
        if seat.rig:
            del self.seat_of[seat.rig]
            return
        key = seat.selector, seat.kind
        self.vacant[key].remove(seat)
        if not self.vacant[key]:
            del self.vacant[key]

    def count_result(self, rig: str, variant: str, outcome: str, count: int = 1) -> None:
        self.ended[rig] += count
        self.counted[rig] += count if outcome in COUNTED else 0
        self.two_rig_rule.end(rig, variant, outcome)

    def _new_to(self, rig: str, variants: frozenset[str]) -> frozenset[str]:
        return frozenset(name for name in variants if not self.two_rig_rule.has_survived(rig, name))


class Ledger(Protocol):
    """Takes each lasting change. Nothing in the outbox may leave before these are committed."""

    def save_rig(self, rig: KnownRig) -> None: ...

    def save_shares(self, rig: KnownRig) -> None: ...

    def remove_rig(self, name: str) -> None: ...

    def save_job_state(self, job: ScheduledJob, reason: str) -> None: ...

    def save_spent(self, job: ScheduledJob) -> None: ...

    def save_seat(self, seat: Seat) -> None: ...

    def open_round(self, round: OpenRound) -> None: ...

    def save_result(self, result: TrialResult, presumed: bool) -> None:
        """A presumed result gives way to the rig's own."""

    def confirm_lost(self, trial_id: str) -> None:
        """The rig has explained its silence, too late for its result to count."""

    def withdraw_lost(self, trial_id: str) -> None:
        """The trial that was presumed lost never began."""

    def close_round(self, round: OpenRound) -> None:
        """Its pending trials are awaited no longer."""

    def outdate_summary(self, job_id: str) -> None: ...
