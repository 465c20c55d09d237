"""What an idle, connected agent costs its owner: `python -m benchmarks.idle_agent`."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from arcfleet_agent.supervisor import surveyor
from benchmarks.rows import Row, print_rows
from tests.support.scripted_controller import ScriptedController
from tests.support.waiting import until

_MIB = 1 << 20
# What version 0.1 took, in MiB.
_RSS_BEFORE = 38.2


@dataclass(frozen=True)
class Idle:
    # The largest sum over its processes, sampled each second.
    rss: int
    # With the cost of one survey, spread over the time until the next.
    share_of_a_core: float


def measure(seconds: float = 60.0) -> Idle:
    """`arcfleet agent run` with the default policy, on a real TLS stream."""
    with tempfile.TemporaryDirectory() as home, ScriptedController() as controller:
        controller.credentials.save(Path(home, "agent", "credentials.json"))
        env = os.environ | {"ARCFLEET_HOME": home, "ARCFLEET_LOCK": f"{home}/machine.lock"}
        command = [sys.executable, "-m", "arcfleet", "agent", "run"]
        with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as process:
            try:
                agent = psutil.Process(process.pid)
                until(lambda: controller.received("heartbeat") and not agent.children())
                return _watch(agent, seconds)
            finally:
                process.terminate()


def _watch(agent: psutil.Process, seconds: float) -> Idle:
    began, before, rss = time.monotonic(), agent.cpu_times(), 0
    while time.monotonic() - began < seconds:
        time.sleep(1)
        processes = [agent, *agent.children(recursive=True)]
        rss = max(rss, sum(each.memory_info().rss for each in processes))
    used = sum(agent.cpu_times()[:4]) - sum(before[:4])
    survey = before.children_user + before.children_system
    return Idle(rss, used / (time.monotonic() - began) + survey / surveyor.INTERVAL)


def rows(idle: Idle) -> list[Row]:
    memory, share = round(idle.rss / _MIB, 1), idle.share_of_a_core
    return [
        Row(
            "Idle agent, RSS of all its processes",
            f"at most the {_RSS_BEFORE} MiB of version 0.1",
            f"{memory} MiB",
            memory <= _RSS_BEFORE,
        ),
        Row("Idle agent, processor", "under 0.5% of a core", f"{share:.2%}", share < 0.005),
    ]


def run() -> list[Row]:
    return rows(measure())


if __name__ == "__main__":
    print_rows(run())
