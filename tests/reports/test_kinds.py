"""Like rigs give one answer, and a rig that disagrees with them is a finding."""

import json
import re
import sys
from xml.etree import ElementTree

import pytest

from arcfleet_controller.reports.diff import diff_jobs
from arcfleet_controller.reports.formats import render, render_difference
from arcfleet_controller.reports.rows import result_rows
from tests.analysis.making import SPEED, report_of
from tests.reports.like_rigs import BROKEN, LIAR, PLAN, SLOW, like_rigs, rig_trials, ten_b60s
from tests.reports.test_answer import DONE, READABLE, is_regression, shown


@pytest.fixture(scope="module")
def report():
    return report_of(PLAN, ten_b60s())


def test_the_answer_leads_with_the_kind_and_gives_raw_speeds_as_a_range(report):
    assert re.fullmatch(
        r"On B60 \(10 rigs\), use mtp: it generates 1\.3\d× as fast as plain "
        r"\(5\d\.\d–5\d\.\d against 3\d\.\d–4\d\.\d tok/s\)\.",
        report.answer[0],
    )


def test_each_odd_rig_is_told_with_the_facts_in_which_it_differs(report):
    said = {sentence.split()[0]: sentence for sentence in report.answer[1:]}
    assert said.keys() == {SLOW, LIAR, BROKEN}
    assert said[SLOW].endswith("it has link x4 (not x8).")
    assert "mtp generates 0.10× as fast as plain, against their 1.3" in said[LIAR]
    assert said[BROKEN].endswith("there mtp crashed; it has compute runtime 25.44 (not 26.27).")


def test_rigs_that_stand_out_in_the_same_way_share_a_sentence():
    odd = {f"b60-{n}": {"speeds": (25, 33.75), "link": "x4"} for n in range(4)}
    [_, sentence] = report_of(PLAN, like_rigs(30, odd=odd)).answer
    assert sentence.startswith("b60-0, b60-1 and 2 more stand out from the other B60 rigs")
    assert sentence.endswith("each has link x4 (not x8).")


def test_odd_rigs_are_findings_and_turn_no_verdict(report):
    assert (report.findings, report.regression) == (["crashed", "outlier"], False)
    best = {each.rig: each.variant for each in report.recommendations}
    assert {rig for rig in best if best[rig] == "plain"} == {LIAR, BROKEN} and len(best) == 10


@pytest.mark.parametrize("speeds", [(40, 28), (40, "crashed"), (40, "skipped")])
def test_a_regression_is_one_of_a_kind_and_not_of_one_rig_among_many(speeds):
    assert is_regression(PLAN, like_rigs(5, speeds=speeds))
    assert not is_regression(PLAN, like_rigs(5, odd={"b60-1": {"speeds": speeds}}))
    assert is_regression(PLAN, like_rigs(5) + rig_trials("desk", "B70", speeds))


@pytest.mark.parametrize("speeds", [("crashed", 54), (40, "lost")])
def test_what_one_rig_mends_or_misses_does_not_take_the_lead_from_its_kind(speeds):
    report = report_of(PLAN, like_rigs(5, speeds=(40, 40), odd={"b60-1": {"speeds": speeds}}))
    assert report.answer[0].startswith("On B60 (5 rigs)")
    assert not any("fixed" in text or "not measured" in text for text in report.answer)


def test_a_failure_on_some_rigs_is_never_said_of_the_whole_kind():
    odd = {f"b60-{n}": {"speeds": (40, "crashed")} for n in range(4)}
    text = shown(PLAN, like_rigs(10, odd=odd))
    assert "on b60-0, b60-1 and 2 more (B60, 4 of 10 rigs): it crashed in 12 of 12 trials" in text
    assert "but not on b60-4, b60-5 and 4 more (B60, 6 of 10 rigs)." in text
    assert "crashed on 4 of 10 rigs" in text and "use mtp" not in text


def test_the_json_has_each_kind_beside_each_rig():
    trials = ten_b60s() + rig_trials("desk", "B70", (50, 40))
    found = json.loads(render(DONE, PLAN, trials, "json").text)
    b60, b70 = found["kinds"]
    assert [(k["name"], k["hardware"], len(k["rigs"])) for k in (b60, b70)] == [
        ("B60", "B60", 10),
        ("desk", "B70", 1),
    ]
    assert [k["comparisons"][0]["verdict"] for k in (b60, b70)] == ["better", "worse"]
    assert [k["recommendation"]["variant"] for k in (b60, b70)] == ["mtp", "plain"]
    assert "as fast on B70 (desk), further" in found["kind_disagreements"][0]["summary"]
    mtp = b60["results"][1]
    assert mtp["failing"] == {"crashed": [BROKEN]}
    assert 49 < mtp["metrics"][SPEED]["lowest"] < mtp["metrics"][SPEED]["highest"] < 59
    assert {each["rig"] for each in found["outliers"]} == {SLOW, LIAR, BROKEN}
    assert len(found["results"]) == 22 and len({c["rig"] for c in found["comparisons"]}) == 11
    assert "members" not in found["results"][0]


@pytest.mark.parametrize("format", READABLE)
def test_rigs_fold_under_their_kind(format):
    text = shown(PLAN, ten_b60s(), format).lower()
    assert text.index("crashed on 1 of 10 rigs") < text.index("rig by rig") < text.rindex("b60-9")
    assert f"exceptions (see the findings): {LIAR} and {BROKEN}" in text


def test_junit_has_a_suite_for_each_kind():
    trials = like_rigs(5, odd={"b60-1": {"speeds": (40, 4)}}) + like_rigs(2, "B70", speeds=(9, 6))
    root = ElementTree.fromstring(render(DONE, PLAN, trials, "junit").text)
    failures = {suite.get("name"): suite.get("failures") for suite in root}
    assert failures == {"job (simulated) on B60": "0", "job (simulated) on B70": "1"}
    assert "b60-1 stands out" in "".join(root[0].itertext())


def test_rows_of_rigs_are_folded_under_a_row_of_their_kind(report):
    rows = [r for r in result_rows(report, PLAN) if (r.variant, r.metric) == ("mtp", SPEED)]
    [kind] = (row for row in rows if not row.folded)
    assert (kind.kind, kind.rig, kind.rigs, kind.verdict) == ("B60", "", 10, "better")
    assert kind.lowest < kind.value < kind.highest and kind.failure.startswith("crashed on 1 of 10")
    assert {row.rig for row in rows if row.outlier} == {SLOW, LIAR, BROKEN} and len(rows) == 11


def test_a_diff_pools_the_steps_of_like_rigs():
    before = report_of(PLAN, like_rigs(6))
    odd = {"b60-1": {"speeds": (40, "crashed")}}
    after = report_of(PLAN, like_rigs(6, speeds=(40, 43.2), odd=odd))
    difference = diff_jobs(before, after)
    assert difference.summary[0].startswith("mtp on b60-1 (B60, 1 of 6 rigs) went from no failure")
    assert difference.summary[1].startswith("mtp on B60 (6 rigs) is worse in generation speed")
    assert "0.80×" in difference.summary[1] and len(difference.summary) == 4
    assert "b60-2" not in render_difference(difference, "text")


def disturbed_fleet(count):
    """Every rig has a warning of its own, and one in twenty stands out."""
    odd = {f"b60-{n}": {"speeds": (40, 4)} for n in range(0, count, 20)}
    trials = like_rigs(count, odd=odd)
    for trial in trials:
        trial.result.disturbances.append(f"other load: as on {trial.rig}")
    return trials


def test_a_large_fleet_gives_a_short_report_for_work_that_follows_its_trials():
    def rendered(count):
        trials, calls = disturbed_fleet(count), [0]
        sys.setprofile(lambda *_: calls.__setitem__(0, calls[0] + 1))
        try:
            return render(DONE, PLAN, trials, "markdown").text, calls[0]
        finally:
            sys.setprofile(None)

    rendered(5)
    (_, few), (text, many) = rendered(40), rendered(160)
    assert many < 4.2 * few
    assert len(text) < 10_000 and "Cut short" not in text


def test_a_rig_with_other_weights_stays_out_of_the_range_and_is_not_folded():
    other = rig_trials("b60-9", speeds=(80, 108))
    for trial in other:
        trial.result.hashes["model"] = "def"
    report = report_of(PLAN, like_rigs(3) + other)
    assert report.kinds[0].results[0].metrics[SPEED].highest < 50
    assert {row.rig for row in result_rows(report, PLAN) if not row.folded} == {"", "b60-9"}
