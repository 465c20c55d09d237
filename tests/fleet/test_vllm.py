"""vLLM on two B60s: graphs against eager mode, and a host that hangs."""

import pytest

from tests.fleet.runs import MARKS
from tests.simulation.machine import GiB

pytestmark = MARKS


def test_graphs_decode_about_1_9_times_as_fast(graphs):
    found = graphs.comparison("graph", "decode_tps@1")
    assert (found["rig"], found["baseline"], found["verdict"]) == ("sim-b60", "eager", "better")
    assert found["ratio"] == pytest.approx(1.88, rel=0.02)


def test_the_first_sentence_says_what_graphs_gain_and_cost(graphs):
    first = graphs.report["answer"][0]
    assert first.startswith("On 2 x B60, use graph: it generates ")
    assert "finishes agent tasks 1." in first and "pinned host RAM for all cards (22." in first


def test_the_agent_finishes_about_1_6_times_as_fast(graphs):
    found = graphs.comparison("graph", "agent_time")
    assert found["verdict"] == "better"
    assert 1 / found["ratio"] == pytest.approx(1.6, rel=0.03)


@pytest.mark.parametrize(("variant", "gib"), [("eager", 1.2), ("compiled", 2.0), ("graph", 11.8)])
def test_pinned_ram_is_that_of_the_larger_card(graphs, variant, gib):
    assert graphs.median(variant, "pinned_ram_peak") / GiB == pytest.approx(gib, abs=0.1)


def test_the_expected_pinned_ram_is_marked_as_missed(graphs):
    assert graphs.result("graph")["metrics"]["pinned_ram_peak"]["expected"]["hit"] is False
    assert "missed" in graphs.report["findings"]


def test_tokens_per_step_come_from_the_counters(graphs):
    assert graphs.median("graph", "tokens_per_step") == pytest.approx(2.87, abs=0.05)


def test_a_task_whose_container_never_built_is_listed_and_not_counted(graphs):
    statuses = {task["name"]: set(task["statuses"]) for task in graphs.result("graph")["tasks"]}
    assert statuses.pop("broken-container") == {"not_run"}
    assert list(statuses.values()) == [{"passed"}] * 4
    assert graphs.median("graph", "pass_rate") == 1


def test_hangs_are_reported_as_a_rate_with_its_interval(hangs):
    result = hangs.result("base")
    assert hangs.truth == 4
    assert result["outcomes"] == {"ok": 12, "hung": 4}
    (rate,) = result["rates"]
    # Wilson's interval for 4 of 16.
    assert (rate["low"], rate["high"]) == pytest.approx((0.102, 0.495), abs=0.005)
    assert "shared memory broadcast block" in result["failures"][0]["evidence"]
    assert "4 of 16" in hangs.text
