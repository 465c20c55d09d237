"""The manual's steps for adding a probe, taken in a copy of the source."""

import re
import shutil

import pytest

from tests.simulation.rigs import cpu_rig
from tests.support.commands import arcfleet, arcfleet_json
from tests.support.manual import ROOT, examples

JOB = """
name: toy
engine: {local: stand-in}
model: local:stand-in.gguf
measure: [{greeting: {name: short, max_tokens: %d}}]
rounds: 1
"""
# Each registry, and the line that it gains.
LINES = {
    "proto/arcfleet_proto/probes/__init__.py": '"greeting": greeting.KIND,',
    "agent/arcfleet_agent/probes/choose.py": '"greeting": "greeting",',
}


@pytest.fixture
def python_path(tmp_path):
    for top in ("proto", "agent", "jobs"):
        shutil.copytree(ROOT / top, tmp_path / top)
    blocks = (re.match(r"# (\S+/greeting.py)\n", text) for text in examples("engines.md", "python"))
    description, code = filter(None, blocks)
    for block in (description, code):
        (tmp_path / block[1]).write_text(block.string)
    for name, line in LINES.items():
        assert line in (ROOT / "docs" / "engines.md").read_text()
        text = (tmp_path / name).read_text().replace("import bench,", "import bench, greeting,")
        (tmp_path / name).write_text(text.replace("\n}\n", f"\n    {line}\n}}\n"))
    return f"{tmp_path / 'proto'}:{tmp_path / 'agent'}"


@pytest.mark.slow
def test_two_files_and_two_registry_lines_add_a_probe(tmp_path, python_path):
    job = tmp_path / "job.yaml"
    job.write_text(JOB % 65)
    assert "unknown key 'greeting'" in arcfleet("validate", job, status=2).stderr
    refusal = arcfleet("validate", job, env={"PYTHONPATH": python_path}, status=2).stderr
    assert "line 5: measure.greeting.max_tokens: it must be less than or equal to 64" in refusal

    job.write_text(JOB % 3)
    with cpu_rig(tmp_path / "rig") as rig:
        env = rig.env | {"PYTHONPATH": f"{python_path}:{rig.env['PYTHONPATH']}"}
        (result,) = arcfleet_json("run", job, "--policy", rig.policy, env=env)["results"]
    assert (result["outcomes"], result["check"]) == ({"ok": 1}, "passed")
    measured = result["metrics"]["short.greeting_tokens"]
    assert (measured["median"], measured["unit"]) == (3, "tokens")
