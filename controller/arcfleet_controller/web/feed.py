"""The tracks' notices as an Atom feed. Its links are relative, so they hold behind a proxy."""

import uuid
from collections.abc import Iterable
from datetime import UTC, datetime

from arcfleet_controller.reports.notices import notice_of
from arcfleet_controller.track_view import TrackSummary
from arcfleet_controller.web import pages

_MOST_ENTRIES = 50


def atom(summaries: Iterable[TrackSummary], title: str, path: str, page: str) -> str:
    found = [(each.status.name, finding) for each in summaries for finding in each.findings]
    found.sort(key=lambda pair: (pair[1].time, pair[1].number), reverse=True)
    entries = [
        {
            "id": _id(f"{track} {finding.number} {finding.time}"),
            "updated": _stamp(finding.time),
            "page": f"/tracks/{track}?runs=all#finding-{finding.number}",
            "kinds": finding.kinds,
            "notice": notice_of(track, finding),
        }
        for track, finding in found[:_MOST_ENTRIES]
    ]
    about = {"id": _id(path), "title": title, "path": path, "page": page}
    updated = _stamp(found[0][1].time if found else 0)
    return pages.render("feed.xml", about | {"updated": updated, "entries": entries}, {})


def _id(name: str) -> str:
    return uuid.uuid5(uuid.NAMESPACE_URL, f"arcfleet {name}").urn


def _stamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")
