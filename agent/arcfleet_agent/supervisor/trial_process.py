"""Starts one trial process, passes on what it says, and sees to it that it ends."""

import asyncio
import os
import pickle
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from arcfleet_agent import machine_lock
from arcfleet_agent.hardware.host import on_battery
from arcfleet_agent.hardware.sources import Sources
from arcfleet_agent.orders import FRAME_HEADER, Order
from arcfleet_agent.supervisor.sleep_inhibitor import inhibit_sleep
from arcfleet_agent.supervisor.tuning import Tuning
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.states import Stage
from arcfleet_proto.v1.agent_pb2 import FromAgent
from arcfleet_proto.v1.trial_pb2 import TrialResult

_TIME_TO_DIE = 10.0
_LARGEST_FRAME = 64 << 20
_KEPT_ERROR_BYTES = 4096
FETCHING_PHASES = (Stage.DOWNLOAD, Stage.BUILD)


@dataclass(frozen=True)
class ProcessExit:
    # None: even SIGKILL did not end it.
    status: int | None
    overran: bool
    errors: str

    def failure(self, if_overran: Outcome) -> TrialResult:
        """Makes the result of a trial that gave none."""
        if self.overran:
            return TrialResult(outcome=if_overran, cause="its process overran the deadline")
        return TrialResult(
            outcome=Outcome.RIG_ERROR,
            cause=f"the agent's trial process ended with status {self.status} and no result",
            evidence=self.errors.rpartition("\n")[2],
            log=self.errors,
        )


@asynccontextmanager
async def take_machine(sources: Sources, on_wait: Callable[[], None]) -> AsyncIterator[int]:
    """Keeps the machine awake, and yields its lock for `TrialProcess.run`."""
    awake = asyncio.create_task(inhibit_sleep(lambda: on_battery(sources)))
    try:
        async with machine_lock.hold(on_wait) as lock:
            yield lock
    finally:
        awake.cancel()


class TrialProcess:
    def __init__(self, limit: float, deliver: Callable[[FromAgent], None], tuning: Tuning) -> None:
        """`limit` is a backstop: the process keeps the trial's own deadline."""
        self._limit, self._tuning = limit, tuning
        self._deliver = deliver
        self._deadline = time.monotonic() + limit
        self._errors = b""

    async def run(
        self, order: Order, lock: int, stop: asyncio.Event, allowed: Awaitable[bool] | None = None
    ) -> ProcessExit:
        """The process does its imports at once, and gets the order only once it is `allowed`."""
        command, pipe = self._tuning.trial_command, asyncio.subprocess.PIPE
        # In a session of its own, Ctrl-C reaches only the supervisor, which ends things in order.
        process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=[lock], start_new_session=True
        )
        assert process.stdin and process.stdout and process.stderr
        reading = asyncio.create_task(self._read_frames(process.stdout))
        ended = asyncio.gather(reading, self._read_errors(process.stderr), process.wait())
        stopped = asyncio.create_task(stop.wait())
        try:
            if allowed is None or await allowed:
                process.stdin.write(pickle.dumps(order))
            else:
                process.stdin.close()
            overran = await self._wait_for_any(reading, stopped)
            process.stdin.close()
            await asyncio.wait([ended], timeout=self._tuning.time_to_stop)
        finally:
            stopped.cancel()
            if not ended.done():
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await asyncio.wait([ended], timeout=_TIME_TO_DIE)
                reading.cancel()
        return ProcessExit(
            process.returncode, overran, self._errors.decode(errors="replace").strip()
        )

    async def _wait_for_any(self, *tasks: "asyncio.Task[object]") -> bool:
        """Returns True if the deadline came first."""
        while (left := self._deadline - time.monotonic()) > 0:
            done, _ = await asyncio.wait(tasks, timeout=left, return_when=asyncio.FIRST_COMPLETED)
            if done:
                return False
        return True

    async def _read_frames(self, output: asyncio.StreamReader) -> None:
        with suppress(asyncio.IncompleteReadError, DecodeError):
            while True:
                (size,) = FRAME_HEADER.unpack(await output.readexactly(FRAME_HEADER.size))
                if size > _LARGEST_FRAME:
                    return
                message = FromAgent.FromString(await output.readexactly(size))
                if message.progress.phase in FETCHING_PHASES:
                    self._deadline = time.monotonic() + self._limit
                self._deliver(message)

    async def _read_errors(self, errors: asyncio.StreamReader) -> None:
        while chunk := await errors.read(1 << 16):
            self._errors += chunk
            if len(self._errors) > _KEPT_ERROR_BYTES:
                # Whole lines only: half of a secret would not be recognised.
                self._errors = self._errors[-_KEPT_ERROR_BYTES:].partition(b"\n")[2]
