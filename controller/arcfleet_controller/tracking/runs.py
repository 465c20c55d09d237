"""One run of a track: the jobs that it orders, and what each of them showed."""

from dataclasses import dataclass, field, replace
from enum import StrEnum, auto

from arcfleet_controller.analysis.statistics.estimates import Estimate
from arcfleet_controller.tracking.history import Version
from arcfleet_proto.metrics import describe
from arcfleet_proto.outcomes import Outcome


class Purpose(StrEnum):
    MEASURE = auto()
    CONFIRM = auto()
    BISECT = auto()


@dataclass(frozen=True)
class JobOrder:
    """It asks for an ordinary job. Within one run, equal orders are the same job."""

    purpose: Purpose
    # The job has one version where there is no `before`.
    before: Version | None
    after: Version
    # Each rig with the selector that it took. With none, the job has the file's own selectors.
    rigs: tuple[tuple[str, int], ...] = ()
    # With 0, it has the file's own rounds.
    rounds: int = 0
    watch: str = ""


@dataclass(frozen=True)
class Tally:
    """It sums up the trials of one version on one rig that count."""

    outcomes: dict[str, int] = field(default_factory=dict)
    # The median of each deciding metric, and one cause of each outcome.
    values: dict[str, float] = field(default_factory=dict)
    causes: dict[str, str] = field(default_factory=dict)

    def count(self, outcome: str) -> int:
        return self.outcomes.get(outcome, 0)

    @property
    def trials(self) -> int:
        return sum(self.outcomes.values())

    @property
    def works(self) -> bool:
        return bool(self.count(Outcome.OK)) and not self.count(Outcome.WRONG_OUTPUT)

    @property
    def fails(self) -> bool:
        return bool(self.trials) and not self.works

    @property
    def outcome(self) -> str:
        """It is `ok` where the version works, and else its most common failure."""
        failures = sorted(self.outcomes.keys() - {Outcome.OK})
        return Outcome.OK.value if self.works else max(failures, key=self.count)


@dataclass(frozen=True)
class RigReading:
    kind: str
    selector: int
    drivers: dict[str, str]
    simulated: bool
    # By the version's name.
    tallies: dict[str, Tally]

    def of(self, version: Version | None) -> Tally:
        return self.tallies.get(version.name, Tally()) if version else Tally()


@dataclass(frozen=True)
class Reading:
    """It holds what an ended job showed. It is empty for one that was refused or cancelled."""

    job: str = ""
    rigs: dict[str, RigReading] = field(default_factory=dict)
    # By kind and metric: the pooled step from the earlier version to the later.
    steps: dict[str, dict[str, Estimate]] = field(default_factory=dict)
    # What a bisection found, and whether the change there is for the better.
    suspects: tuple[Version, ...] = ()
    is_fix: bool = False


@dataclass(frozen=True)
class OrderedJob:
    order: JobOrder
    reading: Reading | None = None


class StillRunning(Exception):
    """It stops a line of reasoning at the first job that has not ended."""


@dataclass
class TrackRun:
    """It holds all that a decision needs beside the history, and is stored while it is open."""

    number: int
    time: float
    version: Version
    metrics: tuple[str, ...]
    margin: float
    can_bisect: bool
    jobs: list[OrderedJob] = field(default_factory=list)

    def require(self, order: JobOrder) -> Reading:
        """Orders the job unless that has been done, and raises StillRunning until it has ended."""
        job = next((job for job in self.jobs if job.order == order), None)
        if job is None:
            self.jobs.append(OrderedJob(order))
        if job is None or job.reading is None:
            raise StillRunning
        return job.reading

    def with_rig_as(self, old: str, new: str) -> "TrackRun":
        names, jobs = {old: new}, []
        for job in self.jobs:
            seats = tuple((names.get(rig, rig), place) for rig, place in job.order.rigs)
            if reading := job.reading:
                rigs = {names.get(name, name): rig for name, rig in reading.rigs.items()}
                reading = replace(reading, rigs=rigs)
            jobs.append(OrderedJob(replace(job.order, rigs=seats), reading))
        return replace(self, jobs=jobs)


def loss_of(step: float, metric: str) -> float:
    """Turns a step between levels so that more is worse, and turns a loss back into a step."""
    row = describe(metric)
    return -step if row is None or row.higher_is_better else step
