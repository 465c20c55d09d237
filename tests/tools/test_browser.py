"""The pages in real Chromium, over a stand-in for the controller."""

from dataclasses import replace
from urllib.parse import quote

import pytest

from arcfleet_controller.analysis.records import JobRecord
from arcfleet_controller.reports.formats import render
from arcfleet_controller.spec.plan import read_plan
from tests.analysis.tuned_rig import job_text, result, run_tuning
from tests.reports.samples import HOSTILE, sample_report
from tests.support.http import fetch
from tests.web.browser import PHONE, chromium, fits_the_screen, tab
from tests.web.conftest import address as address
from tests.web.conftest import view as view
from tests.web.view import FakeView, served

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def test_hostile_text_stays_text_and_every_page_fits_a_phone(browser):
    rig = quote(f"{HOSTILE}rig-0", safe="")
    paths = ("/", f"/rigs/{rig}", "/jobs", "/jobs/j1", "/jobs/j1/report.html", "/results")
    with served(FakeView(HOSTILE)) as address, tab(browser, PHONE) as page:
        for path in paths:
            assert page.goto(address + path).ok
            assert "<script>alert(1)</script>" in page.inner_text("main")
            assert page.locator("main script, img").count() == 0
            assert fits_the_screen(page), path


def test_long_names_of_variants_stay_in_their_cells(browser):
    def start(args, order):
        return result(order, 50 + len(args))

    vary = ", ".join(f"a-rather-long-flag-{n}: [true]" for n in range(4))
    plan = read_plan(job_text({"c": "4096"}, f"{{budget: 30 s, vary: {{{vary}}}}}"), "job.yaml")
    html = render(JobRecord("1", "tune", "done"), plan, run_tuning(plan, start), "html").text
    spilling = "cells => cells.filter(c => c.scrollWidth > c.clientWidth + 1).map(c => c.innerText)"
    with tab(browser) as page:
        page.set_content(html)
        assert page.locator('td[data-column="variant"]', has_text="long-flag-3").count()
        assert page.eval_on_selector_all("td, th", spilling) == []


def test_the_saved_report_is_styled_offline_and_follows_dark_mode(browser, address, tmp_path):
    saved = tmp_path / "report.html"
    saved.write_text(fetch(f"{address}/jobs/j1/report.html").text)
    brightness = "parseInt(getComputedStyle(document.body).backgroundColor.slice(4))"
    with tab(browser, offline=True) as page:
        page.goto(saved.as_uri())
        assert page.evaluate(brightness) > 200
        page.emulate_media(color_scheme="dark")
        assert page.evaluate(brightness) < 50


def test_the_job_page_advances_in_place_and_stops_when_the_job_ends(browser, view, address):
    with tab(browser) as page:
        page.goto(f"{address}/jobs/j1")
        page.click("#log-t1 summary")
        log, chart = page.query_selector("#log-t1 pre"), page.query_selector("#memory svg")
        top = log.bounding_box()["y"]

        view.log += "first token\n"
        page.get_by_text("first token").wait_for()
        assert log.bounding_box()["y"] == pytest.approx(top, abs=2)

        view.report = replace(sample_report(rounds=4), answer=["It has ended."], splits=[])
        view.status.state = "done"
        page.get_by_text("It has ended.").wait_for(state="attached")
        assert log.is_visible() and chart.evaluate("node => node.isConnected")
        assert page.locator("[data-live], #progress").count() == 0
        patched = page.inner_text("#report")
        page.reload()
        assert patched == page.inner_text("#report")


def test_a_page_says_when_it_has_lost_the_controller(browser, view):
    page = browser.new_page()
    with served(view) as address:
        page.goto(address)
        assert page.get_by_text("Out of date").is_hidden()
    page.get_by_text("Out of date").wait_for(timeout=90_000)
    page.close()
