"""A pull request's kernels and speed, tested by the manual's commands."""

from tests.fleet.runs import MARKS

pytestmark = MARKS


def test_each_card_shows_its_own_fault(pull_request):
    outcomes = {"sim-b390": "crashed", "sim-b60": "ok", "sim-b70": "wrong_output"}
    for rig, outcome in outcomes.items():
        assert pull_request.result("base", rig)["outcomes"] == {"ok": 1}
        assert pull_request.result("pr", rig)["outcomes"] == {outcome: 1}
    wrong = pull_request.result("pr", "sim-b70")["ops"]
    assert (wrong["device"], wrong["failed"], wrong["unsupported"]) == ("SYCL0", 2, 3)
    assert all(case["new"] and "type_a=q4_K" in case["case"] for case in wrong["failing"])
    (crash,) = pull_request.result("pr", "sim-b390")["ops"]["failing"]
    assert "type_a=q8_0" in crash["case"]
    assert "n=32," in crash["case"]


def test_the_comment_names_the_cards_that_it_breaks(pull_request):
    kinds = pull_request.report["pull_request"]["kinds"]
    assert {kind["hardware"]: kind["verdict"] for kind in kinds} == {
        "B390": "newly_broken",
        "B70": "newly_broken",
        "B60": "unchanged",
    }
    text, comment = pull_request.truth
    assert "Pull request 123: newly broken on B390 and B70; unchanged on B60." in text
    shown = comment.partition("<details>")[0]
    assert shown.startswith("**Pull request 123: newly broken on B390 and B70; unchanged on B60.**")
    assert "| B70 | **newly broken** | breaks 2 kernel tests |" in shown and "Simulated" in shown


def test_both_speeds_are_compared_in_pairs(pull_request_speed):
    run = pull_request_speed
    assert [run.comparison("pr", metric)["pairs"] for metric in ("tg128", "pp512")] == [2, 2]
    assert run.result("pr")["facts"]["pr 123"] == run.report["pull_request"]["head"]
    assert run.report["pull_request"]["kinds"][0]["verdict"] in ("unchanged", "inconclusive")
