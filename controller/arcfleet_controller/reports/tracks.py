"""A track as text, JSON and a page. Each says first whether the newest version is safe."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from arcfleet_controller.reports.blocks import SIMULATED, Block, Cell, FindingBlock, Section, Table
from arcfleet_controller.reports.notices import as_lines, headline, notice_of
from arcfleet_controller.reports.plain_words import noun
from arcfleet_controller.reports.text import section_text
from arcfleet_controller.reports.track_charts import kind_charts, spread_text
from arcfleet_controller.reports.track_standing import track_state, track_timing, track_verdict
from arcfleet_controller.reports.wording import counted
from arcfleet_controller.track_view import Spread, TrackSummary
from arcfleet_controller.tracking.history import EffectState, Finding, History, News
from arcfleet_proto.plain import plain
from arcfleet_proto.v1.tracks_pb2 import TrackStatus


class TrackNeeds(NamedTuple):
    """How many of the latest points a format needs, and the spreads of how many runs."""

    points: int
    runs: int


RECENT_RUNS = 90
TRACK_FORMATS = {
    "text": TrackNeeds(0, 0),
    "json": TrackNeeds(50_000, 0),
    # These two are the part of the track's page that changes only with its history.
    "recent": TrackNeeds(5_000, RECENT_RUNS),
    "whole": TrackNeeds(5_000, 4_000),
}
_FINDINGS_IN_TEXT, _FINDINGS_ON_A_PAGE = 10, 200


def render_track(
    summary: TrackSummary, history: History, spreads: Sequence[Spread], format: str
) -> str:
    status = summary.status
    if format == "json":
        return _json(status, history)
    if format == "text":
        return _text(summary, history)
    # Only a page pays for importing Jinja2.
    from arcfleet_controller.reports.html import environment

    first_run = min((spread.run for spread in spreads), default=0)
    drawn = [f for f in history.findings if f.is_open or f.run >= first_run]
    findings = _most_telling(drawn, _FINDINGS_ON_A_PAGE)
    return (
        environment()
        .get_template("history.html")
        .render(
            safety=_safety(history, summary.spreads),
            kinds=kind_charts(history, spreads, findings),
            findings=[
                (f, _state(f), _day(f), headline(f), notice_of(status.name, f)) for f in findings
            ],
            findings_left_out=len(history.findings) - len(findings),
        )
    )


def _json(status: TrackStatus, history: History) -> str:
    def with_words(finding: Finding) -> dict[str, object]:
        notice = notice_of(status.name, finding)
        words = {"title": notice.title, "text": "\n".join(as_lines(notice))}
        return {**plain(finding), "commit": plain(finding.commit), "open": finding.is_open} | words

    return json.dumps(
        {
            "track": plain(status),
            "verdict": track_verdict(status),
            "standings": plain(history.standings()),
            "findings": [with_words(finding) for finding in history.findings],
        }
        | {name: plain(getattr(history, name)) for name in ("newest", "versions", "points")}
    )


def _text(summary: TrackSummary, history: History) -> str:
    status, findings = summary.status, _most_telling(history.findings, _FINDINGS_IN_TEXT)
    more = len(history.findings) - len(findings)
    blocks: list[Block] = [_safety(history, summary.spreads)] if history.kinds else []
    blocks += [f"{status.name} is {track_state(status)}. {track_timing(status)}"]
    for finding in findings:
        title = f"{finding.number}. {_day(finding)}, {_state(finding)}: {headline(finding)}"
        lines = [line for line in as_lines(notice_of(status.name, finding)) if line != SIMULATED]
        blocks.append(FindingBlock(title, lines))
    blocks += [f"--format json has {counted(more, 'more finding')}."] if more else []
    mark = f" {SIMULATED}" if summary.simulated else ""
    return section_text(f"{status.name}: {track_verdict(status)}{mark}", Section("", blocks))


def _most_telling(findings: Sequence[Finding], most: int) -> list[Finding]:
    """Those that are open come first, and then the newest."""
    return sorted(findings, key=lambda f: (f.is_open, f.number), reverse=True)[:most]


def _state(finding: Finding) -> str:
    if finding.is_open:
        return "open"
    if any(effect.state == EffectState.ACCEPTED for effect in finding.effects):
        return "accepted"
    return "good news" if finding.change in (News.MENDED, News.FASTER) else "mended"


def _day(finding: Finding) -> str:
    return f"{datetime.fromtimestamp(finding.time, UTC):%Y-%m-%d}"


def _safety(history: History, spreads: Sequence[Spread]) -> Table:
    findings = {finding.number: finding for finding in history.findings}
    latest: Mapping[str, dict[str, Spread]] = defaultdict(dict)
    for spread in spreads:
        latest[spread.kind][spread.metric] = spread
    rows = []
    for standing in history.standings():
        own = [findings[number] for number in standing.findings]
        untested = standing.last_tested != history.newest
        notes = [f"last tested with {standing.last_tested.name}"] if untested else []
        notes += [f"{f.number}. {headline(f)}" for f in own]
        measured = [
            f"{noun(metric)} {spread_text(spread)}"
            for metric, spread in latest[standing.kind].items()
            if spread.low is not None and not untested
        ]
        rows.append(
            [
                Cell(standing.kind),
                Cell(verdict=standing.safety, detail="; ".join(notes)),
                Cell(standing.last_good.name if standing.last_good else "none"),
                Cell("; ".join(measured) or "–"),
            ]
        )
    return Table(list(map(Cell, ["hardware", "newest version", "last good", "measured"])), rows)
