"""A brief is the little in which a trial's result differs from others like it.

Round after round, a variant gives the same replies, facts and recipe on a rig. Results that agree
in all of that have one fingerprint, so a report reads the latest whole and only the others' briefs.
Briefs follow from the results, and a trial that has none is read whole.
"""

import hashlib
import struct
from typing import Any, NamedTuple, cast

from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.v1.rig_pb2 import Sample
from arcfleet_proto.v1.trial_pb2 import TrialResult

_OWN = ("started_at", "duration", "continuity", "disturbances", "tasks")
# Only the latest trial of its kind is drawn.
_ONLY_DRAWN = ("series", "phases")
_SHARED = [f.name for f in TrialResult.DESCRIPTOR.fields if f.name not in _OWN + _ONLY_DRAWN]


class Brief(NamedTuple):
    fingerprint: bytes
    # The values, as doubles in the order of their names.
    metrics: bytes
    # A TrialResult with the other fields that are the trial's own.
    rest: bytes


def brief_of(result: TrialResult) -> Brief | None:
    """A trial that ran out of memory has none, since each one's samples are read."""
    if result.outcome == Outcome.OUT_OF_MEMORY or not (result.replies or result.series):
        return None
    names = sorted(result.metrics)
    shared = TrialResult()
    shared.CopyFrom(result)
    for name in ("trial_id", "log", *_OWN, *_ONLY_DRAWN):
        shared.ClearField(name)  # type: ignore[arg-type]
    shared.metrics.update(dict.fromkeys(names, 0))
    # Results with enough samples to be drawn are unlike those without.
    shared.series.extend([Sample()] if len(result.series) > 1 else [])
    for reply in shared.replies:
        # The check asks only whether a reply was timed.
        reply.ttft = reply.HasField("ttft")
        reply.decode_tps = reply.engine_decode_time = 0
    return Brief(
        hashlib.sha256(shared.SerializeToString(deterministic=True)).digest(),
        struct.pack(f"<{len(names)}d", *(result.metrics[name] for name in names)),
        TrialResult(**{name: getattr(result, name) for name in _OWN}).SerializeToString(),
    )


class WholeResult:
    """A result that others are like. Each field is taken out once, however many trials share it."""

    def __init__(self, result: TrialResult) -> None:
        self._names = sorted(result.metrics)
        self._values = struct.Struct(f"<{len(self._names)}d")
        self._shared = {name: getattr(result, name) for name in _SHARED}
        self._shared |= {"facts": dict(result.facts), "hashes": dict(result.hashes)}
        self._shared["HasField"] = result.HasField

    def completed(self, trial_id: str, metrics: bytes, rest: bytes) -> TrialResult:
        """Gives a brief as a result that may only be read, and has no samples or phases."""
        values = dict(zip(self._names, self._values.unpack(metrics), strict=True))
        return cast(TrialResult, _Completed(self._shared, trial_id, values, rest))


class _Completed:
    """A message of its own would take many times the memory."""

    __slots__ = ("__dict__", "trial_id", "metrics", *_OWN, *_ONLY_DRAWN)

    def __init__(
        self, shared: dict[str, Any], trial_id: str, metrics: dict[str, float], rest: bytes
    ) -> None:
        own = TrialResult.FromString(rest)
        self.__dict__ = shared
        self.trial_id, self.metrics, self.continuity = trial_id, metrics, own.continuity
        self.started_at, self.duration = own.started_at, own.duration
        self.disturbances, self.tasks = own.disturbances[:], own.tasks[:]
        self.series = self.phases = ()
