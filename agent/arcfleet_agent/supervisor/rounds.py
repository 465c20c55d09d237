"""Runs one round: takes the machine's lock, fetches and builds, then starts each trial."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from arcfleet_agent.hardware.host import boot_id
from arcfleet_agent.orders import Order
from arcfleet_agent.policy.rules import Policy
from arcfleet_agent.supervisor.availability import OfferedMachine
from arcfleet_agent.supervisor.spool import Spool
from arcfleet_agent.supervisor.trial_process import (
    FETCHING_PHASES,
    ProcessExit,
    TrialProcess,
    take_machine,
)
from arcfleet_agent.supervisor.tuning import Tuning
from arcfleet_proto import artifacts
from arcfleet_proto.home import agent_dir, cache_dir
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.shared_prompts import with_texts
from arcfleet_proto.states import Stage
from arcfleet_proto.v1.agent_pb2 import FromAgent, Progress
from arcfleet_proto.v1.trial_pb2 import TrialResult, TrialSpec

# A download or build that has said nothing for this long is stuck.
_PREPARING_SILENCE = 4 * 3600.0
_MOST_REMEMBERED = 10_000


@dataclass(frozen=True)
class Stop:
    outcome: Outcome
    cause: str
    # It may itself have broken the trial, so that no other ending can be believed.
    spoils: bool = False


_SLEPT = Stop(Outcome.INTERRUPTED, "the machine slept", spoils=True)


class Prepared:
    """Remembers what was fetched, so a round can start at once. Each trial checks it again."""

    def __init__(self) -> None:
        self._policy: Policy | None = None
        self._needs: set[tuple[str, ...]] = set()

    def covers(self, specs: Iterable[TrialSpec], policy: Policy) -> bool:
        return policy == self._policy and self._needs.issuperset(map(_needs, specs))

    def add(self, specs: Iterable[TrialSpec], policy: Policy) -> None:
        if policy != self._policy or len(self._needs) > _MOST_REMEMBERED:
            self.clear()
        self._policy = policy
        self._needs.update(map(_needs, specs))

    def clear(self) -> None:
        self._needs.clear()


class RoundContext(NamedTuple):
    """These outlast a round."""

    rig: OfferedMachine
    spool: Spool
    prepared: Prepared
    tuning: Tuning


class RoundRunner:
    def __init__(
        self,
        specs: Sequence[TrialSpec],
        context: RoundContext,
        keep: Callable[[TrialSpec, TrialResult], Awaitable[None]],
        show: Callable[[FromAgent], None],
        prompts: Sequence[str] = (),
    ) -> None:
        # Those that have no result yet, in running order.
        self.open = {spec.id: spec for spec in specs}
        self.progress = Progress(trial_id=specs[0].id, phase=Stage.PREPARE)
        self.holds_lock = False
        self._context, self._rig = context, context.rig
        self._keep, self._show = keep, show
        # Put into one trial at a time, since a copy for each could fill the machine's memory.
        self._prompts = prompts
        self._setup = self._rig.setup
        self._cards = self._chosen_cards()
        self._sleeps = self._rig.continuity.sleeps
        # Those that a process is working on.
        self._active: list[TrialSpec] = []
        self._fetched = False
        self._stop: Stop | None = None
        self._stopped = asyncio.Event()

    def stop(self, stop: Stop) -> None:
        if self._stop is None or stop.spoils:
            self._stop = stop
        self._stopped.set()

    def stop_if_disallowed(self) -> None:
        """Stops the round if the rig, as last read, no longer allows it."""
        rig = self._rig
        refusals = rig.surveyor.latest.refusals
        if rig.continuity.sleeps != self._sleeps:
            self.stop(_SLEPT)
        elif rig.unavailable:
            self.stop(Stop(Outcome.INTERRUPTED, rig.unavailable))
        elif not self._cards <= {card.address for card in rig.info.gpus}:
            self.stop(Stop(Outcome.INTERRUPTED, "the owner took a card back"))
        elif rig.setup != self._setup or any(spec.id in refusals for spec in self._active):
            self.stop(Stop(Outcome.INTERRUPTED, "the owner changed the policy"))

    @property
    def hides_its_load(self) -> bool:
        """A daemon or the owner's server works for it, and would pass for the owner."""
        for spec in self._active:
            engine = spec.config.engine
            own = self._rig.policy.engines.get(engine.local)
            if (own and own.url) or self.progress.hides_load:
                return True
            if engine.image and self.progress.phase in FETCHING_PHASES:
                return True
        return False

    async def run(self) -> None:
        work = asyncio.create_task(self._run_under_lock())
        stopped = asyncio.create_task(self._stopped.wait())
        await asyncio.wait([work, stopped], return_when=asyncio.FIRST_COMPLETED)
        stopped.cancel()
        if work.done() or self.holds_lock:
            await work
        else:
            work.cancel()

    async def _run_under_lock(self) -> None:
        async with take_machine(self._rig.sources, self._say_waiting) as lock:
            self.holds_lock = True
            if await self._recheck_permission():
                await self._prepare(lock)
            while self.open and await self._recheck_permission():
                spec = next(iter(self.open.values()))
                await self._run_trial(with_texts(spec, self._prompts), lock)

    async def _recheck_permission(self) -> bool:
        if not self._stop:
            await self._rig.surveyor.refresh()
            self._rig.refresh()
            self.stop_if_disallowed()
        return not self._stop and not self._context.spool.problem

    async def _prepare(self, lock: int) -> None:
        prepared, policy = self._context.prepared, self._rig.policy
        if prepared.covers(self.open.values(), policy):
            return
        results, ending = await self._run_process(list(self.open.values()), lock, prepare_only=True)
        if self._fetched:
            # Making room may have evicted anything.
            prepared.clear()
            self._rig.surveyor.expire()
        if self._stop:
            return
        for spec in list(self.open.values()):
            if spec.id in results:
                await self._finish(spec, results[spec.id])
            elif ending.status != 0 or ending.overran:
                await self._finish(spec, ending.failure(Outcome.RIG_ERROR))
        prepared.add(self.open.values(), policy)
        if self._fetched:
            await self._rig.surveyor.refresh(hardware=True)

    async def _run_trial(self, spec: TrialSpec, lock: int) -> None:
        rig, began = self._rig, time.monotonic()
        mark = rig.continuity.mark()
        known = TrialResult(trial_id=spec.id, rig=rig.info, started_at=time.time(), continuity=mark)
        known.rig.ClearField("offer")
        rig.scrubber.message(known)
        noted = asyncio.create_task(self._context.spool.note_launch(known, boot_id(rig.sources)))
        results, ending = await self._run_process([spec], lock, prepare_only=False, allowed=noted)
        if not noted.result():
            return
        result = results.get(spec.id)
        if result is None:
            result = known
            result.MergeFrom(ending.failure(Outcome.HUNG))
            result.duration = time.monotonic() - began
        cut_short = spec.id not in results or result.outcome == Outcome.INTERRUPTED
        if self._stop and (cut_short or self._stop.spoils):
            result.outcome, result.cause = self._stop.outcome, self._stop.cause
        elif cut_short and ending.overran:
            result.MergeFrom(ending.failure(Outcome.HUNG))
        if ending.status is None:
            result.rig_fault = result.rig_fault or "a trial's process cannot be killed"
        # A trial with a break in it pairs with neither neighbour.
        result.continuity = mark if mark == rig.continuity.mark() else f"{mark}+"
        await self._finish(spec, result)

    async def _run_process(
        self,
        specs: list[TrialSpec],
        lock: int,
        *,
        prepare_only: bool,
        allowed: Awaitable[bool] | None = None,
    ) -> tuple[dict[str, TrialResult], ProcessExit]:
        results: dict[str, TrialResult] = {}

        def deliver(message: FromAgent) -> None:
            if message.HasField("result"):
                results.setdefault(message.result.trial_id, message.result)
                self._active = [spec for spec in self._active if spec.id not in results]
            else:
                self._forward(message)

        order = Order(
            specs=tuple(spec.SerializeToString() for spec in specs),
            prepare_only=prepare_only,
            policy=self._rig.policy,
            rig=self._rig.info.SerializeToString(),
            state_dir=agent_dir(),
            cache_dir=cache_dir(),
        )
        tuning = self._context.tuning
        limit = _PREPARING_SILENCE if prepare_only else specs[0].timeout + tuning.backstop_margin
        self._active = specs
        self._rig.surveyor.watch(order.specs)
        phase = Stage.PREPARE if prepare_only else Stage.START
        self.progress = Progress(trial_id=specs[0].id, phase=phase)
        try:
            ending = await TrialProcess(limit, deliver, tuning).run(
                order, lock, self._stopped, allowed
            )
        finally:
            self._active = []
            self._rig.surveyor.watch(())
        self._rig.refresh()
        if self._rig.continuity.sleeps != self._sleeps:
            self.stop(_SLEPT)
        return results, ending

    def _forward(self, message: FromAgent) -> None:
        if message.HasField("progress"):
            self.progress = message.progress
            self._fetched |= message.progress.phase in FETCHING_PHASES
        elif message.telemetry.sample.HasField("other_load") and not self.hides_its_load:
            self._rig.load.report(message.telemetry.sample.other_load)
        if message.WhichOneof("body") in ("progress", "telemetry", "log"):
            self._show(message)

    async def _finish(self, spec: TrialSpec, result: TrialResult) -> None:
        result.trial_id = spec.id
        if result.rig_fault or result.outcome == Outcome.INTERRUPTED:
            self.stop(Stop(Outcome.INTERRUPTED, result.rig_fault or result.cause))
        await self._keep(spec, result)
        del self.open[spec.id]

    def _say_waiting(self) -> None:
        detail = "another agent on this machine has a round"
        waiting = Progress(trial_id=self.progress.trial_id, phase=Stage.WAIT, detail=detail)
        self._forward(FromAgent(progress=waiting))

    def _chosen_cards(self) -> set[str]:
        usable = {card.address for card in self._rig.info.gpus if not card.problem}
        return {
            address
            for spec in self.open.values()
            for address in [each for each in spec.gpus if each in usable][: spec.gpu_count]
        }


def _needs(spec: TrialSpec) -> tuple[str, ...]:
    # A kind of probe may need more of an engine's programs.
    kinds = (probe.generic.kind or probe.WhichOneof("kind") or "" for probe in spec.probes)
    return spec.config.engine.type, *artifacts.keys(spec.config), *sorted(set(kinds))
