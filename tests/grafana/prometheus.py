"""A real Prometheus with the shipped configuration, asked as Grafana would ask it."""

import json
import re
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode

import pytest

from arcfleet_agent.engines.endpoint import free_port
from tests.support.http import fetch
from tests.support.processes import running
from tests.support.real import program
from tests.support.waiting import until

GRAFANA = Path(__file__).parents[2] / "grafana"
_BUILT_IN = {"__range": "30m", "__rate_interval": "1m"}


def dashboards():
    files = sorted(GRAFANA.glob("dashboards/*.json"))
    return {file.stem: json.loads(file.read_text("utf-8")) for file in files}


def promtool(*arguments, text=None):
    found = shutil.which("promtool") or pytest.skip("needs promtool: apt-get install prometheus")
    run = subprocess.run([found, *arguments], input=text, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@contextmanager
def prometheus(controller, folder):
    config = (GRAFANA / "prometheus.yml").read_text()
    target = controller.removeprefix("http://")
    # Faster than shipped, because the simulated probes are sped up too.
    config = config.replace("127.0.0.1:7480", target).replace("interval: 2s", "interval: 500ms")
    (folder / "prometheus.yml").write_text(config)
    shutil.copy(GRAFANA / "alerts.yml", folder)
    address = f"127.0.0.1:{free_port()}"
    command = [program("prometheus", "prometheus"), "--config.file=prometheus.yml"]
    command += ["--storage.tsdb.path=data", f"--web.listen-address={address}", "--log.level=warn"]
    with running(command, cwd=folder):
        yield Prometheus(f"http://{address}")


class Prometheus:
    def __init__(self, url):
        self._url = url
        self._began = time.time()
        until(self._has_scraped, "the first scrape", 180)

    def _has_scraped(self):
        with suppress(OSError):
            return fetch(f"{self._url}/-/ready").status == 200 and self.now("up == 1")
        return False

    def _ask(self, path, **parameters):
        reply = json.loads(fetch(f"{self._url}/api/v1/{path}?{urlencode(parameters)}").text)
        assert reply["status"] == "success", (parameters, reply)
        return reply["data"]

    def now(self, query):
        return self._ask("query", query=query)["result"]

    def so_far(self, query):
        span = {"start": self._began, "end": time.time(), "step": 0.5}
        return self._ask("query_range", query=query, **span)["result"]

    def unanswered(self, board, choices):
        """A dashboard's queries that give no data now. `choices` gives variables their values."""
        values, empty = dict(_BUILT_IN), set()

        def filled(query):
            return re.sub(r"\$(\w+)", lambda match: values[match[1]], query)

        for variable in board["templating"]["list"]:
            if variable["type"] == "query":
                query, name = variable["query"], variable["name"]
                series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
                offered = self._ask(f"label/{label}/values", **{"match[]": filled(series)})
                chosen = choices.get(name, offered[0] if offered else "")
                values[name] = variable.get("allValue") or chosen
                if not offered or (not variable.get("allValue") and chosen not in offered):
                    empty.add(query)
        targets = [target for panel in board["panels"] for target in panel["targets"]]
        for target in targets + board["annotations"].get("list", []):
            ask = self.now if target.get("instant") else self.so_far
            if not ask(filled(target["expr"])):
                empty.add(target["expr"])
        return empty
