import os
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from arcfleet_agent.hardware import watch
from arcfleet_agent.hardware.gpus.intel import card as intel_card
from arcfleet_agent.hardware.processes import ProcessTree
from arcfleet_agent.sandbox.program import Program
from arcfleet_proto.outcomes import Outcome, TrialEnded
from tests.hardware.conftest import FIRST, SECOND
from tests.hardware.trials import GiB, Trial
from tests.simulation import holdings, machine
from tests.simulation.kernel import answers
from tests.simulation.kernel.answers import BUSY_WATTS, DESKTOP_PINNED
from tests.simulation.machine import B60, B70, MiB
from tests.support.waiting import until


@pytest.fixture
def hold():
    """Holds memory as this process, which plays the engine; `hold()` lets all of it go."""
    held = []

    def change(card=None, **amounts):
        if card:
            held.append(holdings.Hold(card.node).set(**amounts))
        while held and not card:
            held.pop().release()

    yield change
    change()


def reading(trial, field):
    """The first card in a sample that has this reading. A busy machine may miss one."""
    count = len(trial.samples) + 1
    until(lambda: any(sample.cards[0].HasField(field) for sample in trial.samples[count:]))
    return next(s.cards[0] for s in trial.samples[count:] if s.cards[0].HasField(field))


@pytest.fixture
def instant_readings(monkeypatch):
    """No time passes between a simulated counter's reading and the driver's look at the clock."""
    reader = threading.local()

    def monotonic():
        reader.now = time.monotonic()
        return reader.now

    monkeypatch.setattr(answers, "time", SimpleNamespace(monotonic=monotonic, sleep=time.sleep))
    monkeypatch.setattr(intel_card, "monotonic", lambda: reader.now)


def test_a_trial_on_two_cards(enter, hold, tmp_path, instant_readings):
    first, second = enter(machine.dual_b60).cards
    trial = Trial(tmp_path).launch()
    hold(first, vram=12 * GiB, pinned=11 * GiB, host=3 * GiB, busy=True)
    hold(second, vram=13 * GiB, pinned=10 * GiB, busy=True)
    trial.watch.check_placement()
    start = trial.now()
    assert reading(trial, "use").use > 0
    card = reading(trial, "power")
    end = trial.now()
    assert (card.clock, card.temperature, card.throttled) == (2.4e9, 68, False)
    assert trial.watch.energy(start, end) == pytest.approx(2 * BUSY_WATTS * (end - start), rel=0.01)
    assert trial.watch.energy(-5, end) is None
    hold()
    result = trial.finish()
    metrics = result.metrics
    assert metrics["vram_peak"] == metrics[f"vram_peak@{SECOND}"] == 13 * GiB + B60.reserved
    assert metrics["pinned_ram_peak"] == metrics[f"pinned_ram_peak@{FIRST}"]
    assert metrics["pinned_ram_peak"] == 11 * GiB + DESKTOP_PINNED
    assert metrics["mem_available_min"] == pytest.approx((62.7 - 0.9 - 24) * GiB)
    assert 3 * GiB < metrics["rss_peak"] < 8 * GiB
    assert (list(result.gpus), result.facts["placement"]) == ([FIRST, SECOND], "confirmed")
    assert not result.disturbances and not result.rig_fault and not trial.kills


def test_unified_memory_is_counted_once_and_has_no_sensors(enter, hold, tmp_path):
    (card,) = enter(machine.b390).cards
    trial = Trial(tmp_path).launch()
    hold(card, vram=25 * GiB)
    trial.watch.check_placement()
    assert trial.watch.energy(0, trial.now()) is None
    result = trial.finish(wait=False)
    assert "vram_peak" not in result.metrics
    assert result.metrics["mem_available_min"] == pytest.approx(5 * GiB)
    assert result.facts["placement"] == "confirmed"


@pytest.mark.parametrize("card", [machine.A770, replace(B70, hides_use=True)], ids=["i915", "xe"])
def test_hidden_memory_is_absent_until_fdinfo_shows_it(enter, hold, tmp_path, card):
    (card,) = enter(cards=[card]).cards
    # Not this process, which opens the card for an instant at each reading.
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as engine:
        trial = Trial(tmp_path, ngl=20).launch(pid=engine.pid)
        trial.watch.check_placement()
        unknown = trial.finish()
    assert unknown.facts["placement"] == "unknown" and "vram_peak" not in unknown.metrics

    trial = Trial(tmp_path, ngl=20).launch()
    hold(card, vram=10 * GiB)
    trial.watch.check_placement()
    shown = trial.finish(wait=False)
    assert (shown.facts["placement"], shown.metrics["vram_peak"]) == ("confirmed", 10 * GiB)


@pytest.mark.parametrize(
    ("args", "sizes", "cause"),
    [
        ({"cards": 1}, (200 * MiB, 0), "did not run on the GPU"),
        ({"cards": 1}, (0, 21 * GiB), f"ran on the card at {SECOND}"),
        ({"cards": 2}, (21 * GiB, 200 * MiB), f"did not use the card at {SECOND}"),
    ],
)
def test_an_engine_elsewhere_is_not_as_asked(enter, hold, tmp_path, args, sizes, cause):
    cards = enter(machine.dual_b60).cards
    trial = Trial(tmp_path, **args).launch()
    for card, size in zip(cards, sizes, strict=True):
        hold(card, vram=size)
    with pytest.raises(TrialEnded, match=cause) as ended:
        trial.watch.check_placement()
    assert ended.value.outcome == Outcome.NOT_AS_ASKED
    assert trial.finish(wait=False).facts["placement"] == "wrong"


@pytest.mark.parametrize(
    ("args", "size", "placement"),
    [({"ngl": 0}, 0, None), ({"device": "none"}, 0, None), ({"sm": "none"}, 21, "confirmed")],
)
def test_a_variant_may_ask_for_the_cpu_or_one_card(enter, hold, tmp_path, args, size, placement):
    cards = enter(machine.dual_b60).cards
    trial = Trial(tmp_path, **args).launch()
    hold(cards[0], vram=size * GiB)
    trial.watch.check_placement()
    assert trial.finish(wait=False).facts.get("placement") == placement


def test_an_engine_that_came_and_went_between_samples_is_not_blamed(enter, tmp_path):
    enter(machine.b70)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as engine:
        trial = Trial(tmp_path).launch(pid=engine.pid)
    trial.watch.check_placement()
    assert trial.finish().facts["placement"] == "unknown"


def test_each_launch_of_a_trial_is_checked(enter, hold, tmp_path):
    (card,) = enter(machine.b70).cards
    trial = Trial(tmp_path).launch()
    hold(card, vram=21 * GiB)
    trial.watch.check_placement()
    hold()
    trial.next_sample()
    trial.watch.follow(os.getpid())
    with pytest.raises(TrialEnded, match="did not run on the GPU"):
        trial.watch.check_placement()
    trial.finish()


@pytest.mark.slow
def test_a_sensor_that_blocks_leaves_the_rest_flowing(enter, tmp_path):
    simulated = enter(machine.b70)
    sensor = next(simulated.folder(FIRST).glob("hwmon/*/temp2_input"))
    trial = Trial(tmp_path).launch()
    trial.watch.timings = trial.watch.timings._replace(wake=0.05)
    os.mkfifo(tmp_path / "silent")
    os.replace(tmp_path / "silent", sensor)
    sample = trial.next_sample()
    assert sample.mem_available and not sample.cards[0].HasField("vram")
    trial.watch.check_placement()
    result = trial.finish()
    os.close(os.open(sensor, os.O_RDWR))
    assert result.facts["placement"] == "unknown"
    assert result.rig_fault == f"card {FIRST}: the driver does not answer"


@pytest.mark.parametrize(("mishap", "fault"), [("wedge", "wedged"), ("remove", "left the bus")])
def test_a_card_that_fails_under_a_trial_is_the_rigs_fault(enter, tmp_path, mishap, fault):
    simulated = enter(machine.b70)
    trial, next_trial = Trial(tmp_path).launch(), Trial(tmp_path)
    getattr(simulated, mishap)(FIRST)
    assert not trial.next_sample().cards[0].HasField("vram")
    assert fault in trial.finish().rig_fault
    with pytest.raises(TrialEnded, match=fault) as ended:
        next_trial.launch()
    assert ended.value.outcome == Outcome.RIG_ERROR
    assert fault in next_trial.finish().rig_fault


def test_a_card_that_is_no_longer_offered_starts_nothing(enter, tmp_path):
    enter(machine.b70)
    trial = Trial(tmp_path, cards=2)
    with pytest.raises(TrialEnded, match="needs 2 of the cards"):
        trial.launch()
    assert not trial.finish().rig_fault


def test_memory_that_does_not_come_back_is_the_rigs_fault(enter, tmp_path):
    simulated = enter(machine.b70)
    trial = Trial(tmp_path).launch()
    simulated.leak(FIRST, pinned=11 * GiB)
    assert trial.finish().rig_fault.startswith(f"11.0 GiB of pinned RAM on {FIRST} had not come")


def test_memory_that_comes_back_late_is_waited_for(enter, tmp_path, monkeypatch):
    simulated = enter(machine.b70)
    trial = Trial(tmp_path).launch()
    simulated.leak(FIRST, vram=11 * GiB)
    trial.watch.timings = trial.watch.timings._replace(recovery=60)
    monkeypatch.setattr(watch, "sleep", lambda _: simulated.leak(FIRST))
    result = trial.finish()
    assert not result.rig_fault
    assert [sample.cards[0].vram // GiB for sample in result.series[-2:]] == [11, 0]


def test_the_owners_memory_is_not_the_rigs_fault(enter, tmp_path):
    simulated = enter(machine.b70)
    trial = Trial(tmp_path).launch(pid=2**22 + 1)
    browser = holdings.Hold(simulated.root / "ledger").set(host=20 * GiB)
    trial.next_sample()
    assert not trial.finish().rig_fault
    browser.release()


def test_heat_a_reset_and_other_load_are_flagged(enter, tmp_path):
    simulated = enter(machine.b70)
    simulated.set_load(8)
    trial = Trial(tmp_path).launch()
    simulated.write(simulated.folder(FIRST) / "tile0/gt0/freq0/throttle", status=1, reason_pl1=1)
    assert not reading(trial, "throttled").throttled
    simulated.overheat(FIRST)
    simulated.write(simulated.folder(FIRST) / "devcoredump")
    assert reading(trial, "throttled").throttled
    # Each reading of the load spans 0.3 s or more, and a flag takes a second of them.
    until(lambda: sum(bool(sample.other_load) for sample in trial.samples) >= 4)
    kinds = [each.partition(":")[0] for each in trial.finish().disturbances]
    assert kinds == ["throttling", "GPU reset", "other load"]


def test_a_worker_whose_parent_has_died_is_still_the_engines():
    tree = ProcessTree()
    script = "exec 3<&0; cat <&3 & echo $!; wait"
    with subprocess.Popen(["sh", "-c", script], stdin=-1, stdout=-1, text=True) as parent:
        worker = parent.stdout.readline().strip()
        tree.follow(parent.pid)
        assert tree.measure()[0] > 0
        assert tree.engine == {str(parent.pid), worker}
        parent.kill()
        parent.wait()
        tree.measure()
        assert tree.engine == {worker}


@pytest.mark.slow
def test_an_engine_in_the_sandbox_is_seen_and_its_memory_ends_with_it(enter, tmp_path, sandbox):
    simulated = enter(machine.dual_b60)
    trial = Trial(tmp_path, cards=1)
    pinned = trial.watch.select_devices("sycl", confined=True)
    code = (
        "from holdings import *; import time; (card,) = visible_cards()\n"
        "Hold(card.node).set(vram=20 << 30, pinned=1 << 30); print(card.address, flush=True)\n"
        "time.sleep(120)"
    )
    folder, idle = Path(holdings.__file__).parent, simulated.available()
    options = {"env": pinned.env, "devices": pinned.nodes, "cwd": folder}
    trial.watch.start()
    python = Path(sys.executable).resolve()
    reads = [folder, Path(sys.base_prefix)]
    with Program([python, "-Bc", code], confined=True, reads=reads, **options) as engine:
        trial.watch.follow(engine.pid)
        assert engine.stdout.readline().decode() == f"{FIRST}\n"
        trial.watch.check_placement()
        assert simulated.available() == idle - GiB
    result = trial.finish()
    assert (result.facts["placement"], result.rig_fault) == ("confirmed", "")
    assert simulated.available() == idle


def test_the_work_of_an_engine_that_has_ended_is_still_the_trials(sandbox):
    work = "while [ $((n += 1)) -lt 200000 ]; do :; done; echo done; exec sleep 120"
    tree = ProcessTree()
    with Program(["/bin/sh", "-c", work], env={"PATH": os.defpath}, confined=True) as engine:
        tree.follow(engine.pid)
        assert engine.stdout.readline() == b"done\n"
        before = tree.measure()[1]
        inside = psutil.Process(engine.pid).children(recursive=True)
        engine.stop(5)
    psutil.wait_procs(inside, 5)
    assert tree.measure()[1] >= before
