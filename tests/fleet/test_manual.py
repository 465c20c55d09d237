"""The manual's commands, run in order on a real controller. A stand-in takes the engine's place."""

import shutil
import subprocess
import sys

import pytest

from arcfleet.local import LocalFleet
from tests.simulation.machine import dual_b60
from tests.simulation.rigs import cpu_rig
from tests.support.commands import arcfleet
from tests.support.manual import ROOT, claim, examples

# These run until they are stopped, so test_readme.py has them. `compare` needs a real engine.
ELSEWHERE = ("arcfleet serve", "arcfleet agent run", "arcfleet compare")
PAGES = "first-job reports judging jobs hardware volunteering upgrading operating"
COMMANDS = {page: claim(f"{page}.md", but=ELSEWHERE) for page in PAGES.split()}
JOB = """
name: flash
engine: {local: stand-in}
model: local:stand-in.gguf
variants: {plain: {args: {fa: off}}, flash: {args: {fa: on}}}
measure: [{serve: {max_tokens: 32, repeats: 1}}]
rounds: 2
"""


@pytest.mark.slow
def test_the_manuals_commands_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "jobs", "jobs")
    (tmp_path / "flash.yaml").write_text(JOB)
    (tmp_path / "replies.jsonl").write_text('{"prompt": "Say hello.", "text": "Hello there."}\n')
    # No test may reach the real service manager, or the user's own units.
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "systemctl").symlink_to(shutil.which("true"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    volunteer = dual_b60(tmp_path / "volunteer")
    with (
        cpu_rig(tmp_path / "one", "b60-desk") as one,
        cpu_rig(tmp_path / "two", "b70-desk") as two,
        LocalFleet(tmp_path / "operator") as fleet,
    ):
        for rig in (one, two):
            fleet.add_rig(rig.name, rig.policy, rig.env)

        def filled_in(words):
            role = "rig" if words[0] == "agent" else "submitter"
            blanks = {
                "7": lambda: "1",
                "9": lambda: "2",
                "10": lambda: "1",
                "nightly": lambda: "flash",
                "INVITE": lambda: fleet.client.invite(role=role).invite,
                "TRIAL": lambda: fleet.client.report("1")["trials"][0]["id"],
            }
            return [blanks[word]() if word in blanks else word for word in words]

        for page, commands in COMMANDS.items():
            home = fleet.home if page in ("operating", "upgrading") else tmp_path / "home"
            # The page's other commands need the job that this one deletes.
            for words in sorted(commands, key=lambda words: words[0] == "delete"):
                if words == ["agent", "status"] and page == "upgrading":
                    arcfleet(*words, home=fleet.rig_home(one.name), env=one.env)
                elif words == ["agent", "results", "7"]:
                    # This volunteer has had no part in any job.
                    arcfleet(*words, env=volunteer.env(), status=2)
                elif words[0] == "run":
                    arcfleet(*words, "--policy", one.policy, env=one.env)
                elif words[0] == "restore":
                    arcfleet(*words, home=tmp_path / f"restored-{page}")
                elif words[0] == "agent":
                    arcfleet(*filled_in(words), env=volunteer.env())
                else:
                    arcfleet(*filled_in(words), home=home)
            if page == "first-job":
                program = [sys.executable, "-c", *examples(f"{page}.md", "python")]
                assert "decode_tps@1" in subprocess.check_output(program, text=True)
    assert all("flash" in (tmp_path / f"flash.{end}").read_text() for end in ("html", "md"))
