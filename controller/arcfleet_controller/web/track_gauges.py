"""The series of the tracks and of their notices' targets."""

from collections.abc import Iterable, Sequence

from arcfleet_controller.track_view import TrackSummary
from arcfleet_controller.web.gauges import UNIT_NAMES, Gauges, labels, marked
from arcfleet_proto import metrics
from arcfleet_proto.v1.notices_pb2 import TargetStatus

_MOST_KINDS = 1_000
_MOST_SPREADS = 1_000


def tracks_text(summaries: Sequence[TrackSummary]) -> bytes:
    """The tracks share the limits equally."""
    gauges, dropped = Gauges(), 0
    for summary in summaries:
        status, track = summary.status, labels(track=summary.status.name)
        for name, meaning, value in (
            ("paused", "1 while the track is paused.", status.paused),
            ("running", "1 while a run of the track is open.", status.running),
            ("open_findings", "Findings neither mended nor accepted.", status.open_findings),
            (
                "last_run_timestamp_seconds",
                "When its latest run began.",
                status.last_run_at or None,
            ),
        ):
            gauges.set(f"track_{name}", meaning, value, track)
        if status.version:
            newest = track + labels(version=status.version)
            gauges.set("track_info", "1, with the newest version.", 1, newest)
        track += marked(summary.simulated)
        kinds, spreads = _MOST_KINDS // len(summaries), _MOST_SPREADS // len(summaries)
        dropped += len(summary.standings[kinds:]) + len(summary.spreads[spreads:])
        for standing in summary.standings[:kinds]:
            place = track + labels(kind=standing.kind, safety=standing.safety)
            gauges.set("track_safety", "1, with how the newest version fares.", 1, place)
        for spread in summary.spreads[:spreads]:
            if known := metrics.describe(spread.metric):
                name = f"track_value_{UNIT_NAMES[known.unit]}"
                for rank, reading in ("lowest", spread.low), ("highest", spread.high):
                    place = track + labels(kind=spread.kind, metric=spread.metric, rank=rank)
                    gauges.set(name, "The lowest or the highest rig of a kind.", reading, place)
    gauges.set("track_series_dropped", "Kinds and metrics left out to bound the series.", dropped)
    return gauges.text().encode()


def add_targets(gauges: Gauges, targets: Iterable[TargetStatus]) -> None:
    for target in targets:
        for name, meaning, value in (
            ("target_failing", "1 while a notice waits to be tried again.", bool(target.error)),
            ("target_waiting_notices", "Notices that have yet to arrive.", target.waiting),
            ("target_given_up_notices", "Notices that never arrived.", target.given_up),
        ):
            gauges.set(name, meaning, value, labels(target=target.name))
