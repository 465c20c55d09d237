"""What a comparing job concludes about one kind of hardware, and about each of its rigs."""

from arcfleet_controller.analysis.comparisons import Design, compare
from arcfleet_controller.analysis.kind_comparisons import PooledKind, of_one_rig
from arcfleet_controller.analysis.kinds import Kind, kind_design
from arcfleet_controller.analysis.outliers import failure_outliers
from arcfleet_controller.analysis.output_check.output import SeriesByRig
from arcfleet_controller.analysis.ranking import rank
from arcfleet_controller.analysis.repairs import find_repairs, kind_repairs
from arcfleet_controller.strategies.base import Conclusions


def conclude_kind(kind: Kind, rigs: SeriesByRig, design: Design, done: bool) -> Conclusions:
    comparisons = [c for rig in kind.rigs for c in compare(design, rig, rigs[rig], done)]
    rankings = list(filter(None, (rank(design, rig, [rigs[rig]]) for rig in kind.rigs if done)))
    repairs = [repair for rig in kind.rigs for repair in find_repairs(rig, rigs[rig])]
    if len(kind.rigs) == 1:
        return Conclusions(
            comparisons,
            repairs=repairs,
            rankings=rankings,
            kind_comparisons=[of_one_rig(c, kind, rigs) for c in comparisons],
            kind_repairs=repairs,
            kind_rankings=rankings,
        )
    pooled = PooledKind(kind, rigs, kind_design(design), {}, done)
    of_kind = list(pooled.compare())
    ranking = done and rank(pooled.design, kind.name, [rigs[rig] for rig in kind.rigs], of_kind)
    return Conclusions(
        comparisons,
        repairs=repairs,
        rankings=rankings,
        kind_comparisons=of_kind,
        kind_repairs=list(kind_repairs(kind, repairs, rigs)),
        kind_rankings=[ranking] if ranking else [],
        outliers=[*pooled.outliers, *failure_outliers(kind, rigs)],
    )
