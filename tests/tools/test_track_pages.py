"""A month of a track in real Chromium, promtool and Prometheus."""

from urllib.parse import urlsplit

import pytest

from arcfleet_controller.store import tables
from tests.grafana.prometheus import dashboards, prometheus, promtool
from tests.notices.conftest import database as database
from tests.notices.histories import nights, store_track, view_of
from tests.reports.samples import HOSTILE
from tests.support.http import fetch
from tests.support.waiting import until
from tests.web.browser import PHONE, chromium, fits_the_screen, tab
from tests.web.view import served

pytestmark = pytest.mark.slow


@pytest.fixture
def address(database):
    store_track(database, "nightly", nights(taint=HOSTILE), targets=["chat"])
    with served(view_of(database)) as url:
        yield url


def test_the_pages_fit_a_phone_keep_text_as_text_and_follow_a_run(database, address):
    with chromium() as browser, tab(browser, PHONE) as page:
        page.goto(f"{address}/tracks")
        assert fits_the_screen(page)
        page.get_by_role("link", name="nightly").click()
        page.click("#rigs-3 summary")
        assert "<script>alert(1)</script>" in page.inner_text("#answer")
        assert page.locator("main script, img").count() == 0
        assert fits_the_screen(page)
        page.locator(".mark text").first.click()
        assert urlsplit(page.url).fragment == "finding-4"
        with database.writing() as connection:
            run = {"number": 31, "key": "k", "started_at": 0, "reason": ""}
            connection.execute(tables.track_runs.insert().values(track="nightly", **run))
        page.get_by_text("Run 31 has been open").wait_for()
        assert page.locator("#rigs-3 table").is_visible()


def test_promtool_passes_the_series_and_every_query_of_the_dashboard_has_data(address, tmp_path):
    assert fetch(f"{address}/tracks").status == 200
    promtool("check", "metrics", text=fetch(f"{address}/metrics").text)
    with prometheus(address, tmp_path) as scraper:
        until(lambda: not scraper.unanswered(dashboards()["tracks"], {}), "data in every panel", 30)
        assert len(scraper.unanswered(dashboards()["tracks"], {"track": "none"})) > 4
