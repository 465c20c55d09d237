"""Ranks the sound variants of one rig, or of one kind, over all their timed metrics."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from statistics import fmean

from arcfleet_controller.analysis.comparisons import Basis, Comparison, Design
from arcfleet_controller.analysis.facts import ignored_differences
from arcfleet_controller.analysis.kinds import SIDE_SHARE
from arcfleet_controller.analysis.output_check.output import CheckState, Series, SeriesByVariant
from arcfleet_controller.analysis.pairs import pair_up, steps
from arcfleet_controller.analysis.statistics.pooling import is_attested, pool, tolerated_failures
from arcfleet_proto.metrics import name_parts
from arcfleet_proto.states import Verdict


class Work(Enum):
    GENERATION = auto()
    PROMPTS = auto()
    TASKS = auto()


# Time to first token and wall time are left out, since they repeat one of these.
_WORK = {
    "tg": Work.GENERATION,
    "decode_tps": Work.GENERATION,
    "total_tps": Work.GENERATION,
    "pp": Work.PROMPTS,
    "prefill_tps": Work.PROMPTS,
    "agent_time": Work.TASKS,
}


@dataclass(frozen=True)
class Ranking:
    # The name of the rig, or of the kind.
    rig: str
    best: str
    # The baseline, or if that is broken, the first sound variant of the job.
    first: str
    # For each other sound variant, the metrics in which the best is clearly better or worse.
    gaps: dict[str, list[Comparison]]
    # These are within the margin of the best in every deciding metric, and have no gap.
    ties: list[str]
    # These are behind the first, the furthest first.
    slower: list[str]
    # These timed variants had a failure, and so were not ranked.
    broken: list[str]


def work_of(metric: str) -> Work | None:
    return _WORK.get(name_parts(metric).base)


def is_whole_reply(metric: str) -> bool:
    parts = name_parts(metric)
    return (parts.base, parts.qualifier) == ("total_tps", "1")


def rank(
    design: Design, name: str, rigs: Sequence[SeriesByVariant], decided: Iterable[Comparison] = ()
) -> Ranking | None:
    """Of the variants that lead in the deciding metrics, the best over all timed metrics wins.

    It takes one rig, or the rigs of a kind. Verdicts that were `decided` at a look stand.
    """
    timed = {
        variant: [rig[variant] for rig in rigs if variant in rig] for variant in design.baselines
    }
    sound = [variant for variant, each in timed.items() if _is_mostly_sound(each)]
    if not sound or not design.deciding:
        return None
    sound.sort(key=lambda variant: bool(timed[variant][0].variant.baselines))
    first = sound[0]
    measured = {metric for series in timed[first] for j in series.ok for metric in j.metrics}
    # A whole reply's rate includes its prompt, so beside the decoding rate it repeats both.
    measured -= {
        metric
        for metric in filter(is_whole_reply, measured)
        if metric.replace("total_tps", "decode_tps") in measured
    }
    others = sorted(filter(work_of, measured.difference(design.deciding)))
    # The metrics that the job did not choose share the risk of one that it did, or a kind's part.
    spare = design.alpha if len(rigs) == 1 else design.share * SIDE_SHARE
    risks = dict.fromkeys(design.deciding, design.alpha)
    risks |= {metric: spare / len(others) for metric in others}
    standing = {(c.variant, c.baseline, c.metric): c for c in decided if c.basis.estimate}

    def compared(ours: str, theirs: str) -> list[Comparison]:
        found = _compared(Comparison(name, ours, theirs, ""), rigs, risks, design)
        return [_or_standing(c, standing.get((ours, theirs, c.metric))) for c in found]

    leads = {variant: compared(variant, first) for variant in sound}
    scores = {variant: _score(found) for variant, found in leads.items()}
    deciding = {v: _score([c for c in found if c.deciding]) for v, found in leads.items()}
    enough = max(deciding.values()) - design.margin
    best = max((v for v, score in deciding.items() if score >= enough), key=scores.__getitem__)
    against = {variant: compared(best, variant) for variant in sound if variant != best}
    return Ranking(
        name,
        best,
        first,
        gaps={variant: [c for c in found if gain(c)] for variant, found in against.items()},
        ties=[variant for variant, found in against.items() if _is_tie(found, design.deciding)],
        slower=sorted((v for v in against if scores[v] < 0), key=scores.__getitem__),
        broken=[variant for variant, each in timed.items() if _fails_on_many(each)],
    )


def gain(comparison: Comparison) -> float:
    """Gives the size of a clear step, which is negative for a loss, or else 0."""
    sign = {Verdict.BETTER: 1, Verdict.WORSE: -1}.get(comparison.verdict or Verdict.INVALID, 0)
    step = comparison.basis.estimate
    return sign * abs(step.mean) if step and not comparison.is_negligible else 0


def _score(comparisons: list[Comparison]) -> float:
    """Each kind of work counts alike, however many metrics time it."""
    by_work = defaultdict(list)
    for comparison in comparisons:
        by_work[work_of(comparison.metric) or comparison.metric].append(gain(comparison))
    return sum(map(fmean, by_work.values()))


def _is_sound(series: Series) -> bool:
    return 0 < len(series.ok) == len(series.counted) and series.check != CheckState.FAILED


def _is_mostly_sound(on_rigs: Sequence[Series]) -> bool:
    tried = [series for series in on_rigs if series.counted]
    return bool(tried) and sum(not _is_sound(series) for series in tried) <= tolerated_failures(
        len(tried)
    )


def _fails_on_many(on_rigs: Sequence[Series]) -> bool:
    tried = [series for series in on_rigs if series.counted]
    return sum(len(series.ok) < len(series.counted) for series in tried) > tolerated_failures(
        len(tried)
    )


def _compared(
    blank: Comparison, rigs: Sequence[SeriesByVariant], risks: dict[str, float], design: Design
) -> list[Comparison]:
    if blank.variant == blank.baseline:
        return []
    sides = ((rig.get(blank.variant), rig.get(blank.baseline)) for rig in rigs)
    pairs = [
        pair_up(ours, theirs).pairs
        for ours, theirs in sides
        if ours and theirs and _is_sound(ours) and _is_sound(theirs)
        if not ignored_differences(ours, theirs)
    ]
    found = []
    for metric, risk in risks.items():
        levels = {str(rig): steps(each, metric) for rig, each in enumerate(pairs)}
        alpha = design.alpha_at(max(map(len, levels.values()), default=0), risk)
        if not is_attested(levels) or not (step := pool(levels, metric, alpha, design.margin)):
            continue
        verdict = step.verdict(alpha, design.margin)
        if step.is_within(alpha, design.margin):
            verdict = Verdict.EQUIVALENT
        own = replace(blank, metric=metric, verdict=verdict, deciding=metric in design.deciding)
        found.append(replace(own.with_change(step.change(alpha)), basis=Basis(estimate=step)))
    return found


def _or_standing(own: Comparison, standing: Comparison | None) -> Comparison:
    if standing and standing.is_negligible:
        return replace(standing, verdict=Verdict.EQUIVALENT)
    return standing or own


def _is_tie(found: list[Comparison], deciding: Sequence[str]) -> bool:
    alike = {c.metric for c in found if c.verdict == Verdict.EQUIVALENT}
    return alike.issuperset(deciding) and not any(map(gain, found))
