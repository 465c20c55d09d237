"""Says whether a variant mends its baseline's failure, shares it, or brings one of its own."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from arcfleet_controller.analysis.kinds import Kind
from arcfleet_controller.analysis.ops import summarise_ops
from arcfleet_controller.analysis.output_check.output import (
    CheckState,
    Series,
    SeriesByRig,
    SeriesByVariant,
)
from arcfleet_controller.analysis.statistics.estimates import ALPHA, fisher
from arcfleet_controller.analysis.statistics.pooling import tolerated_failures
from arcfleet_proto.outcomes import FINDINGS, Outcome


class RepairState(StrEnum):
    FIXED = "fixed"
    STILL_BROKEN = "still_broken"
    NEWLY_BROKEN = "newly_broken"


@dataclass(frozen=True)
class Repair:
    rig: str
    variant: str
    baseline: str
    state: RepairState


def find_repairs(rig_name: str, by_variant: SeriesByVariant) -> Iterator[Repair]:
    """A variant is held against its last baseline: itself in the first cell, if it has that."""
    last = {name: s.variant.baselines[-1] for name, s in by_variant.items() if s.variant.baselines}
    # What others are held against is the state before, and so is not itself a change.
    before = set(last.values())
    for name, baseline in last.items():
        if name in before or baseline not in by_variant:
            continue
        if state := _state(by_variant[name], by_variant[baseline]):
            yield Repair(rig_name, name, baseline, state)


def kind_repairs(kind: Kind, repairs: Iterable[Repair], rigs: SeriesByRig) -> Iterator[Repair]:
    """Takes its rigs' repairs. The worst state stands, of those that more than a few rigs show."""
    states: dict[tuple[str, str], Counter[RepairState]] = defaultdict(Counter)
    for repair in repairs:
        states[repair.variant, repair.baseline][repair.state] += 1
    for pair, counts in states.items():
        tried = sum(all(n in rigs[r] and rigs[r][n].counted for n in pair) for r in kind.rigs)
        # A variant that fails on more than a few rigs is not fixed, however their baselines did.
        failing = counts[RepairState.NEWLY_BROKEN] + counts[RepairState.STILL_BROKEN]
        if counts[RepairState.NEWLY_BROKEN] > tolerated_failures(tried):
            yield Repair(kind.name, *pair, RepairState.NEWLY_BROKEN)
        elif failing > tolerated_failures(tried):
            yield Repair(kind.name, *pair, RepairState.STILL_BROKEN)
        elif counts[RepairState.FIXED] > tolerated_failures(tried):
            yield Repair(kind.name, *pair, RepairState.FIXED)


def _breaks_a_kernel(series: Series, baseline: Series) -> bool:
    cases = summarise_ops(series.ops, theirs=baseline.ops).failing if series.ops else []
    return any(case.new for case in cases)


def _was_checked_alike(series: Series, baseline: Series) -> bool:
    """Says whether the check that found the baseline's output wrong would have found it here."""
    if series.ops and baseline.ops and (faults := baseline.ops.faults):
        return len(summarise_ops(series.ops, theirs=baseline.ops).mended) == len(faults)
    return series.check != CheckState.UNCHECKED


def _state(series: Series, baseline: Series) -> RepairState | None:
    ours, theirs = ({j.outcome for j in s.counted} & FINDINGS for s in (series, baseline))
    # A baseline that fails in one way can still show that it builds, and passes a kernel's test.
    is_shown = baseline.ok or (baseline.counted and Outcome.BUILD_FAILED in ours)
    if (ours - theirs and is_shown) or _breaks_a_kernel(series, baseline):
        return RepairState.NEWLY_BROKEN
    if ours and theirs:
        return RepairState.STILL_BROKEN
    if not theirs or not series.ok:
        return None
    if Outcome.WRONG_OUTPUT in theirs and not _was_checked_alike(series, baseline):
        return None
    # A fault that comes now and then may only not have come yet.
    tried = len(baseline.counted)
    is_sure = not baseline.ok or fisher(tried - len(baseline.ok), tried, 0, len(series.ok)) < ALPHA
    return RepairState.FIXED if is_sure else None
