"""Compares each variant with its baselines on one rig, and finds the rigs that disagree.

The choice of the next round and the report both decide here, so they agree.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from statistics import mode
from typing import Self

from arcfleet_controller.analysis.facts import ignored_differences
from arcfleet_controller.analysis.output_check.output import CheckState, Series, SeriesByVariant
from arcfleet_controller.analysis.pairs import Pair, Pairing, pair_up, steps
from arcfleet_controller.analysis.statistics.estimates import (
    ALPHA,
    Change,
    Estimate,
    anytime_alpha,
    estimate,
    from_level,
    is_difference,
    t_quantile,
)
from arcfleet_proto.metrics import describe
from arcfleet_proto.outcomes import FINDINGS
from arcfleet_proto.plain import INTERNAL, OPTIONAL
from arcfleet_proto.states import Verdict
from arcfleet_proto.v1.plan_pb2 import Variant

# The numbers of pairs at which `rounds: auto` may stop.
LOOKS = (3, 6, 10)
MOST_ROUNDS_FORECAST = 1000
# A sweep with so many comparisons drops the hopeless ones early.
WIDE = 6

# A variant and one of its baselines.
Contrast = tuple[str, str]


@dataclass(frozen=True)
class Design:
    """The design is what a job fixed before it ran."""

    # Each timed variant's timed baselines.
    baselines: Mapping[str, Sequence[str]]
    deciding: Sequence[str]
    margin: float
    # The risk that one comparison may take: Bonferroni over variants, kinds and deciding metrics.
    share: float
    # 0 is auto. In an extended job, these are the rounds that were last added.
    rounds: int
    is_extended: bool = False

    @property
    def contrasts(self) -> list[Contrast]:
        return [(name, baseline) for name, each in self.baselines.items() for baseline in each]

    @cached_property
    def is_wide(self) -> bool:
        return not self.rounds and len(self.contrasts) >= WIDE

    @property
    def looks(self) -> int:
        return 1 if self.rounds else len(LOOKS)

    @property
    def alpha(self) -> float:
        return self.share / self.looks

    def alpha_at(self, pairs: int, risk: float | None = None) -> float:
        """Whoever extends a job has seen its results, so its intervals must hold at any count."""
        risk = self.alpha if risk is None else risk
        return anytime_alpha(pairs, risk) if self.is_extended and pairs > 1 else risk


@dataclass(frozen=True)
class Look:
    """A look judges one comparison by a slice of each rig's pairs."""

    start: int
    end: int
    alpha: float
    # It gets no more rounds, though it has no verdict.
    is_dropped: bool = False


class Reason(Enum):
    """It says why a comparison is invalid, inconclusive or negligible."""

    WRONG_OUTPUT = auto()
    NO_MEASUREMENT = auto()
    NEVER_RAN = auto()
    EQUAL_RUNS = auto()
    NO_VALUE = auto()
    NO_PAIR = auto()
    ONE_PAIR = auto()
    BEFORE_LOOK = auto()
    NOISY = auto()
    RIGS_DIFFER = auto()
    DROPPED = auto()
    AGAINST_KIND = auto()
    NEGLIGIBLE = auto()


@dataclass(frozen=True)
class Basis:
    """It holds what a verdict rests on. A comparison's note is made from it."""

    reason: Reason | None = None
    # The variant that makes the comparison invalid, and how most of its trials ended.
    culprit: str = ""
    outcome: str = ""
    ignored_settings: Sequence[str] = ()
    estimate: Estimate | None = None
    rounds_to_settle: int | None = None
    spoiled_rounds: int = 0

    @property
    def is_fault(self) -> bool:
        """A rig that only skipped a variant, or lost its trials, says nothing against it."""
        return self.reason in (Reason.WRONG_OUTPUT, Reason.EQUAL_RUNS) or self.outcome in FINDINGS


@dataclass(frozen=True)
class Comparison:
    """`ratio` is variant over baseline. Only a deciding metric has a verdict."""

    rig: str
    variant: str
    baseline: str
    metric: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: Verdict | None = None
    deciding: bool = True
    pairs: int = 0
    note: str = ""
    # On the difference scale, variant less baseline stands in for the ratio and its interval.
    difference: Change | None = field(default=None, metadata=OPTIONAL)
    basis: Basis = field(default=Basis(), metadata=INTERNAL)

    @property
    def is_negligible(self) -> bool:
        return self.basis.reason == Reason.NEGLIGIBLE

    def with_change(self, change: Change) -> Self:
        if is_difference(self.metric):
            return replace(self, difference=change)
        return replace(self, ratio=change.value, low=change.low, high=change.high)


@dataclass(frozen=True)
class Disagreement:
    """These rigs' ratios, or differences, are further apart than their noise explains."""

    variant: str
    baseline: str
    metric: str
    ratios: dict[str, float]
    highest_and_lowest: tuple[str, str] = field(metadata=INTERNAL)
    summary: str = ""


def compare(
    design: Design,
    rig_name: str,
    by_variant: SeriesByVariant,
    ended: bool,
    looks: Mapping[Contrast, Look] | None = None,
) -> Iterator[Comparison]:
    """Without a look, a comparison takes all its pairs."""
    for name, baselines in design.baselines.items():
        for baseline in baselines if name in by_variant else ():
            blank = Comparison(rig_name, name, baseline, "", verdict=Verdict.INVALID)
            if basis := invalidity(by_variant, by_variant[name], baseline, ended):
                yield from (replace(blank, metric=m, basis=basis) for m in design.deciding)
                continue
            pairing = pair_up(by_variant[name], by_variant.get(baseline))
            look = looks.get((name, baseline)) if looks else None
            for metric in design.deciding:
                yield _deciding(replace(blank, metric=metric), pairing, design, ended, look)
            others = {metric for ours, _ in pairing.pairs for metric in ours.metrics}
            for metric in sorted(filter(describe, others.difference(design.deciding))):
                if found := steps(pairing.pairs, metric):
                    other = replace(blank, metric=metric, verdict=None, deciding=False)
                    yield _with_steps(other, found, ALPHA)


def is_settled(pairs: list[Pair], metric: str, design: Design) -> bool:
    """A metric that no pair has is settled too: more rounds would not bring it."""
    return not steps(pairs, metric) or _verdict(pairs, metric, design) != Verdict.INCONCLUSIVE


def failed_check(by_variant: SeriesByVariant, variant: Variant, baseline: str) -> str | None:
    """Names the variant whose wrong output makes this comparison invalid."""
    names = (variant.name, baseline, variant.control)
    return next(
        (
            name
            for name in names
            if name in by_variant and by_variant[name].check == CheckState.FAILED
        ),
        None,
    )


def _verdict(pairs: list[Pair], metric: str, design: Design) -> Verdict:
    if len(found := steps(pairs, metric)) < 2:
        return Verdict.INCONCLUSIVE
    return estimate(found, metric).verdict(design.alpha_at(len(found)), design.margin)


def invalidity(
    by_variant: SeriesByVariant, series: Series, baseline: str, ended: bool
) -> Basis | None:
    if failed := failed_check(by_variant, series.variant, baseline):
        return Basis(Reason.WRONG_OUTPUT, failed)
    for side in (series.variant.name, baseline):
        trials = by_variant[side].trials if side in by_variant else []
        if trials and not by_variant[side].ok and (ended or by_variant[side].counted):
            return Basis(Reason.NO_MEASUREMENT, side, mode(judged.outcome for judged in trials))
    if baseline not in by_variant:
        return Basis(Reason.NEVER_RAN, baseline) if ended else None
    ignored = ignored_differences(series, by_variant[baseline])
    return Basis(Reason.EQUAL_RUNS, ignored_settings=ignored) if ignored else None


def _with_steps(blank: Comparison, found: list[float], alpha: float) -> Comparison:
    blank = replace(blank, pairs=len(found))
    if len(found) > 1:
        return blank.with_change(estimate(found, blank.metric).change(alpha))
    return blank.with_change(Change(from_level(found[0], blank.metric))) if found else blank


def _deciding(
    blank: Comparison, pairing: Pairing, design: Design, ended: bool, look: Look | None
) -> Comparison:
    found = steps(pairing.pairs[look.start : look.end] if look else pairing.pairs, blank.metric)
    if pairing.pairs and not found:
        return replace(blank, basis=Basis(Reason.NO_VALUE))
    alpha = look.alpha if look else design.alpha_at(len(found))
    comparison = _with_steps(blank, found, alpha)
    if len(found) < 2:
        basis = Basis(Reason.ONE_PAIR if found else Reason.NO_PAIR)
        return replace(comparison, verdict=Verdict.INCONCLUSIVE, basis=basis)
    step = estimate(found, blank.metric)
    verdict, reason, rounds = step.verdict(alpha, design.margin), None, None
    if not ended and not _is_planned(pairing, blank.metric, verdict, design, look):
        verdict, reason = Verdict.INCONCLUSIVE, Reason.BEFORE_LOOK
    elif verdict == Verdict.INCONCLUSIVE:
        reason = Reason.DROPPED if look and look.is_dropped else Reason.NOISY
        rounds = rounds_to_settle(step, design, len(found))
    elif verdict != Verdict.EQUIVALENT and step.is_within(alpha, design.margin):
        reason = Reason.NEGLIGIBLE
    basis = Basis(reason, estimate=step, rounds_to_settle=rounds, spoiled_rounds=pairing.spoiled)
    return replace(comparison, verdict=verdict, basis=basis)


def _is_planned(
    pairing: Pairing, metric: str, verdict: Verdict, design: Design, look: Look | None
) -> bool:
    """Whoever watches a job may stop it when pleased, so only planned looks give verdicts."""
    if look or design.rounds:
        return has_reached(pairing, design, look)
    pairs = pairing.pairs[: max((n for n in LOOKS if n <= len(pairing.pairs)), default=0)]
    return len(steps(pairs, metric)) > 1 and verdict == _verdict(pairs, metric, design)


def has_reached(pairing: Pairing, design: Design, look: Look | None) -> bool:
    """Says whether a rig has run what the look, or else the job's fixed rounds, ask for."""
    if look:
        return len(pairing.pairs) >= look.end
    return design.is_extended or len(pairing.pairs) + pairing.spoiled >= design.rounds


def rounds_to_settle(step: Estimate, design: Design, pairs: int, between: float = 0) -> int | None:
    """The forecast is for fixed rounds, if the change and the noise stay as they were seen.

    `between` is the part of the estimate's variance that more rounds do not shrink.
    """
    room = max(abs(step.mean), design.margin - abs(step.mean))
    rounds = pairs + 1
    while rounds <= MOST_ROUNDS_FORECAST:
        # The added term asks for four chances in five, where the bare interval gives one in two.
        alpha = design.alpha_at(rounds, design.share)
        error = math.sqrt(between + step.noise**2 / rounds)
        if (t_quantile(rounds - 1, alpha) + 0.84) * error < room:
            return rounds
        rounds += 1 if rounds < 10 else 5 - rounds % 5 if rounds < 50 else 50
    return None


def disagreements(comparisons: Iterable[Comparison], design: Design) -> Iterator[Disagreement]:
    groups: dict[tuple[str, str, str], dict[str, Estimate]] = defaultdict(dict)
    for c in comparisons:
        if c.basis.estimate:
            groups[c.variant, c.baseline, c.metric][c.rig] = c.basis.estimate
    for (variant, baseline, metric), rigs in groups.items():
        pairs = min(int(step.degrees) + 1 for step in rigs.values())
        alpha = design.alpha_at(pairs, ALPHA / len(groups) / design.looks)
        if extremes := _furthest_apart(rigs, alpha, design.margin):
            changes = {rig: from_level(step.mean, metric) for rig, step in rigs.items()}
            yield Disagreement(variant, baseline, metric, changes, extremes)


def _furthest_apart(
    rigs: Mapping[str, Estimate], alpha: float, margin: float
) -> tuple[str, str] | None:
    """Holds the surest high against the surest low by Welch's test, corrected for all pairs."""
    high = max(rigs, key=lambda rig: rigs[rig].mean - 2 * rigs[rig].error)
    low = min(
        rigs.keys() - {high},
        key=lambda rig: (rigs[rig].mean + 2 * rigs[rig].error, rig),
        default=None,
    )
    if low is None:
        return None
    gap = rigs[high].minus(rigs[low])
    return (
        (high, low)
        if gap.mean > margin and gap.p_value() < alpha / math.comb(len(rigs), 2)
        else None
    )
