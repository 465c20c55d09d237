"""A track's pages, feed and series, read from a real store."""

import json
import re
from dataclasses import replace

import feedparser
import pytest

from arcfleet_controller.store import tables
from arcfleet_controller.tracking.history import History, KindRecord
from tests.notices.findings import CULPRIT, METRIC
from tests.notices.histories import nights, store_track, view_of
from tests.reports.samples import HOSTILE
from tests.support.http import fetch
from tests.web.scraping import scrape, values
from tests.web.view import served


@pytest.fixture
def address(database):
    with served(view_of(database)) as url:
        yield url


def test_the_page_says_first_where_it_is_safe_and_marks_each_change_on_its_kind(database, address):
    store_track(database, "nightly", nights())
    verdict = "28a8042be is slower on B70; safe on B390 and B580."
    assert verdict in fetch(f"{address}/tracks").text
    page = fetch(f"{address}/tracks/nightly").text.partition("<main")[2]
    assert page.index("Simulated") < page.index(verdict) < page.index("<table")
    assert "generation speed 60.8–67.9 tok/s" in page
    kinds = dict(re.findall(r'<section id="kind-\d">\n<h2>(\w+)</h2>(.*?)</section>', page, re.S))
    marks = {kind: set(re.findall(r'"#finding-(\d)"', html)) for kind, html in kinds.items()}
    assert marks == {"B70": {"1"}, "B580": {"2", "3"}, "B390": {"4"}}
    # Four nights of wrong output have crosses, and no speed, in each of the two charts.
    assert (kinds["B580"].count('class="failure"'), kinds["B580"].count('class="run')) == (8, 52)
    assert "b70-1" in kinds["B70"].partition("<details")[2]
    assert f'href="{CULPRIT.link}"' in page


def test_a_kind_that_missed_the_newest_version_is_not_called_safe(database, address):
    history = nights()
    earlier = history.versions[-2]
    points = tuple(p for p in history.points if p.kind != "B580" or p.run < 30)
    kinds = history.kinds | {"B580": KindRecord(earlier, earlier, earlier)}
    store_track(database, "nightly", replace(history, points=points, kinds=kinds))
    page = fetch(f"{address}/tracks/nightly").text
    assert "safe on B390; untested on B580." in page
    assert f"last tested with {earlier.name}" in page


def test_a_new_track_an_untimed_one_and_an_unknown_one(database, address):
    assert "No track yet" in fetch(f"{address}/tracks").text
    history = nights()
    points = tuple(replace(p, metric="", value=None) for p in history.points if p.metric == METRIC)
    store_track(database, "untimed", replace(history, points=points))
    store_track(database, "new", History())
    assert "Nothing has been measured yet." in fetch(f"{address}/tracks/new").text
    assert fetch(f"{address}/tracks/untimed").text.count('class="failure"') == 4
    assert not feedparser.parse(fetch(f"{address}/tracks/new/feed.atom").text).bozo
    for path in ("/tracks/none", "/api/tracks/none", "/tracks/none/feed.atom"):
        assert fetch(address + path).status == 404


def test_the_page_of_years_is_no_larger_than_that_of_a_season_and_keeps_a_dip(database, address):
    history = nights(800, {"b70-0": 70})
    points = tuple(replace(p, value=p.value / 2) if p.run == 333 else p for p in history.points)
    store_track(database, "years", replace(history, points=points))
    recent, whole = (fetch(f"{address}/tracks/years{query}").text for query in ("", "?runs=all"))
    assert "all 800 runs" in recent and len(whole) <= len(recent)
    assert ">40.0 tok/s<" in whole and ">40.0 tok/s<" not in recent


def test_an_open_page_gets_the_history_again_only_when_it_has_changed(database, address):
    store_track(database, "nightly", nights())
    [edition] = re.findall(r'data-edition="(\w+)"', fetch(f"{address}/tracks/nightly").text)
    assert "<figure" not in fetch(f"{address}/tracks/nightly?have={edition}").text
    with database.writing() as connection:
        run = {"number": 31, "key": "k", "started_at": 0, "reason": ""}
        connection.execute(tables.track_runs.insert().values(track="nightly", **run))
    page = fetch(f"{address}/tracks/nightly?have={edition}").text
    assert "<figure" in page and "Run 31 has been open" in page


def test_json_has_every_point_in_commit_order(database, address):
    history = nights()
    store_track(database, "nightly", history)
    found = json.loads(fetch(f"{address}/api/tracks/nightly").text)
    keys = "rig", "version", "metric", "value", "job", "drivers"
    expected = sorted(history.points, key=lambda p: (p.order, p.run, p.rig, p.metric))
    assert [[p[key] for key in keys] for p in found["points"]] == [
        [getattr(p, key) for key in keys] for p in expected
    ]
    assert found["findings"][0]["commit"]["id"] == CULPRIT.id
    assert json.loads(fetch(f"{address}/api/tracks").text)["tracks"][0]["safety"]["B70"] == "slower"


@pytest.mark.parametrize("path", ["/tracks.atom", "/tracks/nightly/feed.atom"])
def test_a_real_parser_reads_the_feed_and_hostile_text_stays_text(database, address, path):
    store_track(database, "nightly", nights(taint=HOSTILE))
    reply = fetch(address + path)
    headers = {"content-type": reply.headers["Content-Type"], "content-location": address + path}
    feed = feedparser.parse(reply.text, response_headers=headers, sanitize_html=False)
    assert (feed.version, feed.bozo) == ("atom10", False)
    assert (
        feed.feed.updated_parsed == feed.entries[0].updated_parsed > feed.entries[1].updated_parsed
    )
    assert len({entry.id for entry in feed.entries}) == 4
    oldest = feed.entries[-1]
    assert oldest.title.startswith("nightly: 1daa66d13 is 6.1% slower on ")
    assert oldest.title_detail.type == "text/plain"
    assert f'href="{CULPRIT.link}"' in oldest.content[0].value
    assert "&lt;script&gt;" in oldest.content[0].value and "<script" not in oldest.content[0].value
    assert 'id="finding-1"' in fetch(oldest.link).text
    assert fetch(address + path).text == reply.text


def test_the_series_give_safety_ranges_and_failing_targets(database, address):
    store_track(database, "nightly", nights(), targets=["chat"])
    with database.writing() as connection:
        connection.execute(tables.notices.update().values(error="it could not be reached"))
    assert "The target chat fails, with 4 notices waiting" in fetch(f"{address}/tracks").text
    samples = scrape(address)
    assert values(samples, "track_safety", kind="B70", safety="slower", simulated="true") == [1]
    speeds = values(samples, "track_value_tokens_per_second", kind="B70", metric=METRIC)
    assert speeds == pytest.approx([60.76, 67.89], abs=0.01)
    assert values(samples, "track_open_findings", track="nightly") == [2]
    assert values(samples, "target_failing", target="chat") == [1]
    assert values(samples, "target_waiting_notices", target="chat") == [4]


def test_the_series_are_bounded(database, address):
    history = nights()
    newest, point = history.newest, history.points[-1]
    kinds = {f"kind {n}": KindRecord(newest, newest, newest) for n in range(1100)}
    points = tuple(replace(point, kind=kind) for kind in kinds)
    store_track(database, "wide", replace(history, points=points, kinds=kinds))
    assert "Not shown: 1060 more kinds" in fetch(f"{address}/tracks/wide").text
    samples = scrape(address)
    assert len(values(samples, "track_safety")) == 1000
    assert len(values(samples, "track_value_tokens_per_second")) == 2000
    assert values(samples, "track_series_dropped") == [200]
