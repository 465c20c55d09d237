"""The registry of the code that measures each probe."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from arcfleet_agent.engines.base import EngineRunner
from arcfleet_agent.probes.session import Session
from arcfleet_proto.outcomes import Outcome, TrialEnded
from arcfleet_proto.probes import kind_name
from arcfleet_proto.v1.trial_pb2 import Probe


class ProbeRunner(NamedTuple):
    """These are the functions of a probe's module. It need not have `admit`."""

    # Adds its metrics, replies and phases to `session.result`.
    measure: Callable[[Probe, Session], None]
    # Raises TrialEnded, before anything is started, where it cannot run.
    admit: Callable[[Probe, EngineRunner], object]


# Each is a module of this package, so that a trial starts without importing the others.
RUNNERS = {
    "serve": "serve",
    "bench": "bench",
    "tasks": "tasks",
    "quality": "quality",
    "ops": "ops",
}


def runner_for(probe: Probe) -> ProbeRunner:
    if not (name := RUNNERS.get(kind_name(probe))):
        raise TrialEnded(Outcome.SKIPPED, "this agent does not know one of the job's probes")
    module = import_module(f"{__package__}.{name}")
    return ProbeRunner(module.measure, getattr(module, "admit", lambda probe, engine: None))
