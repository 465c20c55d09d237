"""Runs one trial on the CPU and one for each card and backend, as the agent would run them."""

import asyncio
import json
import tempfile
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict

from arcfleet_agent.hardware.capture import capture
from arcfleet_agent.hardware.gpus import registry
from arcfleet_agent.hardware.sources import Sources
from arcfleet_agent.orders import Order
from arcfleet_agent.policy.rules import Policy
from arcfleet_agent.scrub import Scrubber
from arcfleet_agent.supervisor.trial_process import TrialProcess, take_machine
from arcfleet_agent.supervisor.tuning import Tuning
from arcfleet_agent.survey.inventory import inventory
from arcfleet_controller.pinning import pin
from arcfleet_controller.spec.plan import read_plan
from arcfleet_proto.engines import DEFAULT_ENGINE, DEFAULT_REPOSITORY
from arcfleet_proto.home import cache_dir
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.states import Backend, Stage
from arcfleet_proto.v1.agent_pb2 import FromAgent, Progress
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.rig_pb2 import Card, RigInfo
from arcfleet_proto.v1.trial_pb2 import TrialResult, TrialSpec

_RELEASE = "b9222"
_TIMEOUT = 300
# A build may say nothing for a long time.
_LONGEST_SILENCE = 3600.0


@dataclass(frozen=True)
class Target:
    """Where one trial runs."""

    variant: str
    backend: str
    # Empty for the CPU control.
    address: str


class Selftest:
    def __init__(self, policy: Policy, model: str, backends: Collection[str]) -> None:
        self._policy, self._rig = policy, inventory(policy, own_use=True)
        self._sources, self._tuning = Sources.from_environment(), Tuning()
        self._scrubber = Scrubber.for_this_machine(own.api_key for own in policy.engines.values())
        self._targets, engines = [Target("cpu", Backend.CPU, "")], {}
        for number, card in enumerate(card for card in self._rig.gpus if not card.problem):
            for backend, engine in _ready_engines(policy, self._rig, card).items():
                if backend in backends:
                    self._targets.append(Target(f"{backend}-{number}", backend, card.address))
                    engines[backend] = engine
        self._plan = _plan(model, self._targets, engines)

    def run(self, show: Callable[[Target, Progress], None]) -> dict[str, Any]:
        """Returns the record, scrubbed and as plain values."""
        with tempfile.TemporaryDirectory(prefix="arcfleet-") as folder:
            trials = asyncio.run(self._run_all(Path(folder), show))
        plan = JobPlan(variants=self._plan.variants, answers=self._plan.answers)
        self._scrubber.message(plan)
        offered = [card.address for card in self._rig.gpus]
        return {"offered": offered, "plan": MessageToDict(plan), "trials": trials}

    async def _run_all(
        self, state_dir: Path, show: Callable[[Target, Progress], None]
    ) -> list[dict[str, Any]]:
        waiting = Progress(
            phase=Stage.WAIT, detail="until the agent on this machine ends its round"
        )
        async with take_machine(self._sources, lambda: show(self._targets[0], waiting)) as lock:
            return [await self._run_one(each, state_dir, lock, show) for each in self._targets]

    async def _run_one(
        self, target: Target, state_dir: Path, lock: int, show: Callable[[Target, Progress], None]
    ) -> dict[str, Any]:
        result = TrialResult()
        under_load: list[asyncio.Task[dict[str, Any]]] = []

        def deliver(message: FromAgent) -> None:
            if message.HasField("result"):
                result.CopyFrom(message.result)
            elif message.HasField("progress"):
                show(target, message.progress)
                # The model is loaded by now, and nothing is timed yet.
                if target.address and message.progress.phase == Stage.CHECK and not under_load:
                    reading = asyncio.to_thread(capture, self._sources, self._scrubber.text)
                    under_load.append(asyncio.create_task(reading))

        order = Order(
            specs=(self._spec(target).SerializeToString(),),
            prepare_only=False,
            policy=self._policy,
            rig=self._rig.SerializeToString(),
            state_dir=state_dir,
            cache_dir=cache_dir(),
        )
        process = TrialProcess(_LONGEST_SILENCE, deliver, self._tuning)
        ending = await process.run(order, lock, asyncio.Event())
        if not result.outcome:
            result.CopyFrom(ending.failure(Outcome.HUNG))
        result.ClearField("rig")
        self._scrubber.message(result)
        readings = await under_load[0] if under_load else None
        return asdict(target) | {"result": MessageToDict(result), "under_load": readings}

    def _spec(self, target: Target) -> TrialSpec:
        variant = next(each for each in self._plan.variants if each.name == target.variant)
        return TrialSpec(
            id=target.variant,
            variant=target.variant,
            config=variant.configs[0],
            probes=self._plan.probes,
            checks=self._plan.checks,
            timeout=self._plan.timeout,
            gpu_count=1 if target.address else 0,
            gpus=[target.address] if target.address else [],
        )


def _ready_engines(policy: Policy, rig: RigInfo, card: Card) -> dict[str, dict[str, str]]:
    """For each backend that is ready for the card, the engine as a job file would name it."""
    engines: dict[str, dict[str, str]] = {}
    if registry.has_vulkan(card, rig):
        engines[Backend.VULKAN] = _released(Backend.VULKAN)
    for backend in (Backend.SYCL, Backend.CUDA):
        if backend in rig.offer.backends:
            engines[backend] = {"git": DEFAULT_REPOSITORY, "ref": _RELEASE, "backend": backend}
    # The owner's own build needs no download, and is the one that the owner cares about.
    for name, own in policy.engines.items():
        if own.type == DEFAULT_ENGINE:
            engines[own.backend] = {"local": name}
    gpu = registry.device(Sources.from_environment(), card.address)
    return {backend: each for backend, each in engines.items() if gpu and backend in gpu.backends}


def _released(backend: Backend) -> dict[str, str]:
    return {"type": DEFAULT_ENGINE, "release": _RELEASE, "backend": backend}


def _plan(model: str, targets: list[Target], engines: dict[str, dict[str, str]]) -> JobPlan:
    on_cpu = {"engine": _released(Backend.CPU)}
    job = {
        "name": "selftest",
        "model": model,
        "args": {"ctx-size": 512, "parallel": 1},
        "variants": {
            target.variant: {"engine": engines[target.backend], "args": {"ngl": 99}}
            if target.address
            else on_cpu
            for target in targets
        },
        # Long enough for several samples of a fast card.
        "measure": [{"serve": {"max_tokens": 128, "repeats": 3}}],
        "timeout": _TIMEOUT,
    }
    text = json.dumps(job, ensure_ascii=False)
    plan = read_plan(text, "--model")
    configs = [variant.configs[0] for variant in plan.variants]
    can_move = any(config.engine.git or config.model.repo for config in configs)
    return pin(plan, text, cache_dir()) if can_move else plan
