"""The calls that agents make."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator

from arcfleet_controller.gateway.guard import RIGS, Context, Guard, UnknownToken, errors_as_statuses
from arcfleet_controller.gateway.live import AgentStream, LiveRig
from arcfleet_controller.gateway.load import FleetLoad
from arcfleet_controller.gateway.overview import Overview
from arcfleet_controller.scheduler.core.messages import RigGone, RigMessage
from arcfleet_controller.store import access, history, rig_queries
from arcfleet_proto.bounds import MAX_CARDS
from arcfleet_proto.connection import (
    HEARTBEAT_INTERVAL,
    LONGEST_REDIAL_PAUSE,
    MAX_RESULT_BYTES,
    SILENCE_LIMIT,
)
from arcfleet_proto.errors import ArcfleetError, BadInput, Unreachable
from arcfleet_proto.names import check_member_name
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.states import Absence, RigState, Role
from arcfleet_proto.text import one_line
from arcfleet_proto.v1 import agent_pb2 as wire
from arcfleet_proto.v1.agent_pb2_grpc import FleetServicer
from arcfleet_proto.v1.control_pb2 import RigStatus
from arcfleet_proto.v1.trial_pb2 import TrialResult

_MAX_MESSAGE_BYTES = 256 << 10  # of anything but a result
# A stream that sends more than this is read more slowly.
_MESSAGES_A_SECOND = 200
_BURST_SECONDS = 5.0
_FOR_THE_SCHEDULER = ("rig", "state", "result")
_RENAMING = "the rig is being renamed"
_log = logging.getLogger(__name__)
_MISSED_HEARTBEAT = 1.5 * HEARTBEAT_INTERVAL
# What was sent on the old stream before it broke may still arrive for this long.
_IN_FLIGHT = 1.0
# A second agent that is still running comes back within this time.
_TWIN_MEMORY = 2 * (LONGEST_REDIAL_PAUSE + _MISSED_HEARTBEAT)


class FleetService(FleetServicer):
    def __init__(self, overview: Overview) -> None:
        self._overview = overview
        self._database, self._live, self._relay = overview.database, overview.live, overview.relay
        self._guard = Guard(overview.database)
        self._load = FleetLoad(len(self._live.rigs))

    async def Join(self, request: wire.JoinRequest, context: Context) -> wire.JoinReply:
        async with errors_as_statuses(context):
            if request.name:
                check_member_name(request.name)
            terms = request.secret, request.role, request.name
            reply = await self._database.write(access.redeem, *terms)
            if reply.role == Role.RIG:
                self._live.enrol(RigStatus(name=reply.name))
            return reply

    async def Leave(self, request: wire.LeaveRequest, context: Context) -> wire.LeaveReply:
        async with self._guard.admit(context, RIGS) as member:
            await self.revoke(member.name)
            return wire.LeaveReply()

    async def GetOwnResults(
        self, request: wire.OwnResultsRequest, context: Context
    ) -> wire.OwnResults:
        async with self._guard.admit(context, RIGS) as member:
            text = await self._overview.own_results(member.name, request.job_id, request.format)
            return wire.OwnResults(text=text)

    async def Connect(
        self, request_iterator: AsyncIterator[wire.FromAgent], context: Context
    ) -> AsyncIterator[wire.ToAgent]:
        async with self._guard.admit(context, RIGS) as member:
            opening = await _read_description(request_iterator)
            rig = await self._claim_rig(member.name, opening.rig.machine, context.peer())
            if rig is None:
                # An agent stops for good on an unknown token, so only a revoked one is told that.
                await self._guard.check(context, RIGS)
                raise Unreachable(_RENAMING)
            stream = rig.stream = AgentStream(context.peer())
            self._forward(rig, stream, opening)
            reader = asyncio.create_task(self._read(rig, stream, request_iterator))
            try:
                while message := await stream.outbox.get():
                    yield message
                if stream.error:
                    raise stream.error
            finally:
                reader.cancel()
                if rig.stream is stream:
                    self._drop(rig, None)

    async def revoke(self, name: str) -> str:
        revoked = await self._database.write(access.revoke, name)
        if revoked == Role.RIG and (rig := self._live.rigs.pop(name, None)):
            if rig.stream:
                self._drop(rig, UnknownToken())
            self._relay.post(RigGone(name, for_good=True))
        return revoked

    async def rename(self, old: str, new: str) -> None:
        """The rig has no stream until the store has decided which name it has."""
        await self._database.read(history.check_renaming, old, new)
        if (rig := self._live.rigs.pop(old, None)) and rig.stream:
            self._drop(rig, Unreachable(_RENAMING))
        try:
            await self._relay.ask(lambda scheduler: scheduler.rename_rig(old, new))
        finally:
            for status in await self._database.read(rig_queries.enrolled_rigs):
                if status.name in (old, new) and status.name not in self._live.rigs:
                    self._live.enrol(status)
            self._overview.renderer.empty()
            await self._relay.read_results()

    async def drop_silent_streams(self) -> None:
        """Silence is counted in sweeps, so a stall of the Gateway's own is held against nobody."""
        sweeps = deque([time.monotonic()], maxlen=int(SILENCE_LIMIT))
        while True:
            await asyncio.sleep(1)
            limit = sweeps[0]
            sweeps.append(time.monotonic())
            for rig in self._live.rigs.values():
                _forget_old_twin(rig)
                if rig.stream and rig.stream.heard_at < limit:
                    self._drop(rig, Unreachable("the rig fell silent"), Absence.SILENT)
            busy = sum(rig.status.state == RigState.BUSY for rig in self._live.rigs.values())
            self._load.update(len(self._live.rigs), busy)

    async def _claim_rig(self, name: str, machine: str, peer: str) -> LiveRig | None:
        """Returns the rig with no stream, at a moment when the Scheduler is listening."""
        await self._relay.wait_until_attached()
        if rig := self._live.rigs.get(name):
            await _wait_for_turn(rig, machine, peer)
            await self._relay.wait_until_attached()
        # It may have been revoked or renamed during the wait.
        if (rig := self._live.rigs.get(name)) and rig.stream:
            self._drop(rig, Unreachable("a newer stream from the same rig replaced this one"))
        return rig

    def _forward(self, rig: LiveRig, stream: AgentStream, message: wire.FromAgent) -> None:
        self._live.note(rig, message)
        if (kind := message.WhichOneof("body")) == "heartbeat":
            stream.send(self._load.heartbeat)
        elif kind in _FOR_THE_SCHEDULER:
            self._relay.post(RigMessage(rig.status.name, message))

    def _drop(
        self, rig: LiveRig, error: Exception | None, absence: Absence = Absence.DISCONNECTED
    ) -> None:
        assert rig.stream is not None
        rig.stream.close(error)
        self._live.disconnect(rig, absence)
        self._relay.post(RigGone(rig.status.name))

    async def _read(
        self, rig: LiveRig, stream: AgentStream, messages: AsyncIterator[wire.FromAgent]
    ) -> None:
        due = 0.0
        try:
            async for message in messages:
                if stream.closed:
                    break
                _check_limits(message)
                now = stream.heard_at = time.monotonic()
                self._forward(rig, stream, message)
                if message.WhichOneof("body") in _FOR_THE_SCHEDULER:
                    await self._relay.wait_for_room()
                due = max(due, now) + 1 / _MESSAGES_A_SECOND
                if due - now > _BURST_SECONDS:
                    await asyncio.sleep(due - now - _BURST_SECONDS)
        except BadInput as error:
            stream.close(error)
        finally:
            stream.close()


async def _read_description(messages: AsyncIterator[wire.FromAgent]) -> wire.FromAgent:
    try:
        async with asyncio.timeout(SILENCE_LIMIT):
            message = await anext(messages, wire.FromAgent())
    except TimeoutError:
        raise Unreachable("the rig fell silent") from None
    if not message.HasField("rig"):
        raise BadInput("a stream must open with the rig's description")
    _check_limits(message)
    return message


def _check_limits(message: wire.FromAgent) -> None:
    if message.HasField("result"):
        _replace_if_unusable(message.result)
    elif message.ByteSize() > _MAX_MESSAGE_BYTES or len(message.rig.gpus) > MAX_CARDS:
        raise BadInput(f"a message is over {_MAX_MESSAGE_BYTES} bytes or {MAX_CARDS} cards")


def _replace_if_unusable(result: TrialResult) -> None:
    """A result that cannot be used still has to end its trial, or the trial would run for ever."""
    if result.ByteSize() > MAX_RESULT_BYTES:
        cause = f"the rig's result was larger than {MAX_RESULT_BYTES >> 20} MiB"
    elif result.outcome not in set(Outcome):
        cause = f"the rig reported an unknown outcome: {one_line(result.outcome, 60)}"
    else:
        return
    result.CopyFrom(TrialResult(trial_id=result.trial_id, outcome=Outcome.RIG_ERROR, cause=cause))


async def _wait_for_turn(rig: LiveRig, machine: str, peer: str) -> None:
    """Tells a rig that dials again from a twin, a second agent with a copy of its credentials.

    A stream can die without a sign, so the newcomer waits. It is refused if the old stream speaks
    again, and may replace it once that has missed a heartbeat.
    """
    if rig.stream is None:
        return
    came = time.monotonic()
    # Clones of one disk give the same machine, so only a first return is taken on trust.
    returning = machine == rig.machine and came - rig.contested_at > _TWIN_MEMORY
    rig.contested_at = came
    while not returning and (holder := rig.stream):
        if holder.heard_at > came + _IN_FLIGHT:
            raise _refuse_twin(rig, holder.peer, peer)
        if time.monotonic() - holder.heard_at > _MISSED_HEARTBEAT:
            return
        await asyncio.sleep(0.1)


def _forget_old_twin(rig: LiveRig) -> None:
    if rig.has_twin and time.monotonic() - rig.contested_at > _TWIN_MEMORY:
        rig.has_twin = False
        rig.update_reason()


def _refuse_twin(rig: LiveRig, kept: str, refused: str) -> ArcfleetError:
    """The error must not blame the token, since an agent stops on that and advises revoking."""
    name = rig.status.name
    if not rig.has_twin:
        _log.warning(
            "two agents use the credentials of %s: the one at %s is kept, and the one at %s is "
            "refused. Give each machine an invite of its own",
            *(name, kept, refused),
        )
    rig.has_twin = True
    rig.update_reason()
    return ArcfleetError(
        f"another agent is already connected as {name}. Stop one of them, or give this machine "
        "its own invite: `arcfleet agent join --replace INVITE`"
    )
