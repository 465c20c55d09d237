"""What the scheduler holds in memory. All of it can be rebuilt from the store and the agents."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Protocol

from arcfleet_controller.scheduling.exposure import Exposure
from arcfleet_controller.scheduling.matching import Demand
from arcfleet_controller.scheduling.pools import Pool, Pools
from arcfleet_controller.scheduling.rounds import Review, review
from arcfleet_proto import hardware
from arcfleet_proto.outcomes import COUNTED
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.agent_pb2 import ToAgent
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.rig_pb2 import RigInfo
from arcfleet_proto.v1.trial_pb2 import TrialResult

OPEN_STATES = ("queued", "running")


@dataclass(eq=False)
class Rig:
    name: str
    info: RigInfo
    connected: bool = False
    # Set while the agent asks for a round.
    ticket: int | None = None
    unavailable: str = ""
    round: "Round | None" = None
    # When its link last went down, or it last asked for a round.
    since: float = 0.0
    # Fair shares: each submitter's weighted seconds here, and the mark that a newcomer starts at.
    usage: dict[str, float] = field(default_factory=dict)
    usage_mark: float = 0.0

    def __post_init__(self) -> None:
        self.describe(self.info)

    def describe(self, info: RigInfo) -> None:
        self.info = info
        self.kind = one_line(hardware.kind(info))
        self.machine = info.machine or self.name

    @property
    def present(self) -> bool:
        return self.connected and not self.unavailable

    @property
    def working(self) -> bool:
        return self.round is not None and not self.round.lapsed


@dataclass(eq=False)
class Seat:
    """A place for one rig in a job."""

    job: "Job"
    number: int
    selector: int
    # The hardware that it is for, in a job that names no rigs.
    kind: str = ""
    rig: str = ""
    open: bool = True
    reason: str = ""
    # What to run next; None while the last round is out or being judged.
    review: Review | None = None
    # Counts the reviews asked for, so that an outdated answer is known as such.
    revision: int = 0
    trials_left: int = 0
    # When it began to wait for its review or its turn, and when a rig for it was last present.
    waiting_since: float = 0.0
    attended_at: float = 0.0

    @property
    def demand(self) -> Demand:
        return self.job.demands[self.selector]

    @property
    def pool(self) -> Pool:
        return self.job.pools[self.selector]

    @property
    def reserved(self) -> bool:
        """Under `count: all` no other rig can stand in."""
        return not self.demand.selector.count and not self.demand.selector.each_kind


@dataclass(eq=False)
class Round:
    id: str
    seat: Seat
    rig: str
    number: int
    # Trial id -> variant, in running order, until each has its result.
    pending: dict[str, str]
    started_at: float
    # Its lease ran out. Results that still come count, unless the seat has been given up.
    lapsed: bool = False
    # The trial that stands as `lost` for want of word.
    presumed: str = ""


class Job:
    def __init__(
        self, id: str, plan: JobPlan, submitter: str, pools: Pools, state: str = "queued"
    ) -> None:
        self.id = id
        self.plan = plan
        self.submitter = submitter
        self.state = state
        self.variants = {variant.name: variant for variant in plan.variants}
        self.demands = [Demand(plan, index) for index in range(len(plan.selectors))]
        self.pools = [pools.of(demand) for demand in self.demands]
        self.opening = review(plan, [], seed=id, rigs=1, suspended=frozenset())
        self.seats: list[Seat] = []
        self.seat_of: dict[str, Seat] = {}
        # (selector, kind) -> open seats that no rig holds.
        self.vacant: dict[tuple[int, str], list[Seat]] = {}
        # Rigs that measured nothing and passed their seat on.
        self.spent: set[str] = set()
        self.exposure = Exposure()
        # The variants that no round may hold, and whether some of them may yet come back.
        self.left_out: frozenset[str] = frozenset()
        self.doubting = False
        self.rounds: Counter[str] = Counter()
        self.ended: Counter[str] = Counter()
        self.counted: Counter[str] = Counter()

    @property
    def open(self) -> bool:
        return self.state in OPEN_STATES

    @property
    def rig_count(self) -> int:
        """How many rigs share the job's allowance for false alarms."""
        return len(self.seats)

    def seed(self, rig: str) -> str:
        return f"{self.id}/{rig}"

    def add_seat(self, seat: Seat) -> Seat:
        self.seats.append(seat)
        seat.trials_left = self.opening.trials_left
        self.index(seat)
        return seat

    def index(self, seat: Seat) -> None:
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

    def tally(self, rig: str, variant: str, outcome: str, count: int = 1) -> None:
        self.ended[rig] += count
        self.counted[rig] += count if outcome in COUNTED else 0
        self.exposure.end(rig, variant, outcome)

    def suspect(self, round: Round) -> None:
        """Of a silent rig's variants only the one that it was running can have frozen it."""
        running = round.pending[round.presumed]
        for variant in set(round.pending.values()) - {running}:
            self.exposure.end(round.rig, variant, None)
        self.exposure.fall_silent(round.rig, running)


class Ledger(Protocol):
    """Takes each lasting change. Nothing in the outbox may leave before these are committed."""

    def save_rig(self, rig: Rig) -> None: ...

    def forget_rig(self, name: str) -> None: ...

    def save_job_state(self, job: Job, reason: str) -> None: ...

    def save_seat(self, seat: Seat) -> None: ...

    def open_round(self, round: Round) -> None: ...

    def save_result(self, result: TrialResult, presumed: bool) -> None:
        """A presumed result gives way to the rig's own."""

    def close_round(self, round: Round) -> None:
        """Its pending trials are awaited no longer."""


@dataclass(frozen=True)
class Send:
    rig: str
    message: ToAgent


@dataclass(frozen=True)
class Holding:
    """The trials that a rig may speak of from now on."""

    rig: str
    job_id: str
    job_name: str
    variants: dict[str, str]
