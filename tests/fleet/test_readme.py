"""The commands that run until they are stopped, as the README and the manual write them.

They listen on every address, so this runs where there is no address but loopback.
"""

import os
import shutil
import socket
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from arcfleet_proto.home import controller_dir
from arcfleet_proto.invites import Invite
from arcfleet_proto.local_controller import pages_address
from tests.simulation.fleet import SPED_UP, simulated_sources
from tests.simulation.rigs import Rig
from tests.support.commands import arcfleet, command_line
from tests.support.manual import ROOT, claim
from tests.support.processes import running
from tests.support.waiting import until
from tests.system.namespace import run_with_only_loopback

# tests/tools/test_compare.py runs `compare`, on real llama.cpp.
README = claim("README.md", but="arcfleet compare")
OPERATORS = claim("operating.md", "arcfleet serve")


@pytest.mark.slow
def test_the_readmes_commands_work(tmp_path):
    run_with_only_loopback(__name__, tmp_path)


@contextmanager
def in_the_background(words, env=None):
    with running(command_line(*words), env=os.environ | (env or {})) as process:
        yield
    assert process.returncode == 0


def follow_the_readme(folder, stack):
    run, serve, invite, join, agent, submit = README
    os.environ.update(simulated_sources(folder, stack)[1])
    rigs = {}
    for kind in ("b390", "b60", "b70"):
        rig = stack.enter_context(Rig(folder / kind, kind, kind, SPED_UP))
        home = folder / kind / "home"
        (home / "agent").mkdir(parents=True)
        shutil.copy(rig.policy, home / "agent")
        rigs[kind] = rig.env | {"ARCFLEET_HOME": str(home)}

    assert "ncmoe=99" in arcfleet(*run, env=rigs["b390"]).stdout
    stack.enter_context(in_the_background(serve))
    until(lambda: pages_address(controller_dir()), "the controller", 240)
    for env in rigs.values():
        word = arcfleet(*invite).stdout.split()[-1]
        arcfleet(*(word if each == "INVITE" else each for each in join), env=env)
        stack.enter_context(in_the_background(agent, env))
    assert "6 trials on 3 rigs" in arcfleet(*submit).stdout


def serve_as_an_operator():
    [serve] = OPERATORS
    with in_the_background(serve):
        until(lambda: pages_address(controller_dir()), "the controller", 240)
        assert Invite.parse(arcfleet("invite").stdout.split()[-1]).address == serve[-1]


def main(folder):
    # Invites hold the host's name.
    socket.sethostname("localhost")
    os.chdir(folder)
    for job in shutil.copytree(ROOT / "jobs", folder / "jobs").glob("*.yaml"):
        job.write_text(f"{job.read_text()}\nrounds: 1\n")
    with ExitStack() as stack:
        follow_the_readme(folder, stack)
    serve_as_an_operator()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
