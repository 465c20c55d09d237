"""The one value behind every report format. Its field names are the keys of the JSON report."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from arcfleet_controller.analysis.bound import Bound
from arcfleet_controller.analysis.comparisons import Comparison, Disagreement
from arcfleet_controller.analysis.kind_comparisons import KindComparison
from arcfleet_controller.analysis.lengths import LengthSweep
from arcfleet_controller.analysis.ops import OpsSummary
from arcfleet_controller.analysis.outliers import Outlier
from arcfleet_controller.analysis.output_check.coverage import Coverage
from arcfleet_controller.analysis.output_check.output import Agreement, CheckState
from arcfleet_controller.analysis.output_check.quality import Quality
from arcfleet_controller.analysis.records import JobRecord
from arcfleet_controller.analysis.reference import ReferenceCheck
from arcfleet_controller.analysis.repairs import Repair
from arcfleet_controller.analysis.splits import Split
from arcfleet_controller.analysis.statistics.change_point import Bisection
from arcfleet_controller.analysis.tuning import TuningResult
from arcfleet_proto.plain import INTERNAL


@dataclass(frozen=True)
class Expected:
    low: float
    high: float
    hit: bool


@dataclass(frozen=True)
class Measured:
    median: float
    values: list[float]
    unit: str
    expected: Expected | None = None
    # The values are the medians of a kind's rigs.
    of_rigs: bool = field(default=False, metadata=INTERNAL)

    @property
    def ends(self) -> tuple[float, float]:
        """A reader is given the range of a kind's medians, and the median of one rig."""
        return (min(self.values), max(self.values)) if self.of_rigs else (self.median, self.median)


@dataclass(frozen=True)
class Failure:
    """These trials ended alike."""

    outcome: str
    cause: str
    evidence: str
    count: int
    trials: list[str]
    # For out_of_memory: the sampled peaks, in words.
    memory: str = ""


@dataclass(frozen=True)
class Rate:
    """A rate says how often a finding came, among the counted trials, with its 95% interval."""

    outcome: str
    count: int
    of: int
    low: float
    high: float


@dataclass(frozen=True)
class Quote:
    """It shows a faulty reply beside the control's, from shortly before they part."""

    prompt: str
    reason: str
    reply: str
    control_reply: str | None = None


@dataclass(frozen=True)
class TaskRow:
    name: str
    statuses: dict[str, int]
    agent_time: float | None
    wall_time: float | None
    output_tokens: float | None
    # Why it did not run, where that happened.
    not_run: str = ""


@dataclass(frozen=True)
class VariantResult:
    """It sums up one variant on one rig, or on the like rigs in `members`."""

    rig: str
    variant: str
    cell: dict[str, str]
    outcomes: dict[str, int]
    check: CheckState
    hashes: dict[str, str]
    failures: list[Failure]
    # From `ok` trials; the speeds of wrong_output and not_as_asked trials are under `voided`.
    metrics: dict[str, Measured]
    voided: dict[str, Measured] = field(default_factory=dict)
    engine: str = ""
    model: str = ""
    args: str = ""
    env: dict[str, str] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)
    timed: bool = True
    rates: list[Rate] = field(default_factory=list)
    quotes: list[Quote] = field(default_factory=list)
    agreement: Agreement | None = None
    bound: Bound | None = None
    tasks: list[TaskRow] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # It differs from the rig's where this variant ran on the processor and others on cards.
    hardware: str = ""
    # The PCI addresses of the cards that it was given.
    cards: list[str] = field(default_factory=list)
    draft_model: str = ""
    cmake: dict[str, str] = field(default_factory=dict)
    # It starts the server with the job's own flags. A server that was already running has none.
    command: str = ""
    quality: Quality | None = None
    checked: Coverage | None = None
    ops: OpsSummary | None = None
    # A typical rig comes first.
    members: Sequence["VariantResult"] = field(default=(), metadata=INTERNAL)

    @property
    def of_each_rig(self) -> Sequence["VariantResult"]:
        return self.members or [self]


@dataclass(frozen=True)
class RigSummary:
    name: str
    hardware: str
    facts: dict[str, str]
    simulated: bool


@dataclass(frozen=True)
class TrialRow:
    id: str
    rig: str
    variant: str
    round: int
    outcome: str  # after the output check
    cause: str
    metrics: dict[str, float]
    started_at: float
    duration: float
    disturbances: list[str]
    # Where it ran otherwise than the job suggests, as with a switch that the build ignores.
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Recommendation:
    """It names the best sound variant of one rig, or of one kind."""

    rig: str
    variant: str
    command: str
    reason: str
    ties: list[str]
    too_close: list[str]
    memory: list[str]
    quality: list[str]


@dataclass(frozen=True)
class MedianRange:
    """These are the medians of a kind's rigs. Those that stand out are not among them."""

    lowest: float
    highest: float
    middle: float
    unit: str


@dataclass(frozen=True)
class KindResult:
    """It sums up one variant on a kind."""

    variant: str
    rigs: int
    outcomes: dict[str, int]
    check: CheckState
    # For each finding, the rigs on which it came.
    failing: dict[str, list[str]]
    metrics: dict[str, MedianRange]


@dataclass(frozen=True)
class KindSummary:
    """It holds the one answer of like rigs. In its parts, `rig` is its name."""

    # Its hardware, or the rig's name if it has one rig.
    name: str
    hardware: str
    rigs: list[str]
    results: list[KindResult]
    comparisons: list[KindComparison]
    repairs: list[Repair]
    recommendation: Recommendation | None = None
    merged: Sequence[VariantResult] = field(default=(), metadata=INTERNAL)


class Impact(StrEnum):
    """It says what a pull request does. Of several, the first in this order is the verdict."""

    NEWLY_BROKEN = "newly_broken"
    SLOWER = "slower"
    # Worse and better are for deciding metrics other than speeds.
    WORSE = "worse"
    STILL_BROKEN = "still_broken"
    FIXED = "fixed"
    FASTER = "faster"
    BETTER = "better"
    NOT_MEASURED = "not_measured"
    INCONCLUSIVE = "inconclusive"
    UNCHANGED = "unchanged"


@dataclass(frozen=True)
class VariantImpact:
    # As the job file names it. It is empty if the job has only one.
    variant: str
    verdict: Impact
    detail: str


@dataclass(frozen=True)
class KindImpact:
    hardware: str
    verdict: Impact
    rigs: list[str]
    variants: list[VariantImpact]


@dataclass(frozen=True)
class PullRequestResult:
    git: str
    number: int
    head: str
    subject: str
    bases: list[str]
    # The merge also brought this many commits of other branches.
    carried: int
    kinds: list[KindImpact]
    # The rigs that fit the job but refuse pull requests, each with its hardware.
    refused_by: dict[str, str]
    summary: str


@dataclass(frozen=True)
class Report:
    job: JobRecord
    description: str
    # The answer in at most five plain sentences, the most important first.
    answer: list[str]
    # The words of --fail-on that apply: outcomes that are findings, "worse", "missed",
    # "unmeasured" and "outlier".
    findings: list[str]
    deciding: list[str]
    rigs: list[RigSummary]
    results: list[VariantResult]
    comparisons: list[Comparison]
    disagreements: list[Disagreement]
    splits: list[Split]
    bisections: list[Bisection]
    trials: list[TrialRow]
    method: list[str]
    # What the data cannot say.
    caveats: list[str]
    simulated: bool
    schema: int = 1
    # For each variant, where the job has `check.reference`.
    references: list[ReferenceCheck] = field(default_factory=list)
    recommendations: list[Recommendation] = field(default_factory=list)
    tunings: list[TuningResult] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)
    # Something is worse, newly broken or unmeasured on some kind.
    regression: bool = False
    # The settings of each probe, by its name.
    probes: dict[str, str] = field(default_factory=dict)
    length_sweeps: list[LengthSweep] = field(default_factory=list)
    # Every rig is in one. A bisection and a tuning have none, since each rig searches alone.
    kinds: list[KindSummary] = field(default_factory=list)
    kind_disagreements: list[Disagreement] = field(default_factory=list)
    outliers: list[Outlier] = field(default_factory=list)
    pull_request: PullRequestResult | None = None

    @property
    def pooled(self) -> list[KindSummary]:
        return [kind for kind in self.kinds if len(kind.rigs) > 1]


@dataclass(frozen=True)
class Difference:
    """It sets two rigs, or two jobs, side by side."""

    kind: str  # rigs or jobs
    a: str
    b: str
    summary: list[str]
    # Fact -> (on a, on b).
    differing: dict[str, tuple[str, str]]
    same: dict[str, str]
    # Between jobs: b over a, with `baseline` naming job a. These are never paired.
    comparisons: list[Comparison]
    paired: bool = False
    simulated: bool = False
    schema: int = 1
    # The same for each kind of hardware, with the rig as the unit.
    kinds: list[Comparison] = field(default_factory=list)
