"""What the probe and the sampler cost beside an engine, and how soon the watchdog kills."""

import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil
import pytest

from arcfleet_agent.hardware.discovery import discover
from arcfleet_agent.hardware.sources import Sources
from arcfleet_agent.hardware.watch import Watch
from arcfleet_agent.policy.rules import Policy
from arcfleet_proto.v1.trial_pb2 import TrialResult, TrialSpec
from benchmarks.rows import Row, print_rows
from tests.simulation import machine
from tests.simulation.holdings import Hold
from tests.simulation.kernel.answers import Kernel
from tests.support.paced_server import PacedServer
from tests.trial.driver import TrialProcess, config, running_server, serve, spec

_SECONDS = 20
_PACE = 100
_ENGINE = (
    "from tests.simulation.holdings import Hold; "
    "held = [Hold(node).set(vram=1 << 30, busy=1) for node in %r]"
)
_KILLS = 10


def _started(folder: Path, kill: Callable[[], None] = lambda: None) -> Watch:
    rig = discover(Sources.from_environment(), {})
    spec = TrialSpec(gpu_count=len(rig.gpus), gpus=[card.address for card in rig.gpus])
    watch = Watch(
        spec, rig, Policy(), folder, began=time.monotonic(), on_sample=lambda _: None, kill=kill
    )
    watch.start()
    return watch


def _sampler_share(folder: Path, engine: str, simulating: Callable[[], float] = lambda: 0) -> float:
    """Of a core. `simulating` gives the processor time so far that is not the sampler's own."""
    watch = _started(folder)
    argv = [sys.executable, "-c", f"{engine}; import sys; sys.stdin.read()"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE) as process:
        watch.follow(process.pid)
        time.sleep(1)
        before = time.process_time() - simulating()
        time.sleep(_SECONDS)
        share = (time.process_time() - simulating() - before) / _SECONDS
    result = TrialResult()
    watch.finish(result)
    assert all(card.use and card.power for card in result.series[-3].cards)
    return share


def _time_in_the_simulation(patch: pytest.MonkeyPatch) -> Callable[[], float]:
    """Making up a reading is the simulation's work. Opening, reading and parsing it are not."""
    spent: list[float] = []

    def timed(method: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object) -> object:
            began = time.thread_time()
            try:
                return method(*arguments)
            finally:
                spent.append(time.thread_time() - began)

        return call

    for name in ("_text", "ioctl"):
        patch.setattr(Kernel, name, timed(getattr(Kernel, name)))
    return lambda: sum(spent)


def _trial_share(folder: Path) -> float:
    """One token an event, as llama-server sends them: the most work for the probe."""
    with PacedServer(_PACE, token_ids=True, tokens_per_event=1) as server:
        asked = spec(config(), serve(max_tokens=30 * _PACE))
        with TrialProcess(folder, running_server(server.url), asked) as trial:
            trial.await_phase("serve@1")
            process = psutil.Process(trial.process.pid)
            began, used = time.monotonic(), sum(process.cpu_times()[:2])
            next(message for message in trial if message.telemetry.sample.time > 20)
            return (sum(process.cpu_times()[:2]) - used) / (time.monotonic() - began)


def _time_to_kill(folder: Path, simulated: machine.Machine, phase: float) -> float:
    killed = threading.Event()
    watch = _started(folder, killed.set)
    time.sleep(phase)
    engine, began = (
        Hold(simulated.cards[0].node).set(pinned=simulated.available()),
        time.monotonic(),
    )
    assert killed.wait(30)
    took = time.monotonic() - began
    engine.release()
    watch.finish(TrialResult())
    return took


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder = Path(name)
        trial, without_cards = _trial_share(folder), _sampler_share(folder, "pass")
        simulating = _time_in_the_simulation(patch)
        simulated = machine.dual_b60(folder / "machine").enter(patch)
        engine = _ENGINE % [str(card.node) for card in simulated.cards]
        with_cards = trial - without_cards + _sampler_share(folder, engine, simulating)
        slowest = max(_time_to_kill(folder, simulated, n / 15) for n in range(_KILLS))
    costs = {
        f"Telemetry and probe beside a trial at {_PACE} tokens a second, with no GPU": trial,
        "The same with two simulated cards, less the simulation's own time": with_cards,
    }
    rows = [Row(what, "under 3% of a core", f"{x:.1%}", x < 0.03) for what, x in costs.items()]
    what = f"Watchdog's delay, slowest of {_KILLS}, simulated memory"
    return [*rows, Row(what, "under 1 s", f"{slowest:.2f} s", slowest < 1)]


if __name__ == "__main__":
    print_rows(run())
