"""Fills the pages' templates."""

import re
import time
from collections.abc import Mapping, Sequence
from importlib.resources import files

from markupsafe import Markup

from arcfleet_controller.reports import html, notices, standing, tables, track_standing
from arcfleet_controller.reports.tracks import RECENT_RUNS
from arcfleet_controller.reports.wording import listed
from arcfleet_controller.view import ResultRow
from arcfleet_proto.states import RigState
from arcfleet_proto.v1.control_pb2 import RigStatus

_PACKAGE = "arcfleet_controller.web"
_SCRIPT = files(_PACKAGE).joinpath("templates/live.js").read_text("utf-8")
POLICY = (
    f"{html.POLICY}; script-src {html.hash_source(_SCRIPT)}; connect-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'"
)


def number(query: Mapping[str, str]) -> int:
    """Returns the page of a list that is asked for. Nonsense asks for the first."""
    text = query.get("page", "")
    return int(text) if re.fullmatch("[1-9][0-9]{0,5}", text) else 1


def _matching(rigs: Sequence[RigStatus], text: str) -> list[RigStatus]:
    """Returns the rigs whose name, state or hardware holds the text, those online first."""

    def words(rig: RigStatus) -> str:
        kind = standing.rig_kind(rig.info) if rig.HasField("info") else ""
        return f"{rig.name} {rig.state} {kind}".lower()

    found = (rig for rig in rigs if not text or text.strip().lower() in words(rig))
    return sorted(found, key=lambda rig: (rig.state == RigState.OFFLINE, rig.name))


def _speed(row: ResultRow) -> str:
    return tables.range_text(row.ends, row.metric) if row.ends else "–"


def _span(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(0, seconds):.0f} s"


_TEMPLATES = html.environment(_PACKAGE)
_TEMPLATES.tests["having"] = lambda message, field: message.HasField(field)
_TEMPLATES.globals.update(
    script=Markup(_SCRIPT), ratio=tables.ratio_text, page_number=number, recent_runs=RECENT_RUNS
)
_TEMPLATES.filters.update(
    kind=standing.rig_kind,
    facts=standing.rig_details,
    rig_reason=standing.rig_reason,
    job_state=standing.job_state,
    job_reason=standing.job_reason,
    track_state=track_standing.track_state,
    track_timing=track_standing.track_timing,
    track_verdict=track_standing.track_verdict,
    target_trouble=track_standing.target_trouble,
    link_of=notices.link_of,
    matching=_matching,
    metric_caption=tables.metric_caption,
    span=_span,
    listed=listed,
    speed=_speed,
    ago=lambda moment: f"{_span(time.time() - moment)} ago",
    utc=lambda moment: time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(moment)),
)


def render(template: str, data: Mapping[str, object], query: Mapping[str, str]) -> str:
    return _TEMPLATES.get_template(template).render(data, query=query)
