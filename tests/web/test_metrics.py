import re
from dataclasses import replace
from pathlib import Path

from arcfleet_controller.reports.rows import result_rows
from tests.analysis.making import report_of
from tests.reports.like_rigs import BROKEN, LIAR, PLAN, SLOW, ten_b60s
from tests.reports.samples import GIB, HOSTILE
from tests.support.http import fetch
from tests.web.scraping import scrape, values
from tests.web.view import CARD, FakeView, busy_rig, result_row, served


def test_readings_are_in_base_units_and_an_absent_one_has_no_series(address):
    samples = scrape(address)
    assert values(samples, "card_vram_used_bytes", rig="rig-0", card=CARD) == [21 * GIB]
    assert values(samples, "rig_decode_tokens_per_second", rig="rig-0") == [73.7]
    assert values(samples, "rig_swap_used_bytes") == [0]
    assert values(samples, "rig_prefill_tokens_per_second") == []
    assert values(samples, "rig_activity", job_name="mtp-or-not", variant="mtp") == [1]


def test_a_new_sample_shows_in_the_next_scrape(view, address):
    scrape(address)
    view.fleet[0].sample.decode_tps = 12
    assert values(scrape(address), "rig_decode_tokens_per_second") == [12]


def test_an_offline_rig_keeps_two_series_and_one_that_left_none(view, address):
    def of_the_rig():
        live = [s for s in scrape(address) if not s.name.startswith("arcfleet_result")]
        return {s.name for s in live if s.labels.get("rig") == "rig-0"}

    assert len(of_the_rig()) > 10
    view.fleet[0].state = "offline"
    assert of_the_rig() == {"arcfleet_rig_up", "arcfleet_rig_last_seen_timestamp_seconds"}
    view.fleet.clear()
    assert of_the_rig() == set()


def test_no_label_holds_an_id_and_simulated_numbers_are_marked(address):
    samples = scrape(address)
    assert not any("j1" in sample.labels.values() for sample in samples)
    assert {s.labels["simulated"] for s in samples if s.labels.get("rig") == "rig-0"} == {"true"}


def test_every_outcome_is_counted_from_zero(address):
    samples = scrape(address)
    assert values(samples, "trials_total", outcome="ok") == [3]
    assert values(samples, "trials_total", outcome="wrong_output") == [0]


def test_a_void_result_has_a_check_but_no_value(view, address):
    void = {"value": None, "ratio": None, "low": None, "high": None}
    view.rows.append(result_row(variant="garbled", verdict="invalid", check="failed", **void))
    samples = scrape(address)
    assert values(samples, "result_value_tokens_per_second") == [54.8]
    assert values(samples, "result_ratio", variant="mtp", baseline="plain") == [1.37]
    assert values(samples, "result_check", variant="garbled", check="failed") == [1]


def test_like_rigs_have_series_of_their_kind_beside_their_own(view, address):
    view.rows = result_rows(report_of(PLAN, ten_b60s()), PLAN)
    samples = scrape(address)
    assert values(samples, "kind_verdict", kind="B60", variant="mtp", verdict="better") == [1]
    assert values(samples, "kind_rigs") == [10, 10]
    lowest, middle, highest = values(samples, "kind_value_tokens_per_second", variant="mtp")
    assert 50 < lowest < middle < highest < 58
    assert len(values(samples, "result_value_tokens_per_second", variant="plain")) == 10
    outliers = {s.labels["rig"] for s in samples if s.name == "arcfleet_result_outlier"}
    assert outliers == {SLOW, LIAR, BROKEN}


def test_a_hostile_rig_cannot_forge_or_repeat_a_series():
    view = FakeView(taint='"} 1\nforged 1 \\' + HOSTILE)
    rig = busy_rig("greedy")
    for number in range(100):
        rig.sample.cards.add(address=str(number // 2), vram=1)
    view.fleet.append(rig)
    with served(view) as address:
        samples = scrape(address)
    series = [(sample.name, *sample.labels.items()) for sample in samples]
    assert len(series) == len(set(series))
    assert all(sample.name.startswith(("arcfleet_", "process_")) for sample in samples)
    assert len(values(samples, "card_vram_used_bytes", rig="greedy")) <= 16


def test_the_manual_names_every_series(address):
    manual = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text("utf-8")
    ours = (re.fullmatch("arcfleet_(.+?)(_sum|_count)?", s.name) for s in scrape(address))
    assert [name[1] for name in ours if name and f"`{name[1]}`" not in manual] == []


def test_healthz_gives_the_reason(view, address):
    assert fetch(f"{address}/healthz").status == 200
    view.state = replace(view.state, trouble="the disk is full")
    reply = fetch(f"{address}/healthz")
    assert (reply.status, reply.text) == (503, "the disk is full\n")
    assert values(scrape(address), "healthy") == [0]
