"""What the pages, the feed and `/metrics` may read of the tracks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from arcfleet_controller.tracking.history import Finding, Standing, Version
from arcfleet_proto.v1.notices_pb2 import TargetStatus
from arcfleet_proto.v1.tracks_pb2 import TrackStatus


class Spread(NamedTuple):
    """One metric of one run's newest version, from the lowest rig of a kind to the highest."""

    kind: str
    metric: str
    run: int
    order: int
    time: float
    job: int
    # These are None where no rig had a sound trial.
    low: float | None
    high: float | None
    rigs: int
    failed: int


@dataclass(frozen=True)
class TrackSummary:
    # It differs whenever anything about the track does.
    edition: str
    status: TrackStatus
    newest: Version | None
    standings: Sequence[Standing]
    # The newest that were told, the oldest first.
    findings: Sequence[Finding]
    # Of the latest run that measured anything.
    spreads: Sequence[Spread]
    simulated: bool


class TracksView(Protocol):
    # These two are in memory, and at most a few seconds old.
    summaries: dict[str, TrackSummary]
    targets: Sequence[TargetStatus]

    async def refresh(self) -> None: ...

    async def summary(self, name: str) -> TrackSummary:
        """An unknown track raises NotFound."""

    async def document(self, name: str, format: str) -> str:
        """Returns the track as `reports.tracks.render_track` gives it."""
