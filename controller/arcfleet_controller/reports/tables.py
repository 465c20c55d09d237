"""The tables of numbers: variants by kinds for what decides, and the other measurements."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from graphlib import TopologicalSorter
from itertools import pairwise
from operator import add

from arcfleet_controller.analysis.comparisons import Comparison
from arcfleet_controller.analysis.output_check.output import CheckState
from arcfleet_controller.analysis.repairs import RepairState
from arcfleet_controller.analysis.statistics.change_point import SearchState
from arcfleet_controller.reports.blocks import Block, Cell, Section, Table
from arcfleet_controller.reports.kinds import failing_rigs, outlier_finder
from arcfleet_controller.reports.plain_words import shown
from arcfleet_controller.reports.report import Report, RigSummary, VariantResult
from arcfleet_controller.reports.wording import counted, ranged, signed, spoken, times
from arcfleet_proto import metrics, units
from arcfleet_proto.outcomes import COUNTED, FINDINGS, Outcome
from arcfleet_proto.probes import quality
from arcfleet_proto.probes.tasks import TaskStatus
from arcfleet_proto.states import Verdict

_RIGS_SIDE_BY_SIDE = 4
_PAIRING = (
    "Each figure is a median. Each ratio comes from trials paired round by round, so it can differ "
    "from the ratio of two medians."
)
_POOLING = (
    "Like rigs share a column. It gives the range of their medians, less those of rigs that stand "
    "out, and their pooled ratio."
)
_DOUBTS = {CheckState.CONTROL_SUSPECT: "control suspect", CheckState.UNCHECKED: "output unchecked"}
_LEFT_TO_LONGER_FORMATS = re.compile(
    "total_tps@1$|ttft|tokens_per_step|joules|mem_available_min|swap_peak|agreement|:"
    "|ops_|^(kld|same_top|ppl_ratio)$"
)


def ratio_text(ratio: float | None, low: float | None, high: float | None) -> str:
    if ratio is None:
        return ""
    interval = "" if low is None or high is None else f" ({times(low)}–{times(high)})"
    return f"{times(ratio)}×{interval}"


def change_text(comparison: Comparison) -> str:
    if not (change := comparison.difference):
        return ratio_text(comparison.ratio, comparison.low, comparison.high)
    ends = " to ".join(signed(end) for end in (change.low, change.high) if end is not None)
    return f"{signed(change.value)} ({ends})" if ends else signed(change.value)


def value_text(value: float, metric: str) -> str:
    known = metrics.describe(metric)
    return units.show(value, known.unit if known else "")


def range_text(ends: tuple[float, float], metric: str) -> str:
    known = metrics.describe(metric)
    return ranged(ends, known.unit if known else "")


def metric_caption(name: str) -> str:
    known = metrics.describe(name)
    if not known:
        return name
    return f"{name}: {known.meaning} ({'higher' if known.higher_is_better else 'lower'} is better)"


def cross_rig(report: Report) -> Section:
    """Gives a table for each deciding metric, or of outcomes for a job that times nothing."""
    if not report.results:
        return Section("Results", [])
    grids = [_grid(report, metric) for metric in report.deciding or [""]]
    pairing = [_PAIRING] if any(comparison.ratio for comparison in report.comparisons) else []
    pooling = [_POOLING] if report.pooled else []
    return Section("Results", [*grids, *pairing, *pooling, *_trade_offs(report)])


def rig_by_rig(report: Report, most: int) -> Section:
    """Unfolds each kind, with the rigs that stand out first. Only the kind has a verdict."""
    results = {(result.rig, result.variant): result for result in report.results}
    ratios = {(c.rig, c.variant, c.metric): c for c in reversed(report.comparisons)}
    outlier_at = outlier_finder(report)
    first = {each.rig for each in report.outliers} | {r.rig for r in report.results if r.rates}

    def cell(rig: str, variant: str, metric: str) -> Cell:
        own, c = _cell(results.get((rig, variant)), metric), ratios.get((rig, variant, metric))
        if c and (c.ratio or c.difference):
            change = signed(c.difference.value) if c.difference else ratio_text(c.ratio, None, None)
            own = replace(own, detail=change)
        if own.trouble not in ("", *_DOUBTS.values()):
            return own
        return replace(own, trouble="stands out" if outlier_at(rig, variant, metric) else "")

    blocks: list[Block] = []
    for kind in report.pooled:
        names = sorted(kind.rigs, key=lambda name: name not in first)
        variants = [result.variant for result in kind.results]
        for metric in report.deciding or [""]:
            rows = [[Cell(rig), *(cell(rig, v, metric) for v in variants)] for rig in names[:most]]
            caption = f"{kind.name}: {metric or 'outcomes'}"
            blocks.append(Table(list(map(Cell, ["rig", *variants])), rows, caption))
        if names[most:]:
            blocks.append(
                f"The JSON and CSV reports have {counted(len(names) - most, 'more rig')}."
            )
    return Section("Rig by rig", blocks)


def _trade_offs(report: Report) -> list[Table]:
    """Puts size, speed and quality side by side, where quality was measured."""
    rigs = {result.rig for result in report.results if result.quality}
    columns = ["model_size", *report.deciding]
    rows = [
        [Cell(r.rig), Cell(r.variant), *(_brief(r, name) for name in columns), *_quality_cells(r)]
        for r in report.results
        if r.rig in rigs
    ]
    header = list(map(Cell, ["rig", "variant", *columns, *quality.KIND.metrics]))
    caption = "Size, speed and quality (kld: KL divergence from the control; lower is better)"
    return [Table(header, rows, caption, labels=2)] if rows else []


def _brief(result: VariantResult, metric: str) -> Cell:
    known = metric in result.metrics or metric in result.voided
    return _cell(result, metric) if known else Cell("–")


def _quality_cells(result: VariantResult) -> list[Cell]:
    found = result.quality
    if not found or (found.control == result.variant and not found.is_wrong):
        return [Cell("control" if found else "–"), Cell("–"), Cell("–")]
    values = {name: getattr(found, name) for name in quality.KIND.metrics}
    kld, *others = (Cell("NaN" if v is None else value_text(v, n)) for n, v in values.items())
    trouble = "wrong output" if found.is_wrong else "warning" if found.is_doubtful else ""
    return [replace(kld, detail="estimate" if found.estimate else "", trouble=trouble), *others]


def _grid(report: Report, metric: str) -> Table:
    results = {(result.rig, result.variant): result for result in report.results}
    compared = {(c.rig, c.variant, c.baseline): c for c in report.comparisons if c.metric == metric}
    against: dict[str, dict[str, None]] = defaultdict(dict)
    for _, variant, baseline in compared:
        against[variant][baseline] = None
    baselines = {baseline for _, _, baseline in compared}
    marks = _marks(report)

    rows = []
    for variant in _variants_in_order(report.results):
        for baseline in against[variant] or [""]:
            row = [Cell(variant, f"vs {baseline}" if baseline and len(baselines) > 1 else "")]
            for rig in report.rigs:
                cell = _cell(results.get((rig.name, variant)), metric)
                if comparison := compared.get((rig.name, variant, baseline)):
                    cell = _with_comparison(cell, comparison)
                elif variant in baselines and not baseline and not cell.void:
                    cell = replace(cell, detail="baseline")
                if mark := marks.get((rig.name, variant, baseline)):
                    cell = replace(cell, detail="", verdict=mark)
                if elsewhere := _other_hardware(results.get((rig.name, variant)), rig):
                    cell = replace(cell, trouble=", ".join(filter(None, [elsewhere, cell.trouble])))
                row.append(cell)
            rows.append(row)

    header = [Cell("variant"), *headings(report).values()]
    table = Table(header, rows, metric_caption(metric) if metric else "Outcomes")
    return (
        table.transposed("rig") if len(report.rigs) > max(_RIGS_SIDE_BY_SIDE, len(rows)) else table
    )


def headings(report: Report) -> dict[str, Cell]:
    """Names each kind. Beside like rigs, a rig that is alone leads with its hardware too."""
    if not report.pooled:
        return {rig.name: Cell(rig.name, rig.hardware) for rig in report.rigs}
    return {
        kind.name: Cell(kind.name, f"{len(kind.rigs):,} rigs")
        if kind.rigs[1:]
        else Cell(kind.hardware, kind.name)
        for kind in report.kinds
    }


def _marks(report: Report) -> dict[tuple[str, str, str], str]:
    """Marks a variant that mends its baseline, and a bisection's suspects, which have none."""
    fixed = (repair for repair in report.repairs if repair.state == RepairState.FIXED)
    marks = {(repair.rig, repair.variant, repair.baseline): "fixed" for repair in fixed}
    for search in report.bisections:
        word = f"the {search.change}" if search.state == SearchState.FOUND else "suspect"
        marks |= {(search.rig, name, ""): word for name in search.suspects}
    return marks


def _other_hardware(result: VariantResult | None, rig: RigSummary) -> str:
    """Marks a speed that was not measured on the hardware that heads its column."""
    differs = result and result.metrics and result.hardware not in ("", rig.hardware)
    return f"on {result.hardware}" if result and differs else ""


def _variants_in_order(results: Sequence[VariantResult]) -> Iterable[str]:
    """Each rig's results are in the job's order, but perhaps no rig has run every variant."""
    order: TopologicalSorter[str] = TopologicalSorter({result.variant: () for result in results})
    for before, after in pairwise(results):
        if before.rig == after.rig:
            order.add(after.variant, before.variant)
    return order.static_order()


def _cell(result: VariantResult | None, metric: str) -> Cell:
    if result is None or not result.outcomes:
        return Cell("–")
    if metric in result.metrics:
        trouble = _trouble(result) or _DOUBTS.get(result.check, "")
        return Cell(shown(result.metrics[metric]), trouble=trouble)
    if metric in result.voided:
        return Cell(shown(result.voided[metric]), trouble=f"void: {_trouble(result)}", void=True)
    if sound := result.outcomes.get(Outcome.OK):
        text = "untimed" if metric and not result.timed else f"{sound} ok"
        check = _DOUBTS.get(result.check, f"output {result.check}")
        check = "kernels tested" if result.ops and not result.model else check
        return Cell(text, check, trouble=_trouble(result))
    return Cell("–", trouble=_trouble(result) or ", ".join(map(spoken, result.outcomes)))


def _with_comparison(cell: Cell, comparison: Comparison) -> Cell:
    ratio = change_text(comparison)
    if cell.void or (not ratio and (cell.trouble or cell.detail)):
        return cell
    if comparison.verdict == Verdict.INVALID:
        # Beside a sound speed, the bare word would seem to be said of that speed.
        return replace(cell, detail="comparison invalid")
    verdict = Verdict.EQUIVALENT if comparison.is_negligible else comparison.verdict
    return replace(cell, detail=ratio, verdict=verdict or "")


def _trouble(result: VariantResult) -> str:
    if result.members:
        return ", ".join(
            f"{spoken(outcome)} on {len(rigs):,} of {len(result.members):,} rigs"
            for outcome, rigs in failing_rigs(result).items()
        )
    total = sum(count for outcome, count in result.outcomes.items() if outcome in COUNTED)
    return ", ".join(
        spoken(outcome) if count == total else f"{spoken(outcome)} {count} of {total}"
        for outcome, count in result.outcomes.items()
        if outcome in FINDINGS
    )


def _metric_names(results: Iterable[VariantResult]) -> list[str]:
    order = [*metrics.METRICS.values(), None]

    def place(name: str) -> tuple[int, int, str]:
        return order.index(metrics.describe(name)), len(name), name

    return sorted({name for result in results for name in result.metrics}, key=place)


def other_measurements(report: Report) -> Section:
    """Gives the medians that a terminal has room for, in a table no wider than it is long."""
    results = [result for result in report.results if result.timed and result.metrics]
    names = [
        name
        for name in _metric_names(results)
        if name not in report.deciding and not _LEFT_TO_LONGER_FORMATS.search(name)
    ]
    swept = {name for sweep in report.length_sweeps for name in sweep.names.values()}
    names = [name for name in names if name not in swept]
    if {"rss_peak", "pinned_ram_peak"} <= set(names):
        names.remove("rss_peak")  # it tells little of a model that is on a card
    if len({r.metrics["model_size"].median for r in results if "model_size" in r.metrics}) == 1:
        names = [name for name in names if name != "model_size"]
    medians = [
        [Cell(shown(result.metrics[name]) if name in result.metrics else "–") for name in names]
        for result in results
    ]
    labels = [_label(name, names, report) for name in names]
    if len(names) > len(results):
        places = [[Cell(result.variant, result.rig)] for result in results]
        rows = list(map(add, places, medians))
        table = Table([Cell(), *labels], rows).transposed("median")
    else:
        places = [[Cell(result.rig), Cell(result.variant)] for result in results]
        header = [Cell("rig"), Cell("variant"), *labels]
        table = Table(header, list(map(add, places, medians)), labels=2)
    return Section("Other measurements", [table] if names else [])


def _label(metric: str, listed: Sequence[str], report: Report) -> Cell:
    """Says what a figure covers, where a reader would think that it covers more."""
    if metrics.TOTALS.get(metric) in listed:
        return Cell(f"{metric} (fullest card)")
    if metric in metrics.TOTALS.values():
        return Cell(f"{metric} (all cards)")
    if metrics.name_parts(metric).base == "pass_rate" and any(
        TaskStatus.NOT_RUN in task.statuses for result in report.results for task in result.tasks
    ):
        return Cell(f"{metric} (of the tasks that ran)")
    return Cell(metric)


def _of_one_card(metric: str) -> bool:
    return ":" in metric


def all_measurements(report: Report) -> Section:
    """Gives every metric of each rig by variant, with its change from the first baseline."""
    ratios = {(c.rig, c.variant, c.metric): c for c in reversed(report.comparisons)}
    by_rig = defaultdict(list)
    for result in report.results:
        if result.outcomes:
            by_rig[result.rig].append(result)
    tables = [
        _rig_table(report, rig, by_rig[rig.name], ratios)
        for rig in report.rigs
        if any(result.metrics for result in by_rig[rig.name])
    ]
    return Section("All measurements", tables)


def _rig_table(
    report: Report,
    rig: RigSummary,
    results: Sequence[VariantResult],
    ratios: dict[tuple[str, str, str], Comparison],
) -> Table:
    def cell(result: VariantResult, metric: str) -> Cell:
        if metric not in result.metrics:
            voided = result.voided.get(metric)
            return Cell(shown(voided), trouble="void", void=True) if voided else Cell("–")
        found = ratios.get((result.rig, result.variant, metric))
        ratio = change_text(found) if found and _is_change(found) else ""
        return Cell(shown(result.metrics[metric]), ratio)

    names = _metric_names(results)
    if len({name.partition("@")[2] for name in names if _of_one_card(name)}) < 2:
        names = [name for name in names if not _of_one_card(name)]
    rows = [
        [_label(name, names, report), *(cell(result, name) for result in results)] for name in names
    ]
    rows.append([Cell("trials"), *(Cell(outcomes_text(result.outcomes)) for result in results)])
    rows.append([Cell("output check"), *(Cell(spoken(result.check)) for result in results)])
    header = [Cell(result.variant, _other_hardware(result, rig)) for result in results]
    size = max(len(result.members) for result in results)
    caption = f"{rig.name} ({f'{size:,} rigs' if size else rig.hardware})"
    table = Table([Cell("median"), *header], rows, caption)
    return table.transposed("variant") if len(results) > len(rows) else table


def _is_change(comparison: Comparison) -> bool:
    return bool(comparison.difference.value) if comparison.difference else comparison.ratio != 1


def outcomes_text(outcomes: dict[str, int]) -> str:
    return ", ".join(f"{count} {spoken(outcome)}" for outcome, count in outcomes.items())


def extent(report: Report) -> str:
    """Gives the line under a report's title."""
    job = report.job
    work = f"{counted(len(report.trials), 'trial')} on {counted(len(report.rigs), 'rig')}"
    day = datetime.fromtimestamp(job.ended_at or job.submitted_at, UTC).date()
    date = f", {day}" if job.submitted_at else ""
    return f"job {job.id}{date}, {job.state}{f' ({job.reason})' if job.reason else ''}: {work}"
