"""Answers questions about the fleet, for the pages and for clients alike."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from arcfleet_controller import analysis_tasks
from arcfleet_controller.gateway.checkup import Checkup
from arcfleet_controller.gateway.live import LiveFleet
from arcfleet_controller.gateway.relay import Relay
from arcfleet_controller.gateway.renderer import Renderer
from arcfleet_controller.gateway.track_board import TrackBoard
from arcfleet_controller.reports.endings import OWN_FORMATS
from arcfleet_controller.reports.standing import ABSENCES
from arcfleet_controller.store import job_queries, result_queries, rig_queries
from arcfleet_controller.store.database import Database
from arcfleet_controller.view import (
    Health,
    LatestResults,
    Listing,
    PastTrial,
    ResultsPage,
    ResultsQuery,
)
from arcfleet_proto.errors import ArcfleetError, BadInput, NotFound, Unreachable
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.plain import plain
from arcfleet_proto.states import OPEN_STATES, Absence, PlacementState, RigState
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.control_pb2 import Document, JobStatus, LogText, RigList, RigStatus

_PAGE_LOGS = 12
_PAGE_LOG_TAIL = 8000
_LOG_BATCH = 20
_LOOK_EVERY = 1.0
_WAIT_FOR_CAUSES = 3.0


@dataclass
class Overview:
    """This is the `FleetView` of a running controller."""

    database: Database
    live: LiveFleet
    relay: Relay
    checkup: Checkup
    renderer: Renderer
    _ranking: asyncio.Lock = field(default_factory=asyncio.Lock)

    def __post_init__(self) -> None:
        self.tracks = TrackBoard(self.database, self.renderer)

    def rigs(self) -> Sequence[RigStatus]:
        """Returns copies, which another thread may read while the streams go on."""
        return RigList(rigs=[self.live.rigs[name].status for name in sorted(self.live.rigs)]).rigs

    def health(self) -> Health:
        return self.checkup.health()

    def latest_results(self) -> LatestResults:
        return self.relay.latest_results

    async def jobs(
        self, limit: int, name: str = "", states: Sequence[str] = ()
    ) -> Sequence[JobStatus]:
        statuses = await self.database.read(job_queries.job_statuses, limit, name, states)
        return await self._with_standings(statuses)

    async def find_jobs(self, listing: Listing) -> Sequence[JobStatus]:
        return await self._with_standings(await self.database.read(job_queries.found_jobs, listing))

    async def job_name(self, job_id: str) -> str:
        return (await self.database.read(job_queries.job_status, job_id)).name

    async def rig(self, name: str) -> RigStatus:
        if name in self.live.rigs:
            return RigList(rigs=[self.live.find(name)]).rigs[0]
        if not await self.database.read(rig_queries.was_revoked, name):
            raise NotFound(f"there is no rig named {one_line(name, 80)!r}")
        reason = ABSENCES[Absence.REVOKED]
        return RigStatus(name=name, state=RigState.OFFLINE, absence=Absence.REVOKED, reason=reason)

    async def _with_standings(self, statuses: list[JobStatus]) -> list[JobStatus]:
        if self.health().scheduler_up and any(job.state in OPEN_STATES for job in statuses):
            with suppress(Unreachable):
                standings = await self.relay.ask(lambda scheduler: scheduler.standings())
                for status in statuses:
                    if status.state in OPEN_STATES and status.id in standings:
                        status.MergeFrom(standings[status.id])
        if trouble := self.health().trouble:
            for status in statuses:
                if status.state in OPEN_STATES:
                    self._blame_controller(status, trouble)
        return statuses

    async def job(self, job_id: str) -> JobStatus:
        if self.checkup.stalled:
            status = await self.database.read(job_queries.job_status, job_id)
        else:
            status = await self.relay.ask(lambda scheduler: scheduler.status(job_id))
        if status.state in OPEN_STATES and (trouble := self.health().trouble):
            self._blame_controller(status, trouble)
        for placement in status.rigs:
            rig = self.live.rigs.get(placement.rig)
            if (
                rig
                and placement.state == PlacementState.RUNNING
                and rig.status.activity.job_id == job_id
            ):
                placement.activity.CopyFrom(rig.status.activity)
        return status

    def _blame_controller(self, status: JobStatus, trouble: str) -> None:
        """The controller drops every stream when its store fails, so the rigs only seem absent."""
        status.reason = f"the controller is in trouble: {trouble}"
        status.place, status.held_up = 0, True
        for placement in status.rigs:
            if placement.state in (PlacementState.RUNNING, PlacementState.CHOSEN):
                placement.held_up, placement.reason = True, "it waits for the controller"

    async def report(self, job_id: str, format: str, trial_id: str = "") -> Document:
        return await self._made_from_job(job_id, analysis_tasks.document, format, trial_id)

    async def own_results(self, rig: str, job_id: str, format: str) -> str:
        """Returns the rig's own part of a job's report or, with no job, its rows as JSON."""

        async def make(run: analysis_tasks.Runner) -> Document:
            stored = await self.database.read(job_queries.own_part_of_job, job_id, rig)
            return await run(analysis_tasks.document, stored, format, "")

        if not job_id:
            async with self._ranking:
                return json.dumps(plain(await self.database.read(result_queries.own_results, rig)))
        if format not in OWN_FORMATS:
            raise BadInput(f"a rig's own report comes as one of {', '.join(OWN_FORMATS)}")
        # All rigs share one subject, so that they cannot take every slot from the submitters.
        return (await self.renderer.render("own results", make)).text

    async def _made_from_job(
        self, job_id: str, task: Callable[..., Document], *args: str
    ) -> Document:
        async def make(run: analysis_tasks.Runner) -> Document:
            return await run(task, await self.database.read(job_queries.stored_job, job_id), *args)

        status = await self.database.read(job_queries.job_status, job_id)
        edition = status.state, status.ended_at, *sorted(status.outcomes.items())
        return await self.renderer.document(job_id, (task, *args), edition, make)

    async def document(self, job_id: str, format: str) -> str:
        return (await self.report(job_id, format)).text

    async def logs(self, job_id: str) -> Sequence[LogText]:
        ended = await self.database.read(job_queries.telling_trials, job_id, _PAGE_LOGS)
        stored = await self.database.read(job_queries.logs, ended)
        failed = [log for log in stored if log.outcome != Outcome.OK]
        running = [log for log in self.live.running_logs(job_id) if log.trial_id not in ended]
        sound = [log for log in stored if log.outcome == Outcome.OK]
        latest = [*reversed(failed), *[*running, *reversed(sound)][:_PAGE_LOGS]]
        for log in latest:
            log.text = log.text[-_PAGE_LOG_TAIL:]
        return latest

    async def stream_logs(
        self, job_id: str, follow: bool, still_allowed: Callable[[], Awaitable[object]]
    ) -> AsyncIterator[LogText]:
        """Gives what is stored, then what is running, then what comes."""
        with self.live.following(job_id) as arriving:
            running = self.live.running_logs(job_id)
            # Each trial is shown from one source only: as it runs, or whole from the store.
            shown_live = {log.trial_id for log in running}
            shown_whole: set[str] = set()
            while True:
                await still_allowed()
                status = await self.database.read(job_queries.job_status, job_id)
                ended = await self.database.read(job_queries.logged_trials, job_id)
                unseen = [id for id in ended if id not in shown_live and id not in shown_whole]
                shown_whole.update(unseen)
                for start in range(0, len(unseen), _LOG_BATCH):
                    for log in await self.database.read(
                        job_queries.logs, unseen[start : start + _LOG_BATCH]
                    ):
                        yield log
                while running:
                    yield running.pop(0)
                last = not follow or status.state not in OPEN_STATES
                async for log in _logs_arriving(arriving, 0 if last else _LOOK_EVERY):
                    if log.trial_id not in shown_whole:
                        shown_live.add(log.trial_id)
                        yield log
                if last:
                    return

    async def history(self, rig: str, listing: Listing) -> Sequence[PastTrial]:
        """A cause that is not ready in time is left to the page's next request."""
        trials = await self.database.read(rig_queries.rig_history, rig, listing)
        unexplained = [
            t.job_id for t in trials if t.outcome == Outcome.WRONG_OUTPUT and not t.cause
        ]
        causes: dict[str, str] = {}
        with suppress(TimeoutError, ArcfleetError):
            async with asyncio.timeout(_WAIT_FOR_CAUSES):
                for job_id in dict.fromkeys(unexplained):
                    found = await self._made_from_job(job_id, analysis_tasks.causes)
                    causes |= json.loads(found.text)
        return [replace(trial, cause=trial.cause or causes.get(trial.id, "")) for trial in trials]

    async def results(self, query: ResultsQuery) -> ResultsPage:
        # One at a time, so that readers cannot take all the threads that check tokens.
        async with self._ranking:
            return await self.database.read(result_queries.results_page, query)


async def _logs_arriving(queue: asyncio.Queue[LogText], seconds: float) -> AsyncIterator[LogText]:
    for _ in range(queue.qsize()):
        yield queue.get_nowait()
    deadline = time.monotonic() + seconds
    with suppress(TimeoutError):
        while (left := deadline - time.monotonic()) > 0:
            yield await asyncio.wait_for(queue.get(), left)
