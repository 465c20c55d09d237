"""One estimate from those of like rigs. The rig is the unit, so each counts alike."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from arcfleet_controller.analysis.statistics.estimates import Estimate, estimate, t_quantile

# One rig in so many may be broken or dishonest.
_ONE_IN = 5
_MANY_RIGS = 10
# Fewer rigs say too little about their spread, and borrow degrees of freedom from their pairs. This
# many keep a few rigs as sure as one.
_MOST_BORROWED = 7
# For normal values, the median deviation times this is their standard deviation, and it
# estimates that as well as this share of the values would.
_MEDIAN_TO_SD, _MEDIAN_EFFICIENCY = 1.4826, 0.37


def tolerated(rigs: int) -> int:
    """Gives how many of a kind's rigs may be wrong without turning its verdict."""
    return rigs // _ONE_IN


def tolerated_failures(rigs: int) -> int:
    """Gives on how many a sound variant may fail. A rare hang shows on only a few in a hundred."""
    return min(tolerated(rigs), 1 + rigs // 100)


def is_attested(steps: Mapping[str, Sequence[float]]) -> bool:
    """A metric that only a few of the rigs report is their word alone, and counts as missing."""
    return sum(map(bool, steps.values())) > tolerated(len(steps))


@dataclass(frozen=True)
class PooledEstimate(Estimate):
    """Its mean is a trimmed mean of the rigs' means, and its noise that between a rig's pairs."""

    # The rigs that disagree with the others. Of five or more, they are left out of the mean.
    outliers: Sequence[str] = ()
    set_aside: Sequence[str] = ()
    # The estimates of a few rigs. The interval is never wider than the span of their own.
    parts: Sequence[Estimate] = ()

    def bounds(self, alpha: float) -> tuple[float, float]:
        low, high = super().bounds(alpha)
        if not self.parts:
            return low, high
        # The span misses only if every rig's interval misses on the same side, so the root will do.
        lows, highs = zip(*(part.bounds(math.sqrt(alpha)) for part in self.parts), strict=True)
        return max(low, min(lows)), min(high, max(highs))


def pool(
    steps: Mapping[str, Sequence[float]], metric: str, alpha: float, margin: float
) -> Estimate | None:
    """Takes each rig's steps. One rig gives its own estimate, and one step gives none."""
    own = {rig: _own(found, metric) for rig, found in steps.items() if found}
    if len(own) < 2:
        return next((each for each in own.values() if each.degrees), None)
    outliers = _outliers(own, alpha, margin)
    set_aside = outliers if tolerated(len(own)) else []
    for rig in set_aside:
        del own[rig]
    kept = list(own.values())
    count, cut = len(kept), tolerated(len(kept))
    means = sorted(each.mean for each in kept)
    middle = means[cut : count - cut]
    # This is Yuen's variance of a trimmed mean. With nothing cut it is the usual one.
    clamped = [middle[0]] * cut + middle + [middle[-1]] * cut
    centre = fmean(clamped)
    between = sum((each - centre) ** 2 for each in clamped) / (len(middle) * (len(middle) - 1))
    noise, within, borrowed = _within(kept)
    is_few = count < _MANY_RIGS
    # One of a few can lie by too little to be cut, and so draw the middle together. Their noise is
    # therefore scaled as Yuen scales the spread, with no credit for what was cut.
    effective_rigs = len(middle) ** 2 / count if is_few else count
    return PooledEstimate(
        metric,
        fmean(middle),
        noise,
        # Rigs that happen to agree better than their noise allows do not narrow the interval.
        math.sqrt(max(between, within / effective_rigs)),
        max(len(middle) - 1, borrowed - cut if is_few else 0),
        outliers,
        set_aside,
        kept if is_few and all(each.degrees for each in kept) else (),
    )


def _own(steps: Sequence[float], metric: str) -> Estimate:
    """A single step has no degrees of freedom, and stands with the least noise."""
    if len(steps) > 1:
        return estimate(steps, metric)
    twice = estimate([steps[0], steps[0]], metric)
    return Estimate(metric, twice.mean, twice.noise, twice.noise, 0)


def _within(rigs: Sequence[Estimate]) -> tuple[float, float, float]:
    """Gives a typical rig's noise, the variance of its mean, and the degrees that rigs may borrow.

    The noisiest rigs count as the next one does, so that none can blur the answer of the rest.
    """
    known = [each for each in rigs if each.degrees] or rigs
    most = sorted(each.noise for each in known)[-1 - tolerated(len(known))]
    noises = [min(each.noise, most) ** 2 for each in known]
    noise = fmean(noises)
    variance = noise * fmean(1 / (each.degrees + 1) for each in rigs)
    if not known[0].degrees:
        return math.sqrt(noise), variance, 0
    # These are Satterthwaite's degrees, which allow for rigs of unequal noise.
    degrees = sum(noises) ** 2 / sum(n**2 / e.degrees for n, e in zip(noises, known, strict=True))
    return math.sqrt(noise), variance, min(degrees, _MOST_BORROWED)


def _outliers(rigs: Mapping[str, Estimate], alpha: float, margin: float) -> list[str]:
    """Names those further from the median than the margin, the spread and their noise explain."""
    count = len(rigs)
    if count == 2:
        return _odd_one_of_two(rigs, alpha, margin)
    centre = median(each.mean for each in rigs.values())
    gaps = {rig: abs(each.mean - centre) for rig, each in rigs.items()}
    spread = _MEDIAN_TO_SD * median(gaps.values())
    noise, _, borrowed = _within(list(rigs.values()))
    degrees = max(borrowed, _MEDIAN_EFFICIENCY * count)
    # The root allows for the median's own error.
    reach = t_quantile(degrees, alpha / count) * math.sqrt(1 + math.pi / 2 / count)
    return sorted(
        rig
        for rig, each in rigs.items()
        if gaps[rig] > margin
        and gaps[rig] > reach * max(spread, each.error, noise / math.sqrt(each.degrees + 1))
    )


def _odd_one_of_two(rigs: Mapping[str, Estimate], alpha: float, margin: float) -> list[str]:
    """Neither of two is a majority, so the one that shows the smaller change is named."""
    (name, ours), (_, theirs) = sorted(rigs.items(), key=lambda rig: (abs(rig[1].mean), rig[0]))
    if not ours.degrees or not theirs.degrees:
        return []
    gap = ours.minus(theirs)
    return [name] if abs(gap.mean) > margin and gap.p_value() < alpha else []
