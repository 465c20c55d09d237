"""The trials that a rig still needs under `rounds: auto`."""

from dataclasses import dataclass

from arcfleet_controller.analysis.comparisons import LOOKS, Design, failed_check, is_settled
from arcfleet_controller.analysis.looks import Quota
from arcfleet_controller.analysis.output_check.output import Series, SeriesByVariant
from arcfleet_controller.analysis.pairs import pair_up
from arcfleet_controller.strategies.base import SPARE_TRIALS, can_run, needs_no_check
from arcfleet_controller.strategies.once import all_run_once
from arcfleet_proto.v1.plan_pb2 import JobPlan, Variant

# Trials that measure how often something fails: none in 20 puts the rate under 16%.
RATE_TRIALS = 20


@dataclass(frozen=True)
class Needs:
    """Each trial of an open variant, however it ends, raises a bounded count: so a job ends."""

    plan: JobPlan
    design: Design
    by_variant: SeriesByVariant
    suspended: frozenset[str]
    # Without one, a comparison stops at the first look that settles it on this rig.
    quota: Quota | None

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
        return series is None or len(series.counted) < LOOKS[0] or bool(series.ok)

    def _own_trials(self, series: Series) -> int:
        if not series.variant.timed:
            return 1
        if all_run_once(self.plan):
            return 1
        is_soak = not self.plan.probes and not self.design.deciding
        if is_soak or 0 < len(series.ok) < len(series.counted):
            return RATE_TRIALS
        return min(LOOKS[0], *self.quota.values()) if self.quota and series.ok else LOOKS[0]

    def _pairs_left(self, series: Series, baseline: str) -> int:
        if not self.design.deciding or not self._is_available(baseline):
            return 0
        pairing = pair_up(series, self.by_variant.get(baseline))
        pairs = len(pairing.pairs)
        if pairing.orphans >= SPARE_TRIALS:
            return 0
        if pairs + pairing.spoiled >= RATE_TRIALS or failed_check(
            self.by_variant, series.variant, baseline
        ):
            return 0
        if self.quota:
            due = self.quota[series.variant.name, baseline]
        elif pairs in LOOKS and all(
            is_settled(pairing.pairs, metric, self.design) for metric in self.design.deciding
        ):
            due = pairs
        else:
            due = LOOKS[-1]
        # An earlier look may yet settle it.
        due = min([due, *(look for look in LOOKS[:-1] if look > pairs)])
        return max(0, min(due - pairs, RATE_TRIALS - pairs - pairing.spoiled))

    def _keeps_control(self, series: Series, control: Variant | None) -> bool:
        return (
            control is not None
            and control.timed
            and not needs_no_check(self.plan, series)
            and self._is_available(control.name)
        )
