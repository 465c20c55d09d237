"""The calls about tracks. Any submitter may read a track; its own and admins may change it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from arcfleet_controller.gateway.guard import SUBMITTERS, Context, Guard
from arcfleet_controller.gateway.overview import Overview
from arcfleet_controller.gateway.tracker import Tracker
from arcfleet_controller.notices.targets import check_names
from arcfleet_controller.spec.tracks import lineage
from arcfleet_controller.store import track_changes, tracks
from arcfleet_controller.tracking.files import TrackFile
from arcfleet_proto.errors import BadInput, NotFound, Refused, Unreachable
from arcfleet_proto.states import Role
from arcfleet_proto.text import one_line
from arcfleet_proto.v1 import tracks_pb2 as wire
from arcfleet_proto.v1.control_pb2 import Document, Member
from arcfleet_proto.v1.tracks_pb2_grpc import TracksServicer


class TrackService(TracksServicer):
    def __init__(self, overview: Overview, tracker: Tracker, targets_file: Path) -> None:
        self._overview, self._database = overview, overview.database
        self._tracker = tracker
        self._targets_file = targets_file
        self._guard = Guard(overview.database)

    async def AddTrack(self, request: wire.AddTrackRequest, context: Context) -> wire.TrackStatus:
        async with self._guard.admit(context, SUBMITTERS) as member:
            file_name = one_line(request.file_name, 200) or "the track"
            file = await asyncio.to_thread(TrackFile, request.source, file_name)
            await asyncio.to_thread(check_names, self._targets_file, file.settings.notify)
            # A name that does not exist is refused now, and not at night.
            with suppress(Unreachable):
                await self._tracker.pinned(file.source)
            name = file.settings.name
            async with self._tracker.changing:
                with suppress(NotFound):
                    await self._check_replacing(file, member)
                terms = file.settings, file.source, member.name, self._tracker.clock()
                await self._database.write(track_changes.add, *terms)
            self._tracker.wake()
            return await self._database.read(tracks.status, name)

    async def ListTracks(self, request: wire.ListTracksRequest, context: Context) -> wire.TrackList:
        async with self._guard.admit(context, SUBMITTERS):
            return wire.TrackList(tracks=await self._database.read(tracks.statuses))

    async def GetTrack(self, request: wire.TrackRef, context: Context) -> wire.TrackStatus:
        async with self._guard.admit(context, SUBMITTERS):
            return await self._database.read(tracks.status, request.name)

    async def ShowTrack(self, request: wire.ShowTrackRequest, context: Context) -> Document:
        async with self._guard.admit(context, SUBMITTERS):
            return Document(text=await self._overview.tracks.document(request.name, request.format))

    async def RunTrack(self, request: wire.TrackRef, context: Context) -> wire.TrackStatus:
        async with self._changing(request.name, context, "run"):
            await self._database.write(track_changes.start, request.name, self._tracker.clock())
            return await self._database.read(tracks.status, request.name)

    async def PauseTrack(self, request: wire.TrackRef, context: Context) -> wire.TrackStatus:
        async with self._changing(request.name, context, "pause"):
            await self._database.write(track_changes.set_paused, request.name, True)
            return await self._database.read(tracks.status, request.name)

    async def ResumeTrack(self, request: wire.TrackRef, context: Context) -> wire.TrackStatus:
        async with self._changing(request.name, context, "resume"):
            await self._database.write(track_changes.set_paused, request.name, False)
            return await self._database.read(tracks.status, request.name)

    async def RemoveTrack(self, request: wire.TrackRef, context: Context) -> wire.TrackStatus:
        async with self._changing(request.name, context, "remove") as member:
            last = await self._database.read(tracks.status, request.name)
            for job_id in last.jobs if last.running else ():
                await self._cancel(job_id, member)
            await self._database.write(track_changes.remove, request.name)
            return last

    async def AcceptTrack(self, request: wire.TrackRef, context: Context) -> wire.AcceptReply:
        async with self._changing(request.name, context, "accept a change of"):
            numbers = await self._database.write(track_changes.accept, request.name)
            self._overview.tracks.forget()
            track = await self._database.read(tracks.status, request.name)
            return wire.AcceptReply(track=track, findings=numbers)

    @asynccontextmanager
    async def _changing(self, name: str, context: Context, verb: str) -> AsyncIterator[Member]:
        async with self._guard.admit(context, SUBMITTERS) as member, self._tracker.changing:
            row = await self._database.read(tracks.row_of, name)
            _require_owner(member, name, row.submitter, verb)
            yield member
        self._tracker.wake()

    async def _check_replacing(self, file: TrackFile, member: Member) -> None:
        row = await self._database.read(tracks.row_of, file.settings.name)
        _require_owner(member, row.name, row.submitter, "replace")
        old = await asyncio.to_thread(TrackFile, row.source.decode())
        if lineage(old.engine) != lineage(file.engine):
            cause = f"the track {row.name} has the history of {old.settings.follows}"
            raise BadInput(f"{cause}: give this one another name, or remove that one first")

    async def _cancel(self, job_id: str, member: Member) -> None:
        await self._overview.relay.ask(lambda scheduler: scheduler.cancel(job_id, member))


def _require_owner(member: Member, name: str, submitter: str, verb: str) -> None:
    if member.role != Role.ADMIN and member.name != submitter:
        raise Refused(f"the track {name} is {submitter}'s: they or an admin can {verb} it")
