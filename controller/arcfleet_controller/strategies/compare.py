"""Runs the variants in rounds until each has a verdict against its baselines."""

from arcfleet_controller.analysis.comparisons import (
    Design,
    disagreements,
)
from arcfleet_controller.analysis.kinds import kinds_of, shares_of_risk
from arcfleet_controller.analysis.looks import first_pairs, quota_of
from arcfleet_controller.analysis.output_check.output import SeriesByRig, SeriesByVariant
from arcfleet_controller.analysis.splits import find_splits
from arcfleet_controller.analysis.statistics.estimates import ALPHA
from arcfleet_controller.strategies.base import Conclusions, Strategy
from arcfleet_controller.strategies.by_kind import conclude_kind
from arcfleet_controller.strategies.needs import Needs
from arcfleet_proto.v1.plan_pb2 import JobPlan


class CompareStrategy(Strategy):
    can_be_extended = True

    @staticmethod
    def applies_to(plan: JobPlan) -> bool:
        return True

    def trials_left(
        self, by_variant: SeriesByVariant, rig_count: int, suspended: frozenset[str]
    ) -> dict[str, int]:
        design, quota = self._design(rig_count), None
        if design.is_wide:
            quota = quota_of(design, {"": first_pairs(design, by_variant)})
        return Needs(self.plan, design, by_variant, suspended, quota).trials_left()

    def design_of_looks(self, shares: int) -> Design | None:
        design = self._design(shares)
        return design if design.deciding and design.contrasts and not design.rounds else None

    def conclude(self, rigs: SeriesByRig, rig_count: int, done: bool) -> Conclusions:
        kinds = kinds_of(self.plan, rigs)
        sizes = [len(kind.rigs) for kind in kinds if kind.takes_risk]
        design = self._design(shares_of_risk(sizes, rig_count))
        unseen = max(0, rig_count - len(rigs))
        each = [conclude_kind(kind, rigs, design, done, unseen) for kind in kinds]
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

    def _design(self, shares: int) -> Design:
        plan = self.plan
        timed = {variant.name: variant for variant in plan.variants if variant.timed}
        baselines = {
            name: [b for b in dict.fromkeys(variant.baselines) if b in timed and b != name]
            for name, variant in timed.items()
        }
        tests = sum(map(len, baselines.values())) * len(plan.deciding) * shares
        share, added = ALPHA / max(tests, 1), plan.extension.rounds
        rounds = added or plan.rounds
        return Design(baselines, plan.deciding, plan.margin, share, rounds, bool(added))
