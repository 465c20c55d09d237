"""Says at which look each comparison of a kind is judged, and so how many pairs its rigs owe.

The Scheduler and the report both ask here. A look takes the first so many pairs of every rig, so
its data do not depend on which rig was faster, and the risk is paid once for each look.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from arcfleet_controller.analysis.comparisons import LOOKS, Contrast, Design, Look, invalidity
from arcfleet_controller.analysis.output_check.output import SeriesByVariant
from arcfleet_controller.analysis.pairs import pair_up, steps
from arcfleet_controller.analysis.statistics.estimates import Estimate, t_quantile
from arcfleet_controller.analysis.statistics.pooling import is_attested, pool, tolerated
from arcfleet_proto.states import Verdict

# From so many rigs on, a kind's first look comes after two pairs.
EARLY_RIGS = 8
EARLY_LOOKS = (2, *LOOKS[1:])
_MOST_PAIRS = LOOKS[0] + LOOKS[-1]

# For each of a rig's first pairs, its step in each deciding metric, if it has one.
_Pairs = Sequence[Sequence[float | None]]
# These for each comparison of one rig, or None where a fault there makes it invalid.
FirstPairs = Mapping[Contrast, _Pairs | None]
# For each comparison, the pairs that every rig of a kind is to have.
Quota = Mapping[Contrast, int]


def first_pairs(design: Design, by_variant: SeriesByVariant) -> FirstPairs:
    found: dict[Contrast, _Pairs | None] = {}
    for name, baseline in design.contrasts:
        if name not in by_variant:
            continue
        basis = invalidity(by_variant, by_variant[name], baseline, ended=False)
        if basis and basis.is_fault:
            found[name, baseline] = None
        else:
            pairs = pair_up(by_variant[name], by_variant.get(baseline)).pairs[:_MOST_PAIRS]
            found[name, baseline] = [
                tuple(next(iter(steps([pair], metric)), None) for metric in design.deciding)
                for pair in pairs
            ]
    return found


def quota_of(design: Design, rigs: Mapping[str, FirstPairs]) -> Quota:
    return {contrast: look.end for contrast, look in choose_looks(design, rigs).items()}


def choose_looks(design: Design, rigs: Mapping[str, FirstPairs]) -> dict[Contrast, Look]:
    """Gives the first look that leaves nothing open, from the last that every rig has reached."""
    counts = EARLY_LOOKS if len(rigs) >= EARLY_RIGS else LOOKS
    measured = {
        contrast: _Measured(
            design,
            {rig: pairs for rig, own in rigs.items() if (pairs := own.get(contrast))},
            sum(own.get(contrast, ()) is None for own in rigs.values()),
        )
        for contrast in design.contrasts
    }
    looks = {contrast: each.look(counts) for contrast, each in measured.items()}
    if not design.is_wide:
        return looks
    # Those that the first look closed leave their share of the last to the rest. The pairs that
    # chose the rest would flatter them, so the last look takes only later ones.
    survivors = sum(look.end > counts[0] for look in looks.values())
    for contrast, look in looks.items():
        if look.end == counts[-1]:
            end = counts[0] + counts[-1]
            fresh = Look(counts[0], end, design.alpha * len(looks) / survivors)
            is_there = measured[contrast].most_have(end)
            looks[contrast] = fresh if is_there else replace(look, end=end)
    return looks


@dataclass(frozen=True)
class _Measured:
    """These are the pairs of one comparison, on each rig that has any."""

    design: Design
    rigs: Mapping[str, _Pairs]
    faults: int

    def look(self, counts: Sequence[int]) -> Look:
        design = self.design
        if self.faults > tolerated(self.faults + len(self.rigs)):
            return Look(0, counts[0], design.alpha)
        reached = min(map(len, self.rigs.values()), default=0)
        for count, following in pairwise(counts):
            if reached >= following or not self.rigs:
                continue
            found = [self._estimate(count, n) for n in range(len(design.deciding))]
            unsettled = [each for each, is_settled in found if not is_settled]
            if not unsettled:
                return Look(0, count, design.alpha)
            if design.is_wide and all(self._is_hopeless(each, count) for each in unsettled):
                return Look(0, count, design.alpha, is_dropped=True)
        return Look(0, counts[-1], design.alpha)

    def most_have(self, count: int) -> bool:
        return 2 * sum(len(pairs) >= count for pairs in self.rigs.values()) > len(self.rigs)

    def _estimate(self, count: int, index: int) -> tuple[Estimate | None, bool]:
        """Says too whether it is settled. A metric that no pair has is: more would not bring it."""
        design = self.design
        found = {
            rig: [level for pair in pairs[:count] if (level := pair[index]) is not None]
            for rig, pairs in self.rigs.items()
        }
        if not is_attested(found):
            return None, True
        step = pool(found, design.deciding[index], design.alpha, design.margin)
        if step is None:
            return None, False
        return step, step.verdict(design.alpha, design.margin) != Verdict.INCONCLUSIVE

    def _is_hopeless(self, step: Estimate | None, count: int) -> bool:
        """It is within the margin, and too noisy for even the last look to give it a verdict."""
        margin, last = self.design.margin, LOOKS[-1]
        if step is None or abs(step.mean) > margin:
            return False
        within = step.noise**2 / len(self.rigs)
        error = math.sqrt(max(step.error**2 - within / count, 0) + within / last)
        half = t_quantile(max(step.degrees, last - 1), self.design.alpha) * error
        return half > max(abs(step.mean), margin - abs(step.mean))
