"""One person's commands on a simulated B70, with no server running between them."""

import os
import shlex
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import PIPE

import pytest

import arcfleet_agent
from arcfleet_agent.engines.endpoint import free_port
from arcfleet_agent.policy.file import read_policy
from tests.simulation.fleet import SPED_UP, simulated_sources
from tests.simulation.rigs import OWN_ENGINE, OWN_MODEL, Rig
from tests.support.commands import arcfleet, arcfleet_json, command_line
from tests.support.http import fetch
from tests.support.manual import claim
from tests.support.processes import running
from tests.support.waiting import until

pytestmark = pytest.mark.slow
TUNINGS = claim("tuning.md", "arcfleet tune")
OWN_BUILD = claim("compare.md", "arcfleet compare GGML_")
SERVERS = claim("compare.md", "arcfleet compare http")


@pytest.fixture
def desk(tmp_path):
    """The owner's own line, and the environment of their machine."""
    with Rig(tmp_path / "rig", "desk", "b70", SPED_UP) as rig:
        policy = read_policy(rig.policy)
        program = policy.engines[OWN_ENGINE].path / "llama-server"
        yield f"{program} -m {policy.model_dirs[0] / OWN_MODEL} -ngl 99 -c 4096", rig.env


@pytest.fixture
def manuals_desk(desk, tmp_path, monkeypatch):
    """The environment of that machine, with its program and model where the manual has them."""
    line, env = desk
    program, _, model, *_ = map(Path, line.split())
    monkeypatch.chdir(tmp_path)
    Path("qwen.gguf").symlink_to(model)
    Path("sycl").mkdir()
    Path("sycl/bin").symlink_to(program.parent)
    return env | {"HOME": str(tmp_path), "PATH": f"{program.parent}:{env['PATH']}"}


def test_a_comparison_is_kept_extended_and_run_again(desk):
    line, env = desk
    done = arcfleet("compare", f"{line} -nkvo", line, "--rounds", "2", env=env)
    assert done.stdout.splitlines()[-1] == line
    arcfleet("extend", "1", "--rounds", "1", env=env)
    arcfleet("rerun", "compare", env=env)
    listed = arcfleet_json("jobs", env=env)
    assert [(job["id"], job["outcomes"]) for job in listed] == [("2", {"ok": 4}), ("1", {"ok": 6})]
    # The first command's compiled kernels and marks of a start have outlived it.
    again = arcfleet_json("report", "2", env=env)["results"]
    assert {each["facts"]["start"] for each in again} == {"warm"}


def test_an_own_build_is_compared_on_a_model_from_the_hub(manuals_desk, tmp_path):
    [words] = OWN_BUILD
    words = [word.replace("ORG/REPO", "unsloth/Qwen3-4B-GGUF") for word in words]
    with ExitStack() as stack:
        env = simulated_sources(tmp_path, stack)[1] | manuals_desk
        results = arcfleet_json(*words, "--rounds", "1", env=env)["results"]
    assert [(each["variant"], each["check"]) for each in results] == [
        ("ub=512", "passed"),
        ("ub=2048", "passed"),
    ]
    assert "kld" in results[1]["metrics"]


def test_two_running_servers_are_compared(desk):
    line, env = desk
    [(command, *addresses)] = SERVERS

    def start(address, stack):
        port = free_port()
        stack.enter_context(running([*line.split(), "--port", str(port)], env=os.environ | env))
        address = f"{address.rpartition(':')[0]}:{port}"

        def answers():
            with suppress(OSError):
                return fetch(f"{address}/health").status == 200

        until(answers, "the server")
        return address

    with ExitStack() as stack:
        addresses = [start(address, stack) for address in addresses]
        results = arcfleet_json(command, *addresses, "--rounds", "1", env=env)["results"]
    assert [each["outcomes"] for each in results] == [{"ok": 1}] * 2


def test_tuning_ends_with_the_owners_line_mended(manuals_desk):
    (command, line, *options), _ = TUNINGS
    search = "--vary", "nkvo=true,false", "--keep", "ngl,ub,fa,ctk,t,spec-type"
    done = arcfleet(command, f"{line} -nkvo", *options, *search, env=manuals_desk)
    assert shlex.split(done.stdout.splitlines()[-1]) == shlex.split(line)


def test_tuning_with_no_time_keeps_the_owners_line(manuals_desk):
    _, words = TUNINGS
    [found] = arcfleet_json(*words, "--budget", "1s", env=manuals_desk)["tunings"]
    assert found["out_of_time"] and not found["changes"]


def test_an_upgrade_under_a_job_ends_it_with_the_reason_and_the_report_so_far(desk, tmp_path):
    line, env = desk
    installed = tmp_path / "site/arcfleet_agent"
    shutil.copytree(Path(arcfleet_agent.__file__).parent, installed)
    env = os.environ | env | {"PYTHONPATH": f"{installed.parent}:{env['PYTHONPATH']}"}
    command = command_line("compare", line, "--rounds", "1000")
    with running(command, env=env, stdout=PIPE, stderr=PIPE, text=True) as process:
        assert any(" trials" in said and " 0 of " not in said for said in process.stderr)
        (installed / "new_in_this_release.py").write_text("NEW = True\n")
        report, said = process.communicate()
    assert process.returncode == 3
    assert "Kept as job 1" in said and "was upgraded" in said.splitlines()[-1]
    assert "tok/s" in report
