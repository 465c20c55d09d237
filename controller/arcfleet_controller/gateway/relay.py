"""The Gateway's side of its session with the Scheduler: events out in batches, rounds back."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from arcfleet_controller.gateway.live import LiveFleet
from arcfleet_controller.scheduler.core.messages import HeldTrials, RigGone, RigMessage
from arcfleet_controller.scheduler.service import SchedulerService, SessionOver
from arcfleet_controller.store import result_queries
from arcfleet_controller.store.database import Database
from arcfleet_controller.view import Health, LatestResults
from arcfleet_proto.errors import ArcfleetError

_log = logging.getLogger(__name__)
_Answer = TypeVar("_Answer")
_BATCH = 200
# Beyond this the streams wait, and their agents keep the results in their spools.
_BACKLOG_BYTES = 64 << 20
_LONGEST_PAUSE = 2.0
_PATIENCE = 60.0
# A call and a commit cost the same for one event as for ten, so a large fleet waits to batch.
_GATHERING_PER_RIG = 20e-6
_LONGEST_GATHERING = 0.05


class Relay:
    def __init__(self, scheduler: SchedulerService, live: LiveFleet, database: Database) -> None:
        self.health = Health()
        self.latest_results = LatestResults()
        self.store_failed_at: float | None = None
        self._scheduler = scheduler
        self._live = live
        self._database = database
        self._attached = asyncio.Event()
        self._events: asyncio.Queue[tuple[RigMessage | RigGone, int]] = asyncio.Queue()
        self._backlog = 0
        self._drained = asyncio.Event()
        self._results_changed = asyncio.Event()
        self._reading_results = asyncio.Lock()

    async def wait_until_attached(self) -> None:
        while not self._attached.is_set():
            await self._attached.wait()

    async def ask(self, question: Callable[[SchedulerService], Awaitable[_Answer]]) -> _Answer:
        """Asks again across a restart, so the question must be safe to repeat."""
        try:
            async with asyncio.timeout(_PATIENCE):
                while True:
                    await self.wait_until_attached()
                    with suppress(SessionOver):
                        return await question(self._scheduler)
                    await asyncio.sleep(0.2)
        except TimeoutError:
            raise SessionOver from None

    def post(self, event: RigMessage | RigGone) -> None:
        size = event.message.ByteSize() if isinstance(event, RigMessage) else 0
        self._backlog += size
        self._events.put_nowait((event, size))

    async def wait_for_room(self) -> None:
        while self._backlog > _BACKLOG_BYTES:
            self._drained.clear()
            await self._drained.wait()

    async def run(self) -> None:
        pause = 0.1
        while True:
            began = asyncio.get_running_loop().time()
            try:
                await self._run_session()
            except* Exception as group:
                error = group.exceptions[0]
                trace = None if isinstance(error, ArcfleetError) else error
                _log.warning("lost the scheduler: %s", error, exc_info=trace)
            self._detach()
            lasted = asyncio.get_running_loop().time() - began
            pause = 0.1 if lasted > _LONGEST_PAUSE * 2 else min(pause * 2, _LONGEST_PAUSE)
            await asyncio.sleep(pause)

    async def _run_session(self) -> None:
        session = await self._scheduler.attach()
        self.health = replace(self.health, scheduler_up=True)
        self._attached.set()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._send_events(session))
            group.create_task(self._deliver_outbox(session))
            group.create_task(self._refresh_results())

    def _detach(self) -> None:
        self._attached.clear()
        self.health = replace(self.health, scheduler_up=False)
        for rig in self._live.rigs.values():
            if rig.stream:
                rig.stream.close(SessionOver())
                self._live.disconnect(rig)
        self._events, self._backlog = asyncio.Queue(), 0
        self._drained.set()

    async def _send_events(self, session: str) -> None:
        while True:
            batch = [await self._events.get()]
            while len(batch) < _BATCH and not self._events.empty():
                batch.append(self._events.get_nowait())
            await self._scheduler.apply_events(session, [event for event, _ in batch])
            self._backlog -= sum(size for _, size in batch)
            self._drained.set()
            await self._pause_to_batch()

    async def _deliver_outbox(self, session: str) -> None:
        seen = None
        while True:
            outbox, health, summaries = await self._scheduler.take_outbox(session)
            same_scheduler = health.scheduler_started_at == self.health.scheduler_started_at
            if same_scheduler and health.store_failures > self.health.store_failures:
                self.store_failed_at = time.monotonic()
            self.health = health
            for item in outbox:
                if isinstance(item, HeldTrials):
                    self._live.set_held_trials(item)
                else:
                    self._live.send(item.rig, item.message)
            if summaries != seen:
                seen = summaries
                self._results_changed.set()
            await self._pause_to_batch()

    async def _pause_to_batch(self) -> None:
        await asyncio.sleep(min(_LONGEST_GATHERING, len(self._live.rigs) * _GATHERING_PER_RIG))

    async def read_results(self) -> None:
        # One at a time, so that an older reading cannot replace a newer one.
        async with self._reading_results:
            self.latest_results = await self._database.read(result_queries.latest_results)

    async def _refresh_results(self) -> None:
        while True:
            await self._results_changed.wait()
            self._results_changed.clear()
            await self.read_results()
            await asyncio.sleep(1)
