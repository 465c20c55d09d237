"""Garbled MTP output on SYCL, traced to its cause; and one question put to all three rigs."""

import pytest

from tests.fleet.runs import MARKS

pytestmark = MARKS
RIGS = ("sim-b60", "sim-b70")
REFS = ("360e134", "b10423")


def garbled(run):
    failed = [each for each in run.report["results"] if set(each["outcomes"]) != {"ok"}]
    for result in failed:
        assert (set(result["outcomes"]), result["check"]) == ({"wrong_output"}, "failed")
        assert "decode_tps@1" in result["voided"]
        assert "decode_tps@1" not in result["metrics"]
    return {(result["rig"], result["variant"]) for result in failed}


def test_a_guilty_commit_is_named_and_the_card_ruled_out(commit_guilty):
    assert garbled(commit_guilty) == {(rig, "mtp ref=360e134") for rig in RIGS}
    assert commit_guilty.report["answer"][0].startswith("It is the commit, not the card or the")
    (split,) = commit_guilty.report["splits"]
    assert list(split["separating"]) == ["commit"]
    (failing,), (passing,) = split["separating"]["commit"]
    assert (failing[:7], passing[:6]) == REFS
    assert {"card", "model hash"} <= set(split["ruled_out"])
    assert [len(group) for group in split["same_garbage"]] == [2]


def test_a_guilty_card_is_named_beside_all_else_that_differs(card_guilty):
    assert garbled(card_guilty) == {("sim-b70", f"mtp ref={ref}") for ref in REFS}
    (split,) = card_guilty.report["splits"]
    assert {"card", "compiler", "compute_runtime"} <= set(split["separating"])
    assert {"commit", "model hash"} <= set(split["ruled_out"])
    assert "card" in split["summary"]
    assert "not the commit or the model" in card_guilty.report["answer"][0]


@pytest.mark.parametrize("rig", RIGS)
def test_garbled_speed_gives_no_ratio_and_sound_speed_does(commit_guilty, rig):
    void, sound = (
        commit_guilty.comparison(f"mtp ref={ref}", "decode_tps@1", rig, f"plain ref={ref}")
        for ref in REFS
    )
    assert (void["verdict"], void["ratio"]) == ("invalid", None)
    assert sound["ratio"] == pytest.approx(0.8, rel=0.02)


def test_the_same_draft_heads_are_clean_on_the_cpu(commit_guilty, card_guilty):
    for run in (commit_guilty, card_guilty):
        on_cpu = [each for each in run.report["results"] if "on-cpu" in each["variant"]]
        assert [(each["outcomes"], each["check"]) for each in on_cpu] == [({"ok": 1}, "passed")] * 4


def test_bisection_names_the_planted_commit(bisection):
    (found,) = bisection.report["bisections"]
    assert (found["state"], found["change"]) == ("found", "fix")
    (suspect,) = found["suspects"]
    assert bisection.truth.culprit.startswith(suspect)
    assert f'the fix came with {suspect} "' in bisection.report["answer"][0]


def test_bisection_steps_over_a_commit_that_does_not_build(bisection):
    (broken,) = (each for each in bisection.report["results"] if "build_failed" in each["outcomes"])
    assert bisection.truth.unbuildable.startswith(broken["variant"])
    assert "error: use of undeclared identifier" in broken["failures"][0]["evidence"]


def test_one_table_holds_all_three_rigs(cross_hardware):
    gains = {"sim-b390": 1.6, "sim-b60": 1.35, "sim-b70": 1.47}
    for rig, gain in gains.items():
        found = cross_hardware.comparison("mtp", "decode_tps@1", rig)
        assert (found["verdict"], found["ratio"]) == ("better", pytest.approx(gain, rel=0.02))
    assert cross_hardware.report["answer"][0].startswith("On every rig, use mtp: it generates 1.")
    lines = cross_hardware.text.splitlines()
    assert any(line.split() == ["variant", *gains] for line in lines)


def test_two_rigs_with_the_same_card_give_one_answer(like_rigs):
    [kind] = like_rigs.report["kinds"]
    assert (kind["name"], kind["rigs"]) == ("B60", ["sim-b60", "sim-b60-32gb"])
    assert (kind["comparisons"][0]["verdict"], kind["comparisons"][0]["pairs"]) == ("worse", 4)
    assert like_rigs.report["answer"][0].startswith("On B60 (2 rigs), keep on-card")


def test_the_report_says_that_it_is_simulated(cross_hardware):
    assert cross_hardware.report["simulated"]
    assert "Simulated" in cross_hardware.text
