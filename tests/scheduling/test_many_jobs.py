"""The work of one decision must not grow with rigs times jobs. It is counted here, not timed."""

import asyncio
from contextlib import closing

import pytest
from sqlalchemy import Engine, event

from arcfleet_controller.scheduler.core import seating
from arcfleet_controller.scheduler.core.matching import Demand
from arcfleet_controller.scheduler.core.scheduler import Scheduler
from arcfleet_controller.scheduler.ledger import SqlLedger
from arcfleet_controller.scheduler.recovery import recover
from arcfleet_controller.strategies.rounds import review
from arcfleet_proto.v1.control_pb2 import Member
from tests.scheduling.world import LEASE, World
from tests.support.counting import calls_of


@pytest.fixture
def calls(monkeypatch):
    made = []

    def count(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: made.append(name) or real(*args))

    count(Demand, "fit")
    count(seating, "seat_for")
    count(seating, "selector_lacking")
    return made


@pytest.mark.parametrize("selector", ["", "rigs: [{gpu: B70}]", "rigs: [{name: rig-0}]"])
def test_free_rigs_do_not_look_at_jobs_that_are_not_for_them(world, calls, selector):
    for number in range(20):
        world.add_rig(f"rig-{number}", "B60" if number else "B70")
    for _ in range(10):
        world.submit(selector)
    assert calls.count("fit") <= 20
    world.pass_time(1)
    calls.clear()
    world.pass_time(1)
    assert calls == []


def test_a_result_wakes_only_as_many_rigs_as_may_try_the_new_variant(world, calls):
    for number in range(30):
        world.add_rig(f"rig-{number}")
    world.submit("rigs: [{count: all}]", variants=["a"])
    calls.clear()
    world.finish(world.busy()[0])
    assert len(world.busy()) == 3
    assert calls.count("seat_for") < 10


def test_after_a_restart_the_seats_that_free_rigs_wait_for_are_judged_first(world):
    for number in range(6):
        world.add_rig(f"rig-{number}")
    world.submit("rigs: [{count: all}]", variants=["a"], rounds=3)
    world.submit("rigs: [{count: all}]", variants=["a"], rounds=3)
    for _ in range(3):
        for name in world.busy():
            world.finish(name)
    ledger = SqlLedger()
    scheduler = Scheduler(ledger, LEASE)
    with world.database.writing() as ledger.connection:
        recover(ledger.connection, scheduler, 0)
    *_, wanted = scheduler.to_review
    scheduler.prioritise_review(wanted)
    assert len(scheduler.to_review) > 1 and scheduler.take_seat_to_review() is wanted


def test_a_large_fleet_has_longer_to_return_after_a_restart(world):
    world.add_rigs(200, ("B60",))
    ledger = SqlLedger()
    scheduler = Scheduler(ledger, LEASE)
    with world.database.writing() as ledger.connection:
        recover(ledger.connection, scheduler, 15)
    assert {rig.since for rig in scheduler.rigs.values()} == {19}


def test_a_tick_with_every_rig_away_does_not_grow_with_rigs_times_jobs():
    def tick(rigs, jobs):
        with closing(World()) as world:
            world.add_rigs(rigs, ("B60", "B70"), unavailable="outside its hours")
            for selectors in jobs * ["{count: all}", "{count: 9}", "{gpu: B70}, {count: all}"]:
                world.submit(f"rigs: [{selectors}]")
            world.pass_time(1)
            return calls_of(lambda: world.pass_time(1)).total()

    assert tick(40, 3) - tick(10, 3) == tick(40, 1) - tick(10, 1) <= 30 * 2


def test_the_seats_of_a_new_job_share_one_review_and_one_write(world):
    world.add_rigs(40, ("B60",))
    statements = []

    def note(connection, cursor, statement, *_):
        statements.append(statement)

    event.listen(Engine, "before_cursor_execute", note)
    calls = calls_of(lambda: world.submit("rigs: [{count: all}]"))
    event.remove(Engine, "before_cursor_execute", note)
    assert calls["review"] <= 2
    assert sum("seats" in statement for statement in statements) == 2


def test_each_rig_still_has_its_own_order_in_its_first_round(world):
    world.add_rigs(2, ("B60",))
    job = world.scheduler.open_jobs[world.submit("rigs: [{count: all}]", variants="abcdefgh")]
    for name, agent in world.agents.items():
        own = review(job.plan, [], seed=job.seed(name), rigs=2, suspended=frozenset())
        assert tuple(trial.variant for trial in agent.todo) == own.next_round


def test_a_large_job_can_be_cancelled_while_its_status_is_made(world):
    world.add_rigs(250, ("B60",))
    job = world.submit("rigs: [{count: all}]")

    async def both():
        cancel = world.service.cancel(job, Member(role="admin"))
        return await asyncio.gather(world.service.status(job), cancel)

    status, _ = world.call(both())
    assert {row.rig for row in status.rigs} == set(world.agents)
    assert (status.rigs[100].state, status.rigs[-1].state) == ("chosen", "finished")


def test_a_cancelled_job_leaves_nothing_behind(world):
    world.add_rig("desk", "B60")
    job = world.submit("rigs: [{gpu: B60}, {gpu: B70, count: 2}]")
    world.add_rig("late", "B70")
    world.cancel(job)
    assert not world.scheduler.job_index.jobs_for("desk") | world.scheduler.job_index.jobs_for(
        "late"
    )
    world.add_rig("later", "B70")
    assert not world.scheduler.job_index.jobs_for("later")
