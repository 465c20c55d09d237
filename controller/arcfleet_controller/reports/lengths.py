"""Speed against the length of the prompt, as tables and as charts."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from arcfleet_controller.analysis.lengths import LengthSweep
from arcfleet_controller.reports.blocks import Cell, Section, Table
from arcfleet_controller.reports.charts import MOST_CHARTS, Axis, round_values
from arcfleet_controller.reports.plain_words import shown
from arcfleet_controller.reports.report import Report, VariantResult
from arcfleet_controller.reports.tables import metric_caption, value_text

_TITLE = "Speed by prompt length"
# Five colours, solid and then dashed.
_MOST_LINES = 10
# The least room between two labels of the axis, in percent of its width.
_LABEL_WIDTH = 14


@dataclass(frozen=True)
class Spot:
    # In percent of the plot, from its top left corner.
    x: float
    y: float
    void: bool
    title: str


@dataclass(frozen=True)
class Curve:
    variant: str
    spots: list[Spot]


@dataclass(frozen=True)
class LengthChart:
    rig: str
    caption: str
    length: Axis
    speed: Axis
    curves: list[Curve]
    left_out: int


def _speed(result: VariantResult, name: str) -> tuple[float, bool] | None:
    """Gives the median, and whether it is void."""
    measured = result.metrics.get(name) or result.voided.get(name)
    return (measured.median, name not in result.metrics) if measured else None


def _measured(report: Report, sweep: LengthSweep) -> list[VariantResult]:
    return [r for r in report.results if any(_speed(r, name) for name in sweep.names.values())]


def length_section(report: Report) -> Section:
    tables = []
    for sweep in report.length_sweeps:
        rows = [
            [Cell(r.rig), Cell(r.variant), *(_cell(r, name) for name in sweep.names.values())]
            for r in _measured(report, sweep)
        ]
        header = [Cell("rig"), Cell("variant"), *(Cell(f"{n:,} tokens") for n in sweep.names)]
        tables += [Table(header, rows, _caption(report, sweep), labels=2)] if rows else []
    return Section(_TITLE, tables)


def _cell(result: VariantResult, name: str) -> Cell:
    if not (found := _speed(result, name)):
        return Cell("–")
    text = shown(result.metrics.get(name) or result.voided[name])
    return Cell(text, trouble="void" if found[1] else "", void=found[1])


def _caption(report: Report, sweep: LengthSweep) -> str:
    """Two lists of lengths in one job are told apart by their first metric."""
    is_alone = sum(other.metric == sweep.metric for other in report.length_sweeps) == 1
    since = "" if is_alone else f", from {next(iter(sweep.names.values()))} on"
    return metric_caption(sweep.metric) + since


def length_charts(report: Report) -> tuple[list[LengthChart], int]:
    """Gives a chart for each rig and metric, and how many there was no room for."""
    charts = _charts(report)
    return list(islice(charts, MOST_CHARTS)), sum(1 for _ in charts)


def _charts(report: Report) -> Iterator[LengthChart]:
    for sweep in report.length_sweeps:
        by_rig = defaultdict(list)
        for result in _measured(report, sweep):
            by_rig[result.rig].append(result)
        for rig, results in by_rig.items():
            yield _chart(rig, _caption(report, sweep), sweep, results)


def _chart(rig: str, caption: str, sweep: LengthSweep, results: list[VariantResult]) -> LengthChart:
    speeds = {
        result.variant: {n: s for n, name in sweep.names.items() if (s := _speed(result, name))}
        for result in results[:_MOST_LINES]
    }
    top = 1.1 * max(1e-9, *(value for line in speeds.values() for value, _ in line.values()))
    speed = Axis(0, top, {mark: f"{mark:,g}" for mark in round_values(0, top, most=5)})
    length = _length_axis(list(sweep.names))

    def spot(tokens: int, value: float, void: bool) -> Spot:
        title = f"{value_text(value, sweep.metric)} at {tokens:,} tokens"
        return Spot(length.at(math.log(tokens)), round(100 - speed.at(value), 2), void, title)

    curves = [Curve(v, [spot(n, *s) for n, s in line.items()]) for v, line in speeds.items()]
    return LengthChart(rig, caption, length, speed, curves, len(results[_MOST_LINES:]))


def _length_axis(lengths: list[int]) -> Axis:
    low, high = math.log(lengths[0]), math.log(lengths[-1])
    axis = Axis(low - 0.08 * (high - low), high + 0.08 * (high - low), {})
    last = -math.inf
    for tokens in lengths:
        if (place := axis.at(math.log(tokens))) - last >= _LABEL_WIDTH:
            axis.ticks[math.log(tokens)], last = f"{tokens:,}", place
    return axis
