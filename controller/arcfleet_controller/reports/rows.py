"""The rows that outlive a job's trials, by which jobs are compared with each other."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from arcfleet_controller.analysis.comparisons import Comparison
from arcfleet_controller.analysis.facts import short_hash
from arcfleet_controller.analysis.output_check.output import CheckState
from arcfleet_controller.reports.kinds import by_kind, failing_rigs, outlier_finder
from arcfleet_controller.reports.report import Report, VariantResult
from arcfleet_controller.reports.setup import probe_settings
from arcfleet_controller.reports.wording import spoken
from arcfleet_controller.view import ResultRow
from arcfleet_proto.metrics import probe_metrics
from arcfleet_proto.probes import kind_of, needs_model
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.trial_pb2 import Probe

_NO_MODEL = "No model"


def result_rows(report: Report, plan: JobPlan) -> list[ResultRow]:
    """Gives each rig's rows, and then those of each kind that has several rigs."""
    kinds = {rig: kind.name for kind in report.kinds for rig in kind.rigs}
    pooled = by_kind(report)
    pooled = replace(pooled, results=[result for result in pooled.results if result.members])
    of_kinds = {(row.kind, row.variant, row.metric): row for row in _rows(pooled, plan)}
    outlier_at = outlier_finder(report)
    rows = []
    for row in _rows(report, plan):
        kind = kinds.get(row.rig, "")
        above = of_kinds.get((kind, row.variant, row.metric))
        # A rig with other weights than its kind belongs in another table, and stands alone there.
        folded = above is not None and above.likeness == row.likeness
        outlier = outlier_at(row.rig, row.variant, row.metric)
        kind = kind if folded or kind == row.rig else ""
        rows.append(
            replace(row, kind=kind, folded=folded, outlier=outlier.summary if outlier else "")
        )
    return [*rows, *of_kinds.values()]


def _rows(report: Report, plan: JobPlan) -> list[ResultRow]:
    """A main metric has a row even without a value, so that a failure stays visible."""
    rigs = {rig.name: rig for rig in report.rigs}
    sizes = {kind.name: len(kind.rigs) for kind in report.pooled}
    # The first baseline of a variant is the one in its own cell.
    comparisons = {(c.rig, c.variant, c.metric): c for c in reversed(report.comparisons)}
    # A metric that no probe gives, such as a peak of memory, depends on them all.
    of_any_probe = _way(plan.probes)
    ways: dict[str, tuple[str, str]] = {}
    for probe in plan.probes:
        ways |= dict.fromkeys(probe_metrics(probe), _way([probe]))
    main = _main_metrics(report, plan)
    hashes = {(r.rig, r.model): r.hashes["model"] for r in report.results if r.hashes.get("model")}
    against = (probe for probe in plan.probes if kind_of(probe).against_control)
    relative = {metric for probe in against for metric in probe_metrics(probe)}
    by_place = {(result.rig, result.variant): result for result in report.results}

    def weights_of(result: VariantResult) -> str:
        """A variant that failed early has no hash, but its neighbours have the same weights."""
        return result.hashes.get("model") or hashes.get((result.rig, result.model), "")

    rows = []
    for result in report.results if needs_model(plan.probes) else map(_modelless, report.results):
        weights = weights_of(result)
        control = by_place[result.rig, result.quality.control] if result.quality else None
        expected = main if result.timed or not report.deciding else []
        for metric in dict.fromkeys([*expected, *result.metrics]):
            blank = Comparison(result.rig, result.variant, "", metric)
            comparison = comparisons.get((result.rig, result.variant, metric), blank)
            digest, settings = ways.get(metric, of_any_probe)
            if metric in relative:
                if control is None or control is result:
                    continue
                # A distance compares only with those from a like control.
                way = f"{digest}\0{control.engine}\0{control.args}"
                digest = _likeness(control, weights_of(control), way)
                settings += f"; against {control.model} on {control.engine} {control.args}"
            which = f"weights {short_hash(weights)}" if weights else f"only on {result.rig}"
            method = settings if result.model == _NO_MODEL else f"{settings}; {which}"
            measured = result.metrics.get(metric)
            lowest, highest = measured.ends if measured and result.members else (None, None)
            rows.append(
                ResultRow(
                    job_id=report.job.id,
                    job_name=report.job.name,
                    ended_at=report.job.ended_at or report.job.submitted_at,
                    rig="" if result.members else result.rig,
                    hardware=result.hardware or rigs[result.rig].hardware,
                    variant=result.variant,
                    model=result.model,
                    engine=result.engine,
                    args=result.args,
                    likeness=_likeness(result, weights, digest),
                    metric=metric,
                    value=measured.median if measured else None,
                    baseline=comparison.baseline,
                    ratio=comparison.ratio,
                    low=comparison.low,
                    high=comparison.high,
                    verdict=str(comparison.verdict or ""),
                    check=str(result.check),
                    simulated=rigs[result.rig].simulated,
                    failure=_failure(result),
                    method=method,
                    negligible=comparison.is_negligible,
                    main=metric in main,
                    kind=result.rig,
                    rigs=sizes.get(result.rig, 1),
                    lowest=lowest,
                    highest=highest,
                )
            )
    return rows


def _modelless(result: VariantResult) -> VariantResult:
    """Kernel tests use no weights, so all compare. They give no text, and are their own check."""
    # A kind's check is that of a typical rig, and a lost trial says nothing of the kernels.
    typical = result.of_each_rig[0]
    is_sound = typical.ops and typical.check == CheckState.UNCHECKED and not typical.rates
    check = CheckState.PASSED if is_sound else result.check
    return replace(result, model=_NO_MODEL, hashes={"model": _NO_MODEL}, check=check)


def _main_metrics(report: Report, plan: JobPlan) -> Sequence[str]:
    """A job that compares nothing was run for each probe's first metric, or only to start."""
    measured = {name for result in report.results for name in (*result.metrics, *result.voided)}
    firsts = [name for probe in plan.probes for name in probe_metrics(probe)[:1]]
    return report.deciding or [name for name in firsts if name in measured] or ["start_time"]


def _failure(result: VariantResult) -> str:
    if not result.failures:
        return ""
    first, total = result.failures[0], sum(result.outcomes.values())
    how = f"{spoken(first.outcome)} in {result.outcomes[first.outcome]} of {total}"
    if rigs := result.members and failing_rigs(result).get(first.outcome):
        how = f"{spoken(first.outcome)} on {len(rigs):,} of {len(result.members):,} rigs"
    return one_line(": ".join(filter(None, [how, first.cause])))


def _way(probes: Sequence[Probe]) -> tuple[str, str]:
    """Returns a digest of the probes, and their settings. Only the digest tells prompts apart."""
    whole = b"".join(probe.SerializeToString(deterministic=True) for probe in probes)
    digest = hashlib.sha256(whole).hexdigest()
    settings = probe_settings(JobPlan(probes=probes))
    words = ". ".join(f"{name}: {text}" for name, text in settings.items()) or "no probe"
    return digest, f"{one_line(words, 600)}; method {digest[:6]}"


def _likeness(result: VariantResult, weights: str, way: str) -> str:
    """Weights without a hash, as a running server's are, are like those of that rig alone."""
    weights = weights or f"{result.rig}\0{result.engine}\0{result.model}"
    return hashlib.sha256(f"{weights}\0{way}".encode()).hexdigest()[:16]
