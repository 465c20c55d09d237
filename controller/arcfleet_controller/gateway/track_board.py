"""Keeps a summary of each track in memory, and makes the tracks' documents."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import suppress

from arcfleet_controller import analysis_tasks
from arcfleet_controller.gateway.renderer import Renderer
from arcfleet_controller.reports.tracks import TRACK_FORMATS, render_track
from arcfleet_controller.store import outbox, track_summaries, tracks
from arcfleet_controller.store.database import Database, StoreFailed
from arcfleet_controller.track_view import TrackSummary
from arcfleet_proto.errors import BadInput, NotFound
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.control_pb2 import Document
from arcfleet_proto.v1.notices_pb2 import TargetStatus

_LOOK_EVERY = 2.0


class TrackBoard:
    """This is the `TracksView` of a running controller."""

    def __init__(self, database: Database, renderer: Renderer) -> None:
        self.summaries: dict[str, TrackSummary] = {}
        self.targets: Sequence[TargetStatus] = ()
        self._database = database
        self._renderer = renderer
        self._reading = asyncio.Lock()
        self._salt = secrets.token_hex(8)

    async def run(self) -> None:
        while True:
            with suppress(StoreFailed):
                await self.refresh()
            await asyncio.sleep(_LOOK_EVERY)

    def forget(self) -> None:
        """Call it after a change to a history that no run made."""
        self._salt = secrets.token_hex(8)

    async def refresh(self) -> None:
        async with self._reading:
            terms = self.summaries, self._salt
            self.summaries = await self._database.read(track_summaries.summaries, *terms)
            self.targets = await self._database.read(outbox.target_statuses)

    async def summary(self, name: str) -> TrackSummary:
        await self.refresh()
        if name not in self.summaries:
            raise NotFound(f"there is no track {one_line(name, 80)}: see `arcfleet track list`")
        return self.summaries[name]

    async def document(self, name: str, format: str) -> str:
        if not (needs := TRACK_FORMATS.get(format)):
            raise BadInput(f"a track has no format {one_line(format, 40)!r}: choose text or json")
        summary = await self.summary(name)

        async def make(run: analysis_tasks.Runner) -> Document:
            history = await self._database.read(tracks.history, name, needs.points)
            first_run = summary.status.runs - needs.runs + 1
            spreads = await self._database.read(track_summaries.spreads, name, first_run)
            return Document(text=await run(render_track, summary, history, spreads, format))

        # One subject for all tracks leaves a slot for the jobs' reports.
        return (await self._renderer.document("tracks", (name, format), summary.edition, make)).text
