"""`make simulate`, as a newcomer uses it."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import psutil
import pytest

from tests.support.http import fetch
from tests.support.manual import claim
from tests.support.processes import all_gone
from tests.support.waiting import until

pytestmark = pytest.mark.slow
DOCUMENTED = claim("simulation.md", ".venv/bin/python")


def absence(address):
    return json.loads(fetch(address).text)["rig"]["absence"]


def test_it_says_how_to_reach_the_fleet_outlives_an_agent_and_leaves_nothing_behind():
    [words] = DOCUMENTED
    argv, root = [sys.executable, *words], Path(__file__).parents[2]
    with subprocess.Popen(argv, cwd=root, stdout=subprocess.PIPE, text=True) as simulation:
        try:
            welcome = "".join(takewhile(lambda line: "Ctrl-C" not in line, simulation.stdout))
            home = re.search(r"export ARCFLEET_HOME=(.+)", welcome)[1]
            command = re.search(r"(\S+) rigs\n", welcome)[1]
            env = os.environ | {"ARCFLEET_HOME": home}
            rigs = subprocess.check_output([command, "rigs", "--format", "json"], env=env)
            os.kill(int(re.search(r"sim-b60: process (\d+)", welcome)[1]), signal.SIGTERM)
            again = next(line for line in simulation.stdout if "arcfleet_agent" in line)
            address = re.search(r"http://\S+", welcome)[0] + "/api/rigs/sim-b60"
            assert until(lambda: absence(address)) == "stopped"
            with subprocess.Popen(shlex.split(again)) as agent:
                until(lambda: not absence(address))
                agent.terminate()
            started = psutil.Process(simulation.pid).children(recursive=True)
        finally:
            simulation.send_signal(signal.SIGINT)
    assert simulation.returncode == 0
    assert "http://127.0.0.1:" in welcome
    assert {rig["name"] for rig in json.loads(rigs)} == {
        "sim-b60",
        "sim-b70",
        "sim-b70-2",
        "sim-b70-3",
    }
    assert not Path(home).parent.exists()
    assert all_gone(psutil.wait_procs(started, 30)[1])
