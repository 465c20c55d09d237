import itertools
import json

import pytest
import yaml

from grafana import build
from tests.grafana.prometheus import GRAFANA, dashboards


def test_the_committed_dashboards_are_what_the_code_builds():
    committed = {file.name: file.read_text("utf-8") for file in build.FOLDER.iterdir()}
    assert committed == build.dashboards(), "run `make dashboards`"


@pytest.mark.parametrize("name", ["fleet", "rig", "results", "tracks", "controller"])
def test_panels_are_described_have_units_and_do_not_overlap(name):
    board = dashboards()[name]
    assert "${controller:raw}/" in json.dumps(board["links"])
    taken = []
    for panel in board["panels"]:
        assert panel["description"]
        assert (
            panel["type"] in ("table", "state-timeline") or panel["fieldConfig"]["defaults"]["unit"]
        )
        x, y, w, h = (panel["gridPos"][key] for key in "xywh")
        assert x + w <= 24
        taken += itertools.product(range(x, x + w), range(y, y + h))
    assert len(taken) == len(set(taken))


def test_compose_stays_on_loopback_reports_nothing_and_mounts_what_exists():
    services = yaml.safe_load((GRAFANA / "compose.yaml").read_text())["services"]
    settings = services["grafana"]["environment"]
    assert "--web.listen-address=127.0.0.1:9090" in services["prometheus"]["command"]
    assert settings["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert settings["GF_ANALYTICS_REPORTING_ENABLED"] == "false"
    mounts = [volume.split(":")[0] for each in services.values() for volume in each["volumes"]]
    assert all((GRAFANA / mount).exists() for mount in mounts if mount.startswith("."))
