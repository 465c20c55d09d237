"""Compares each variant with its baselines on a kind, by pooling the paired ratios of its rigs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from statistics import median

from arcfleet_controller.analysis.comparisons import (
    Basis,
    Comparison,
    Contrast,
    Design,
    Look,
    Reason,
    has_reached,
    invalidity,
    rounds_to_settle,
)
from arcfleet_controller.analysis.kinds import Kind, early_alpha
from arcfleet_controller.analysis.outliers import Outlier, differing_facts
from arcfleet_controller.analysis.output_check.output import SeriesByRig
from arcfleet_controller.analysis.pairs import Pairing, pair_up, steps
from arcfleet_controller.analysis.statistics.estimates import (
    ALPHA,
    Change,
    from_level,
)
from arcfleet_controller.analysis.statistics.pooling import (
    PooledEstimate,
    is_attested,
    pool,
    tolerated,
)
from arcfleet_proto.metrics import describe
from arcfleet_proto.states import Verdict

_Steps = Mapping[str, list[float]]


@dataclass(frozen=True)
class KindComparison(Comparison):
    """Its `rig` is the kind's name, and `pairs` counts those of all its rigs."""

    hardware: str = ""
    # The rigs whose pairs it rests on.
    rigs: list[str] = field(default_factory=list)
    # The lowest and the highest of those rigs' medians, for the variant and for its baseline.
    values: tuple[float, float] | None = None
    baseline_values: tuple[float, float] | None = None


def of_one_rig(comparison: Comparison, kind: Kind, rigs: SeriesByRig) -> KindComparison:
    own = KindComparison(**vars(comparison), hardware=kind.hardware)
    return _resting_on(own, kind.rigs if comparison.pairs else [], rigs)


def held_to_kind(
    of_rigs: Iterable[Comparison], of_kind: Iterable[Comparison], margin: float
) -> Iterator[Comparison]:
    """Like rigs always differ a little, so one departs from its kind only beyond the margin."""
    verdicts = {(c.variant, c.baseline, c.metric): c.verdict for c in of_kind}
    for c in of_rigs:
        is_alone = c.verdict != verdicts[c.variant, c.baseline, c.metric] if c.deciding else False
        if not is_alone or c.verdict not in (Verdict.BETTER, Verdict.WORSE):
            yield c
        elif c.is_negligible:
            yield replace(c, verdict=Verdict.EQUIVALENT, basis=replace(c.basis, reason=None))
        elif _is_beyond(c, margin):
            yield c
        else:
            basis = replace(c.basis, reason=Reason.AGAINST_KIND)
            yield replace(c, verdict=Verdict.INCONCLUSIVE, basis=basis)


def _is_beyond(c: Comparison, margin: float) -> bool:
    ends = (c.difference.low, c.difference.high) if c.difference else (c.low, c.high)
    return all(end is not None and abs(end - from_level(0, c.metric)) > margin for end in ends)


@dataclass
class PooledKind:
    """A kind with several rigs. `outliers` fills as its comparisons are made."""

    kind: Kind
    rigs: SeriesByRig
    design: Design
    # Under `rounds: auto`, the look at which each comparison is judged.
    looks: Mapping[Contrast, Look]
    ended: bool
    # The job's seats that have no trials yet. Any of them may prove to be of this kind.
    unseen: int
    outliers: list[Outlier] = field(default_factory=list)

    def compare(self) -> Iterator[KindComparison]:
        kind, deciding = self.kind, self.design.deciding
        for name, baseline in self.design.contrasts:
            if not any(name in self.rigs[rig] for rig in kind.rigs):
                continue
            blank = KindComparison(
                kind.name, name, baseline, "", verdict=Verdict.INVALID, hardware=kind.hardware
            )
            pairings, basis = self._pairings(name, baseline)
            if basis:
                yield from (replace(blank, metric=metric, basis=basis) for metric in deciding)
                continue
            for metric in deciding:
                yield self._deciding(replace(blank, metric=metric), pairings)
            others = {m for p in pairings.values() for ours, _ in p.pairs for m in ours.metrics}
            for metric in sorted(filter(describe, others.difference(deciding))):
                if found := _steps(pairings, metric):
                    other = replace(blank, metric=metric, verdict=None, deciding=False)
                    yield replace(self._with_steps(other, found, ALPHA), basis=Basis())

    def _pairings(self, name: str, baseline: str) -> tuple[dict[str, Pairing], Basis | None]:
        """Gives those of the sound rigs, and why the comparison is invalid if too many are not."""
        pairings: dict[str, Pairing] = {}
        faults: list[Basis] = []
        gaps: list[Basis] = []
        for rig in self.kind.rigs:
            by_variant = self.rigs[rig]
            if name not in by_variant:
                continue
            basis = invalidity(by_variant, by_variant[name], baseline, self.ended)
            if basis is None:
                pairings[rig] = pair_up(by_variant[name], by_variant.get(baseline))
            else:
                (faults if basis.is_fault else gaps).append(basis)
        if len(faults) > tolerated(len(faults) + sum(bool(p.pairs) for p in pairings.values())):
            return pairings, _commonest(faults)
        return pairings, _commonest(gaps) if gaps and not pairings else None

    def _deciding(self, blank: KindComparison, pairings: Mapping[str, Pairing]) -> KindComparison:
        design, look = self.design, self.looks.get((blank.variant, blank.baseline))
        found = _steps(pairings, blank.metric, look)
        if not found and any(pairing.pairs for pairing in pairings.values()):
            return replace(blank, basis=Basis(Reason.NO_VALUE))
        typical = round(median(map(len, found.values()))) if found else 0
        alpha = look.alpha if look else design.alpha_at(typical)
        is_planned = True
        if not self.ended and not design.is_extended:
            # Rigs reach the look one by one, and whoever watches may stop the job when pleased.
            there = {r: f for r, f in found.items() if has_reached(pairings[r], design, look)}
            if is_planned := len(there) > tolerated(len(found)):
                found = there
                alpha = early_alpha(alpha, len(there), len(self.kind.rigs) + self.unseen)
        comparison = self._with_steps(blank, found, alpha)
        step = comparison.basis.estimate
        if step is None:
            basis = Basis(Reason.ONE_PAIR if found else Reason.NO_PAIR)
            return replace(comparison, verdict=Verdict.INCONCLUSIVE, basis=basis)
        verdict, reason, rounds = step.verdict(alpha, design.margin), None, None
        if not is_planned:
            verdict, reason = Verdict.INCONCLUSIVE, Reason.BEFORE_LOOK
        elif verdict == Verdict.INCONCLUSIVE and typical == 1:
            reason = Reason.ONE_PAIR
        elif verdict == Verdict.INCONCLUSIVE:
            # More rounds shrink the noise within rigs, and leave what lies between them.
            within = step.noise / len(comparison.rigs) ** 0.5
            between = max(step.error**2 - within**2 / typical, 0)
            rounds = rounds_to_settle(replace(step, noise=within), design, typical, between)
            is_spread = rounds is None and between > within**2 / typical
            reason = Reason.RIGS_DIFFER if is_spread else Reason.NOISY
            reason = Reason.DROPPED if look and look.is_dropped else reason
        elif verdict != Verdict.EQUIVALENT and step.is_within(alpha, design.margin):
            reason = Reason.NEGLIGIBLE
        if isinstance(step, PooledEstimate) and step.outliers:
            self.outliers += self._outliers(comparison, step, found)
        spoiled = sum(pairings[rig].spoiled for rig in comparison.rigs)
        basis = Basis(reason, estimate=step, rounds_to_settle=rounds, spoiled_rounds=spoiled)
        return replace(comparison, verdict=verdict, basis=basis)

    def _with_steps(self, blank: KindComparison, found: _Steps, alpha: float) -> KindComparison:
        step = pool(found, blank.metric, alpha, self.design.margin)
        set_aside = set(step.set_aside if isinstance(step, PooledEstimate) else ())
        kept = [rig for rig in found if rig not in set_aside]
        blank = replace(blank, pairs=sum(len(found[r]) for r in kept), basis=Basis(estimate=step))
        blank = _resting_on(blank, kept, self.rigs)
        if step:
            return blank.with_change(step.change(alpha))
        only = [from_level(level, blank.metric) for rig in kept for level in found[rig]]
        return blank.with_change(Change(only[0])) if only else blank

    def _outliers(self, c: KindComparison, step: PooledEstimate, found: _Steps) -> list[Outlier]:
        means = {rig: sum(levels) / len(levels) for rig, levels in found.items()}
        others = sorted(found.keys() - step.outliers)
        usual = step.mean if step.set_aside else median(means[rig] for rig in others)
        return [
            Outlier(
                rig,
                c.rig,
                c.variant,
                c.baseline,
                c.metric,
                from_level(means[rig], c.metric),
                from_level(usual, c.metric),
                set_aside=bool(step.set_aside),
                facts=facts,
            )
            for rig, facts in differing_facts(self.rigs, c.variant, step.outliers, others).items()
        ]


def _steps(pairings: Mapping[str, Pairing], metric: str, look: Look | None = None) -> _Steps:
    taken = slice(look.start, look.end) if look else slice(None)
    found = {rig: steps(pairs, metric) for rig, p in pairings.items() if (pairs := p.pairs[taken])}
    return {rig: each for rig, each in found.items() if each} if is_attested(found) else {}


def _commonest(bases: list[Basis]) -> Basis:
    counts = Counter((basis.reason, basis.culprit) for basis in bases)
    return max(bases, key=lambda basis: counts[basis.reason, basis.culprit])


def _resting_on(c: KindComparison, names: list[str], rigs: SeriesByRig) -> KindComparison:
    def span(variant: str) -> tuple[float, float] | None:
        each = (rigs[rig][variant].medians.get(c.metric) for rig in names)
        medians = [value for value in each if value is not None]
        return (min(medians), max(medians)) if medians else None

    return replace(c, rigs=names, values=span(c.variant), baseline_values=span(c.baseline))
