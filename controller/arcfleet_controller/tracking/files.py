"""A track's job file, and the ordinary job files that are made from it."""

from copy import deepcopy
from typing import Any

import yaml

from arcfleet_controller.spec import addresses, model, tracks
from arcfleet_controller.spec.plan import read_plan
from arcfleet_controller.tracking.history import Version
from arcfleet_controller.tracking.runs import JobOrder, Purpose, TrackRun
from arcfleet_proto import documents
from arcfleet_proto.v1.plan_pb2 import JobPlan, Selector
from arcfleet_proto.v1.tracks_pb2 import TrackStatus
from arcfleet_proto.v1.trial_pb2 import Engine

_NAME_LENGTH = 12
_PURPOSES = {Purpose.MEASURE: "", Purpose.CONFIRM: " confirm", Purpose.BISECT: " bisect"}


def version_of(engine: Engine, subject: str = "") -> Version:
    """The engine is pinned."""
    whole = engine.commit or engine.release or engine.image_digest
    if not whole:
        return Version(tracks.follows(engine), tracks.follows(engine))
    name = whole.removeprefix("sha256:")[:_NAME_LENGTH]
    return Version(whole, name, addresses.link_of(engine), subject)


class TrackFile:
    def __init__(self, source: str, file_name: str = "the track") -> None:
        """Raises BadInput with the file and the line."""
        self.source = source
        self.plan = read_plan(source, file_name)
        document = documents.parse(source, file_name, model.Job)
        self._job, self._written = document.value, document.written
        if (track := self._job.track) is None:
            raise document.lines.error((), "it has no `track`: add `track: {every: 1 day}`")
        if self._job.pinned.model_dump(exclude={"models"}, exclude_defaults=True):
            cause = "with this the track would never see a new version: remove it"
            raise document.lines.error(("pinned",), cause)
        self.engine = self.plan.variants[0].configs[0].engine
        self.settings = TrackStatus(
            name=self.plan.name,
            description=self.plan.description,
            follows=tracks.follows(self.engine),
            every=track.every,
            at=track.at,
            notify=dict.fromkeys(track.notify),
        )

    def begin_run(self, number: int, time: float, pinned: JobPlan) -> TrackRun:
        version = version_of(pinned.variants[0].configs[0].engine)
        can_bisect = bool(self.engine.git or self.engine.release)
        deciding, margin = tuple(self.plan.deciding), self.plan.margin
        return TrackRun(number, time, version, deciding, margin, can_bisect)

    def kind_suffixes(self) -> list[str]:
        """Tells apart the selectors that may give the same cards other settings."""
        seen = list(zip(self.plan.selectors, self.plan.variants[0].configs, strict=True))
        return [
            f" (selector {place + 1})"
            if any(other != config and _may_overlap(each, selector) for each, other in seen[:place])
            else ""
            for place, (selector, config) in enumerate(seen)
        ]

    def job_text(self, order: JobOrder) -> str:
        job = {
            key: value for key, value in self._written.items() if key not in ("track", "baseline")
        }
        job["name"] = self.plan.name + _PURPOSES[order.purpose]
        check = {key: value for key, value in job.pop("check", {}).items() if key != "control"}
        if order.rigs:
            job["rigs"] = [
                self._selector(place) | {"name": rig, "count": 1} for rig, place in order.rigs
            ]
            check.pop("reference", None)
            check |= self._reference(order)
        if order.rounds:
            job["rounds"] = order.rounds
        elif order.before and self.plan.rounds == 1:
            # One pair gives no estimate.
            job["rounds"] = 2
        if order.purpose == Purpose.BISECT and order.before:
            job.pop("rounds", None)
            job["bisect"] = {"old": order.before.id, "new": order.after.id, "watch": order.watch}
        else:
            versions = filter(None, (order.before, order.after))
            job["variants"] = {version.name: self._variant(version) for version in versions}
        job |= {"check": check} if check else {}
        return _text(job)

    def with_rig_as(self, old: str, new: str) -> str:
        """Gives the file's text, in which any selector that names the rig has its new name."""
        job = deepcopy(self._written)
        selectors = [*_listed(job.get("rigs")), job.get("check", {}).get("reference")]
        named = [
            s for s in selectors if isinstance(s, dict) and s.get("name", "").lower() == old.lower()
        ]
        for selector in named:
            selector["name"] = new
        return _text(job) if named else self.source

    def _variant(self, version: Version) -> dict[str, Any]:
        if self.engine.local:
            return {}
        if self.engine.image:
            return {"engine": {"image": f"{self.engine.image.partition('@')[0]}@{version.id}"}}
        return {"engine": {"ref" if self.engine.git else "release": version.id}}

    def _selector(self, place: int) -> dict[str, Any]:
        """Gives the plan's selector as it was written, in its long form."""
        written, read = _listed(self._written.get("rigs")), self._job.rigs
        if place >= len(written):
            if not self.plan.selectors[place].is_reference or not self._job.check.reference:
                return {}
            written, read = [self._written["check"]["reference"]], [self._job.check.reference]
            place = 0
        if isinstance(written[place], dict):
            return dict(written[place])
        return read[place].model_dump(include={"gpu", "vendor"}, exclude_unset=True)

    def _reference(self, order: JobOrder) -> dict[str, Any]:
        """Keeps the reference rig where the job has other rigs to hold against it."""
        places = [n for n, selector in enumerate(self.plan.selectors) if selector.is_reference]
        taken = {place for _, place in order.rigs}
        if not places or places[0] in taken or order.purpose == Purpose.BISECT:
            return {}
        return {"reference": self._selector(places[0])}


def _may_overlap(a: Selector, b: Selector) -> bool:
    other_cards = a.gpu and b.gpu and a.gpu.lower() != b.gpu.lower()
    return not other_cards and a.vendor == b.vendor and (a.gpus or 1) == (b.gpus or 1)


def _listed(written: Any) -> list[Any]:
    return written if isinstance(written, list) else [written] if written else []


def _text(job: dict[str, Any]) -> str:
    return yaml.serialize(_node(job), Dumper=yaml.BaseDumper, allow_unicode=True, width=1000)


def _node(value: Any) -> yaml.Node:
    """A value that was quoted stays so, since `true` and `"true"` differ in a job file."""
    tag = "tag:yaml.org,2002:"
    if isinstance(value, dict):
        pairs = [(yaml.ScalarNode(f"{tag}str", key), _node(item)) for key, item in value.items()]
        return yaml.MappingNode(f"{tag}map", pairs, flow_style=False)
    if isinstance(value, list):
        return yaml.SequenceNode(f"{tag}seq", list(map(_node, value)), flow_style=False)
    is_quoted = isinstance(value, str) and not isinstance(value, documents.Plain)
    text = "null" if value is None else str(value)
    return yaml.ScalarNode(f"{tag}str", text, style='"' if is_quoted else None)
