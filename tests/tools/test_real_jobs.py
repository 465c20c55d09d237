"""Whole jobs on real llama.cpp, through the real controller and a real agent."""

import shutil

import pytest

from tests.support import real
from tests.support.damage import damaged_copy
from tests.tools.real_fleet import job_runner

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

RELEASES = """
name: releases
engine: {type: llama.cpp, release: b9222, backend: cpu}
model: local:model.gguf
args: {t: 1, fa: on}
variants:
  new: {}
  old: {engine: {release: b8646}}
measure: [{bench: {prompt: 0, generate: 8, repeats: 1}}]
rounds: 2
"""
SPECULATION = """
name: speculation
engine: {type: llama.cpp, release: b9222, backend: cpu}
model: local:model.gguf
draft_model: local:model.gguf
args: {t: 1, c: 256, np: 1, spec-type: draft-simple, spec-draft-n-max: 2, spec-draft-p-min: 0}
variants:
  same: {}
  damaged: {draft_model: "local:damaged.gguf"}
measure: [{serve: {max_tokens: 16, repeats: 1}}]
rounds: 1
"""


@pytest.fixture(scope="module")
def run_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real-jobs")
    (folder / "models").mkdir()
    shutil.copy(real.model_file(), folder / "models" / "model.gguf")
    damaged_copy(real.model_file(), folder / "models" / "damaged.gguf", "loop")
    with job_runner(folder) as run_job:
        yield run_job


def test_two_released_builds_are_compared(run_job):
    report, results = run_job(RELEASES)
    new, old = results["new"], results["old"]
    assert (new["outcomes"], old["outcomes"]) == ({"ok": 2}, {"ok": 2})
    assert (new["check"], old["check"]) == ("passed", "passed")
    assert new["hashes"]["engine"] != old["hashes"]["engine"]
    assert new["hashes"]["model"] == old["hashes"]["model"]
    (comparison,) = [each for each in report["comparisons"] if each["metric"] == "tg8"]
    assert comparison["low"] <= comparison["ratio"] <= comparison["high"]


def test_acceptance_tells_a_sound_draft_model_from_a_damaged_one(run_job):
    results = run_job(SPECULATION)[1]
    same, damaged = (results[name]["metrics"] for name in ("same", "damaged"))
    assert same["draft_acceptance"]["median"] == 1
    assert same["tokens_per_step"]["median"] == pytest.approx(3, abs=0.5)
    assert damaged["draft_acceptance"]["median"] < 0.25
    assert damaged["tokens_per_step"]["median"] < 1.5
    assert results["damaged"]["outcomes"] == {"ok": 1}
