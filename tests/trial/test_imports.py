"""An engine's launch waits for every module that the trial's process imports."""

import subprocess
import sys

_START = """
import sys
from arcfleet_agent.engines.choose import runner
from arcfleet_agent.probes.choose import runner_for
from arcfleet_agent.trial import worker
from arcfleet_proto.v1.trial_pb2 import Probe

runner("llama.cpp"), runner_for(Probe(serve={}))
print(*sys.modules)
"""
_LIBRARIES = {
    "asyncio",
    "grpc",
    "http.client",
    "logging",
    "psutil",
    "pydantic",
    "ssl",
    "yaml",
    "traceback",
}
_OF_OTHER_TRIALS = ("bench", "ops", "quality", "tasks")


def test_a_trial_imports_only_what_its_engine_and_probes_need():
    modules = set(subprocess.check_output([sys.executable, "-c", _START], text=True).split())
    others = {f"arcfleet_agent.probes.{name}" for name in _OF_OTHER_TRIALS}
    others |= {"arcfleet_agent.engines.containers", "arcfleet_proto.engines.knobs", "statistics"}
    assert not modules & (_LIBRARIES | others)
    assert sum(name.startswith("arcfleet") for name in modules) <= 125
