"""What a comparing job concludes about one kind of hardware, and about each of its rigs."""

from arcfleet_controller.analysis.comparisons import Contrast, Design, Look, compare
from arcfleet_controller.analysis.kind_comparisons import PooledKind, held_to_kind, of_one_rig
from arcfleet_controller.analysis.kinds import Kind, kind_design, rig_design
from arcfleet_controller.analysis.looks import choose_looks, first_pairs
from arcfleet_controller.analysis.outliers import failure_outliers
from arcfleet_controller.analysis.output_check.output import SeriesByRig
from arcfleet_controller.analysis.ranking import rank
from arcfleet_controller.analysis.repairs import find_repairs, kind_repairs
from arcfleet_controller.strategies.base import Conclusions


def conclude_kind(
    kind: Kind, rigs: SeriesByRig, design: Design, done: bool, unseen: int
) -> Conclusions:
    """`design` has the share of the risk that one kind may take."""
    if len(kind.rigs) == 1:
        return _of_one_rig(kind, rigs, design, done)
    own, design = rig_design(design, len(kind.rigs)), kind_design(design)
    looks = {} if design.rounds else _looks(kind, rigs, design)
    pooled = PooledKind(kind, rigs, design, looks, done, unseen)
    of_kind = list(pooled.compare())
    ranking = done and rank(design, kind.name, [rigs[rig] for rig in kind.rigs], of_kind)
    of_rigs = (c for rig in kind.rigs for c in compare(own, rig, rigs[rig], done))
    repairs = [repair for rig in kind.rigs for repair in find_repairs(rig, rigs[rig])]
    return Conclusions(
        list(held_to_kind(of_rigs, of_kind, design.margin)),
        repairs=repairs,
        rankings=list(filter(None, (rank(own, rig, [rigs[rig]]) for rig in kind.rigs if done))),
        kind_comparisons=of_kind,
        kind_repairs=list(kind_repairs(kind, repairs, rigs)),
        kind_rankings=[ranking] if ranking else [],
        outliers=[*pooled.outliers, *failure_outliers(kind, rigs)],
    )


def _of_one_rig(kind: Kind, rigs: SeriesByRig, design: Design, done: bool) -> Conclusions:
    [name] = kind.rigs
    looks = _looks(kind, rigs, design) if design.is_wide else {}
    comparisons = list(compare(design, name, rigs[name], done, looks))
    ranking = done and rank(design, name, [rigs[name]], comparisons if looks else ())
    rankings, repairs = [ranking] if ranking else [], list(find_repairs(name, rigs[name]))
    return Conclusions(
        comparisons,
        repairs=repairs,
        rankings=rankings,
        kind_comparisons=[of_one_rig(c, kind, rigs) for c in comparisons],
        kind_repairs=repairs,
        kind_rankings=rankings,
    )


def _looks(kind: Kind, rigs: SeriesByRig, design: Design) -> dict[Contrast, Look]:
    return choose_looks(design, {rig: first_pairs(design, rigs[rig]) for rig in kind.rigs})
