"""Real Prometheus and real Chromium watch one simulated fleet run a job."""

import json

import pytest

from tests.grafana.prometheus import dashboards, prometheus, promtool
from tests.simulation.driver import Conditions
from tests.simulation.fleet import SimulatedFleet
from tests.support.http import fetch
from tests.web.browser import DESKTOP, PHONE, chromium, fits_the_screen, tab

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

RIG = "sim-b70"
JOB = """
name: watched
description: "<script>alert(1)</script>"
engine: {local: stand-in}
model: local:stand-in.gguf
args: {ngl: 99}
variants:
  small: {args: {ub: 256}}
  large: {args: {ub: 512}}
measure:
  - serve: {max_tokens: 400, repeats: 2}
rounds: 2
"""


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """The job has run once; Prometheus has scraped it throughout, and Chromium saw each count."""
    folder = tmp_path_factory.mktemp("watched")
    conditions = Conditions(speedup=5, wait_speedup=500)
    with (
        SimulatedFleet(folder, ("b70",), conditions) as fleet,
        prometheus(fleet.http, folder) as scraper,
        chromium() as browser,
    ):
        with tab(browser) as page:
            job = fleet.client.submit_text(JOB)
            page.goto(f"{fleet.http}/jobs/{job.id}")
            page.evaluate(_RECORD_THE_COUNTS)
            page.wait_for_selector("main:not([data-live])", timeout=600_000)
            counts = page.evaluate("[...window.counts]")
            ended = page.inner_text("main")
        yield fleet, scraper, browser, counts, ended


_RECORD_THE_COUNTS = """() => {
  window.counts = new Set();
  const note = () => counts.add(document.getElementById("done")?.textContent ?? "ended");
  const changes = {subtree: true, childList: true, characterData: true};
  new MutationObserver(note).observe(document.body, changes);
  note();
}"""


def test_chromium_saw_the_job_advance_without_a_reload(watched):
    *_, counts, ended = watched
    assert counts[0] == "0 trials" and counts[-1] == "ended" and len(counts) > 2
    assert all(part in ended for part in ("Simulated", "Ratios by rig", "Memory", "Logs"))


@pytest.mark.parametrize(("screen", "scheme"), [(DESKTOP, "light"), (PHONE, "dark")])
def test_chromium_opens_each_page_without_an_error(watched, screen, scheme):
    fleet, _, browser, *_ = watched
    paths = (
        "/",
        f"/rigs/{RIG}",
        "/jobs",
        "/latest?name=watched",
        "/jobs/1/report.html",
        "/results",
    )
    with tab(browser, screen, color_scheme=scheme) as page:
        for path in paths:
            assert page.goto(fleet.http + path).ok
            assert "watched" in page.inner_text("main"), path
            assert fits_the_screen(page), path


def test_the_json_of_the_job_is_its_report(watched):
    fleet, *_ = watched
    assert json.loads(fetch(f"{fleet.http}/api/jobs/1").text)["report"] == fleet.client.report("1")


def test_a_query_with_no_data_is_noticed(watched):
    _, scraper, *_ = watched
    assert len(scraper.unanswered(dashboards()["rig"], {"rig": "no-such-rig"})) > 10


def test_every_query_of_every_dashboard_returns_data(watched):
    fleet, scraper, *_ = watched
    # Some panels show the first job's results, and others what is running now.
    job = fleet.client.submit_text(JOB.replace("rounds: 2", "rounds: 100"))
    # This fleet has no track. test_track_pages.py checks that dashboard.
    boards, empty = [board for name, board in dashboards().items() if name != "tracks"], None
    for _ in zip(range(120), fleet.client.watch(job.id, every=1), strict=False):
        still = {q for board in boards for q in scraper.unanswered(board, {"rig": RIG})}
        empty = still if empty is None else empty & still
        if not empty:
            break
    promtool("check", "metrics", text=fetch(f"{fleet.http}/metrics").text)
    fleet.client.cancel(job.id)
    assert empty == set()
