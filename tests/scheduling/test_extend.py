"""A job that has ended takes more rounds, or is deleted; a rig is renamed."""

import math
from random import Random

import pytest

from arcfleet_controller.analysis.comparisons import LOOKS, Design
from arcfleet_controller.analysis.statistics.estimates import ALPHA, estimate
from arcfleet_controller.store import rig_queries
from arcfleet_controller.strategies import check_extension
from arcfleet_proto.errors import BadInput, NotFound, Refused
from arcfleet_proto.v1.control_pb2 import Member
from tests.analysis.making import SPEED, bisect_plan

ANN = Member(name="ann", role="submitter")


def extend(world, job_id, rounds, by=ANN):
    return world.call(world.service.extend(job_id, rounds, by))


def delete(world, job_id, by=ANN):
    return world.call(world.service.delete(job_id, by))


def pairs(world, job_id):
    return {c.rig: c.pairs for c in world.report(job_id).comparisons if c.deciding}


@pytest.mark.parametrize("rounds", [2, "auto"])
def test_each_rig_runs_just_the_added_rounds_also_across_a_restart(world, rounds):
    world.add_rig("one", "B60")
    world.add_rig("two", "B70")
    job_id = world.submit(rounds=rounds)
    world.run()
    before = pairs(world, job_id)
    assert extend(world, job_id, 3).state in ("queued", "running")
    world.finish("one")
    world.restart()
    world.run()
    extend(world, job_id, 1)
    world.run()
    assert world.status(job_id).state == "done"
    assert pairs(world, job_id) == {"one": before["one"] + 4, "two": before["two"] + 4}
    assert "was extended" in " ".join(world.report(job_id).method)


def test_an_extended_job_has_wider_intervals_than_one_that_was_planned_so(world):
    world.add_rig("one", "B60")
    job_id = world.submit(rounds=4)
    world.run()
    extend(world, job_id, 4)
    world.run()
    (found,) = (c for c in world.report(job_id).comparisons if c.deciding)
    planned = found.basis.estimate.change(ALPHA)
    assert found.low < planned.low < planned.high < found.high


def test_a_cancelled_job_goes_on_with_the_rigs_that_have_measured(world):
    world.add_rig("one", "B60")
    world.add_rig("two", "B70")
    job_id = world.submit(rounds=5)
    world.finish("one")
    world.finish("one")
    world.cancel(job_id)
    extend(world, job_id, 2)
    world.run()
    assert (world.status(job_id).state, pairs(world, job_id)["one"]) == ("done", 3)
    assert world.counts(job_id)["two", "a", "ok"] == 0


def test_what_cannot_be_extended_or_deleted_says_why(world):
    world.add_rig("one", "B60")
    job_id = world.submit()
    bob = Member(name="bob", role="submitter")
    for change in (lambda by: extend(world, job_id, 1, by), lambda by: delete(world, job_id, by)):
        with pytest.raises(BadInput, match="is running"):
            change(ANN)
    world.run()
    for change in (lambda by: extend(world, job_id, 1, by), lambda by: delete(world, job_id, by)):
        with pytest.raises(Refused, match="ann's"):
            change(bob)
    with pytest.raises(BadInput, match="1 to 10,000"):
        extend(world, job_id, 0)
    with pytest.raises(BadInput, match="a search"):
        check_extension(bisect_plan(4, "crashed"), 1)
    world.revoke("one")
    world.add_rig("one", "B60")
    with pytest.raises(BadInput, match="no enrolled rig has measured"):
        extend(world, job_id, 1)


def test_a_rig_that_was_silent_in_a_deleted_job_comes_back_to_work(world):
    world.add_rig("one", "B60")
    job_id = world.submit()
    world.cut("one")
    world.cancel(job_id)
    with pytest.raises(BadInput, match="one is still stopping"):
        delete(world, job_id)
    world.pass_time(100)
    delete(world, job_id)
    world.connect("one")
    later = world.submit()
    world.run()
    assert (later, world.status(later).state) == ("2", "done")
    with pytest.raises(NotFound):
        world.status(job_id)


def test_a_rig_is_renamed_in_the_middle_of_a_round(world):
    world.add_rig("one", "B60")
    job_id = world.submit("rigs: [{name: one}]")
    world.finish("one")

    async def rename():
        await world.service.rename_rig("one", "desk")
        world.stop_listening()

    world.call(rename())
    world.agents["desk"] = world.agents.pop("one")
    world.restart()
    world.run()
    assert world.counts(job_id) == {("desk", "a", "ok"): 2, ("desk", "b", "ok"): 2}
    with world.database.reading() as connection:
        assert len(rig_queries.rig_history(connection, "desk")) == 4


def test_extending_until_a_difference_shows_seldom_shows_a_false_one():
    random, jobs = Random(1), 1000
    first = Design({}, [SPEED], 0.0, ALPHA, rounds=LOOKS[0])
    extended = Design({}, [SPEED], 0.0, ALPHA, rounds=1, is_extended=True)

    def shows_difference(steps, design):
        found = estimate(steps, SPEED).verdict(design.alpha_at(len(steps)), 0.0)
        return found in ("better", "worse")

    later = ever = naive = 0
    for _ in range(jobs):
        steps = [random.gauss(0, 0.02) for _ in range(40)]
        a = shows_difference(steps[: LOOKS[0]], first)
        looks = [steps[:count] for count in range(LOOKS[0] + 1, len(steps) + 1)]
        b = any(shows_difference(look, extended) for look in looks)
        later, ever = later + b, ever + (a or b)
        naive += any(shows_difference(look, first) for look in looks)
    assert later / jobs <= ALPHA and ever / jobs <= 2 * ALPHA < naive / jobs
    assert shows_difference([math.log(1.03) + random.gauss(0, 0.02) for _ in range(20)], extended)
