"""What the pages and `/metrics` may read of a running controller."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from arcfleet_controller.track_view import TracksView
from arcfleet_proto.v1.control_pb2 import JobStatus, LogText, RigStatus

RESULT_FILTERS = ("model", "engine", "hardware")


@dataclass(frozen=True)
class ResultRow:
    """One metric of one variant on one rig or kind, kept so that jobs can be compared."""

    job_id: str
    job_name: str
    ended_at: float
    rig: str
    hardware: str
    variant: str
    model: str
    engine: str
    args: str
    # Equal where the same weights were measured in the same way: only those rows compare.
    likeness: str
    metric: str
    value: float | None
    baseline: str
    ratio: float | None
    low: float | None
    high: float | None
    verdict: str
    check: str
    simulated: bool
    # How the variant's trials failed, if any did.
    failure: str = ""
    # The weights and the probe's settings that `likeness` stands for, in words.
    method: str = ""
    # The verdict is sure, but the difference is within the job's margin.
    negligible: bool = False
    # The metric is one that the job was run for.
    main: bool = False
    # The kind of hardware that the row stands for, or is folded under. A search has none.
    kind: str = ""
    # A row of several rigs has no `rig`. Its value is the middle of their medians, and it has the
    # lowest and the highest.
    rigs: int = 1
    lowest: float | None = None
    highest: float | None = None
    # The row is one rig's, and its kind has a row of several.
    folded: bool = False
    # How the rig differs from its kind, if its result disagrees with the kind's.
    outlier: str = ""

    @property
    def ends(self) -> tuple[float, float] | None:
        if self.lowest is not None and self.highest is not None:
            return self.lowest, self.highest
        return None if self.value is None else (self.value, self.value)


@dataclass(frozen=True)
class KindRows:
    """A kind's row, with some of the rigs that are folded under it, those that disagree first."""

    row: ResultRow
    rigs: Sequence[ResultRow] = ()


@dataclass(frozen=True)
class LatestResults:
    rows: Sequence[ResultRow] = ()
    dropped: int = 0


@dataclass(frozen=True)
class ResultsQuery:
    """An empty filter matches all. With no metric, those that a job was run for are shown."""

    model: str = ""
    engine: str = ""
    hardware: str = ""
    metric: str = ""
    rows_in_table: int = 50


@dataclass(frozen=True)
class ResultTable:
    """One metric of the same weights, measured in the same way. The best row is first."""

    model: str
    metric: str
    simulated: bool
    rows: list[ResultRow]
    rows_left_out: int
    # The same results, with the like rigs of a job in one row.
    kinds: list[KindRows]
    kinds_left_out: int


@dataclass(frozen=True)
class ResultsPage:
    filters: Mapping[str, Sequence[str]]  # the values that can be chosen
    groups: Sequence[ResultTable]
    groups_left_out: int


@dataclass(frozen=True)
class Listing:
    """It asks for the part of a list that begins at `skip`, among the items that hold `text`."""

    text: str = ""
    skip: int = 0
    most: int = 100


@dataclass(frozen=True)
class PastTrial:
    id: str
    job_id: str
    job_name: str
    variant: str
    outcome: str
    cause: str
    ended_at: float


@dataclass
class Health:
    """The controller's own figures. Totals count from the start of its Scheduler."""

    jobs: Mapping[str, int] = field(default_factory=dict)  # open ones, by state
    trials_waiting: int = 0
    longest_wait: float = 0.0  # of an open job, since it last had a round out
    outcomes: Counter[str] = field(default_factory=Counter)  # after the output check
    lease_losses: int = 0
    dispatches: int = 0
    dispatch_seconds: float = 0.0  # in all, from a rig and its work being ready to the commit
    analyses: int = 0
    analysis_seconds: float = 0.0
    analysis_failures: int = 0
    store_failures: int = 0
    scheduler_up: bool = False
    scheduler_started_at: float = 0.0
    trouble: str = ""  # why the controller cannot do its work; empty while it can


class FleetView(Protocol):
    """The plain methods answer from memory. An unknown job or rig raises NotFound."""

    @property
    def tracks(self) -> TracksView: ...

    def rigs(self) -> Sequence[RigStatus]: ...

    def health(self) -> Health: ...

    def latest_results(self) -> LatestResults:
        """Returns the rows of the newest ended job of each recent name."""

    async def jobs(self, limit: int) -> Sequence[JobStatus]: ...

    async def find_jobs(self, listing: Listing) -> Sequence[JobStatus]:
        """Returns a part of the ended jobs and every open one, the newest first."""

    async def job_name(self, job_id: str) -> str: ...

    async def rig(self, name: str) -> RigStatus:
        """Also knows a rig that was revoked."""

    async def job(self, job_id: str) -> JobStatus: ...

    async def document(self, job_id: str, format: str) -> str:
        """Returns the job as `reports.formats.render` gives it."""

    async def logs(self, job_id: str) -> Sequence[LogText]:
        """Returns the ends of the logs of failed trials, then of the latest and running ones."""

    async def history(self, rig: str, listing: Listing) -> Sequence[PastTrial]: ...

    async def results(self, query: ResultsQuery) -> ResultsPage: ...
