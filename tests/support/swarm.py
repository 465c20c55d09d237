"""Simulated agents on real TLS streams. They follow the protocol and start no engine."""

import asyncio
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import grpc

from arcfleet_proto.connection import enrol, heartbeat_pause
from arcfleet_proto.invites import Invite
from arcfleet_proto.v1.agent_pb2 import FromAgent, Heartbeat, State, Telemetry
from arcfleet_proto.v1.agent_pb2_grpc import FleetStub
from arcfleet_proto.v1.rig_pb2 import Sample
from tests.support.made_up import GiB, result_of, rig_info

# As the real agent sends telemetry and redials.
_SAMPLE_INTERVAL = 1.35
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0


class SimulatedAgent:
    """Its first round of a job takes no time, so that new variants spread over a fleet quickly."""

    def __init__(self, credentials, trial_seconds=0.0):
        self.credentials = credentials
        self.info = rig_info(credentials.name, "B60")
        self.trial_seconds = trial_seconds
        self.spool, self.acknowledged = {}, []
        # When it last had an answer on a new stream, and (asked, given) for each round.
        self.connected_at, self.waits = None, []
        self.jobs_seen = set()
        self._outbox = None
        self._tickets, self._ticket, self._asked_at = count(1), 0, 0.0
        self._round = self._work = None

    async def run(self):
        pause = _FIRST_PAUSE
        try:
            while True:
                with suppress(grpc.RpcError, asyncio.InvalidStateError):
                    await self._one_stream()
                pause = _FIRST_PAUSE if self.connected_at else min(pause * 2, _LONGEST_PAUSE)
                self.connected_at = self._outbox = None
                await asyncio.sleep(pause * random.uniform(0.5, 1))
        finally:
            if self._work:
                self._work.cancel()

    def send(self, **body):
        if self._outbox is not None:
            self._outbox.put_nowait(FromAgent(**body))

    async def _one_stream(self):
        async with self.credentials.async_channel() as channel:
            call = FleetStub(channel).Connect(metadata=self.credentials.metadata)
            self._outbox = asyncio.Queue()
            self.send(rig=self.info)
            for result in self.spool.values():
                self.send(result=result)
            self._say_state()
            talking = asyncio.gather(self._write(call, self._outbox), self._beat())
            try:
                async for message in call:
                    self.connected_at = self.connected_at or time.monotonic()
                    self._hear(message)
            finally:
                talking.cancel()
                talking.add_done_callback(lambda done: done.exception())

    async def _write(self, call, outbox):
        with suppress(grpc.RpcError, asyncio.InvalidStateError):
            while True:
                await call.write(await outbox.get())

    async def _beat(self):
        while True:
            self.send(heartbeat=Heartbeat(idle=Sample(mem_available=60 * GiB)))
            await asyncio.sleep(heartbeat_pause())

    def _hear(self, message):
        if message.HasField("round") and message.round.ticket == self._ticket:
            self.waits.append((self._asked_at, time.monotonic()))
            self._round = message.round
            self._say_state()
            self._work = asyncio.create_task(self._run_round())
        elif self._round and message.cancel.round_id == self._round.id:
            self._work.cancel()
            self._end_round()
        elif self.spool.pop(message.receipt.trial_id, None):
            self.acknowledged.append(message.receipt)

    def _say_state(self):
        self._ticket, self._asked_at = next(self._tickets), time.monotonic()
        self.send(state=State(ticket=self._ticket, round_id=self._round.id if self._round else ""))

    def _end_round(self):
        self._round = None
        self._say_state()

    async def _run_round(self):
        job = self._round.trials[0].job_id
        length = self.trial_seconds if job in self.jobs_seen else 0
        self.jobs_seen.add(job)
        sample = Sample(mem_available=8 * GiB, swap_used=0, rss=GiB, decode_tps=50)
        card = sample.cards.add(address=self.info.gpus[0].address, vram=20 * GiB, pinned_ram=GiB)
        card.use, card.clock, card.temperature, card.power = 0.9, 2.4e9, 70, 180
        for spec in self._round.trials:
            began, seconds = time.monotonic(), length * random.uniform(0.5, 1.5)
            while (left := began + seconds - time.monotonic()) > 0:
                await asyncio.sleep(min(left, _SAMPLE_INTERVAL))
                sample.time = time.monotonic() - began
                self.send(telemetry=Telemetry(trial_id=spec.id, sample=sample))
            self.spool[spec.id] = result_of(spec, rig=self.info)
            self.send(result=self.spool[spec.id])
        self._end_round()


class Swarm:
    """A context manager that runs simulated agents on a thread of its own."""

    def __init__(self, client, size, name="sim", **pace):
        invite = Invite.parse(client.invite(name, uses=size).invite)
        with ThreadPoolExecutor(8) as pool:
            joined = pool.map(lambda _: enrol(invite, "rig"), range(size))
        self.agents = [SimulatedAgent(credentials, **pace) for credentials in joined]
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

    async def _main(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        running = [asyncio.create_task(agent.run()) for agent in self.agents]
        self._started.set()
        await self._stop.wait()
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
