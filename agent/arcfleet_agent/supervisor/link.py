"""The one outbound stream: what it carries at most and in which order, and dialling again."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Protocol

import grpc

from arcfleet_agent.supervisor.live_data import LiveData
from arcfleet_agent.supervisor.spool import Spool
from arcfleet_agent.supervisor.tuning import Tuning
from arcfleet_proto.bounds import MAX_ROUND_BYTES, MAX_SECONDS
from arcfleet_proto.connection import MAX_RESULT_BYTES, Credentials, explain
from arcfleet_proto.errors import Refused
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.shared_prompts import numbers_are_known
from arcfleet_proto.text import NAME, one_line
from arcfleet_proto.v1.agent_pb2 import FromAgent, Heartbeat, Round, State, ToAgent
from arcfleet_proto.v1.agent_pb2_grpc import FleetStub
from arcfleet_proto.v1.rig_pb2 import RigInfo
from arcfleet_proto.v1.trial_pb2 import TrialResult

_log = logging.getLogger(__name__)

_FIRST_DELAY = 0.2
# A stream that lasted this long had worked, so the next delay is short again.
_STEADY = 5.0
_MOST_TRIALS = 10_000
# Room for the message around a result.
_ENVELOPE = 64


class LinkHandler(Protocol):
    """The link asks the supervisor what to send, and hands it what arrives."""

    def rig_info(self) -> RigInfo: ...
    def state(self) -> State: ...
    def heartbeat(self) -> Heartbeat: ...
    def scrub(self, message: FromAgent) -> None: ...
    def take(self, offered: Round) -> None: ...
    def cancel(self, round_id: str) -> None: ...


class Link:
    def __init__(
        self, credentials: Credentials, spool: Spool, handler: LinkHandler, tuning: Tuning
    ) -> None:
        self._credentials, self._spool = credentials, spool
        self._handler, self._tuning = handler, tuning
        # Why the controller is not heard; empty while it is.
        self.trouble = "connecting"
        # Random, so that a round meant for an earlier agent process is not taken.
        self._ticket = random.getrandbits(48)
        self._asking = False
        self._state_is_due = True
        self._wake = asyncio.Event()
        self._live = LiveData()
        self._sent: set[str] = set()

    def announce(self) -> None:
        """Sends a new State, which voids any round that is on its way."""
        self._asking, self._state_is_due = False, True
        self._wake.set()

    def flush(self) -> None:
        """Sends new results, and the RigInfo if it has changed."""
        self._wake.set()

    def send_live(self, message: FromAgent) -> None:
        """Sends progress, telemetry or a log line, unless the link is down or it is too much."""
        if not self.trouble:
            self._live.add(message)
            self._wake.set()

    async def drain(self, patience: float) -> None:
        """Gives the last results and State a moment to arrive."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while not self.trouble and (self._state_is_due or self._spool.waiting()):
                    await asyncio.sleep(0.02)

    async def run(self) -> None:
        """Ends only by raising Refused, when the token is no longer accepted."""
        delay = _FIRST_DELAY
        while True:
            began = time.monotonic()
            trouble = await self._hold_stream()
            if not self.trouble and time.monotonic() - began > _STEADY:
                delay = _FIRST_DELAY
            if trouble != self.trouble:
                _log.warning("%s; trying again", trouble)
            self.trouble, self._asking = trouble, False
            self._live.take()
            await asyncio.sleep(delay * random.uniform(0.5, 1))
            delay = min(delay * 2, self._tuning.longest_redial_pause)

    async def _hold_stream(self) -> str:
        """Holds one stream until it ends, and says why it did."""
        address, silence = self._credentials.address, self._tuning.silence_limit
        async with self._credentials.async_channel() as channel:
            call = FleetStub(channel).Connect(metadata=self._credentials.metadata)
            writer = asyncio.create_task(self._write(call))
            try:
                while True:
                    async with asyncio.timeout(silence):
                        message = await call.read()
                    if not isinstance(message, ToAgent):
                        return f"the controller at {address} closed the connection"
                    self._receive(message)
            except TimeoutError:
                return f"the controller at {address} was silent for {silence:.0f} s"
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                    raise Refused(
                        f"the controller at {address} no longer accepts this rig "
                        f"({one_line(error.details() or 'revoked')}). Run `arcfleet agent leave` "
                        "to clean up, or `arcfleet agent join --replace` with a new invite"
                    ) from error
                return one_line(str(explain(error, address)))
            finally:
                writer.cancel()

    def _receive(self, message: ToAgent) -> None:
        if self.trouble:
            _log.info("connected to %s as %s", self._credentials.address, self._credentials.name)
            self.trouble = ""
        match message.WhichOneof("body"):
            case "round" if self._asking and message.round.ticket == self._ticket:
                self._handler.take(message.round)
                self.announce()
            case "heartbeat":
                self._live.set_pause(message.heartbeat.live_pause)
                self._wake.set()
            case "cancel":
                self._handler.cancel(message.cancel.round_id)
            case "receipt":
                if refusal := message.receipt.refusal:
                    trial_id = one_line(message.receipt.trial_id)
                    _log.warning("the result of %s was refused: %s", trial_id, one_line(refusal))
                self._spool.remove(message.receipt.trial_id)
                self._sent.discard(message.receipt.trial_id)

    async def _write(self, call: "grpc.aio.StreamStreamCall[FromAgent, ToAgent]") -> None:
        # The reader learns why the stream ended.
        with suppress(grpc.RpcError, asyncio.InvalidStateError):
            async for message in self._outgoing():
                if not message.HasField("result"):
                    self._handler.scrub(message)
                await call.write(message)

    async def _outgoing(self) -> AsyncIterator[FromAgent]:
        self._state_is_due = True
        self._sent.clear()
        rig, next_beat = None, 0.0
        while True:
            self._wake.clear()
            if rig != self._handler.rig_info():
                rig = self._handler.rig_info()
                yield FromAgent(rig=rig)
            # A trial's last lines must not come after its result.
            if time.monotonic() >= self._live.due_at or self._unsent():
                for message in self._live.take():
                    yield message
            # Nothing is awaited between finding no unsent result and composing the State.
            while unsent := self._unsent():
                for trial_id in filter(self._spool.__contains__, unsent):
                    self._sent.add(trial_id)
                    yield FromAgent(result=self._spool.read(trial_id))
            if self._state_is_due:
                yield FromAgent(state=self._next_state())
            if time.monotonic() >= next_beat:
                next_beat = time.monotonic() + self._tuning.heartbeat_pause()
                yield FromAgent(heartbeat=self._handler.heartbeat())
            with suppress(TimeoutError):
                async with asyncio.timeout(min(next_beat, self._live.due_at) - time.monotonic()):
                    await self._wake.wait()

    def _unsent(self) -> list[str]:
        return [each for each in self._spool.waiting() if each not in self._sent]

    def _next_state(self) -> State:
        state = self._handler.state()
        self._ticket += 1
        state.ticket = self._ticket
        self._asking = not state.round_id and not state.unavailable
        self._state_is_due = False
        return state


def why_refused(offered: Round) -> str:
    """Says why a round cannot be taken; empty when it can."""
    if not 0 < len(offered.trials) <= _MOST_TRIALS:
        return f"it has {len(offered.trials)} trials, and 1 to {_MOST_TRIALS} are allowed"
    if offered.ByteSize() > MAX_ROUND_BYTES:
        return f"it is larger than {MAX_ROUND_BYTES >> 20} MiB"
    ids = [spec.id for spec in offered.trials]
    for name in (offered.id, *ids):
        if not NAME.fullmatch(name):
            return f"{one_line(name, 70)!r} is not an id"
    if len(set(ids)) < len(ids):
        return "two of its trials have the same id"
    if not all(0 <= spec.timeout <= MAX_SECONDS for spec in offered.trials):
        return "a timeout is not between 0 and 30 days"
    if not numbers_are_known(offered.trials, offered.prompts):
        return "a trial refers to a prompt that the round lacks"
    return ""


def cut_to_size(result: TrialResult) -> TrialResult:
    """A result that the controller would refuse to read would end every stream that carried it."""
    size = result.ByteSize()
    for dispensable in ("series", "log", "recipe"):
        if result.ByteSize() + _ENVELOPE > MAX_RESULT_BYTES:
            result.ClearField(dispensable)
    if result.ByteSize() + _ENVELOPE <= MAX_RESULT_BYTES:
        return result
    cause = f"its result takes {size >> 20} MiB, and at most {MAX_RESULT_BYTES >> 20} can be sent"
    return TrialResult(
        trial_id=result.trial_id,
        outcome=Outcome.RIG_ERROR,
        cause=cause,
        continuity=result.continuity,
        rig_fault=one_line(result.rig_fault),
    )
