"""The quality probe on real llama.cpp and the real model."""

import shutil
import subprocess

import pytest

from arcfleet_agent.policy.rules import Policy
from arcfleet_controller.spec.plan import read_plan
from tests.analysis.making import report_of, run_rig
from tests.support import real
from tests.tools.real_fleet import job_runner
from tests.trial.driver import run_trial, spec

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

SETTINGS = """
name: settings
engine: {type: llama.cpp, release: b9222, backend: cpu}
model: local:MODEL
args: {t: 1, c: 1024, jinja: true}
variants:
  base: {}
  harmless: {args: {fa: off, ub: 128, ctk: q8_0}}
  kv-q4: {args: {ctk: q4_0, ctv: q4_0}}
  rope-50k: {args: {rope-freq-base: 50000}}
  rope-10k: {args: {rope-freq-base: 10000}}
measure: [{quality: {chunks: 1, kernels: batched}}]
"""
QUANTS = """
name: quants
engine: {type: llama.cpp, release: b9222, backend: cpu}
args: {t: 1}
variants:
  Q8_0: {model: "local:q8_0.gguf"}
  Q4_K_M: {model: "local:q4_k_m.gguf"}
measure:
  - bench: {prompt: 0, generate: 4, repeats: 1}
  - quality: {chunks: 1, kernels: batched}   # token by token takes minutes on a CPU
rounds: 2
"""


@pytest.fixture(scope="module", autouse=True)
def remove_logits():
    yield
    shutil.rmtree(real.cache_dir() / "logits", ignore_errors=True)


@pytest.fixture(scope="module")
def run_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quality")
    models = folder / "models"
    models.mkdir()
    shutil.copy(real.model_file(), models / "q8_0.gguf")
    quantize = [real.llama_bin() / "llama-quantize", "--allow-requantize", "q8_0.gguf"]
    quantize += ["q4_k_m.gguf", "Q4_K_M", "1"]
    subprocess.run(quantize, cwd=models, check=True, capture_output=True)
    with job_runner(folder) as run_job:
        yield run_job


def test_a_smaller_quant_is_measured_and_not_judged(run_job):
    report, results = run_job(QUANTS)
    small = results["Q4_K_M"]
    assert (small["outcomes"], small["quality"]["limit"]) == ({"ok": 2}, None)
    assert len(small["metrics"]["kld"]["values"]) == 1
    assert 0.02 < small["quality"]["kld"] < 0.1
    assert 0.75 < small["quality"]["same_top"] < 0.95
    assert small["facts"]["quality_method"].startswith("batched 0.0")
    assert any("% smaller" in each and "another top token" in each for each in report["answer"])


def test_wrong_settings_are_void_or_warned_of_and_harmless_ones_pass(tmp_path):
    """The trials run without the check's prompts, so the divergence alone decides."""
    model = real.model_file()
    plan = read_plan(SETTINGS.replace("MODEL", model.name), "job.yaml")
    policy = Policy(model_dirs=(model.parent,), keep_free_ram=0)
    configs = {variant.name: variant.configs[0] for variant in plan.variants}

    def play(name, _round):
        asked = spec(configs[name], *plan.probes)
        asked.control_key, asked.is_control = "base", name == "base"
        return run_trial(tmp_path, policy, asked, cache=real.cache_dir())

    results = {each.variant: each for each in report_of(plan, run_rig(plan, play)).results}
    print(*(f"{name}: {each.quality}" for name, each in results.items()), sep="\n")
    warned = {n for n, r in results.items() if any("KL divergence" in w for w in r.warnings)}
    assert warned == {"kv-q4", "rope-50k"}
    assert results.pop("rope-10k").outcomes == {"wrong_output": 1}
    assert all(each.outcomes == {"ok": 1} for each in results.values())
    assert results["harmless"].quality.kld < 0.01
