"""Where each mark of a track's charts goes. `templates/history.html` draws them as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from arcfleet_controller.reports.charts import Axis, round_values
from arcfleet_controller.reports.notices import headline
from arcfleet_controller.reports.plain_words import noun
from arcfleet_controller.reports.tables import metric_caption, value_text
from arcfleet_controller.reports.wording import counted, grouped, spoken
from arcfleet_controller.track_view import Spread
from arcfleet_controller.tracking.history import Cause, Finding, History, News, Point
from arcfleet_proto.outcomes import FINDINGS

_MOST_KINDS, _MOST_METRICS = 40, 4
_RIGS_DRAWN, _RIGS_LISTED = 10, 50
# Beyond these, neighbouring runs share a column, and a column gets no dot of its own.
_MOST_COLUMNS, _MOST_DOTS = 200, 100
# The least distance, in percent, between two ticks and between the numbers of two marks.
_ROOM_FOR_A_TICK, _ROOM_FOR_A_NUMBER = 44, 4


@dataclass(frozen=True)
class RunColumn:
    """Places are percentages, from the left and from the top."""

    x: float
    # These are None where no rig had a sound trial.
    top: float | None
    bottom: float | None
    failed: bool
    job: int
    title: str


@dataclass(frozen=True)
class Trace:
    name: str
    # The line breaks where a run has no value.
    stretches: list[list[RunColumn]]
    dots: list[RunColumn]
    failures: list[RunColumn]


@dataclass(frozen=True)
class FindingMark:
    x: float
    number: int
    word: str
    title: str
    numbered: bool


@dataclass(frozen=True)
class HistoryChart:
    caption: str
    meaning: str
    metric: str
    values: Axis
    # Each tick's place, date and version.
    ticks: list[tuple[float, str, str]]
    traces: list[Trace]
    marks: list[FindingMark]


@dataclass(frozen=True)
class KindCharts:
    kind: str
    charts: list[HistoryChart]
    of_rigs: list[HistoryChart]
    # Each rig's name, latest version and figures, and its drivers.
    rigs: list[tuple[str, str, str, str]]
    rig_count: int


def spread_text(spread: Spread) -> str:
    """Raw speeds of different rigs are never pooled, so a kind has a range."""
    ends = (value_text(end, spread.metric) for end in (spread.low, spread.high) if end is not None)
    low, high = list(ends) or ["", ""]
    number, _, unit = low.partition(" ")
    return low if low == high else f"{number if high.endswith(f' {unit}') else low}–{high}"


def kind_charts(
    history: History, spreads: Sequence[Spread], findings: Sequence[Finding]
) -> tuple[list[KindCharts], int]:
    """Gives the charts of each kind, and how many kinds they had no room for."""
    kinds, runs = grouped(spreads, lambda spread: spread.kind), [spread.run for spread in spreads]
    drawer = _Drawer(history, findings, min(runs, default=0), max(runs, default=0))
    return [drawer.kind(own) for own in kinds[:_MOST_KINDS]], len(kinds[_MOST_KINDS:])


@dataclass(frozen=True)
class _Drawer:
    history: History
    findings: Sequence[Finding]
    first_run: int
    last_run: int

    def kind(self, spreads: Sequence[Spread]) -> KindCharts:
        kind = spreads[0].kind
        # Metrics that the track no longer measures give way.
        metrics = sorted(grouped(spreads, lambda s: s.metric), key=lambda own: -own[-1].run)
        charts = [self._chart({kind: own}, self.first_run) for own in metrics[:_MOST_METRICS]]
        # Of a run's two versions, the newer comes last.
        newest = {
            (p.run, p.rig, p.metric): p
            for p in self.history.points
            if p.kind == kind and p.run >= self.first_run
        }
        points = [newest[key] for key in sorted(newest)]
        rigs = sorted(grouped(points, lambda p: p.rig), key=lambda own: (-own[-1].run, own[0].rig))
        drawn = [
            {own[0].rig: [_spread(p) for p in own if p.metric == chart.metric] for own in rigs}
            for chart in (charts if len(rigs) > 1 else [])
        ]
        of_rigs = [
            self._chart(dict(list(traces.items())[:_RIGS_DRAWN]), points[0].run)
            for traces in ({name: own for name, own in each.items() if own} for each in drawn)
            if traces
        ]
        return KindCharts(
            kind, charts, of_rigs, list(map(self._rig, rigs[:_RIGS_LISTED])), len(rigs)
        )

    def _rig(self, points: Sequence[Point]) -> tuple[str, str, str, str]:
        last = points[-1]
        figures = [
            f"{noun(p.metric)} {value_text(p.value, p.metric)}"
            for p in points
            if p.run == last.run and p.value is not None
        ]
        drivers = "; ".join(f"{name} {value}" for name, value in last.drivers.items())
        version = self.history.versions[last.order - 1].name
        return last.rig, version, "; ".join(figures) or spoken(last.outcome), drivers

    def _chart(self, traces: Mapping[str, Sequence[Spread]], first_run: int) -> HistoryChart:
        spreads = [spread for own in traces.values() for spread in own]
        kind, metric = spreads[0].kind, spreads[0].metric
        room = max((self.last_run - first_run) * 0.02, 0.25)
        runs, values = Axis(first_run - room, self.last_run + room, {}), _value_axis(spreads)
        return HistoryChart(
            noun(metric) if metric else "whether it works",
            metric_caption(metric),
            metric,
            values,
            self._ticks(spreads, runs),
            [self._trace(name, own, runs, values) for name, own in traces.items()],
            self._marks(kind, metric, runs),
        )

    def _ticks(self, spreads: Sequence[Spread], runs: Axis) -> list[tuple[float, str, str]]:
        ordered = sorted(spreads, key=lambda spread: spread.run)
        days = (ordered[-1].time - ordered[0].time) / 86400
        form = "%d %b %H:%M" if days < 3 else "%d %b" if days < 300 else "%b %Y"
        ticks: list[tuple[float, str, str]] = []
        for spread in reversed(ordered):
            if not ticks or ticks[-1][0] - runs.at(spread.run) >= _ROOM_FOR_A_TICK:
                ticks.append((runs.at(spread.run), _when(spread, form), self._version(spread)))
        return ticks

    def _trace(self, name: str, spreads: Sequence[Spread], runs: Axis, values: Axis) -> Trace:
        size = math.ceil(len(spreads) / _MOST_COLUMNS)
        groups = (spreads[start : start + size] for start in range(0, len(spreads), size))
        columns = [self._column(group, runs, values) for group in groups]
        stretches: list[list[RunColumn]] = [[]]
        for column in columns:
            if column.top is None:
                stretches.append([])
            else:
                stretches[-1].append(column)
        dotted = (each for each in stretches if len(columns) <= _MOST_DOTS or len(each) == 1)
        return Trace(
            name,
            [stretch for stretch in stretches if len(stretch) > 1],
            [column for stretch in dotted for column in stretch],
            [column for column in columns if column.failed],
        )

    def _column(self, group: Sequence[Spread], runs: Axis, values: Axis) -> RunColumn:
        """It reaches from the lowest value of its runs to the highest, so that no dip is lost."""
        ends, failed = _ends(group), [spread for spread in group if spread.failed]
        top, bottom = (100 - values.at(pick(ends)) if ends else None for pick in (max, min))
        if not group[0].metric and not failed:
            top = bottom = 50
        told = (failed or group)[-1]
        state = f"failed on {counted(told.failed, 'rig')}" if told.failed else ""
        parts = self._version(told), _when(told, "%Y-%m-%d %H:%M UTC"), spread_text(told), state
        title = ", ".join(filter(None, parts))
        return RunColumn(runs.at(group[-1].run), top, bottom, bool(failed), told.job, title)

    def _marks(self, kind: str, metric: str, runs: Axis) -> list[FindingMark]:
        marks, numbered_at = [], math.inf
        for finding in sorted(self.findings, key=lambda finding: -finding.number):
            own = (e for e in finding.effects if e.kind == kind and e.metric in ("", metric))
            if any(own) and runs.low < finding.run < runs.high:
                x = runs.at(finding.run)
                if has_room := numbered_at - x >= _ROOM_FOR_A_NUMBER:
                    numbered_at = x
                word = "rig" if finding.cause == Cause.RIG else finding.change
                word = News.MENDED if finding.change == News.MENDED else word
                marks.append(FindingMark(x, finding.number, word, headline(finding), has_room))
        return marks

    def _version(self, spread: Spread) -> str:
        return self.history.versions[spread.order - 1].name


def _spread(p: Point) -> Spread:
    failed = int(p.outcome in FINDINGS)
    return Spread(p.kind, p.metric, p.run, p.order, p.time, int(p.job), p.value, p.value, 1, failed)


def _ends(spreads: Sequence[Spread]) -> list[float]:
    ends = (end for spread in spreads for end in (spread.low, spread.high))
    return [end for end in ends if end is not None and math.isfinite(end)]


def _value_axis(spreads: Sequence[Spread]) -> Axis:
    """It spans a fifth of the values at least, or the noise of a quiet month would look dire."""
    if not (ends := _ends(spreads)):
        return Axis(0, 1, {})
    low, high = min(ends), max(ends)
    room = max((high - low) * 0.2, (abs(high) * 0.2 - (high - low)) / 2, 1e-9)
    marks = round_values(max(min(low, 0), low - room), high + room, most=4)
    labels = {mark: value_text(mark, spreads[0].metric) for mark in marks}
    return Axis(low - room, high + room, labels)


def _when(spread: Spread, form: str) -> str:
    return datetime.fromtimestamp(spread.time, UTC).strftime(form)
