"""From a job's engine to the class that runs it."""

from collections.abc import Callable

from arcfleet_agent.engines.base import Engine, Provisions
from arcfleet_agent.engines.llama_cpp import LlamaCpp
from arcfleet_agent.engines.running import RunningServer
from arcfleet_agent.engines.vllm import ContainedVllm, InstalledVllm
from arcfleet_proto.outcomes import Outcome, TrialEnded
from arcfleet_proto.v1.trial_pb2 import TrialSpec


def _vllm(spec: TrialSpec, rig: Provisions) -> Engine:
    return InstalledVllm(spec, rig) if spec.config.engine.local else ContainedVllm(spec, rig)


_ENGINES: dict[str, Callable[[TrialSpec, Provisions], Engine]] = {
    "llama.cpp": LlamaCpp,
    "vllm": _vllm,
    "openai": RunningServer,
}


def fetch_engine(spec: TrialSpec, rig: Provisions) -> Engine:
    """For a spec that the policy has allowed."""
    asked = spec.config.engine
    kind = rig.policy.engines[asked.local].type if asked.local else asked.type
    if kind not in _ENGINES:
        raise TrialEnded(Outcome.SKIPPED, f"this agent cannot run the engine {kind!r}")
    return _ENGINES[kind](spec, rig)
