"""The README's first command, on real llama.cpp."""

import json
import os
import shlex
import signal
import subprocess
import urllib.request
from contextlib import suppress

import pytest

from arcfleet_agent.engines.endpoint import free_port
from tests.support import real
from tests.support.commands import arcfleet, arcfleet_json, command_line
from tests.support.manual import claim
from tests.support.processes import running
from tests.support.waiting import until

FIRST_COMMAND = claim("README.md", "arcfleet compare")


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    (tmp_path / "qwen.gguf").symlink_to(real.model_file())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(real.llama_bin()), prepend=":")
    monkeypatch.setenv("ARCFLEET_CACHE", str(real.cache_dir()))


def test_it_ends_with_a_line_that_runs_as_printed():
    [words] = FIRST_COMMAND
    # Beside other tests, threads that wait for each other are many times slower than one.
    done = arcfleet(*words, "--rounds", "1", "--prompt-tokens", "64", "--vary", "t=1")
    winner = done.stdout.splitlines()[-1]
    assert winner in [f"{line} -t 1" for line in words[1:]]
    assert "download" not in done.stderr
    report = arcfleet_json("report", "1")
    assert [(r["variant"], r["check"]) for r in report["results"]] == [
        ("fa=off", "passed"),
        ("fa=on", "passed"),
    ]
    assert all({"decode_tps@1", "prefill_tps@1"} <= r["metrics"].keys() for r in report["results"])

    port = free_port()

    def answers():
        with suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200

    with running(shlex.split(winner), env=os.environ | {"LLAMA_ARG_PORT": str(port)}):
        until(answers, "the winner's server")


def test_a_dropped_connection_keeps_and_saves_the_report_so_far(tmp_path):
    line = "llama-server -m qwen.gguf -c 512 -t 1"
    options = ("--rounds", "50", "--prompt-tokens", "0", "--save", "so-far.json")
    # Under nohup the command would rightly go on.
    command = ["env", "--default-signal=HUP", *command_line("compare", line, *options)]
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert any("1 of 50 trials" in said for said in process.stderr)
        process.stdout.close()
        process.stderr.close()
        process.send_signal(signal.SIGHUP)
        assert process.wait(120) == 130
    saved = json.loads((tmp_path / "so-far.json").read_text())
    assert (saved["job"]["state"], saved["trials"][0]["outcome"]) == ("cancelled", "ok")
    assert arcfleet_json("report", "1") == saved
