"""Folds the like rigs of a report into one, so that it reads as if each kind had one rig."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import median

from arcfleet_controller.analysis.outliers import Outlier
from arcfleet_controller.analysis.output_check.output import CheckState
from arcfleet_controller.analysis.statistics.estimates import wilson
from arcfleet_controller.reports.report import (
    Failure,
    KindResult,
    KindSummary,
    Measured,
    MedianRange,
    Rate,
    Report,
    RigSummary,
    VariantResult,
)
from arcfleet_controller.reports.wording import grouped, listed
from arcfleet_proto.outcomes import COUNTED, FINDINGS


def by_kind(report: Report) -> Report:
    """Gives the report with a rig for each kind. Its trials keep their own rigs."""
    if not report.pooled:
        return report
    rigs = {rig.name: rig for rig in report.rigs}
    return replace(
        report,
        rigs=[_merged_rigs(kind, [rigs[name] for name in kind.rigs]) for kind in report.kinds],
        results=[result for kind in report.kinds for result in kind.merged],
        comparisons=[c for kind in report.kinds for c in kind.comparisons],
        disagreements=report.kind_disagreements,
        repairs=[each for kind in report.kinds for each in kind.repairs],
        recommendations=[kind.recommendation for kind in report.kinds if kind.recommendation],
    )


def _merged_rigs(kind: KindSummary, rigs: Sequence[RigSummary]) -> RigSummary:
    values: dict[str, Counter[str]] = defaultdict(Counter)
    for rig in rigs:
        for name, value in rig.facts.items():
            values[name][value] += 1
    facts = {
        name: listed((v if n == len(rigs) else f"{v} ({n})" for v, n in seen.most_common()), 3)
        for name, seen in values.items()
    }
    return RigSummary(kind.name, kind.hardware, facts, any(rig.simulated for rig in rigs))


def merged_result(
    kind: str, members: Sequence[VariantResult], outliers: Collection[str]
) -> VariantResult:
    """Sums up one variant on like rigs. What cannot be added up is that of a typical rig."""
    ran = [each for each in members if not COUNTED.isdisjoint(each.outcomes)] or members
    agreeing = [each for each in ran if each.rig not in outliers] or ran
    # A range holds only the same weights, and never both sound and wrong output.
    alike = _commonest(
        [each for each in agreeing if each.metrics or each.voided] or agreeing,
        lambda each: (each.check == CheckState.FAILED, each.hashes.get("model")),
    )
    outcomes: Counter[str] = Counter()
    for each in members:
        outcomes.update(each.outcomes)
    counted = sum(count for outcome, count in outcomes.items() if outcome in COUNTED)
    qualities = (each.quality for each in alike if each.quality)
    typical = _commonest(alike, lambda each: (each.check, each.engine, each.command))[0]
    return replace(
        typical,
        rig=kind,
        members=sorted(members, key=lambda each: each is not typical),
        outcomes=dict(outcomes),
        failures=_merged_failures(failure for each in members for failure in each.failures),
        rates=[
            Rate(outcome, count, counted, *wilson(count, counted))
            for outcome, count in outcomes.most_common()
            if outcome in FINDINGS
        ],
        metrics=_ranges(each.metrics for each in alike),
        voided=_ranges(each.voided for each in alike),
        quality=max(qualities, key=lambda quality: quality.kld or 0, default=None),
        cards=[],
    )


def _commonest(
    results: Iterable[VariantResult], key: Callable[[VariantResult], Hashable]
) -> list[VariantResult]:
    return max(grouped(results, key), key=len)


def _merged_failures(failures: Iterable[Failure]) -> list[Failure]:
    merged = [
        replace(
            same[0],
            count=sum(each.count for each in same),
            trials=[trial for each in same for trial in each.trials],
        )
        for same in grouped(failures, lambda failure: (failure.outcome, failure.cause))
    ]
    return sorted(merged, key=lambda failure: (failure.outcome not in FINDINGS, -failure.count))


def _ranges(rigs: Iterable[Mapping[str, Measured]]) -> dict[str, Measured]:
    """The figures of one card are left out, since its address means nothing on another rig."""
    by_name = defaultdict(list)
    for metrics in rigs:
        for name, measured in metrics.items():
            if ":" not in name:
                by_name[name].append(measured)
    return {name: _range(by_name[name]) for name in sorted(by_name)}


def _range(rigs: Sequence[Measured]) -> Measured:
    medians = sorted(each.median for each in rigs)
    middle, expected = median(medians), rigs[0].expected
    expected = expected and replace(expected, hit=expected.low <= middle <= expected.high)
    return Measured(middle, medians, rigs[0].unit, expected, of_rigs=True)


def failing_rigs(result: VariantResult) -> dict[str, list[str]]:
    """Gives, for each finding, the rigs on which it came."""
    found = defaultdict(list)
    for each in result.of_each_rig:
        for rate in each.rates:
            found[rate.outcome].append(each.rig)
    return dict(found)


def outlier_finder(report: Report) -> Callable[[str, str, str], Outlier | None]:
    """It takes a rig, a variant and a metric. A raw speed stands for every variant of its rig."""
    found = {
        (each.rig, "" if each.value else each.variant, each.metric): each
        for each in reversed(report.outliers)
    }
    return lambda rig, variant, metric: (
        found.get((rig, variant, metric))
        or found.get((rig, variant, ""))
        or found.get((rig, "", metric))
    )


def kind_result(result: VariantResult) -> KindResult:
    return KindResult(
        result.variant,
        len(result.of_each_rig),
        result.outcomes,
        result.check,
        failing_rigs(result),
        {name: MedianRange(*m.ends, m.median, m.unit) for name, m in result.metrics.items()},
    )
