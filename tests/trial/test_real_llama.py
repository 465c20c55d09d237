"""The trial process on real llama.cpp and the real model."""

import re
import subprocess
from statistics import median

import pytest

from arcfleet_agent.engines.endpoint import Endpoint, free_port
from arcfleet_agent.loose_json import json_object
from arcfleet_agent.policy.rules import Allow, Policy
from arcfleet_agent.sandbox.program import Program
from arcfleet_proto.v1.trial_pb2 import BenchProbe, Engine, Probe
from tests.support import real
from tests.support.waiting import until
from tests.trial.driver import CHECK, config, run_trial, serve, spec

pytestmark = pytest.mark.slow

BENCH = Probe(bench=BenchProbe(prompt=[8], generate=[4], depth=[0, 8], repeats=2))


@pytest.fixture
def run(tmp_path):
    model = real.model_file()
    real.llama_bin()
    allow = Allow(env=("GGML_VK_VISIBLE_DEVICES",))
    policy = Policy(model_dirs=(model.parent, tmp_path), keep_free_ram=0, allow=allow)

    def run(args, *probes, backend="cpu", env=None, model=model.name, checks=()):
        engine = Engine(type="llama.cpp", release="b9222", backend=backend)
        asked = spec(config(engine, model, args={"t": 1} | args, env=env), *probes, checks=checks)
        return run_trial(tmp_path, policy, asked, cache=real.cache_dir())

    return run


def test_a_real_server_is_checked_and_timed(run):
    """`benchmarks.probe_accuracy` holds the rate to within 3% of the server's own."""
    result = run({"c": 512, "fa": "on"}, serve(max_tokens=48, repeats=3), checks=[CHECK])
    check, *timed = result.replies
    assert (result.outcome, "Paris" in check.text) == ("ok", True)
    assert {len(step.top) for step in check.steps} == {5}
    assert result.metrics["decode_tps@1"] == pytest.approx(median(x.decode_tps for x in timed))
    lasted = result.phases[-1].end - result.phases[-1].start
    for reply in timed:
        # A busy machine can delay tokens, but must never flatter their rate.
        own = reply.completion_tokens / reply.engine_decode_time
        assert reply.completion_tokens / lasted < reply.decode_tps <= 1.05 * own
    assert {reply.cached_tokens for reply in timed} == {0}
    assert "--cache-ram 0 --slot-prompt-similarity" in result.recipe.launch
    assert (result.facts["flash_attention"], result.facts["speculation"]) == ("on", "off")
    assert result.metrics["rss_peak"] > 100 << 20
    assert any(sample.decode_tps for sample in result.series)


def test_garbage_still_has_a_speed_for_the_report_to_void(run):
    result = run({"c": 512, "rope-freq-base": 10}, serve(max_tokens=16), checks=[CHECK])
    assert (result.outcome, "Paris" in result.replies[0].text) == ("ok", False)
    assert result.metrics["decode_tps@1"] > 0


def test_bench_runs_after_the_check_with_its_flags_translated(run):
    result = run({"fa": "on", "ctk": "q4_0", "ctv": "q4_0"}, BENCH, checks=[CHECK])
    assert result.outcome == "ok", result.cause
    assert all(result.metrics[name] > 0 for name in ("tg4", "pp8", "tg4@d8", "pp8@d8"))
    assert [phase.name for phase in result.phases] == ["load", "check", "bench"]
    assert "-fa 1" in result.recipe.requests[-1]


@pytest.mark.parametrize("probe", [serve(), BENCH], ids=["serve", "bench"])
def test_vulkan_with_no_device_is_not_as_asked(run, probe):
    result = run({"ngl": 99}, probe, backend="vulkan", env={"GGML_VK_VISIBLE_DEVICES": ""})
    assert (result.outcome, "on the CPU" in result.cause) == ("not_as_asked", True), result.cause


@pytest.mark.parametrize(
    ("args", "probe", "outcome", "cause"),
    [
        ({"draft-max": 2}, serve(), "crashed", "has removed the flag --draft-max"),
        ({"load-mode": "none"}, serve(), "crashed", "does not know the flag --load-mode"),
        ({"fa": "off", "ctv": "q4_0"}, BENCH, "crashed", "needs flash attention"),
        ({"c": 256}, serve(prompts=["word " * 400]), "skipped", "do not fit in the context"),
    ],
)
def test_real_failures_have_their_causes(run, args, probe, outcome, cause):
    result = run(args, probe)
    assert (result.outcome, cause in result.cause) == (outcome, True), result.cause
    assert result.evidence


def test_a_removed_flag_is_named_before_the_model_is_read(run, tmp_path):
    (tmp_path / "empty.gguf").touch()
    result = run({"draft-max": 2}, serve(), model="empty.gguf")
    assert "has removed the flag --draft-max: use --spec-draft-n-max" in result.cause
    assert not result.phases


def test_a_flag_that_llama_bench_lacks_is_named_before_anything_starts(run):
    result = run({"repack": True}, BENCH, checks=[CHECK])
    assert "llama-bench does not know the flag --repack" in result.cause
    assert not result.phases


def test_a_long_prompt_costs_only_its_own_probe_and_dead_variables_are_named(run):
    env = {"GGML_VK_DISABLE_F16": "1", "GGML_VK_NO_SUCH_SWITCH": "1", "GGML_SYCL_ENABLE_OPT": "0"}
    long = serve(name="long", prompts=["word " * 400])
    result = run({"c": 256}, serve(max_tokens=4), long, serve(name="after", max_tokens=4), env=env)
    assert result.outcome == "ok", result.cause
    assert {"decode_tps@1", "after.decode_tps@1"} <= set(result.metrics)
    assert re.search(r"prompt \(4\d\d tokens\).* \(256 tokens\)", result.facts["unfinished long"])
    assert result.facts["unread_variables"] == "GGML_SYCL_ENABLE_OPT, GGML_VK_NO_SUCH_SWITCH"
    assert "KV 5.62 MiB" in result.facts["buffers CPU"]


def test_the_recipe_repeats_the_trial_without_arcfleet(run, tmp_path):
    result, port = run({"c": 256, "cache-ram": 64}, checks=[CHECK]), str(free_port())
    assert "--cache-ram 0" not in result.recipe.launch
    (tmp_path / "models").symlink_to(real.model_file().parent)
    folder, _, rest = result.recipe.launch.partition("llama-server")
    assert not folder.startswith("/")
    launch = f"{real.llama_bin()}/llama-server{rest}".replace("8080", port)
    with Program(["/bin/sh", "-c", f"{launch} >log 2>&1"], env={}, confined=False, cwd=tmp_path):
        until(lambda: Endpoint(f"http://127.0.0.1:{port}/v1").get("/health")[0] == 200)
        request = ["/bin/sh", "-c", result.recipe.requests[0].replace("8080", port)]
        env = {"PATH": str(real.program("curl", "curl").parent)}
        answer = json_object(subprocess.run(request, env=env, capture_output=True).stdout)
    assert answer["choices"][0]["message"]["content"] == result.replies[0].text
