"""What a track finds in simulated nights, and what it leaves unsaid."""

import pytest

from arcfleet_controller.tracking.findings import accept
from arcfleet_controller.tracking.runs import Purpose
from tests.tracking.world import KINDS, World, number_of


def begun(**options):
    world = World(**options)
    assert world.night() == []
    return world


def told(findings):
    return [(f.change, f.cause, f.kinds, [number_of(v) for v in f.suspects]) for f in findings]


def quiet(world, nights=2, commits=8):
    assert [told(world.night(commits)) for _ in range(nights)] == [[]] * nights


def pairs(world):
    return [(o.before and number_of(o.before), number_of(o.after)) for o in world.orders]


def test_a_version_that_moved_runs_beside_the_last_good_one_and_another_runs_alone():
    world = begun()
    assert pairs(world) == [(None, 8)]
    quiet(world, 1)
    assert pairs(world) == [(8, 16)]
    quiet(world, 1, commits=0)
    assert pairs(world) == [(None, 16)]
    assert world.safety() == dict.fromkeys(KINDS, "safe")
    own = [(p.run, p.order) for p in world.history.points if p.kind == "B60"]
    assert own == [(1, 1), (2, 1), (2, 2), (3, 2)]


def test_a_slowdown_is_told_once_with_its_commit_and_again_when_it_is_mended():
    world = begun()
    slow = world.plant(3, ["B60"], 0.94)
    [finding] = world.night()
    assert told([finding]) == [("slower", "upstream", ["B60"], [11])]
    assert finding.unaffected == ("A770", "B70") and finding.commit.subject == "change 11"
    assert finding.commit.link.startswith("https://github.com/org/engine/commit/000000000011")
    assert finding.effects[0].size == pytest.approx(0.94, abs=0.01)
    assert [order.purpose for order in world.orders] == ["measure", "confirm", "bisect"]
    quiet(world)
    assert (8, 32) in pairs(world)
    assert world.safety() == {"A770": "safe", "B60": "slower", "B70": "safe"}
    assert [number_of(s.last_good) for s in world.history.standings()] == [32, 8, 32]
    slow.end = 37
    [mended] = world.night()
    assert told([mended]) == [("mended", "upstream", ["B60"], [37])] and mended.mends == (1,)
    assert world.safety()["B60"] == "safe" and not world.history.findings[0].is_open
    quiet(world)
    assert len(world.orders) == 1


def test_one_commit_is_one_finding_and_two_commits_are_two():
    world = begun()
    world.plant(2, ["B60", "B70"], 0.9)
    world.plant(6, ["A770"], 0.9)
    assert told(world.night()) == [
        ("slower", "upstream", ["A770"], [14]),
        ("slower", "upstream", ["B60", "B70"], [10]),
    ]


def test_a_kind_that_was_away_joins_the_finding_and_makes_no_second_one():
    world = begun()
    world.plant(2, ["B60", "B70"], 0.9)
    world.rigs["b70-0"].away = True
    [finding] = world.night()
    assert (finding.unaffected, finding.untested) == (("A770",), ("B70",))
    assert world.safety()["B70"] == "untested"
    world.rigs["b70-0"].away = False
    quiet(world, 1)
    [finding] = world.history.findings
    assert (finding.kinds, finding.untested) == (["B60", "B70"], ())
    assert world.safety()["B70"] == "slower"


@pytest.mark.parametrize("outcome", ["wrong_output", "crashed", "build_failed"])
def test_a_failure_and_its_fix_are_traced(outcome):
    world = begun()
    fault = world.plant(5, ["A770"], outcome)
    [finding] = world.night()
    assert told([finding]) == [("failing", "upstream", ["A770"], [13])]
    assert (finding.effects[0].outcome, finding.effects[0].detail) == (
        outcome,
        f"simulated {outcome}",
    )
    quiet(world)
    assert world.safety()["A770"] == "broken" and (8, 32) in pairs(world)
    newest = [p for p in world.history.points if p.kind == "A770"][-1]
    assert (newest.value, newest.outcome) == (None, outcome)
    fault.end = 34
    assert told(world.night()) == [("mended", "upstream", ["A770"], [34])]
    assert world.safety()["A770"] == "safe"


def test_a_failure_of_some_trials_is_told_and_one_that_both_versions_have_is_not():
    world = begun(kinds=["B60"])
    world.plant(-8, ["B60"], "crashed", share=0.03)
    quiet(world, 10)
    fault = world.plant(4, ["B60"], "hung", share=0.4)
    assert told(world.night()) == [("failing", "upstream", ["B60"], [fault.start])]
    quiet(world, 4)


def test_a_commit_that_does_not_build_between_two_nights_is_stepped_over():
    world = begun()
    world.plant(4, KINDS, "build_failed").end = 13
    world.plant(6, ["B60"], 0.9)
    assert told(world.night()) == [("slower", "upstream", ["B60"], [14])]
    world.plant(4, KINDS, "build_failed").end = 21
    world.plant(4, ["B70"], 0.9)
    assert told(world.night()) == [("slower", "upstream", ["B70"], [20, 21])]


def test_a_slowdown_that_came_while_nothing_built_is_found_with_the_fix():
    world = begun(kinds=["B60"])
    world.plant(8, KINDS, "build_failed").end = 18
    assert told(world.night()) == [("failing", "upstream", ["B60"], [16])]
    world.plant(5, ["B60"], 0.9)
    assert told(world.night()) == [
        ("mended", "upstream", ["B60"], [18]),
        ("slower", "upstream", ["B60"], [21]),
    ]


def test_a_second_slowdown_is_told_while_the_first_is_open_and_each_is_mended_apart():
    world = begun(kinds=["B60"])
    first = world.plant(3, ["B60"], 0.85)
    world.night()
    second = world.plant(4, ["B60"], 0.94)
    assert told(world.night()) == [("slower", "upstream", ["B60"], [20])]
    first.end = 26
    [mended] = world.night()
    assert (mended.mends, number_of(mended.commit)) == ((1,), 26)
    quiet(world)
    assert world.safety() == {"B60": "slower"}
    second.end = world.head + 1
    assert [finding.mends for finding in world.night()] == [(2,)]
    assert world.safety() == {"B60": "safe"}


def test_a_build_that_breaks_and_is_mended_leaves_an_earlier_failure_open():
    world = begun(kinds=["B60"])
    world.plant(3, ["B60"], "wrong_output")
    world.night()
    world.plant(7, ["B60"], "build_failed").end = 26
    assert told(world.night()) == [("failing", "upstream", ["B60"], [23])]
    assert [(f.mends, number_of(f.commit)) for f in world.night()] == [((2,), 26)]
    assert world.safety() == {"B60": "broken"}


def test_an_accepted_slowdown_is_the_new_normal_and_an_accepted_failure_is_never_safe():
    world = begun()
    world.plant(3, ["B60"], 0.9)
    fault = world.plant(3, ["B70"], "crashed")
    assert len(world.night()) == 2
    world.history = accept(world.history)
    assert world.safety() == {"A770": "safe", "B60": "safe", "B70": "broken"}
    quiet(world)
    assert not any(finding.is_open for finding in world.history.findings)
    world.plant(1, ["B60"], 0.9)
    fault.end = 35
    assert told(world.night()) == [
        ("slower", "upstream", ["B60"], [33]),
        ("mended", "upstream", ["B70"], [35]),
    ]


def test_many_small_losses_add_up_from_the_best_version():
    world = begun(kinds=["B60"], noise=0.002)
    world.plant(1, ["B60"], 1.2)
    quiet(world, 1)
    found = []
    for _ in range(6):
        world.plant(1, ["B60"], 0.991)
        found += world.night()
    assert told(found) == [("slower", "gradual", ["B60"], [])]
    assert number_of(found[0].before) == 16 and found[0].effects[0].size < 0.965


def test_a_step_that_comes_with_a_driver_is_blamed_on_it_even_beside_a_slow_commit():
    world = begun()
    quiet(world, 4)
    rig = world.rigs["b70-0"]
    rig.versions, rig.speed = {"kernel": "6.18"}, 88
    world.plant(2, ["B70"], 0.93)
    upstream, driver = world.night()
    assert told([upstream]) == [("slower", "upstream", ["B70"], [42])]
    assert (driver.cause, driver.drivers) == ("rig", {"kernel": ("6.17", "6.18")})
    assert driver.effects[0].size == pytest.approx(0.88, abs=0.015)
    quiet(world, 4)
    rig.versions, rig.speed = {"kernel": "6.19"}, 99
    assert [(f.change, f.mends) for f in world.night(0)] == [("mended", (2,))]


def test_a_new_driver_with_no_step_is_not_told_and_nor_is_a_faster_one():
    world = begun(kinds=["B60"])
    world.rigs["b60-0"].versions = {"kernel": "6.18"}
    quiet(world, 4, commits=0)
    world.rigs["b60-0"].versions, world.rigs["b60-0"].speed = {"kernel": "6.19"}, 120
    [finding] = world.night(0)
    assert (finding.change, finding.is_told, finding.is_open) == ("faster", False, False)


def test_a_large_step_with_no_recorded_cause_is_the_rigs():
    world = begun(kinds=["B60"])
    quiet(world, 2, commits=0)
    world.rigs["b60-0"].speed = 70
    [finding] = world.night(0)
    assert (finding.change, finding.cause, finding.drivers) == ("slower", "rig", {})
    assert world.safety() == {"B60": "safe"}


def test_a_driver_that_breaks_both_versions_is_not_blamed_on_upstream():
    world = begun()
    rig = world.rigs["b60-0"]
    rig.versions, rig.failure = {"kernel": "6.18"}, "hung"
    [finding] = world.night()
    assert (finding.change, finding.cause, list(finding.drivers)) == ("failing", "rig", ["kernel"])
    assert world.safety()["B60"] == "untested"
    quiet(world)
    rig.versions, rig.failure = {"kernel": "6.19"}, ""
    assert told(world.night()) == [("mended", "rig", ["B60"], [])]
    assert world.safety()["B60"] == "safe"


def test_a_version_that_never_worked_is_told_and_so_is_its_fix():
    world = World(kinds=["B60"])
    world.plant(0, ["B60"], "crashed").end = 20
    [finding] = world.night()
    assert (finding.change, finding.before, world.safety()) == ("failing", None, {"B60": "broken"})
    quiet(world, 1)
    assert told(world.night()) == [("mended", "upstream", ["B60"], [20])]


def test_a_slowdown_that_could_not_be_confirmed_is_not_called_safe_and_is_tried_again():
    world = begun(kinds=["B60"])
    world.plant(3, ["B60"], 0.9)
    assert world.night(jobs_end=lambda order: order.purpose == Purpose.MEASURE) == []
    assert world.safety() == {"B60": "untested"}
    assert told(world.night()) == [("slower", "upstream", ["B60"], [11])]


def test_nothing_is_bisected_between_images_or_where_a_machine_goes_down():
    world = begun()
    world.plant(3, ["B60"], "host_down")
    assert told(world.night()) == [("failing", "upstream", ["B60"], [])]
    world.can_bisect = False
    world.plant(3, ["B70"], 0.9)
    assert told(world.night()) == [("slower", "upstream", ["B70"], [])]


def test_a_kind_is_judged_by_its_rigs_together():
    world = begun(kinds=["B60"], rigs_of_each=6)
    world.plant(3, ["b60-0"], 0.7)
    quiet(world, 1)
    world.plant(3, ["B60"], 0.94)
    [finding] = world.night()
    assert told([finding]) == [("slower", "upstream", ["B60"], [19])]
    assert len(finding.effects[0].rigs) == 5
    world.plant(3, ["b60-1"], "wrong_output")
    quiet(world, 1)
    world.plant(3, ["b60-2", "b60-3"], "wrong_output")
    assert [f.effects[0].rigs for f in world.night()] == [("b60-2", "b60-3")]


@pytest.mark.parametrize("effect", [0.9, "crashed"])
def test_a_tag_that_moves_back_mends_what_came_with_it(effect):
    world = begun(kinds=["B60"])
    world.plant(3, ["B60"], effect)
    world.night()
    assert told(world.night(-8)) == [("mended", "upstream", ["B60"], [])]
    assert world.safety() == {"B60": "safe"}


def test_a_version_that_no_longer_works_on_any_rig_is_not_called_safe():
    world = begun(kinds=["B60"])
    world.rigs["b60-0"].failure = "crashed"
    assert told(world.night(0)) == [("failing", "rig", ["B60"], [])]
    assert world.safety() == {"B60": "untested"}
    world.rigs["b60-0"].failure = ""
    assert told(world.night(0)) == [("mended", "rig", ["B60"], [])]
    assert world.safety() == {"B60": "safe"}
