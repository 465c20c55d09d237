"""Buildbot 4.3.0 doing the same thing: one worker, SQLite, loopback, a build of one step."""

import json
import subprocess
import tempfile
import time
import urllib.request
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

import psutil

from arcfleet_agent.engines.endpoint import free_port
from benchmarks import peers
from tests.support.waiting import until

_MASTER = """
from buildbot.plugins import schedulers, steps, util, worker
step = steps.ShellCommand(command=["sh", "-c", "date +%s.%N > {stamp}"])
BuildmasterConfig = dict(
    buildbotNetUsageData=None,
    collapseRequests=False,
    buildbotURL="http://127.0.0.1:{www}/",
    workers=[worker.Worker("one", "secret")],
    protocols=dict(pb=dict(port="tcp:{pb}:interface=127.0.0.1")),
    www=dict(port="tcp:{www}:interface=127.0.0.1", plugins={{}}),
    schedulers=[schedulers.ForceScheduler(name="force", builderNames=["build"])],
    builders=[
        util.BuilderConfig(name="build", workernames=["one"], factory=util.BuildFactory([step]))
    ],
)
"""


@dataclass(frozen=True)
class Peer:
    delays: list[float]
    worker_rss: int


def measure(repeats: int, pause: float) -> Peer:
    programs = peers.programs("buildbot")
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        master, worker, stamp = (Path(scratch, name) for name in ("master", "worker", "stamp"))
        pb, www = free_port(), free_port()
        master.mkdir()
        (master / "master.cfg").write_text(_MASTER.format(stamp=stamp, pb=pb, www=www))
        _quietly(programs / "buildbot", "create-master", master)
        address = f"127.0.0.1:{pb}"
        _quietly(programs / "buildbot-worker", "create-worker", worker, address, "one", "secret")
        api = f"http://127.0.0.1:{www}/api/v2"
        _start(stack, programs / "buildbot", master)
        until(lambda: _call(f"{api}/workers"), "Buildbot's master")
        worker_process = _start(stack, programs / "buildbot-worker", worker)
        until(lambda: _is_connected(_call(f"{api}/workers")), "Buildbot's worker")
        delays = []
        for _ in range(repeats + 1):
            time.sleep(pause)
            stamp.write_text("")
            began = time.time()
            force = {"jsonrpc": "2.0", "id": 1, "method": "force", "params": {}}
            _call(f"{api}/forceschedulers/force", force)
            delays.append(float(until(stamp.read_text, "the build")) - began)
        return Peer(delays[1:], worker_process.memory_info().rss)


def _is_connected(reply: dict | None) -> bool:
    return bool(reply and any(worker["connected_to"] for worker in reply["workers"]))


def _quietly(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def _start(stack: ExitStack, program: Path, folder: Path) -> psutil.Popen:
    quiet = subprocess.DEVNULL
    process = psutil.Popen([program, "start", "--nodaemon", folder], stdout=quiet, stderr=quiet)
    stack.enter_context(process)
    stack.callback(process.terminate)
    return process


def _call(url: str, body: dict | None = None) -> dict | None:
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with suppress(OSError, HTTPException), urllib.request.urlopen(request, timeout=30) as reply:
        return json.load(reply)
    return None
