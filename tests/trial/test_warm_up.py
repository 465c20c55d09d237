"""What keeps a GPU's compiling and its idle clock out of a speed."""

import shutil
from dataclasses import replace

import pytest

from arcfleet_agent.hardware.discovery import discover
from arcfleet_agent.hardware.sources import Sources
from arcfleet_agent.policy.file import read_policy
from arcfleet_proto.v1.trial_pb2 import BenchProbe, Probe
from tests.simulation import machine
from tests.simulation.driver import Conditions
from tests.simulation.rigs import OWN_MODEL, Rig
from tests.trial.driver import config, run_trial, serve, spec

pytestmark = pytest.mark.slow
BENCH = Probe(bench=BenchProbe(prompt=[8], generate=[4], depth=[0], repeats=1))
# Like a GPU's runtime, it keeps the kernels that it compiled on its first run.
COMPILING = """#!/bin/sh
case "$*" in *jsonl*) echo kernel > "$XDG_CACHE_HOME/kernels"; echo run >> {runs};; esac
exec {program} "$@"
"""


def on_one_card(folder, policy, asked):
    info = discover(Sources.from_environment(), {})
    asked.gpus[:], asked.gpu_count = [info.gpus[0].address], 1
    result = run_trial(folder, policy, asked, rig=info)
    assert result.outcome == "ok", result.cause
    return result


@pytest.fixture
def b70(tmp_path, monkeypatch):
    with Rig(tmp_path, "sim", "b70", Conditions(speedup=1000, wait_speedup=10_000)) as rig:
        rig.machine.enter(monkeypatch)
        policy = read_policy(rig.policy)
        own = {"own": policy.engines["stand-in"]}
        yield replace(policy, engines=own, toolchains={}, sandbox=False)


def test_bench_runs_again_only_if_kernels_were_compiled(b70, tmp_path):
    folder, runs = b70.engines["own"].path, tmp_path / "runs"
    wrapped = shutil.copytree(folder, tmp_path / "wrapped")
    (wrapped / "llama-bench").write_text(
        COMPILING.format(runs=runs, program=folder / "llama-bench")
    )
    policy = replace(b70, engines={"own": replace(b70.engines["own"], path=wrapped)})
    for so_far in (2, 3):
        on_one_card(tmp_path, policy, spec(config(model=OWN_MODEL), BENCH))
        assert len(runs.read_text().split()) == so_far


def test_a_card_that_idled_while_compiling_is_kept_busy_before_it_is_timed(rig, monkeypatch):
    # This card hides its memory, so a scripted engine passes for one that uses it.
    machine.a770(rig.folder / "machine").enter(monkeypatch)
    policy = rig.engine(backend="vulkan", compiles=1.1)
    kept_busy = 'asked "Count upwards from 1."'
    assert kept_busy in on_one_card(rig.folder, policy, spec(config(model="m.gguf"), serve())).log
    on_cpu = spec(config(model="m.gguf", args={"ngl": 0}), serve())
    assert kept_busy not in run_trial(rig.folder, policy, on_cpu).log
