"""Means and rates with their intervals, and the verdict that an interval gives.

SciPy is imported where it is used, because the output check also runs on rigs, which lack it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from arcfleet_proto.metrics import Scale, describe
from arcfleet_proto.states import Verdict

# The risk of a false verdict in one whole job.
ALPHA = 0.05
# Timers are coarse, so equal values do not prove that there is no noise.
_LEAST_NOISE = 0.001
_SEQUENCE_SHARE = 0.8
_Z = 1.959964
# A smaller proportion counts as this one, which keeps a ratio to a proportion of 0 finite.
_LEAST_PROPORTION = 0.005


def is_difference(metric: str) -> bool:
    row = describe(metric)
    return row is not None and row.scale == Scale.DIFFERENCE


def to_levels(values: Sequence[float], metric: str) -> Sequence[float]:
    """Gives the form in which values are averaged and subtracted, or NaN where there is none."""
    row = describe(metric)
    if row and row.scale == Scale.DIFFERENCE:
        return values
    if row and row.scale == Scale.PROPORTION:
        values = [max(value, _LEAST_PROPORTION) for value in values]
    return [math.log(value) if value > 1e-18 else math.nan for value in values]


def to_level(value: float, metric: str) -> float | None:
    (level,) = to_levels([value], metric)
    return None if math.isnan(level) else level


def from_level(level: float, metric: str) -> float:
    """Turns a level back into a value, and a step between levels into a ratio or a difference."""
    return level if is_difference(metric) else math.exp(level)


@dataclass(frozen=True)
class Change:
    """A change is a ratio or a difference, by the metric's scale. One value gives no interval."""

    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Estimate:
    """An estimate is a mean of one metric's levels, or of steps between them."""

    metric: str
    mean: float
    # The standard deviation of one value.
    noise: float
    error: float
    degrees: float

    def change(self, alpha: float) -> Change:
        return Change(from_level(self.mean, self.metric), *self._ends(alpha))

    def verdict(self, alpha: float, margin: float) -> Verdict:
        (low, high), same = self._ends(alpha), from_level(0, self.metric)
        if low > same or high < same:
            row = describe(self.metric)
            is_better = (low > same) == (row is None or row.higher_is_better)
            return Verdict.BETTER if is_better else Verdict.WORSE
        return Verdict.EQUIVALENT if self.is_within(alpha, margin) else Verdict.INCONCLUSIVE

    def is_within(self, alpha: float, margin: float) -> bool:
        (low, high), same = self._ends(alpha), from_level(0, self.metric)
        return low >= same - margin and high <= same + margin

    def bounds(self, alpha: float) -> tuple[float, float]:
        """Gives the interval, in levels."""
        half = t_quantile(self.degrees, alpha) * self.error
        half = half if is_difference(self.metric) else min(half, 100)
        return self.mean - half, self.mean + half

    def _ends(self, alpha: float) -> tuple[float, float]:
        low, high = self.bounds(alpha)
        return from_level(low, self.metric), from_level(high, self.metric)

    def p_value(self) -> float:
        from scipy.special import stdtr

        return 2 * float(stdtr(self.degrees, -abs(self.mean) / self.error))

    def minus(self, other: "Estimate") -> "Estimate":
        """Gives Welch's difference of two independent means."""
        ours, theirs = self.error**2, other.error**2
        degrees = (ours + theirs) ** 2 / (ours**2 / self.degrees + theirs**2 / other.degrees)
        noise = math.hypot(self.noise, other.noise)
        return Estimate(
            self.metric, self.mean - other.mean, noise, math.sqrt(ours + theirs), degrees
        )


def estimate(levels: Sequence[float], metric: str) -> Estimate:
    """It needs two levels or more."""
    count = len(levels)
    mean = sum(levels) / count
    squares = sum([(each - mean) ** 2 for each in levels])
    noise = max(math.sqrt(squares / (count - 1)), _LEAST_NOISE)
    return Estimate(metric, mean, noise, noise / math.sqrt(count), count - 1)


@lru_cache(maxsize=1024)
def t_quantile(degrees: float, alpha: float) -> float:
    from scipy.special import stdtrit

    return -float(stdtrit(degrees, alpha / 2))


@lru_cache(maxsize=1024)
def anytime_alpha(count: int, risk: float) -> float:
    """Gives a t interval's alpha, so that those at all counts together miss with at most `risk`.

    Most of the risk goes to Lai's confidence sequence, with a standard normal prior on the mean
    in standard deviations (Wang and Ramdas, "Anytime-valid t-tests"). That is unbounded for a few
    values, so the rest is halved from each count to the next, and the narrower interval is taken.
    """
    from scipy.special import betainc

    root = ((_SEQUENCE_SHARE * risk) ** 2 / (count + 1)) ** (1 / count)
    # This is degrees / (degrees + t^2) at the t that ends the sequence's interval.
    ratio = max(0.0, 1 - (count + 1) / count * (1 - root))
    halved = (1 - _SEQUENCE_SHARE) * risk * 0.5 ** (count - 1)
    return max(float(betainc((count - 1) / 2, 0.5, ratio)), halved)


def wilson(count: int, of: int) -> tuple[float, float]:
    """Gives the 95% interval of a rate."""
    centre = (count + _Z**2 / 2) / (of + _Z**2)
    half = _Z * math.sqrt(count * (of - count) / of + _Z**2 / 4) / (of + _Z**2)
    return 0.0 if count == 0 else centre - half, 1.0 if count == of else centre + half


def fisher(count: int, of: int, other_count: int, other_of: int) -> float:
    """Gives the two-sided p-value of Fisher's exact test that two rates are equal."""
    total = count + other_count
    ways = [math.comb(of, ours) * math.comb(other_of, total - ours) for ours in range(total + 1)]
    return sum(each for each in ways if each <= ways[count]) / sum(ways)
