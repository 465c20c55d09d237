"""A track on real conda-forge releases of llama.cpp, under the real controller and a real agent."""

import re
import shutil
import urllib.request

import pytest

from arcfleet.local import LocalFleet
from tests.support import real

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

OLDER, NEWER = "b8646", "b9222"
# Naming each release in turn stands in for the weeks that pass. The margin is wide because a
# shared machine is noisy.
TRACK = """
name: releases
track: {every: 7 days}
engine: {type: llama.cpp, release: latest, backend: cpu}
model: local:model.gguf
args: {t: 1, fa: on}
measure: [{bench: {prompt: 0, generate: 8, repeats: 1}}]
compare: {margin: 100%}
rounds: 2
"""


def test_a_track_moves_to_a_newer_release_and_draws_it(tmp_path):
    (tmp_path / "models").mkdir()
    shutil.copy(real.model_file(), tmp_path / "models" / "model.gguf")
    (tmp_path / "policy.yaml").write_text(f"model_dirs: [{tmp_path / 'models'}]\ngpus: []\n")
    env = {"ARCFLEET_CACHE": str(real.cache_dir()), "ARCFLEET_LOCK": str(tmp_path / "lock")}
    with LocalFleet(tmp_path / "fleet", env) as fleet:
        fleet.add_rig("here", tmp_path / "policy.yaml")
        for release in (OLDER, NEWER):
            fleet.client.add_track_text(TRACK.replace("latest", release))
            status = fleet.client.run_track("releases", wait=True)
            assert (status.version, list(status.safety.values())) == (release, ["safe"])
        history = fleet.client.show_track("releases")
        report = fleet.client.report(status.jobs[0])
        with urllib.request.urlopen(f"{fleet.http}/tracks/releases", timeout=120) as reply:
            page = reply.read().decode()
    points = [(p["run"], p["rig"], p["version"], p["metric"]) for p in history["points"]]
    assert points == [
        (1, "here", OLDER, "tg8"),
        (2, "here", OLDER, "tg8"),
        (2, "here", NEWER, "tg8"),
    ]
    assert all(point["value"] > 0 and not point["simulated"] for point in history["points"])
    assert history["findings"] == []
    assert len({result["hashes"]["engine"] for result in report["results"]}) == 2
    [chart, *_] = re.findall(r'<figure class="history-chart">.*?</figure>', page, re.S)
    ticks = {name: float(x) for x, name in re.findall(r'<text x="([\d.]+)%"[^>]*>(b\d+)<', chart)}
    assert "<polygon" in chart and ticks[OLDER] < ticks[NEWER]
