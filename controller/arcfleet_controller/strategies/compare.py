"""Runs the variants in rounds until each has a verdict against its baselines."""

from dataclasses import dataclass, replace

from arcfleet_controller.analysis.comparisons import (
    LOOKS,
    Design,
    disagreements,
    failed_check,
    is_settled,
)
from arcfleet_controller.analysis.kinds import kinds_of
from arcfleet_controller.analysis.output_check.output import Series, SeriesByRig, SeriesByVariant
from arcfleet_controller.analysis.pairs import pair_up
from arcfleet_controller.analysis.splits import find_splits
from arcfleet_controller.analysis.statistics.estimates import ALPHA
from arcfleet_controller.strategies.base import Conclusions, Strategy, can_run, needs_no_check
from arcfleet_controller.strategies.by_kind import conclude_kind
from arcfleet_controller.strategies.once import all_run_once
from arcfleet_proto.v1.plan_pb2 import JobPlan, Variant

# Trials that measure how often something fails: none in 20 puts the rate under 16%.
RATE_TRIALS = 20
# Trials that may lose their partner before a comparison makes do with the pairs that it has.
_SPARE_TRIALS = 10


class CompareStrategy(Strategy):
    can_be_extended = True

    @staticmethod
    def applies_to(plan: JobPlan) -> bool:
        return True

    def trials_left(
        self, by_variant: SeriesByVariant, rig_count: int, suspended: frozenset[str]
    ) -> dict[str, int]:
        design = self._design(rig_count)
        if design.is_extended:
            # The added rounds run as a job with that many would, less what has had its last trial.
            suspended |= {
                name
                for name, series in by_variant.items()
                if not can_run(series) or (series.counted and not series.variant.timed)
            }
            earlier = self.plan.extension.after_round
            by_variant = {
                name: replace(series, trials=[j for j in series.trials if j.trial.round > earlier])
                for name, series in by_variant.items()
            }
        return _Needs(self.plan, design, by_variant, suspended).trials_left()

    @property
    def depends_on_rig_count(self) -> bool:
        return not (self.plan.rounds or self.plan.extension.rounds)

    def conclude(self, rigs: SeriesByRig, rig_count: int, done: bool) -> Conclusions:
        kinds = kinds_of(self.plan, rigs)
        design = self._design(rig_count)
        each = [conclude_kind(kind, rigs, design, done) for kind in kinds]
        place = {name: at for at, name in enumerate(rigs)}
        comparisons = sorted((c for k in each for c in k.comparisons), key=lambda c: place[c.rig])
        of_kinds = [c for k in each for c in k.kind_comparisons]
        return Conclusions(
            comparisons,
            list(disagreements(comparisons, design)),
            list(find_splits(rigs)),
            design=design,
            repairs=sorted((r for k in each for r in k.repairs), key=lambda r: place[r.rig]),
            rankings=sorted((r for k in each for r in k.rankings), key=lambda r: place[r.rig]),
            kinds=kinds,
            kind_comparisons=of_kinds,
            kind_disagreements=list(disagreements(of_kinds, design)),
            kind_repairs=[repair for k in each for repair in k.kind_repairs],
            kind_rankings=[ranking for k in each for ranking in k.kind_rankings],
            outliers=[outlier for k in each for outlier in k.outliers],
        )

    def _design(self, rig_count: int) -> Design:
        plan = self.plan
        timed = {variant.name: variant for variant in plan.variants if variant.timed}
        baselines = {
            name: [b for b in dict.fromkeys(variant.baselines) if b in timed and b != name]
            for name, variant in timed.items()
        }
        tests = sum(map(len, baselines.values())) * len(plan.deciding) * rig_count
        share, added = ALPHA / max(tests, 1), plan.extension.rounds
        rounds = added or plan.rounds
        return Design(baselines, plan.deciding, plan.margin, share, rounds, bool(added))


@dataclass(frozen=True)
class _Needs:
    """Each trial of an open variant, however it ends, raises a bounded count: so a job ends."""

    plan: JobPlan
    design: Design
    by_variant: SeriesByVariant
    suspended: frozenset[str]

    def trials_left(self) -> dict[str, int]:
        """Counts them for the open variants, and for the baselines and controls that they need."""
        left: dict[str, int] = {}
        variants = {variant.name: variant for variant in self.plan.variants}
        for name, variant in variants.items():
            if not self._is_available(name):
                continue
            series = self.by_variant.get(name) or Series(variant)
            pairs = {b: self._pairs_left(series, b) for b in self.design.baselines.get(name, ())}
            own = max([self._own_trials(series) - len(series.counted), *pairs.values()])
            wanted = {name: own, **pairs}
            if own > 0 and self._keeps_control(series, variants.get(variant.control)):
                wanted[variant.control] = max(1, wanted.get(variant.control, 0))
            left |= {n: count for n, count in wanted.items() if count > left.get(n, 0)}
        return left

    def _is_available(self, name: str) -> bool:
        series = self.by_variant.get(name)
        if name in self.suspended or not can_run(series):
            return False
        only_fails = series is not None and len(series.counted) >= LOOKS[0] and not series.ok
        return bool(self.design.rounds) or not only_fails

    def _own_trials(self, series: Series) -> int:
        if not series.variant.timed:
            return 1
        if self.design.rounds:
            return self.design.rounds
        if all_run_once(self.plan):
            return 1
        is_soak = not self.plan.probes and not self.design.deciding
        return RATE_TRIALS if is_soak or 0 < len(series.ok) < len(series.counted) else LOOKS[0]

    def _pairs_left(self, series: Series, baseline: str) -> int:
        if not self.design.deciding or not self._is_available(baseline):
            return 0
        pairing = pair_up(series, self.by_variant.get(baseline))
        pairs = len(pairing.pairs)
        if pairing.orphans >= max(_SPARE_TRIALS, self.design.rounds):
            return 0
        if self.design.rounds:
            return self.design.rounds - pairs - pairing.spoiled
        if pairs + pairing.spoiled >= RATE_TRIALS or failed_check(
            self.by_variant, series.variant, baseline
        ):
            return 0
        if pairs in LOOKS and all(
            is_settled(pairing.pairs, metric, self.design) for metric in self.design.deciding
        ):
            return 0
        to_look = next((look - pairs for look in LOOKS if look > pairs), 0)
        return min(to_look, RATE_TRIALS - pairs - pairing.spoiled)

    def _keeps_control(self, series: Series, control: Variant | None) -> bool:
        return (
            control is not None
            and control.timed
            and not self.design.rounds
            and not needs_no_check(self.plan, series)
            and self._is_available(control.name)
        )
