"""Where each mark of a chart goes. `templates/charts.html` draws them as SVG.

Places are percentages of the plot, so a chart takes any width while its text keeps its size.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import TypeVar

from arcfleet_controller.analysis.records import EndedTrial
from arcfleet_controller.reports.blocks import Cell
from arcfleet_controller.reports.kinds import by_kind
from arcfleet_controller.reports.report import Report, TrialRow, VariantResult
from arcfleet_controller.reports.tables import (
    change_text,
    headings,
    metric_caption,
    ratio_text,
    value_text,
)
from arcfleet_proto import units
from arcfleet_proto.outcomes import COUNTED, FINDINGS
from arcfleet_proto.states import Verdict
from arcfleet_proto.v1.trial_pb2 import Phase, TrialResult

MOST_CHARTS = 12
_MOST_ROWS = 100
_MOST_POINTS = 2_000
_MOST_RIGS = 40
# An interval from two noisy pairs can be vast, and would squeeze all the others into a line.
_REACH_OF_AN_INTERVAL = math.log(2)
_MOST_SAMPLES = 200
_MOST_PHASES = 40
_CARD_STYLES = 4
_AVAILABLE = "available"
_OF_THE_HOST = {"rss": "engine RAM", "swap_used": "swap", "mem_available": _AVAILABLE}
_OF_A_CARD = {"vram": "VRAM", "pinned_ram": "pinned RAM"}

_Item = TypeVar("_Item")
_Readings = list[tuple[float, float]]  # time, bytes
_Lines = dict[tuple[str, str, int], _Readings]  # by the sample's field, the name and the card


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: dict[float, str]

    def at(self, value: float) -> float:
        return round(min(100.0, max(0.0, 100 * (value - self.low) / (self.high - self.low))), 2)


def round_values(low: float, high: float, most: int = 5) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(power * n for n in (1, 2, 5, 10) if power * n * most >= high - low)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _axis(low: float, high: float, metric: str) -> Axis:
    room = max((high - low) * 0.08, abs(high) * 0.02, 1e-9)
    low, high = max(min(low, 0), low - room), high + room
    marks = round_values(low, high, most=5)
    return Axis(low, high, {mark: value_text(mark, metric) for mark in marks})


@dataclass(frozen=True)
class Interval:
    rig: str
    ratio: float
    low: float
    high: float
    text: str
    verdict: str
    # For a kind: which rigs it has, and the ratios of some.
    detail: str = ""
    marks: Sequence["RigMark"] = ()


@dataclass(frozen=True)
class RigMark:
    ratio: float
    stands_out: bool
    title: str


@dataclass(frozen=True)
class Ratios:
    """The axis is logarithmic, so twice as fast and half as fast are equally far from 1."""

    title: str
    axis: Axis
    margin: tuple[float, float]
    # (variant, baseline) -> one interval for each kind.
    groups: dict[tuple[str, str], list[Interval]]
    left_out: int


def ratios(report: Report, margin: float) -> list[Ratios]:
    charts = (_ratios(report, metric, margin) for metric in report.deciding[:MOST_CHARTS])
    return [chart for chart in charts if chart]


def _ratios(report: Report, metric: str, margin: float) -> Ratios | None:
    rows = []
    names, marks = headings(report) if report.pooled else {}, _rig_marks(report, metric)
    for found in by_kind(report).comparisons:
        if found.metric == metric and found.ratio and 0 < found.ratio < math.inf:
            ends = (found.ratio, found.low or found.ratio, found.high or found.ratio)
            ratio, low, high = map(math.log, ends)
            text = change_text(found)
            verdict = Verdict.EQUIVALENT if found.is_negligible else found.verdict or ""
            name = names.get(found.rig, Cell(found.rig))
            own = name.detail, marks.get((found.rig, found.variant, found.baseline), ())
            rows.append((found, Interval(name.text, ratio, low, high, text, verdict, *own)))
    if not rows:
        return None
    groups = defaultdict(list)
    for found, interval in rows[:_MOST_ROWS]:
        groups[found.variant, found.baseline].append(interval)
    band = math.log1p(margin)
    reached = [
        min(max(end, row.ratio - _REACH_OF_AN_INTERVAL), row.ratio + _REACH_OF_AN_INTERVAL)
        for _, row in rows
        for end in (row.low, row.high, *(mark.ratio for mark in row.marks))
    ]
    low, high = min(-band, *reached), max(band, *reached)
    left_out = len(rows[_MOST_ROWS:])
    return Ratios(metric_caption(metric), _log_axis(low, high), (-band, band), groups, left_out)


def _rig_marks(report: Report, metric: str) -> dict[tuple[str, str, str], Sequence[RigMark]]:
    kinds = {rig: kind.name for kind in report.pooled for rig in kind.rigs}
    outliers = {(o.rig, o.variant, o.baseline) for o in report.outliers if o.metric == metric}
    found = defaultdict(list)
    for c in report.comparisons:
        if c.metric == metric and c.rig in kinds and c.ratio and 0 < c.ratio < math.inf:
            title = f"{c.rig}: {ratio_text(c.ratio, None, None)}"
            mark = RigMark(math.log(c.ratio), (c.rig, c.variant, c.baseline) in outliers, title)
            found[kinds[c.rig], c.variant, c.baseline].append(mark)
    return {key: _thinned(sorted(own, key=lambda mark: mark.ratio)) for key, own in found.items()}


def _thinned(ordered: Sequence[_Item]) -> Sequence[_Item]:
    """Keeps both ends, and rigs at even steps between them."""
    if len(ordered) <= _MOST_RIGS:
        return ordered
    return [ordered[n * (len(ordered) - 1) // (_MOST_RIGS - 1)] for n in range(_MOST_RIGS)]


def _log_axis(low: float, high: float) -> Axis:
    room = max((high - low) * 0.08, 0.01)
    low, high = low - room, high + room
    if high - low < math.log(4):
        marks = round_values(math.exp(low), math.exp(high), most=7)
    else:
        step = math.ceil((high - low) / math.log(2) / 5)
        unit = step * math.log(2)
        marks = [2.0 ** (n * step) for n in range(math.ceil(low / unit), int(high / unit) + 1)]
    return Axis(low, high, {math.log(mark): f"{mark:.3g}×" for mark in marks})


@dataclass(frozen=True)
class Dot:
    value: float
    void: bool
    title: str


@dataclass(frozen=True)
class Strip:
    variant: str
    median: float | None
    points: list[Dot]


@dataclass(frozen=True)
class DotChart:
    """Each kind has its own axis. Where it has several rigs, a point is one rig's median."""

    rig: str
    metric: str
    axis: Axis
    strips: list[Strip]


def points(report: Report) -> tuple[list[DotChart], int]:
    """Gives the charts, and how many points they had no room for."""
    found: dict[tuple[str, str], list[Strip]] = defaultdict(list)
    divergences = [n for r in report.results for n in r.metrics if n.rpartition(".")[2] == "kld"]
    for metric in dict.fromkeys([*report.deciding, *divergences]) or ["start_time"]:
        for result in report.results:
            if metric in result.metrics or metric in result.voided:
                found[metric, result.rig].append(_strip(result, metric))
    charts = []
    room = _MOST_POINTS
    for (metric, rig), strips in islice(found.items(), MOST_CHARTS):
        totals = accumulate(len(strip.points) for strip in strips[:_MOST_ROWS])
        kept = strips[: sum(total <= room for total in totals)]
        if values := [point.value for strip in kept for point in strip.points]:
            charts.append(DotChart(rig, metric, _axis(min(values), max(values), metric), kept))
            room -= len(values)
    total = sum(len(strip.points) for strips in found.values() for strip in strips)
    return charts, total - (_MOST_POINTS - room)


def _strip(result: VariantResult, metric: str) -> Strip:
    sound, voided = result.metrics.get(metric), result.voided.get(metric)
    found = [
        Dot(value, measured is voided, value_text(value, metric))
        for measured in (sound, voided)
        if measured
        for value in (_thinned(measured.values) if measured.of_rigs else measured.values)
        if math.isfinite(value)
    ]
    return Strip(result.variant, sound.median if sound else None, found)


@dataclass(frozen=True)
class Line:
    reading: str
    legend: str
    # Empty for a line that is only named in the legend.
    points: str
    # Which of the rig's cards it belongs to, from 0.
    card: int = 0


@dataclass(frozen=True)
class Timeline:
    trial: TrialRow
    time: Axis
    memory: Axis
    phases: Sequence[Phase]
    lines: list[Line]


def timelines(report: Report, trials: Sequence[EndedTrial]) -> tuple[list[Timeline], int]:
    """Draws the latest trial of each variant, kind and outcome, and counts those left out."""
    results = {trial.id: trial.result for trial in trials if len(trial.result.series) > 1}
    drawable = (row for row in report.trials if row.id in results and row.outcome in COUNTED)
    kinds = {rig: kind.name for kind in report.pooled for rig in kind.rigs}

    def subject(row: TrialRow) -> tuple[str, str, str]:
        return kinds.get(row.rig, row.rig), row.variant, row.outcome

    latest = {subject(row): row for row in drawable}
    as_they_came = dict.fromkeys(map(subject, report.trials))
    rows = [latest[key] for key in as_they_came if key in latest]
    rows.sort(key=lambda row: (row.outcome not in FINDINGS, row.rig))
    order = {name: at for at, name in enumerate(dict.fromkeys(r.variant for r in report.results))}
    kept = sorted(rows[:MOST_CHARTS], key=lambda row: (row.rig, order.get(row.variant, 0)))
    found = [(row, readings) for row in kept if (readings := _readings(results[row.id]))]
    # The charts share one axis, so that a taller line always means more memory.
    ceiling = _ceiling([readings for _, readings in found])
    drawn = [_timeline(row, results[row.id].phases, readings, ceiling) for row, readings in found]
    return drawn, len(rows[MOST_CHARTS:])


def _readings(result: TrialResult) -> _Lines:
    found = defaultdict(list)
    cards = sorted({card.address for sample in result.series for card in sample.cards})
    number = {address: at for at, address in enumerate(cards)}
    for sample in result.series:
        for field, name in _OF_THE_HOST.items():
            if sample.HasField(field):  # type: ignore[arg-type]
                found[field, name, 0].append((sample.time, getattr(sample, field)))
        for card in sample.cards:
            which = f" {card.address.removeprefix('0000:')}" if len(cards) > 1 else ""
            for field, name in _OF_A_CARD.items():
                if card.HasField(field):  # type: ignore[arg-type]
                    key = field, name + which, number[card.address]
                    found[key].append((sample.time, getattr(card, field)))
    possible = {
        key: [(time, size) for time, size in line if 0 <= time < 1e9 and 0 <= size < 1e18]
        for key, line in found.items()
    }
    return {key: line for key, line in possible.items() if any(size >= 1 for _, size in line)}


def _ceiling(charts: Sequence[_Lines]) -> float:
    """Gives the most memory that is drawn. Plenty of free memory would flatten the other lines."""
    lines = [(key[1], [size for _, size in line]) for each in charts for key, line in each.items()]
    used = max((max(sizes) for name, sizes in lines if name != _AVAILABLE), default=0)
    return max((max(sizes) for _, sizes in lines if not used or min(sizes) < 2 * used), default=1)


def _timeline(row: TrialRow, phases: Sequence[Phase], readings: _Lines, ceiling: float) -> Timeline:
    sizes = {key: [size for _, size in line] for key, line in readings.items()}
    memory = _memory_axis(ceiling)
    end = max(1e-3, *(time for line in readings.values() for time, _ in line))
    time = Axis(0, end, {mark: f"{mark:g} s" for mark in round_values(0, end * 0.96)})

    lines = []
    for key, line in readings.items():
        field, name, card = key
        extreme, word = (min, "least") if name == _AVAILABLE else (max, "peak")
        legend = f"{name}, {word} {units.show(extreme(sizes[key]), 'B')}"
        step = math.ceil(len(line) / _MOST_SAMPLES)
        kept = (extreme(line[i : i + step], key=lambda r: r[1]) for i in range(0, len(line), step))
        points = " ".join(f"{time.at(t):.1f},{100 - memory.at(size):.1f}" for t, size in kept)
        lines.append(
            Line(field, legend, points if max(sizes[key]) <= ceiling else "", card % _CARD_STYLES)
        )
    lines.sort(key=lambda line: [*_OF_A_CARD, *_OF_THE_HOST].index(line.reading))
    return Timeline(row, time, memory, phases[:_MOST_PHASES], lines)


def _memory_axis(most: float) -> Axis:
    name, size = ("GiB", 1 << 30) if most >= 1 << 30 else ("MiB", 1 << 20)
    # The top of the plot is left to the names of the phases.
    marks = round_values(0, most / size * 1.05, most=4)
    return Axis(0, most * 1.3, {mark * size: f"{mark:g} {name}" for mark in marks if mark})
