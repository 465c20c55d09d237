"""Two rigs, or two jobs, side by side."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from arcfleet_controller.analysis.comparisons import Comparison
from arcfleet_controller.analysis.facts import absent, is_circumstance, rig_facts, short_hash
from arcfleet_controller.analysis.output_check.output import CheckState
from arcfleet_controller.analysis.statistics.estimates import (
    ALPHA,
    Change,
    estimate,
    from_level,
    to_level,
)
from arcfleet_controller.analysis.statistics.pooling import pool, tolerated
from arcfleet_controller.reports.plain_words import Speaker, noun
from arcfleet_controller.reports.report import Difference, Report, VariantResult
from arcfleet_controller.reports.tables import change_text
from arcfleet_controller.reports.wording import counted, grouped, listed, spoken
from arcfleet_proto.metrics import describe
from arcfleet_proto.outcomes import COUNTED
from arcfleet_proto.states import Verdict
from arcfleet_proto.v1.rig_pb2 import RigInfo

_MARGIN = 0.02
_MOST_SENTENCES = 10

_Matched = list[tuple[VariantResult, VariantResult]]


def diff_rigs(a_name: str, a: RigInfo, b_name: str, b: RigInfo) -> Difference:
    differing, same = _side_by_side(rig_facts(a), rig_facts(b))
    summary = f"{a_name} and {b_name} are alike in all {counted(len(same), 'recorded fact')}."
    if differing:
        summary = (
            f"{a_name} and {b_name} differ in {len(differing)} of {len(differing) + len(same)} "
            f"recorded facts: {listed(differing, 12)}."
        )
    simulated = a.simulated or b.simulated
    return Difference("rigs", a_name, b_name, [summary], differing, same, [], simulated=simulated)


def diff_jobs(a: Report, b: Report) -> Difference:
    matched = _matched(a, b)
    sides = ([pair[0] for pair in matched] or a.results, [pair[1] for pair in matched] or b.results)
    differing, same = _side_by_side(_job_facts(a, sides[0]), _job_facts(b, sides[1]))
    deciding = list(dict.fromkeys(a.deciding + b.deciding))
    alpha = ALPHA / max(1, len(matched) * len(deciding))
    comparisons = [c for old, new in matched for c in _compare(old, new, a.job.id, deciding, alpha)]
    say = Speaker(b)
    groups = grouped(matched, lambda pair: (say.kind_of(pair[1].rig), pair[1].variant))
    alpha = ALPHA / max(1, len(groups) * len(deciding))
    kinds = [
        c
        for like in groups
        for c in (
            _pooled(like, say.named(new.rig for _, new in like), a.job.id, deciding, alpha)
            if like[1:]
            else _compare(*like[0], a.job.id, deciding, alpha)
        )
    ]
    changes = [*_changed_outcomes(say, groups), *_changed_metrics(kinds)]
    if len(changes) > _MOST_SENTENCES:
        changes[_MOST_SENTENCES:] = [f"There are {len(changes) - _MOST_SENTENCES} more changes."]
    if not matched:
        changes = ["The jobs share no variant on one rig, so no speeds are compared."]
    summary = [
        *(changes or ["No deciding metric is clearly better or worse, and no outcome changed."]),
        f"What else differs: {listed(differing, 8)}." if differing else "No recorded fact differs.",
        "The jobs ran at different times, so their trials are unpaired: a drift of the machine "
        "looks like a change. To confirm one, run both as variants of one job.",
    ]
    simulated = a.simulated or b.simulated
    found = Difference("jobs", a.job.id, b.job.id, summary, differing, same, comparisons)
    return replace(found, simulated=simulated, kinds=kinds)


def is_unchanged(comparison: Comparison) -> bool:
    """Says whether two jobs agree in a metric so closely that it needs no row."""
    if comparison.difference:
        return comparison.difference.value == 0
    return comparison.ratio is not None and abs(comparison.ratio - 1) < _MARGIN


def _side_by_side(
    a: Mapping[str, str], b: Mapping[str, str]
) -> tuple[dict[str, tuple[str, str]], dict[str, str]]:
    both = {name: (a.get(name, absent(name)), b.get(name, absent(name))) for name in {**a, **b}}
    differing = {name: values for name, values in both.items() if values[0] != values[1]}
    return differing, {name: values[0] for name, values in both.items() if name not in differing}


def _matched(a: Report, b: Report) -> _Matched:
    """Results match on one rig only: raw speeds are never compared across machines."""
    earlier = {(result.rig, result.variant): result for result in a.results}
    return [(earlier[key], r) for r in b.results if (key := (r.rig, r.variant)) in earlier]


def _job_facts(report: Report, results: list[VariantResult]) -> dict[str, str]:
    machines = {rig.name: rig.facts for rig in report.rigs}
    values: dict[str, set[str]] = defaultdict(set)
    for result in results:
        facts = {"engine": result.engine, "model": result.model, "flags": result.args}
        facts |= {f"{spoken(part)} hash": short_hash(h) for part, h in result.hashes.items()}
        facts |= {f"env {name}": value for name, value in result.env.items()}
        for name, value in (result.facts | facts | machines[result.rig]).items():
            if value and is_circumstance(name):
                values[name].add(value)
    return {name: " | ".join(sorted(distinct)) for name, distinct in values.items()}


def _compare(
    old: VariantResult, new: VariantResult, job: str, deciding: list[str], alpha: float
) -> Iterator[Comparison]:
    shared = sorted(filter(describe, old.metrics.keys() & new.metrics.keys()))
    for metric in dict.fromkeys([*(deciding if new.timed else ()), *shared]):
        decides = metric in deciding
        blank = Comparison(new.rig, new.variant, job, metric, deciding=decides)
        before, after = _levels(old, metric), _levels(new, metric)
        if (wrong := CheckState.FAILED in (old.check, new.check)) or not before or not after:
            if decides:
                note = f"one side has {'wrong output' if wrong else 'no value'}"
                yield replace(blank, verdict=Verdict.INVALID, note=note)
            continue
        if min(len(before), len(after)) < 2:
            change = Change(from_level(sum(after) / len(after) - sum(before) / len(before), metric))
            verdict, note = Verdict.INCONCLUSIVE, "unpaired; one trial gives no interval"
        else:
            step = estimate(after, metric).minus(estimate(before, metric))
            change, verdict = step.change(alpha if decides else ALPHA), step.verdict(alpha, _MARGIN)
            note = f"unpaired; {len(after)} trials against {len(before)}"
        yield replace(blank.with_change(change), verdict=verdict if decides else None, note=note)


def _pooled(
    like: _Matched, place: str, job: str, deciding: list[str], alpha: float
) -> Iterator[Comparison]:
    """Each rig gives one step, from the first job to the second."""
    sound = [pair for pair in like if CheckState.FAILED not in (pair[0].check, pair[1].check)]
    shared = {name for old, new in sound for name in old.metrics.keys() & new.metrics.keys()}
    own = sorted(name for name in shared if describe(name) and ":" not in name)
    for metric in dict.fromkeys([*(deciding if like[0][1].timed else ()), *own]):
        decides = metric in deciding
        blank = Comparison(place, like[0][1].variant, job, metric, deciding=decides)
        sides = ((new.rig, _levels(old, metric), _levels(new, metric)) for old, new in sound)
        steps = {rig: [fmean(after) - fmean(old)] for rig, old, after in sides if old and after}
        step = pool(steps, metric, alpha, _MARGIN)
        if step and len(like) - len(sound) <= tolerated(len(like)):
            verdict = step.verdict(alpha, _MARGIN) if decides else None
            change = blank.with_change(step.change(alpha if decides else ALPHA))
            yield replace(change, verdict=verdict, note=f"unpaired; {len(steps)} rigs")
        elif decides:
            note = "too few rigs have a sound value in both jobs"
            yield replace(blank, verdict=Verdict.INVALID, note=note)


def _levels(result: VariantResult, metric: str) -> list[float]:
    values = result.metrics[metric].values if metric in result.metrics else []
    return [level for value in values if (level := to_level(value, metric)) is not None]


def _changed_outcomes(say: Speaker, groups: list[_Matched]) -> Iterator[str]:
    def outcomes(result: VariantResult) -> set[str]:
        return {rate.outcome for rate in result.rates}

    for like in groups:
        if changed := [(old, new) for old, new in like if outcomes(old) != outcomes(new)]:
            old, new = zip(*changed, strict=True)
            who = f"{new[0].variant} on {say.named(result.rig for result in new)}"
            yield f"{who} went from {_failures(old)} to {_failures(new)}."


def _failures(results: Sequence[VariantResult]) -> str:
    rates = grouped((rate for result in results for rate in result.rates), lambda r: r.outcome)
    tried = sum(n for r in results for outcome, n in r.outcomes.items() if outcome in COUNTED)
    counts = (
        f"{spoken(own[0].outcome)} in {sum(r.count for r in own)} of {tried}" for own in rates
    )
    return listed(counts) or "no failure"


def _changed_metrics(comparisons: list[Comparison]) -> Iterator[str]:
    for c in comparisons:
        if c.verdict in (Verdict.BETTER, Verdict.WORSE) and not is_unchanged(c):
            who = f"{c.variant} on {c.rig} is {c.verdict} in {noun(c.metric)}"
            yield f"{who} than in job {c.baseline}: {change_text(c)}."
