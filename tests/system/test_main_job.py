"""The controller, two agents and the client as separate processes, on real llama.cpp."""

import os
import signal
from contextlib import ExitStack, suppress
from itertools import pairwise

import psutil
import pytest

from arcfleet_proto import local_controller
from tests.support.commands import arcfleet, arcfleet_json, command_line
from tests.support.http import fetch
from tests.support.processes import all_gone, running
from tests.support.real import cache_dir, llama_bin, model_file
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
JOB = """
name: main
rigs: [{name: one}, {name: two}]
engine: {type: llama.cpp, release: b9222}
model: local:smollm2-135m-q8_0.gguf
args: {c: 512, np: 1, t: 1, fa: on}
variants:
  sound: {}
  garbage: {args: {rope-freq-base: 10}}
measure: [{serve: {max_tokens: 24, repeats: 1}}]
rounds: 1
"""


def started(*words, home):
    env = os.environ | {"ARCFLEET_HOME": str(home), "ARCFLEET_CACHE": str(cache_dir())}
    return running(command_line(*words), env=env, start_new_session=True)


@pytest.fixture
def policy(tmp_path):
    llama_bin()
    (tmp_path / "job.yaml").write_text(JOB)
    (tmp_path / "policy.yaml").write_text(
        f"gpus: []\nmodel_dirs: [{model_file().parent}]\nkeep_free_ram: 256 MiB\n"
        "when: {while_busy: true, on_battery: true}\n"
    )
    return tmp_path / "policy.yaml"


def test_a_job_goes_from_a_submitter_over_two_rigs_to_a_report(tmp_path, policy):
    operator, submitter, job = tmp_path / "operator", tmp_path / "submitter", tmp_path / "job.yaml"
    with ExitStack() as stack:
        addresses = "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"
        controller = stack.enter_context(started("serve", *addresses, home=operator))
        pages = until(lambda: local_controller.pages_address(operator / "controller"), seconds=240)
        for name in ("one", "two"):
            invite = arcfleet("invite", "--name", name, home=operator).stdout.split()[-1]
            arcfleet("agent", "join", invite, home=tmp_path / name)
            stack.enter_context(started("agent", "run", "--policy", policy, home=tmp_path / name))
        used = arcfleet("agent", "join", invite, home=tmp_path / "three", status=3)
        assert "already been used" in used.stderr
        invite = arcfleet("invite", "--role", "submitter", home=operator).stdout.split()[-1]
        arcfleet("login", invite, home=submitter)

        def ask(*words, **options):
            return arcfleet_json(*words, home=submitter, **options)

        until(lambda: [rig["state"] for rig in ask("rigs")] == ["idle", "idle"])
        assert [(rig["name"], rig["gpus"]) for rig in ask("rigs")] == [("one", []), ("two", [])]
        assert ask("submit", job, "--dry-run")["job"]["trials_left"] == 4
        report = ask("submit", job, "--wait", status=1)
        check_report(report)
        job_id = report["job"]["id"]
        assert ask("report", job_id) == report
        assert [(row["id"], row["state"]) for row in ask("jobs")] == [(job_id, "done")]
        assert ask("status", job_id)["job"]["outcomes"] == {"ok": 2, "wrong_output": 2}
        assert "model loaded" in arcfleet("logs", job_id, home=submitter).stdout
        assert "b9222" in arcfleet("report", job_id, "--repro", home=submitter).stdout
        assert ask("diff", "one", "two")["kind"] == "rigs"

        job.write_text(JOB.replace("rounds: 1", "rounds: 50").replace("24", "256"))
        again = ask("submit", job)["job"]["id"]
        live = ("arcfleet_rig_decode_tokens_per_second{", "arcfleet_rig_memory_available_bytes{")
        until(
            lambda: all(name in fetch(f"{pages}/metrics").text for name in live),
            "live memory and throughput",
        )
        assert ask("cancel", again)["job"]["state"] == "cancelled"
        # A parent that dies signals once for each of its threads.
        for _ in range(200):
            controller.terminate()
        assert controller.wait(60) == 0
        assert "cannot reach the controller" in arcfleet("jobs", home=submitter, status=3).stderr


def check_report(report):
    assert (report["schema"], report["job"]["state"], report["simulated"]) == (1, "done", False)
    results = {(row["rig"], row["variant"]): row for row in report["results"]}
    for rig in ("one", "two"):
        sound, garbage = results[rig, "sound"], results[rig, "garbage"]
        assert (sound["outcomes"], sound["check"]) == ({"ok": 1}, "passed")
        assert sound["metrics"]["decode_tps@1"]["median"] > 0
        assert sound["metrics"]["rss_peak"]["median"] > model_file().stat().st_size / 2
        assert (garbage["outcomes"], garbage["check"]) == ({"wrong_output": 1}, "failed")
        assert "decode_tps@1" not in garbage["metrics"] and garbage["failures"][0]["evidence"]
    assert results["one", "sound"]["hashes"] == results["two", "sound"]["hashes"] != {}
    assert [row["verdict"] for row in report["comparisons"] if row["deciding"]] == ["invalid"] * 2
    # The two agents share this machine, so their trials must not have overlapped.
    spans = sorted((row["started_at"], row["duration"]) for row in report["trials"])
    assert all(start + length <= later + 0.1 for (start, length), (later, _) in pairwise(spans))


def test_ctrl_c_leaves_no_process_behind(tmp_path, policy):
    (tmp_path / "job.yaml").write_text(JOB.replace("rigs: [{name: one}, {name: two}]", ""))
    with started("run", tmp_path / "job.yaml", "--policy", policy, home=tmp_path / "home") as run:

        def family_with_an_engine():
            family = psutil.Process(run.pid).children(recursive=True)
            with suppress(psutil.Error):
                return any(each.name() == "llama-server" for each in family) and family

        family = until(family_with_an_engine, "the engine", 300)
        os.killpg(run.pid, signal.SIGINT)
        assert run.wait(120) == 130
    until(lambda: all_gone(family), "every process to end")
