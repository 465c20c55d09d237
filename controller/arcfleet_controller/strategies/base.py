"""The interface of a strategy. Its defaults suit a job that runs the variants that it lists."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from arcfleet_controller.analysis.comparisons import Comparison, Design, Disagreement
from arcfleet_controller.analysis.kind_comparisons import KindComparison
from arcfleet_controller.analysis.kinds import Kind
from arcfleet_controller.analysis.outliers import Outlier
from arcfleet_controller.analysis.output_check.output import (
    CheckState,
    Series,
    SeriesByRig,
    SeriesByVariant,
    judge,
)
from arcfleet_controller.analysis.ranking import Ranking
from arcfleet_controller.analysis.records import EndedTrial
from arcfleet_controller.analysis.repairs import Repair
from arcfleet_controller.analysis.splits import Split
from arcfleet_controller.analysis.statistics.change_point import Bisection
from arcfleet_controller.analysis.tuning import TuningResult
from arcfleet_controller.strategies.recap import NO_RECAP, Counts
from arcfleet_proto.outcomes import COUNTED, Outcome
from arcfleet_proto.probes import kind_of
from arcfleet_proto.v1.plan_pb2 import JobPlan, Variant
from arcfleet_proto.v1.trial_pb2 import Engine, Probe

if TYPE_CHECKING:
    from arcfleet_proto.documents import Lines

_FINAL = frozenset({Outcome.SKIPPED, Outcome.BUILD_FAILED, Outcome.HOST_DOWN})
_ATTEMPTS = 3
# An owner may well take the machine back many times, so interruptions have a limit of their own.
_INTERRUPTIONS = 100
# Trials that may lose their partner before a comparison makes do with the pairs that it has.
SPARE_TRIALS = 10
# It lists an engine's commits or releases, from an old one to a new one.
VersionLookup = Callable[[Engine, str, str], Sequence[str]]


@dataclass(frozen=True)
class Conclusions:
    comparisons: Sequence[Comparison] = ()
    disagreements: Sequence[Disagreement] = ()
    splits: Sequence[Split] = ()
    bisections: Sequence[Bisection] = ()
    # The plan's design, where variants were compared.
    design: Design | None = None
    repairs: Sequence[Repair] = ()
    # Only a job that ran to its end ranks its variants.
    rankings: Sequence[Ranking] = ()
    tunings: Sequence[TuningResult] = ()
    # Where variants were compared: every rig's kind, and the same conclusions for each kind. In
    # them `rig` is the kind's name. Those of a kind with one rig are that rig's own.
    kinds: Sequence[Kind] = ()
    kind_comparisons: Sequence[KindComparison] = ()
    kind_disagreements: Sequence[Disagreement] = ()
    kind_repairs: Sequence[Repair] = ()
    kind_rankings: Sequence[Ranking] = ()
    outliers: Sequence[Outlier] = ()


@dataclass(frozen=True)
class TrialOrder:
    """It says what one trial runs, where that is not a variant of the plan with all its probes."""

    variant: Variant
    probes: Sequence[Probe]
    # Its output is also checked under the loads that the job times.
    under_load: bool


class Strategy(ABC):
    """A strategy keeps no state: each answer follows from the plan and the trials so far."""

    # A search runs only some variants, and only a few in one round.
    runs_every_variant: ClassVar[bool] = True
    can_be_extended: ClassVar[bool] = False
    most_in_a_round: ClassVar[int | None] = None

    def __init__(self, plan: JobPlan, earlier: Counts = NO_RECAP.counts) -> None:
        """Of the rounds that `earlier` counts, it may be shown only a sample."""
        self.plan, self.earlier = plan, earlier

    @staticmethod
    @abstractmethod
    def applies_to(plan: JobPlan) -> bool: ...

    def complete_plan(self, metrics: list[str], lines: "Lines") -> None:  # noqa: B027
        """Checks and completes its section of a plan that was just read. Raises BadInput."""

    def expand(self, versions: VersionLookup) -> Iterable[Variant]:
        """Gives the variants to pin. It is called once, when the job is submitted."""
        return self.plan.variants

    def variant(self, name: str) -> Variant:
        """Gives a variant that the job has run, also one that the strategy made up."""
        return next(variant for variant in self.plan.variants if variant.name == name)

    def controls(self, by_variant: SeriesByVariant) -> dict[str, str]:
        """Names each variant's control, once each has been checked alone."""
        return {name: series.variant.control or name for name, series in by_variant.items()}

    def judge(
        self, trials: Iterable[EndedTrial], on_reference: SeriesByVariant | None = None
    ) -> SeriesByVariant:
        return judge(self.plan, trials, self.controls, on_reference)

    def judge_rigs(self, by_rig: Mapping[str, Sequence[EndedTrial]], reference: str) -> SeriesByRig:
        theirs = self.judge(by_rig.get(reference, ()))
        return {
            name: theirs if name == reference else self.judge(by_rig[name], theirs)
            for name in sorted(by_rig)
        }

    @abstractmethod
    def trials_left(
        self, by_variant: SeriesByVariant, rig_count: int, suspended: frozenset[str]
    ) -> dict[str, int]:
        """Gives the variants of the next round, each with the fewest trials that it still needs."""

    def count(self, by_variant: SeriesByVariant, last_round: int) -> Counts | None:
        """Sums up the rounds up to that one, or gives None if every review needs every trial."""
        return None

    def orders(
        self, names: Collection[str], by_variant: SeriesByVariant, rig_count: int
    ) -> dict[str, TrialOrder]:
        """Describes those trials of the next round that the strategy makes up by itself."""
        return {}

    def design_of_looks(self, shares: int) -> Design | None:
        """Gives the design, if the job stops at looks. Other rigs then bear on when one stops."""
        return None

    @abstractmethod
    def conclude(self, rigs: SeriesByRig, rig_count: int, done: bool) -> Conclusions: ...


def can_run(series: Series | None) -> bool:
    """A variant stops after an outcome that would only come again, or a few mishaps in a row."""
    mishaps = interruptions = 0
    for judged in series.trials if series else ():
        if judged.outcome in _FINAL:
            return False
        if judged.outcome in COUNTED:
            mishaps = interruptions = 0
        elif judged.outcome == Outcome.INTERRUPTED:
            interruptions += 1
        else:
            mishaps += 1
    return mishaps < _ATTEMPTS and interruptions < _INTERRUPTIONS


def needs_no_check(plan: JobPlan, series: Series | None) -> bool:
    """A check costs a bench trial a second engine start. After a failed one, each is checked."""
    bench_only = bool(plan.probes) and not any(kind_of(p).uses_server for p in plan.probes)
    return (
        bench_only
        and series is not None
        and series.check in (CheckState.PASSED, CheckState.CONTROL_SUSPECT)
    )
