"""`arcfleet track` and `arcfleet targets`, on a real controller with a scripted rig."""

import json
import re
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from arcfleet import Client, Refused
from arcfleet.main import main
from arcfleet_proto.connection import enrol
from arcfleet_proto.invites import Invite
from tests.support.http import fetch
from tests.support.manual import claim, examples
from tests.support.target import SECRET, mock_target
from tests.support.waiting import until
from tests.system.in_process import controller_in_process
from tests.tracking.scripted import SPEED, ScriptedRig, Upstream, track_text
from tests.web.scraping import scrape, values

pytestmark = pytest.mark.slow
DOCUMENTED = claim("tracking.md")


@pytest.fixture
def scene(tmp_path, monkeypatch):
    upstream, said = Upstream(tmp_path / "github"), []
    for name, value in (upstream.env | {"ARCFLEET_HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)

    def play(rig, spec, result):
        is_slow = upstream.commits.index(spec.config.engine.commit) >= 2
        result.metrics[SPEED] = 45 if is_slow else 50

    def arcfleet(*words, status=0):
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == status, result.output
        said.append(result.output)
        return result

    with (
        mock_target() as target,
        controller_in_process(tmp_path) as controller,
        ScriptedRig(controller.admin, "desk", "B70", play),
    ):
        controller.admin.credentials.save(tmp_path / "login.json")
        (tmp_path / "targets.yaml").write_text(f"maintainers: {target.address}\n")
        yield SimpleNamespace(**locals())
    assert SECRET not in "".join(said)


def test_the_manuals_commands_work(scene, tmp_path):
    [text] = examples("tracking.md", "yaml")
    (tmp_path / "nightly.yaml").write_text(re.sub("model: .*", "model: local:m.gguf", text))
    said = [scene.arcfleet(*words).stdout for words in DOCUMENTED]
    assert "every day, and tells maintainers" in said[0]
    assert re.search(r"UTC, with job \d+\.", " ".join(said[3].split()))
    assert all(f"{scene.upstream.commits[0][:12]} is safe on " in text for text in said[1:4])
    assert "No tracks yet" in scene.arcfleet("track", "list").stderr
    assert [notice["title"] for notice in scene.target.notices] == ["arcfleet: a test"]


def test_a_slowdown_is_shown_told_once_the_target_works_and_accepted(scene, tmp_path, caplog):
    arcfleet, target, http = scene.arcfleet, scene.target, scene.controller.http
    file = tmp_path / "t.yaml"
    file.write_text(track_text("t", track="{every: 1 day, notify: maintainer}"))
    assert "choose from maintainers" in arcfleet("track", "add", "t.yaml", status=2).stderr
    file.write_text(file.read_text().replace("maintainer", "maintainers"))
    arcfleet("track", "add", "t.yaml")
    until(lambda: scene.controller.admin.track("t").version, "the first run")

    target.status = 404
    scene.upstream.push("docs", "sycl: a slower kernel", "tests")
    first, _, culprit, newest = scene.upstream.commits
    shown = arcfleet("track", "run", "t", "--wait", "--fail-on", "regression", status=1).stdout
    assert shown.startswith(f"t: {newest[:12]} is slower on ")
    assert f"{culprit[:12]} is 10.0% slower" in shown
    points = json.loads(arcfleet("track", "show", "t", "--format", "json").stdout)["points"]
    assert [(p["rig"], p["version"], p["metric"], round(p["value"]), p["job"]) for p in points] == [
        ("desk", first, SPEED, 50, "1"),
        ("desk", first, SPEED, 50, "2"),
        ("desk", newest, SPEED, 45, "2"),
    ]

    until(lambda: values(scrape(http), "target_failing") == [1], "the failure in /metrics")
    for text in (
        arcfleet("targets").stdout,
        arcfleet("targets", "--try", "maintainers", status=3).stderr,
        arcfleet("track", "list").stderr,
        fetch(f"{http}/tracks/t").text,
    ):
        assert "it answered with the status 404" in text
    paths = "/tracks", "/tracks/t", "/api/tracks", "/api/tracks/t", "/tracks.atom", "/metrics"
    assert SECRET not in caplog.text + "".join(fetch(http + path).text for path in paths)
    target.status = 200
    arcfleet("targets", "--try", "maintainers")
    until(lambda: scene.controller.admin.targets().targets[0].delivered, "the notice")
    [notice] = (each for each in target.notices if each["type"] == "warning")
    assert '"sycl: a slower kernel". https://github.com/' in notice["message"]
    rerun = re.search("arcfleet (rerun .*)", notice["message"])[1]
    arcfleet(*rerun.split())

    assert arcfleet("track", "accept", "t").stdout.startswith("Accepted finding 1.")
    assert f"{newest[:12]} is safe on " in fetch(f"{http}/tracks/t").text
    assert "nothing to accept" in arcfleet("track", "accept", "t").stdout


def test_mistakes_are_named_and_only_an_admin_tries_a_target(scene, tmp_path):
    arcfleet = scene.arcfleet
    for verb in ("show", "run", "pause", "resume", "accept", "remove"):
        assert "there is no track" in arcfleet("track", verb, "none\udcff", status=2).stderr
    assert "choose from maintainers" in arcfleet("targets", "--try", "mail", status=2).stderr
    rare = "{at: 0 0 29 2 *, notify: maintainers}"
    (tmp_path / "t.yaml").write_text(track_text("t", "rigs: B580", track=rare))
    assert "it has no B580" in arcfleet("track", "add", "t.yaml").stderr
    invite = scene.controller.admin.invite("ci", "submitter").invite
    with Client(enrol(Invite.parse(invite), "submitter")) as submitter:
        assert [target.name for target in submitter.targets().targets] == ["maintainers"]
        with pytest.raises(Refused):
            submitter.try_target("maintainers")
    # A restored controller has its tracks, and no file of targets.
    (tmp_path / "targets.yaml").unlink()
    assert "targets has no maintainers" in arcfleet("track", "list").stderr
    (tmp_path / "targets.yaml").write_text(f"maintainers:{scene.target.address}")
    assert "targets.yaml, line 1: write each target" in arcfleet("targets", status=2).stderr
    assert scene.target.requests == 0
