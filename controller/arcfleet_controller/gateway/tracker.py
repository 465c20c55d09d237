"""Starts each track's run when it is due, and submits and reads the run's jobs.

All that it knows is in the store, and each step is safe to repeat, so it goes on after a restart.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from arcfleet_controller import analysis_tasks
from arcfleet_controller.gateway.overview import Overview
from arcfleet_controller.pinning import pin
from arcfleet_controller.scheduler.service import SessionOver
from arcfleet_controller.settings import ControllerSettings
from arcfleet_controller.spec.plan import read_plan
from arcfleet_controller.spec.schedules import SHORTEST_PERIOD
from arcfleet_controller.store import job_queries, track_changes, tracks
from arcfleet_controller.store.database import StoreFailed
from arcfleet_controller.store.track_changes import OpenRun
from arcfleet_controller.tracking.decide import decide
from arcfleet_controller.tracking.files import TrackFile
from arcfleet_controller.tracking.runs import OrderedJob, Reading, TrackRun
from arcfleet_proto.errors import ArcfleetError, BadInput, NotFound, Unreachable
from arcfleet_proto.states import JobState
from arcfleet_proto.v1.control_pb2 import SubmitRequest
from arcfleet_proto.v1.plan_pb2 import JobPlan

_log = logging.getLogger(__name__)
_TICK = 1.0
# The pauses between looks at jobs grow from the first to the last.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
# The pauses before a run's later job is pinned again, and before any other step is.
_RETRY_PAUSES = (5.0, 60.0, 300.0, 900.0)
_READING_DEADLINE = 300.0
# A rig that has been away for more runs than this is not held against its past.
_RUNS_READ = 100


class Tracker:
    def __init__(
        self,
        settings: ControllerSettings,
        overview: Overview,
        run: analysis_tasks.Runner,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.clock = clock
        # Whoever changes a track holds it, since PostgreSQL would let two such changes cross.
        self.changing = asyncio.Lock()
        self._cache = settings.folder / "pins"
        self._overview, self._database = overview, overview.database
        self._run = run
        self._woken = asyncio.Event()
        self._tending: dict[str, asyncio.Task[None]] = {}
        # Tracks that fall due together must not keep people's own submissions waiting.
        self._pinners = ThreadPoolExecutor(2, "track")

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                self._woken.clear()
                with suppress(StoreFailed):
                    for name in await self._database.read(track_changes.wanting_work, self.clock()):
                        if name not in self._tending:
                            self._tending[name] = group.create_task(self._tend(name))
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), _TICK)

    def wake(self) -> None:
        self._woken.set()

    async def pinned(self, source: str) -> JobPlan:
        def work() -> JobPlan:
            return pin(read_plan(source, "the track's job"), source, self._cache)

        return await asyncio.get_running_loop().run_in_executor(self._pinners, work)

    async def _tend(self, name: str) -> None:
        try:
            async with self.changing:
                await self._database.write(track_changes.start_if_due, name, self.clock())
            while run := await self._database.read(track_changes.open_run, name):
                await self._advance_patiently(run)
        except ArcfleetError as error:
            _log.warning("the track %s waits: %s", name, error)
        except Exception:
            # The Gateway's listeners would end with this task.
            _log.exception("the track %s cannot go on", name)
            await asyncio.sleep(_RETRY_PAUSES[-1])
        finally:
            del self._tending[name]

    async def _advance_patiently(self, run: OpenRun) -> None:
        """A step that keeps failing ends its run, so that the next run can start."""
        for pause in (*_RETRY_PAUSES, 0):
            try:
                await self._advance(run)
                return
            except (NotFound, SessionOver, StoreFailed):
                raise
            except Exception as error:
                _log.exception("a step of run %d of the track %s failed", run.number, run.track)
                reason = f"a step failed, as the controller's log says: {error!r}"
            await self._database.write(track_changes.save_reason, run, reason)
            await asyncio.sleep(pause)
            await self._database.write(track_changes.save_reason, run, "")
        await self._fail(run, reason, retry=False)

    async def _advance(self, run: OpenRun) -> None:
        file = await asyncio.to_thread(TrackFile, run.source)
        if run.progress is None:
            await self._begin(run, file)
            return
        history = await self._database.read(
            tracks.history, run.track, from_run=run.number - _RUNS_READ
        )
        progress = replace(run.progress, jobs=list(run.progress.jobs))
        if concluded := await asyncio.to_thread(decide, history, progress):
            async with self.changing:
                terms = run, history, concluded, self.clock()
                await self._database.write(track_changes.conclude, *terms)
        elif progress != run.progress:
            # An order is stored before its job is submitted, so it keeps its place and submission.
            await self._database.write(track_changes.save_progress, run, progress)
        else:
            await self._read_next_job(run, progress, file)

    async def _begin(self, run: OpenRun, file: TrackFile) -> None:
        try:
            pinned = await self.pinned(run.source)
        except ArcfleetError as error:
            await self._fail(run, str(error), retry=not isinstance(error, BadInput))
        else:
            progress = file.begin_run(run.number, run.started_at, pinned)
            await self._database.write(track_changes.save_progress, run, progress)

    async def _read_next_job(self, run: OpenRun, progress: TrackRun, file: TrackFile) -> None:
        """Submits the jobs that are not yet in, and waits until one of the run's jobs has ended."""
        waiting = {}
        for place, job in enumerate(progress.jobs):
            if job.reading is None:
                try:
                    job_id = await self._job_id(run, place, file.job_text(job.order))
                except (SessionOver, StoreFailed):
                    raise
                except ArcfleetError as error:
                    await self._go_without(run, progress, place, error)
                    return
                if not job_id:
                    return
                waiting[job_id] = place
        pause = _FIRST_PAUSE
        while not (ended := await self._database.read(tracks.first_ended, list(waiting))):
            await asyncio.sleep(pause)
            pause = min(pause * 1.1, _LONGEST_PAUSE)
        stored = await self._database.read(job_queries.stored_job, ended)
        order, record = progress.jobs[waiting[ended]].order, stored.job
        if record.state != JobState.DONE:
            why = ": ".join(filter(None, [f"job {ended} ended as {record.state}", record.reason]))
            await self._database.write(track_changes.save_reason, run, why)
        reading = Reading()
        if record.state != JobState.CANCELLED:
            task = self._run(analysis_tasks.read_for_track, stored, order, file.kind_suffixes())
            reading = await asyncio.wait_for(task, _READING_DEADLINE)
        progress.jobs[waiting[ended]] = OrderedJob(order, reading)
        await self._database.write(track_changes.save_progress, run, progress)

    async def _job_id(self, run: OpenRun, place: int, source: str) -> str:
        """Submits the job unless it is in. There is none if the run has changed meanwhile."""
        request = SubmitRequest(source=source, submission=run.submission(place))
        if earlier := await self._database.read(job_queries.job_of_submission, request.submission):
            return earlier
        plan = None
        for pause in _RETRY_PAUSES if place else ():
            with suppress(Unreachable):
                plan = await self.pinned(source)
                break
            await asyncio.sleep(pause)
        plan = plan or await self.pinned(source)
        # A track that is being removed must not leave a job behind.
        async with self.changing:
            if await self._database.read(track_changes.open_run, run.track) != run:
                return ""
            await self._database.read(track_changes.require_submitter, run.track)
            terms = request, plan, run.submitter, list(self._overview.live.rigs)
            return (await self._overview.relay.ask(lambda scheduler: scheduler.submit(*terms))).id

    async def _go_without(
        self, run: OpenRun, progress: TrackRun, place: int, error: ArcfleetError
    ) -> None:
        if place == 0:
            await self._fail(run, str(error), retry=not isinstance(error, BadInput))
            return
        await self._database.write(track_changes.save_reason, run, f"a job was refused: {error}")
        progress.jobs[place] = OrderedJob(progress.jobs[place].order, Reading())
        await self._database.write(track_changes.save_progress, run, progress)

    async def _fail(self, run: OpenRun, reason: str, retry: bool) -> None:
        _log.warning("run %d of the track %s failed: %s", run.number, run.track, reason)
        now = self.clock()
        async with self.changing:
            terms = run, reason, now, now + SHORTEST_PERIOD if retry else math.inf
            await self._database.write(track_changes.fail, *terms)
