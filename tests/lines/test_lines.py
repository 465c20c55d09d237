"""From the lines that a user types to a job and a policy, and back to a line."""

import shlex
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from arcfleet.lines.job import as_measured
from arcfleet.lines.parsing import parse_line
from arcfleet.main import main
from arcfleet_agent.policy.enforce import check
from arcfleet_agent.policy.file import read_policy
from arcfleet_controller.spec.plan import read_plan
from arcfleet_proto import flags
from arcfleet_proto.v1.trial_pb2 import Config, Flag, TrialSpec
from tests.simulation.machine import dual_b60

HELP = Path(__file__).parents[1] / "samples/flags/llama-server-b9222.txt"


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    """A user's folder with a model, and a SYCL build that only knows its help."""
    (tmp_path / "bin").mkdir()
    for name in ("llama-server", "vllm"):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n/bin/cat {HELP}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    for name in ("qwen.gguf", "chat.jinja", "bin/libggml-sycl.so", "bin/libggml-cpu.so"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("ARCFLEET_SYSROOT", str(dual_b60(tmp_path / "machine").root))


def compare(*words, status=0, command="compare"):
    done = CliRunner().invoke(main, [command, *words, "--print-job", "out"], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def planned(*words, command="compare"):
    """The plan and the policy, once the policy has allowed every variant."""
    done = compare(*words, command=command)
    assert done.stdout == Path("out/job.yaml").read_text()
    plan, policy = read_plan(done.stdout, "job.yaml"), read_policy(Path("out/policy.yaml"))
    for variant in plan.variants:
        config = variant.configs[0]
        if not config.model.repo and config.engine.local:
            check(TrialSpec(id="t", config=config, probes=plan.probes, timeout=60), policy)
    return plan, policy


def names(plan):
    return [variant.name for variant in plan.variants]


def test_variants_are_named_by_what_differs_and_both_speeds_decide():
    plan, policy = planned(
        "llama-server -m qwen.gguf -ngl 99 -fa off --port 8080 --host 0.0.0.0",
        "llama-server --model ~/qwen.gguf \\\r\n  --n-gpu-layers=99 -fa on",
    )
    assert names(plan) == ["fa=off", "fa=on"]
    assert flags.argv(plan.variants[0].configs[0]) == ["-ngl", "99", "-fa", "off"]
    assert plan.deciding == ["decode_tps@1", "prefill_tps@1"]
    assert plan.selectors[0].gpus == 2
    assert [own.backend for own in policy.engines.values()] == ["sycl"]


def test_vary_crosses_flags_and_variables_of_a_hub_model():
    line = "GGML_SYCL_ENABLE_GRAPH=1 ~/bin/llama-server -hf org/repo --mlock"
    plan, policy = planned(
        line, "--vary", "ub=512,2048", "--vary", "mlock=true,false", "--quality", "--rounds", "2"
    )
    assert names(plan) == ["mlock ub=512", "ub=512", "mlock ub=2048", "ub=2048"]
    config = plan.variants[0].configs[0]
    assert (config.model.written, dict(config.env)) == (
        "hf://org/repo:Q4_K_M",
        {"GGML_SYCL_ENABLE_GRAPH": "1"},
    )
    assert (policy.allow.models, policy.allow.args) == (("org/repo",), ("mlock",))
    assert (len(plan.probes), plan.rounds) == (2, 2)


def test_the_users_own_files_and_libraries_reach_the_engine(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/opt/it's here")
    monkeypatch.setenv("HF_TOKEN", "hf_private")
    (tmp_path / "other").mkdir()
    (tmp_path / "blob").touch()
    (tmp_path / "other/qwen.gguf").symlink_to("../blob")
    plan, policy = planned(
        "llama-server -m qwen.gguf --chat-template-file chat.jinja -ot a=CPU -ot b=CPU",
        "llama-server -m other/qwen.gguf",
    )
    first, second = (variant.configs[0] for variant in plan.variants)
    assert (first.model.local, second.model.local) == ("qwen.gguf", "other/qwen.gguf")
    assert flags.value(first, "chat-template-file") == str(tmp_path / "chat.jinja")
    assert flags.value(first, "ot") == "a=CPU,b=CPU"
    script = policy.toolchains["sycl"].read_text()
    assert "LD_LIBRARY_PATH=/opt/it's here" in shlex.split(script) and "hf_private" not in script


def test_settings_that_the_shell_exports_are_measured_or_named(monkeypatch):
    exported = {"GGML_SYCL_DISABLE_OPT": "1", "ZES_ENABLE_SYSMAN": "1", "LLAMA_ARG_THREADS": "4"}
    for name, value in exported.items():
        monkeypatch.setenv(name, value)
    done = compare("llama-server -m qwen.gguf", "GGML_SYCL_DISABLE_OPT=0 llama-server -m qwen.gguf")
    first, second = (each.configs[0].env for each in read_plan(done.stdout, "job.yaml").variants)
    assert (first["GGML_SYCL_DISABLE_OPT"], second["GGML_SYCL_DISABLE_OPT"]) == ("1", "0")
    assert first["ZES_ENABLE_SYSMAN"] == second["ZES_ENABLE_SYSMAN"] == "1"
    assert "LLAMA_ARG_THREADS" not in first and "Set aside: LLAMA_ARG_THREADS" in done.stderr


def test_false_leaves_a_variable_out():
    plan, _ = planned("llama-server -m qwen.gguf", "--vary", "GGML_VK_DISABLE_F16=false,1")
    values = [each.configs[0].env.get("GGML_VK_DISABLE_F16") for each in plan.variants]
    assert (names(plan), values) == (["base", "GGML_VK_DISABLE_F16=1"], [None, "1"])


def test_a_build_that_cannot_offload_is_named(tmp_path):
    (tmp_path / "bin/libggml-sycl.so").unlink()
    assert "built for the CPU alone" in compare("llama-server -m qwen.gguf -ngl 99").stderr


def test_offloading_with_no_card_is_said_to_do_nothing():
    assert "have no effect" in compare("llama-server -m qwen.gguf -ngl 99", "--gpus", "0").stderr


def test_a_vllm_line_keeps_its_json_and_its_lists():
    config = '{"method": "mtp", "num_speculative_tokens": 2}'
    line = f"vllm serve Qwen/Qwen3-8B --speculative-config '{config}' --cudagraph-capture-sizes 1 2"
    plan, _ = planned(line, "--vary", "enforce-eager=false,true")
    assert names(plan) == ["base", "enforce-eager"]
    assert flags.argv(plan.variants[0].configs[0]) == shlex.split(line)[3:]
    assert plan.variants[0].configs[0].model.repo == "Qwen/Qwen3-8B"


def test_with_no_program_on_the_path_the_newest_release_is_fetched(monkeypatch):
    monkeypatch.setenv("PATH", "")
    plan, _ = planned("llama-server -m qwen.gguf -c 512", "--streams", "1,2")
    engine = plan.variants[0].configs[0].engine
    assert (engine.release, engine.backend) == ("latest", "vulkan")
    assert plan.probes[0].serve.prompt_tokens == 64


def test_running_servers_are_named_by_their_addresses():
    class Models(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/v1/models" else 404)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Models) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        plan, policy = planned(f"http://{address}", "llama-server -m qwen.gguf")
        server.shutdown()
    assert names(plan) == [address, "llama-server qwen"]
    assert policy.engines["server"].url == f"http://{address}/v1"
    assert "no server lists its models" in compare(f"http://{address}", status=2).output


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("llama-server -m qwen.gguf | tee log", "a pipe"),
        ('llama-server -m "$(ls *.gguf)"', "command substitution"),
        ("llama-server -m $MODEL", "a shell variable"),
        ("llama-server -m qwen.gguf 2>log", "a redirection"),
        ("cd build && llama-server -m qwen.gguf", "a second command"),
        ("llama-server -m 'qwen.gguf", "no closing quotation"),
        ("llama-server -m Qwen.gguf", "did you mean qwen.gguf?"),
        ("llama-server -m qwen.gguf --flash-atn on", "did you mean flash-attn?"),
        ("llama-server -m qwen.gguf --mmproj none.gguf", "there is no file none.gguf"),
        ("llama-server -m qwen.gguf stray", "'stray' belongs to no flag"),
        ("llama-server -ngl 99", "names no model"),
        ("./build/llama-server -m qwen.gguf", "there is no program ./build/llama-server"),
        ("llama-cli -m qwen.gguf", "`llama-server` or `vllm serve`"),
        ("vllm serve Qwen/Qwen3-8B --max-model-lne 8k", "did you mean max-model-len?"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(line, said):
    output = compare("llama-server -m qwen.gguf", line, status=2).output
    assert output.startswith("arcfleet: line 2: ") and said in output
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--vary", "ubatch-sze=256"], "--vary: llama-server has no flag --ubatch-sze; did you"),
        (["--keep", "t,cache-typ-k"], "--keep: llama-server has no flag --cache-typ-k; did you"),
        (["--vary", "GGML_SYCL_DISABLE_OPT=0,1"], "only flags are tuned"),
        (["--budget", "10"], "needs a unit"),
        (["llama-server", "-m", "qwen.gguf"], 'in quotes, as in: arcfleet tune "llama-server ..."'),
    ],
)
def test_a_mistake_in_what_to_tune_is_named_before_anything_starts(words, said):
    assert said in compare("llama-server -m qwen.gguf", *words, status=2, command="tune").output


def test_the_policy_allows_what_the_user_asks_to_tune():
    _, policy = planned("llama-server -m qwen.gguf", "--vary", "mlock=true", command="tune")
    assert policy.allow.args == ("mlock",)


def test_a_value_that_the_engine_would_misread_gets_a_note():
    done = compare("llama-server -m qwen.gguf", "--vary", "GGML_VK_DISABLE_F16=0,1")
    assert "takes GGML_VK_DISABLE_F16=0 as on; to leave it unset, write `false`" in done.stderr


def test_print_job_overwrites_nothing():
    compare("llama-server -m qwen.gguf")
    assert "exists; name another folder" in compare("llama-server -m qwen.gguf", status=2).output


def test_the_winner_keeps_the_users_own_form():
    line = parse_line("A=1 ~/bin/llama-server -m ~/qwen.gguf --port 80 --ubatch-size 512 --mlock")
    config = Config(args=[Flag(name="ub", value="2048"), Flag(name="fa", value="on")])
    assert str(as_measured(line, config)) == (
        "A=1 ~/bin/llama-server -m ~/qwen.gguf --port 80 --ubatch-size 2048 -fa on"
    )


@given(st.text(st.sampled_from("a $`|&;<>'\"\\(){}*é"), min_size=1))
def test_a_quoted_value_is_only_text(value):
    line = parse_line(f"llama-server -m qwen.gguf --reverse-prompt {shlex.quote(value)}")
    assert line.value("reverse-prompt") == value
    assert shlex.split(str(line))[-1] == value
