"""One person's commands on a simulated B70, with no server running between them."""

import os
import shlex
import shutil
from pathlib import Path
from subprocess import PIPE

import pytest

import arcfleet_agent
from arcfleet_agent.policy.file import read_policy
from tests.simulation.fleet import SPED_UP
from tests.simulation.rigs import OWN_ENGINE, OWN_MODEL, Rig
from tests.support.commands import arcfleet, arcfleet_json, command_line
from tests.support.processes import running

pytestmark = pytest.mark.slow


@pytest.fixture
def desk(tmp_path):
    """The owner's own line, and the environment of their machine."""
    with Rig(tmp_path / "rig", "desk", "b70", SPED_UP) as rig:
        policy = read_policy(rig.policy)
        program = policy.engines[OWN_ENGINE].path / "llama-server"
        yield f"{program} -m {policy.model_dirs[0] / OWN_MODEL} -ngl 99 -c 4096", rig.env


def test_a_comparison_is_kept_extended_and_run_again(desk):
    line, env = desk
    done = arcfleet("compare", f"{line} -nkvo", line, "--rounds", "2", env=env)
    assert done.stdout.splitlines()[-1] == line
    arcfleet("extend", "1", "--rounds", "1", env=env)
    arcfleet("rerun", "compare", env=env)
    listed = arcfleet_json("jobs", env=env)
    assert [(job["id"], job["outcomes"]) for job in listed] == [("2", {"ok": 4}), ("1", {"ok": 6})]


def test_tuning_ends_with_the_owners_line_mended(desk):
    line, env = desk
    kept = "ngl,ub,fa,ctk,t,spec-type"
    done = arcfleet("tune", f"{line} -nkvo", "--vary", "nkvo=true,false", "--keep", kept, env=env)
    assert shlex.split(done.stdout.splitlines()[-1]) == shlex.split(line)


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
