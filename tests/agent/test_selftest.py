"""`arcfleet agent selftest`, on simulated cards."""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest

from arcfleet.selftest.steps import steps
from tests.simulation.driver import Conditions
from tests.simulation.rigs import OWN_MODEL, Rig

RECORDS = sorted((Path(__file__).parents[1] / "samples/hardware/captures").glob("selftest-*.json"))
# As on a volunteer's machine, where the controller's dependencies are not installed.
BASE_INSTALL = (
    "import sys; sys.modules.update(dict.fromkeys(['ray', 'scipy', 'sqlalchemy', 'jinja2']));"
    "from arcfleet.main import main; main()"
)


def selftest(folder, env, *options):
    done = subprocess.run(
        [sys.executable, "-c", BASE_INSTALL, "agent", "selftest", *map(str, options)],
        env=os.environ | env,
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr, done.stderr
    print(done.stdout, done.stderr)
    return done


def simulated(folder, kind, *options, **conditions):
    with Rig(folder / "rig", kind, kind, Conditions(100, 100, **conditions)) as rig:
        options = ("--policy", rig.policy, "--model", f"local:{OWN_MODEL}", *options)
        done = selftest(folder, rig.env | {"HOME": str(folder)}, *options)
    return done, json.loads((folder / "arcfleet-selftest.json").read_text())


def statuses(record, ending):
    return {s["name"]: s["status"] for s in record["steps"] if s["subject"].endswith(ending)}


@pytest.mark.slow
def test_each_card_is_proved_with_each_backend(tmp_path):
    done, record = simulated(tmp_path, "b60")
    assert done.returncode == 0
    assert len(record["offered"]) == 2
    for address in record["offered"]:
        assert statuses(record, address) == {"found": "ok"}
        for backend in ("sycl", "vulkan"):
            found = statuses(record, f"{address}, {backend}")
            for name in ("used", "text", "memory", "clock", "temperature", "memory back"):
                assert found[name] == "ok", name
    assert "Arc Pro B60" in done.stdout and "in line with the CPU's" in done.stdout
    assert all(trial["under_load"]["files"] for trial in record["trials"][1:])
    assert str(tmp_path) not in json.dumps(record)
    assert [asdict(step) for step in steps(record)] == record["steps"]


@pytest.mark.slow
def test_an_engine_that_falls_back_to_the_cpu_fails(tmp_path):
    done, record = simulated(tmp_path, "b70", "--backend", "Vulkan", fault="no_device")
    assert done.returncode == 1
    assert statuses(record, "vulkan")["used"] == "failed"
    assert not statuses(record, "sycl")


def test_a_bad_destination_is_refused_before_any_work(command, tmp_path):
    done = command("selftest", "--save", tmp_path / "absent/record.json", status=2)
    assert "there is no folder" in done.output


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.stem)
def test_saved_records_read_as_they_did(path):
    record = json.loads(path.read_text())
    found = [(step.subject, step.name, step.status) for step in steps(record)]
    assert found == [(step["subject"], step["name"], step["status"]) for step in record["steps"]]


def test_garbage_lost_readings_and_a_leak_are_each_named():
    record = json.loads(next(path for path in RECORDS if "simulated" in path.name).read_text())
    result = record["trials"][1]["result"]
    for reply in result["replies"]:
        reply["text"] = "G" * 80
        reply.pop("steps", None)
    for sample in result["series"]:
        for card in sample["cards"]:
            card.pop("temperature", None)
    result["rigFault"] = "4 GiB of video memory had not come back"
    record["steps"] = [asdict(step) for step in steps(record)]
    found = statuses(record, record["trials"][1]["backend"])
    assert (found["text"], found["temperature"], found["memory back"]) == (
        "failed",
        "note",
        "failed",
    )
