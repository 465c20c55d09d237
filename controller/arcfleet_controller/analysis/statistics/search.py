"""Chooses the next setting to try, from the speeds and the failures so far.

A Gaussian process models the logarithm of speed as an effect for each knob plus an effect for each
pair of knobs. Memory is modelled as a sum over the knobs. Any other failure is blamed on the
choices, and pairs of choices, that no sound setting has, and a loss of quality on the lossy ones.
Nothing is left to chance, so the same trials always give the same answer.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, product
from math import exp, pi, prod, sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from arcfleet_proto.engines.knobs import Knob

# The number of the choice on each knob.
Point = tuple[int, ...]
_Numbers = NDArray[np.float64]
_Points = NDArray[np.intp]

# These are sizes in the logarithm of speed, so 0.02 is 2%.
_NOISE = 0.02
_USUAL_EFFECT, _LEAST_EFFECT = 0.08, 0.015
# A change must promise this much, so that knobs which do not matter stay as the user has them.
_COST_OF_A_CHANGE = 0.0015
# The variance of a pair's effect, against that of its two knobs.
_PAIR_SHARE = 0.2
# Each start differs from the leader in at most this many knobs, or in fewer if there are many.
_MOST_CHANGES, _MOST_CANDIDATES = 3, 20_000
# One choice is this many times as likely to cause a failure as one pair.
_SINGLE_BLAME = 4.0
_GUESSES, _GUESSES_KEPT = 600, 16
# A guess at the memory may be wrong by about this share.
_SLACK = 0.01
# The choices of an ordered knob are alike over about this share of its range.
_REACH = 0.9
# The usual effect counts as this much evidence of how much a knob matters.
_PRIOR = 1.0
# The pick must have run, so the last starts go to settings that could be it.
_LAST_STARTS = 3
# A setting that looks this much better than the leader is simply tried.
_AHEAD = 0.02
_RIVALS = 64
# A start's expected gain counts this much beside what it teaches. By teaching alone, the last
# starts would go to settings that are all but sure to fail, since the least is known of those.
_GAIN_BESIDE_LESSON = 0.1
# How a trial may come out, in standard deviations, and how likely that is.
_SURPRISES = {z: exp(-z * z / 2) for z in range(-3, 4)}


@dataclass(frozen=True)
class Findings:
    # The level of each sound trial, where higher is better.
    levels: Sequence[tuple[Point, float]]
    # The settings that failed, each with whether it lacked memory.
    failures: Mapping[Point, bool]
    # Those of them that wrote sound text, and strayed too far in quality.
    imprecise: Collection[Point] = ()


class Search:
    def __init__(self, knobs: Sequence[Knob], findings: Findings) -> None:
        self._knobs, self._failures = knobs, findings.failures
        self._imprecise = findings.imprecise
        self._own = np.array([knob.own for knob in knobs])
        self._tried = np.array([point for point, _ in findings.levels], np.intp)
        self._tried = self._tried.reshape(-1, len(knobs))
        self._likeness = [_likeness(len(knob.choices), knob.ordered) for knob in knobs]
        self._leader: Point | None = None
        if findings.levels:
            self._fit(np.array([level for _, level in findings.levels]))
            self._leader = findings.levels[int(np.argmax(self._predict(self._tried)[0]))][0]

    def leader(self) -> Point | None:
        """Gives the best of the settings that ran, judged by the model and not by one trial."""
        return self._leader

    def next_point(self, starts_left: int) -> tuple[Point, float] | None:
        """Gives the setting to try, and the most that any one start is expected to gain."""
        points = self._candidates()
        chance = self._chance_to_run(points)
        points, chance = points[chance > 0], chance[chance > 0]
        if not len(points):
            return None
        if not len(self._tried):
            # Nothing has run yet, so it looks for the nearest setting that may.
            worth = chance * 0.9 ** (points != self._own).sum(1)
        else:
            means, cross = self._predict(points)
            worth = chance * self._improvement(points, means, cross, starts_left)
            ahead = means - self._predict(np.array([self._leader]))[0]
            # Where no setting looks better, the start goes where it teaches the most.
            if starts_left > _LAST_STARTS and ahead[np.argmax(worth)] < _AHEAD:
                rivals = np.argsort(-worth, kind="stable")[:_RIVALS]
                lesson = chance * self._lesson(points, cross, rivals, ahead, chance)
                chosen = np.argmax(lesson + _GAIN_BESIDE_LESSON * worth)
                return tuple(map(int, points[chosen])), float(worth.max())
        best = int(np.argmax(worth))
        return tuple(map(int, points[best])), float(worth[best])

    def _improvement(
        self, points: _Points, means: _Numbers, cross: _Numbers, starts_left: int
    ) -> _Numbers:
        leader = np.array([self.leader()])
        best, leaders = self._predict(leader)
        # What counts is the doubt about the gap to the leader, and not about the speed itself.
        gap = cross - leaders
        prior = self._kernel(leader, leader)[0, 0]
        variance = 2 * (prior - self._kernel(points, leader)[:, 0])
        variance -= ((gap @ self._inverse) * gap).sum(1)
        variance = np.maximum(variance, 1e-12)
        # One noisy trial removes only a part of that doubt.
        doubt = variance / np.sqrt(variance + _NOISE**2) * min(1.0, 0.3 + starts_left / 3)
        z = (means - best) / doubt
        gain: _Numbers = doubt * (z * ndtr(z) + np.exp(-z * z / 2) / sqrt(2 * pi))
        return gain

    def _lesson(
        self, points: _Points, cross: _Numbers, rivals: _Points, ahead: _Numbers, chance: _Numbers
    ) -> _Numbers:
        """Gives the knowledge gradient: what a trial at each point adds to the best rival."""
        others = np.array([self._leader, *points[rivals]])
        # The constant is the doubt about the speed that all settings share.
        solved, prior = (cross + 1) @ self._inverse, self._kernel(others[:1], others[:1])[0, 0]
        joint = self._kernel(points, others) + 1 - solved @ (self._predict(others)[1] + 1).T
        spread = np.sqrt(prior + 1 - (solved * (cross + 1)).sum(1) + _NOISE**2)
        slopes = (joint[:, 1:] - joint[:, :1]) / spread[:, None] * chance[rivals]
        gaps = ahead[rivals] * chance[rivals]
        gains = [
            weight * ((gaps + z * slopes).max(1, initial=0) - gaps.max(initial=0))
            for z, weight in _SURPRISES.items()
        ]
        total: _Numbers = np.array(gains).sum(0)
        return total

    def _parts(self, ours: _Points, theirs: _Points) -> Iterator[_Numbers]:
        for n, likeness in enumerate(self._likeness):
            yield likeness[:, theirs[:, n]][ours[:, n]]

    def _kernel(self, ours: _Points, theirs: _Points) -> _Numbers:
        total = np.zeros((len(ours), len(theirs)))
        earlier = np.zeros_like(total)
        for size, part in zip(self._sizes, self._parts(ours, theirs), strict=True):
            part *= size
            total += part * (size + _PAIR_SHARE * earlier)
            earlier += part
        return total

    def _fit(self, levels: _Numbers) -> None:
        """Learns how much each knob matters, by MacKay's updates with a weak prior."""
        parts = np.array(list(self._parts(self._tried, self._tried)))
        levels = levels - levels.mean()
        self._sizes = np.full(len(self._knobs), _USUAL_EFFECT)
        fixed = np.eye(len(levels)) * _NOISE**2 + 1
        for _ in range(4):
            inverse = np.linalg.inv(self._kernel(self._tried, self._tried) + fixed)
            weights, variances = inverse @ levels, self._sizes**2
            explained = variances**2 * (parts @ weights @ weights)
            freedom = variances * (parts * inverse).sum((1, 2))
            sizes = np.sqrt((explained + _PRIOR * _USUAL_EFFECT**2) / (freedom + _PRIOR))
            self._sizes = np.maximum(sizes, _LEAST_EFFECT)
        self._inverse = np.linalg.inv(self._kernel(self._tried, self._tried) + fixed)
        self._weights = self._inverse @ levels

    def _predict(self, points: _Points) -> tuple[_Numbers, _Numbers]:
        cross = self._kernel(points, self._tried)
        return cross @ self._weights - _COST_OF_A_CHANGE * (points != self._own).sum(1), cross

    def _candidates(self) -> _Points:
        """Gives the settings within a few changes of the leader, or of each that has failed."""
        counts = np.array([len(knob.choices) for knob in self._knobs])
        centres = [self._leader] if self._leader else [self._own, *list(self._failures)[-2:]]
        steps = _steps(tuple(counts))
        return np.concatenate([(steps + np.array(centre)) % counts for centre in centres])

    def _chance_to_run(self, points: _Points) -> _Numbers:
        chance = np.ones(len(points))
        for (a, ours), (b, theirs) in product(enumerate(self._knobs), repeat=2):
            for (i, x), (j, y) in product(enumerate(ours.choices), enumerate(theirs.choices)):
                if x.needs and x.needs == y.lacks:
                    chance[(points[:, a] == i) & (points[:, b] == j)] = 0
        for point, lacked_memory in self._failures.items():
            if point in self._imprecise and (lossy := self._unproven_losses(point)):
                chance[(points == point)[:, lossy].all(1)] = 0
            elif not lacked_memory:
                chance *= 1 - 0.97 * self._blame(points, point)
            heavier = np.array([lacked_memory and knob.takes_memory for knob in self._knobs])
            chance[((points == point) | (heavier & (points > point))).all(1)] = 0
        return chance * self._chance_to_fit(points)

    def _unproven_losses(self, point: Point) -> list[int]:
        """Gives the knobs on which it has a lossy choice that no sound setting has."""
        lossy = (n for n, knob in enumerate(self._knobs) if knob.choices[point[n]].lossy)
        return [n for n in lossy if point[n] not in self._tried[:, n]]

    def _blame(self, points: _Points, failed: Point) -> _Numbers:
        """Gives the share of a failure's possible causes that each setting has too."""
        sound, shared = (self._tried == failed) + 0.0, (points == failed) + 0.0
        # The diagonal holds single choices, and the rest holds pairs.
        unproven = sound.T @ sound == 0
        blame = np.triu(unproven, 1) + np.diag(np.diag(unproven) * _SINGLE_BLAME)
        share: _Numbers = ((shared @ blame) * shared).sum(1) / max(blame.sum(), 1)
        return share

    def _chance_to_fit(self, points: _Points) -> _Numbers:
        """Memory adds up over the knobs. Guesses at the parts count by how they sort the trials."""
        too_large = [point for point, lacked_memory in self._failures.items() if lacked_memory]
        if not too_large:
            return np.ones(len(points))
        guesses = _memory_guesses(tuple((len(k.choices), k.takes_memory) for k in self._knobs))

        def needs(of: _Points, chosen: slice | _Points = slice(None)) -> _Numbers:
            total: _Numbers = np.sum([g[:, chosen][of[:, n]] for n, g in enumerate(guesses)], 0)
            return total

        fitting = needs(self._tried).max(0, initial=0)
        failing = needs(np.array(too_large)).min(0)
        room = _SLACK * np.logaddexp(0, (failing - fitting) / _SLACK)
        best = np.argsort(-room, kind="stable")[:_GUESSES_KEPT]
        middle = (fitting[best] + failing[best]) / 2
        fits = np.clip(0.5 + (middle - needs(points, best)) / (room[best] + 4 * _SLACK), 0.01, 1)
        chance: _Numbers = fits @ room[best] / room[best].sum()
        return chance


@lru_cache(maxsize=16)
def _memory_guesses(knobs: tuple[tuple[int, bool], ...]) -> list[_Numbers]:
    """Gives for each knob what each choice needs under each guess. The most in all is 1."""
    draw = np.random.RandomState(0).uniform
    guesses = []
    for count, takes_memory in knobs:
        if takes_memory:
            shape = np.linspace(0, 1, count)[:, None] ** draw(0.7, 2, _GUESSES)
        else:
            shape = draw(size=(count, _GUESSES)) * (draw(size=_GUESSES) < 0.15)
        guesses.append(shape * draw(size=_GUESSES))
    whole = np.sum([guess.max(0) for guess in guesses], 0) + 1e-9
    return [guess / whole for guess in guesses]


@lru_cache(maxsize=16)
def _steps(counts: tuple[int, ...]) -> _Points:
    """Lists the ways to turn no knob, then one, and so on while they are few enough."""
    blocks = [np.zeros((1, len(counts)), np.intp)]
    for number in range(1, _MOST_CHANGES + 1):
        groups = list(combinations(range(len(counts)), number))
        if number > 1 and sum(prod(counts[n] - 1 for n in g) for g in groups) > _MOST_CANDIDATES:
            break
        for group in groups:
            turns = np.indices([counts[n] - 1 for n in group]).reshape(number, -1).T + 1
            blocks.append(np.zeros((len(turns), len(counts)), np.intp))
            blocks[-1][:, group] = turns
    return np.concatenate(blocks)


@lru_cache(maxsize=64)
def _likeness(count: int, ordered: bool) -> _Numbers:
    """Gives the correlation between the effects of any two choices of a knob."""
    if not ordered or count < 3:
        return np.eye(count)
    places = np.linspace(0, 1, count)
    apart = sqrt(3) * np.abs(places - places[:, None]) / _REACH
    likeness: _Numbers = (1 + apart) * np.exp(-apart)
    return likeness
