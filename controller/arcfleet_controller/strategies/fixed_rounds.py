"""Compares the variants over a fixed number of rounds. What is left to run follows from counts."""

from dataclasses import replace

from arcfleet_controller.analysis.output_check.output import SeriesByVariant
from arcfleet_controller.analysis.pairs import pair_up
from arcfleet_controller.strategies.base import SPARE_TRIALS, can_run
from arcfleet_controller.strategies.compare import CompareStrategy
from arcfleet_controller.strategies.recap import Counts
from arcfleet_proto.v1.plan_pb2 import JobPlan


class FixedRoundsStrategy(CompareStrategy):
    """The rounds that extend a job run as a job with that many would."""

    @staticmethod
    def applies_to(plan: JobPlan) -> bool:
        return bool(plan.rounds or plan.extension.rounds)

    def trials_left(
        self, by_variant: SeriesByVariant, rig_count: int, suspended: frozenset[str]
    ) -> dict[str, int]:
        plan = self.plan
        rounds = plan.extension.rounds or plan.rounds
        latest = max((series.trials[-1].trial.round for series in by_variant.values()), default=0)
        counts = self.count(by_variant, latest)
        closed = suspended | {
            name
            for name, series in by_variant.items()
            if not can_run(series) or (series.counted and not series.variant.timed)
        }
        timed = {variant.name for variant in plan.variants if variant.timed} - closed
        left: dict[str, int] = {}
        for variant in (each for each in plan.variants if each.name not in closed):
            name = variant.name
            pairs = {
                baseline: rounds - counts.paired[name, baseline]
                for baseline in (variant.baselines if variant.timed and plan.deciding else ())
                if baseline in timed
                and baseline != name
                and counts.orphans[name, baseline] < max(SPARE_TRIALS, rounds)
            }
            own = (rounds if variant.timed else 1) - counts.counted[name]
            wanted = {name: max([own, *pairs.values()]), **pairs}
            left |= {each: trials for each, trials in wanted.items() if trials > left.get(each, 0)}
        return left

    def count(self, by_variant: SeriesByVariant, last_round: int) -> Counts:
        earlier = self.earlier
        first = max(earlier.last_round, self.plan.extension.after_round) + 1
        new = {
            name: replace(s, trials=[j for j in s.trials if first <= j.trial.round <= last_round])
            for name, s in by_variant.items()
        }
        counts = Counts(last_round, +earlier.counted, +earlier.paired, +earlier.orphans)
        for name, series in new.items():
            counts.counted[name] += len(series.counted)
            for baseline in set(series.variant.baselines):
                pairing = pair_up(series, new.get(baseline))
                counts.paired[name, baseline] += len(pairing.pairs) + pairing.spoiled
                counts.orphans[name, baseline] += pairing.orphans
        return counts
