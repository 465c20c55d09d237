"""Simulated agents on real TLS streams. They follow the protocol and start no engine."""

import asyncio
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

from arcfleet_proto.connection import LONGEST_REDIAL_PAUSE, SILENCE_LIMIT, enrol, heartbeat_pause
from arcfleet_proto.invites import Invite
from arcfleet_proto.v1.agent_pb2 import FromAgent, Heartbeat, Log, Progress, State, Telemetry
from arcfleet_proto.v1.rig_pb2 import Sample
from tests.support.bare_stream import BareStream
from tests.support.made_up import GiB, result_of, rig_info

# As the real agent sends telemetry and redials. That of version 0.1 has the same pauses.
_SAMPLE_INTERVAL = 1.35
_FIRST_PAUSE = 0.2
_BETWEEN_STARTS = 0.002
_LINES = 5 * "slot release: id  0 | task 17 | stop processing: n_past = 640, truncated = 0\n"


class SimulatedAgent:
    def __init__(self, credentials, swarm):
        self.credentials = credentials
        self.info = rig_info(credentials.name, "B60")
        self.spool, self.acknowledged = {}, []
        # When it last had an answer on a new stream, and (asked, given) for each round.
        self.connected_at, self.waits = None, []
        self.streams_broken = 0
        self._swarm = swarm
        self._stream = None
        self._tickets, self._ticket, self.asked_at = count(1), 0, 0.0
        self._heard_at = self._live_pause = 0.0
        self.round = self._work = None
        self.is_in_step = False

    async def run(self):
        pause = _FIRST_PAUSE
        try:
            while True:
                with suppress(OSError):
                    if not self._swarm.controller_is_down:
                        await self._one_stream()
                if self.connected_at:
                    pause, self.streams_broken = _FIRST_PAUSE, self.streams_broken + 1
                self.connected_at = self._stream = None
                await asyncio.sleep(pause * random.uniform(0.5, 1))
                pause = min(pause * 2, LONGEST_REDIAL_PAUSE)
        finally:
            if self._work:
                self._work.cancel()

    def send(self, **body):
        if self._stream:
            self._stream.send(FromAgent(**body))
            self._swarm.messages_sent += 1

    async def _one_stream(self):
        stream = BareStream(self.credentials, self._hear)
        async with self._swarm.handshakes:
            self._heard_at = time.monotonic()
            await asyncio.wait_for(stream.open(), SILENCE_LIMIT)
        self._stream = stream
        beating = asyncio.create_task(self._beat(stream))
        try:
            self.send(rig=self.info)
            for result in self.spool.values():
                self.send(result=result)
            self._say_state()
            await stream.ended.wait()
        finally:
            beating.cancel()
            stream.close()

    async def _beat(self, stream):
        while (left := self._heard_at + SILENCE_LIMIT - time.monotonic()) > 0:
            idle = None if self.round else Sample(mem_available=60 * GiB)
            self.send(heartbeat=Heartbeat(idle=idle))
            await asyncio.sleep(min(left, heartbeat_pause()))
        stream.close()

    def _hear(self, message):
        self._heard_at = time.monotonic()
        self.connected_at = self.connected_at or self._heard_at
        if message.HasField("heartbeat"):
            self._live_pause = message.heartbeat.live_pause
        elif message.HasField("round") and message.round.ticket == self._ticket:
            self.waits.append((self.asked_at, time.monotonic()))
            self.round = message.round
            self._say_state()
            self._work = asyncio.create_task(self._run_round())
        elif self.round and message.cancel.round_id == self.round.id:
            self._work.cancel()
            self._end_round()
        elif self.spool.pop(message.receipt.trial_id, None):
            self.acknowledged.append(message.receipt)

    def _say_state(self):
        self._ticket, self.asked_at = next(self._tickets), time.monotonic()
        self.send(state=State(ticket=self._ticket, round_id=self.round.id if self.round else ""))

    def _end_round(self):
        self.round = None
        self._say_state()

    async def _run_round(self):
        sample = Sample(mem_available=8 * GiB, swap_used=0, rss=GiB, decode_tps=50)
        card = sample.cards.add(address=self.info.gpus[0].address, vram=20 * GiB, pinned_ram=GiB)
        card.use, card.clock, card.temperature, card.power = 0.9, 2.4e9, 70, 180
        for spec, seconds in zip(self.round.trials, self._lengths(), strict=True):
            began = time.monotonic()
            while (left := began + seconds - time.monotonic()) > 0:
                await asyncio.sleep(min(left, max(_SAMPLE_INTERVAL, self._live_pause)))
                if not self._stream or self._stream.unsent:
                    continue
                sample.time = time.monotonic() - began
                self.send(telemetry=Telemetry(trial_id=spec.id, sample=sample))
                self.send(progress=Progress(trial_id=spec.id, phase="serve@1", done=1, total=3))
                self.send(log=Log(trial_id=spec.id, text=_LINES))
            self.spool[spec.id] = result_of(spec, rig=self.info)
            self.send(result=self.spool[spec.id])
        self._end_round()

    def _lengths(self):
        """Brings the swarm into a steady state at once, as if it had been at work for long."""
        swarm, trials = self._swarm, len(self.round.trials)
        if len(self.waits) == 1 and swarm.quick_rounds > 0:
            swarm.quick_rounds -= 1
            return [0] * trials
        done = 0 if self.is_in_step else random.uniform(0, trials)
        self.is_in_step = True
        return [swarm.trial_seconds * min(1, max(0, at + 1 - done)) for at in range(trials)]


class EnrolledSwarm:
    """A context manager that runs simulated agents on a thread of its own."""

    def __init__(self, credentials, trial_seconds=0.0):
        self.agents = [SimulatedAgent(each, self) for each in credentials]
        self.trial_seconds = trial_seconds
        # The two-rig rule lets a variant reach all rigs once a third have come through it.
        self.quick_rounds = len(self.agents) // 3 + 2
        # While this is set, a dial fails without being made. It spares the cores, which real
        # rigs do not share with their controller.
        self.controller_is_down = False
        self.messages_sent = 0
        # The agents share a thread, so more at once would hold up the others' heartbeats.
        self.handshakes = asyncio.Semaphore(100)
        self._thread = threading.Thread(target=lambda: asyncio.run(self._main()), daemon=True)
        self._started = threading.Event()

    def __enter__(self):
        self._thread.start()
        self._started.wait()
        return self

    def __exit__(self, *_):
        self.call(self._stop.set)
        self._thread.join(60)

    def call(self, function):
        self._loop.call_soon_threadsafe(function)

    def all_connected(self):
        return all(agent.connected_at for agent in self.agents)

    def is_steady(self):
        """Says whether all have begun to work, and all but one in 200 have a round now."""
        waiting = sum(not agent.round for agent in self.agents)
        return all(agent.is_in_step for agent in self.agents) and waiting <= len(self.agents) / 200

    async def _main(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        self._started.set()
        running = []
        for agent in self.agents:
            running.append(asyncio.create_task(agent.run()))
            await asyncio.sleep(_BETWEEN_STARTS)
        await self._stop.wait()
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


class Swarm(EnrolledSwarm):
    """Its agents join by an invite, and their trials take no time."""

    def __init__(self, client, size, name="sim"):
        invite = Invite.parse(client.invite(name, uses=size).invite)
        with ThreadPoolExecutor(8) as pool:
            super().__init__(pool.map(lambda _: enrol(invite, "rig"), range(size)))
