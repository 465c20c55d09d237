"""A short run of `python -m benchmarks.faults`, and proof that its audit sees damage."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from arcfleet_agent.supervisor.spool import Spool
from arcfleet_proto.v1.trial_pb2 import TrialResult
from benchmarks.faults import audit


@pytest.mark.slow
def test_a_fault_of_each_kind_loses_doubles_and_leaves_nothing():
    command = [sys.executable, "-m", "benchmarks.faults", "--faults=10", "--rigs=2"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("lost: none\ndoubled: none\nleft running: none\n")
    assert "ended as ok" in done.stdout and ": 0\n" not in done.stdout


def test_the_audit_finds_each_kind_of_damage(tmp_path):
    def result(trial, outcome="ok"):
        return TrialResult(trial_id=trial, outcome=outcome)

    spool = Spool(tmp_path)
    for trial in ("sound", "dropped", "changed", "twice", "twice"):
        asyncio.run(spool.add(result(trial)))
    asyncio.run(spool.note_launch(result("silent"), "boot"))
    stored = [result("sound"), result("twice"), result("changed", "lost"), result("unsent", "lost")]
    damage = audit.Damage()
    audit.check_trials(tmp_path.iterdir(), {each.trial_id: each for each in stored}, damage)
    assert [line.split()[0] for line in damage.lost] == ["changed", "dropped", "silent", "unsent"]
    assert [line.split()[0] for line in damage.doubled] == ["twice"]
