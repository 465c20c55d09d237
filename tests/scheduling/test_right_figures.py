"""A series has one set of cards, and the status, the stop rule and the report agree."""

import pytest
from sqlalchemy import select

from arcfleet_controller.store.tables import results
from arcfleet_proto.v1.agent_pb2 import FromAgent
from tests.support.made_up import job_text, result_of, rig_info

CPU = "Simulated CPU, 8 cores"


def result_rows(world):
    with world.database.reading() as connection:
        return connection.execute(select(results)).all()


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("selector", ["", "rigs: [{name: desk}]"])
@pytest.mark.parametrize("cards", [("B70", "B60"), ("B70",)])
def test_a_seat_waits_for_the_card_on_which_it_began(world, cards, selector, restart):
    world.add_rig("desk", *cards)
    job = world.submit(selector, variants=["a"], rounds=4)
    world.finish("desk")
    world.offer_cards("desk", world.agents["desk"].info.gpus[1:])
    if restart:
        world.restart()
    world.run()
    assert "waits for its B70 at 0000:03:00.0" in world.placements(job)["desk"].reason
    world.offer_cards("desk", rig_info("desk", *cards).gpus)
    world.run()
    assert [list(t.result.gpus) for t in world.trials(job)] == [["0000:03:00.0"]] * 4
    assert world.report(job).rigs[0].hardware == "B70"


def test_another_card_in_the_same_slot_does_not_stand_in(world):
    world.add_rig("desk", "B70")
    job = world.submit("wait_for_rigs: 1 h", variants=["a"], rounds=4)
    world.offer_cards("desk", rig_info("desk", "B60").gpus)
    world.run()
    world.pass_time(3600)
    status = world.status(job)
    assert status.outcomes == {"ok": 1} and "for the B70 at 0000:03:00.0 of desk" in status.reason


def test_a_series_that_began_on_the_processor_stays_there(world):
    world.add_rig("desk")
    job = world.submit("rigs: [{name: desk}]", variants=["a"], rounds=3)
    world.offer_cards("desk", rig_info("desk", "B60").gpus)
    world.run()
    assert {spec.gpu_count for _, spec in world.ran} == {0}
    assert world.report(job).rigs[0].hardware == CPU


def test_a_column_is_headed_with_the_processor_if_the_card_stood_idle(world):
    world.add_rig("desk", "B60")
    job = world.submit("args: {ngl: 0}")
    world.run()
    assert world.report(job).rigs[0].hardware == CPU


def test_a_variant_on_the_processor_is_marked_beside_those_on_the_card(world):
    world.add_rig("desk", "B60")
    job = world.submit("matrix: {args.ngl: [99, 0]}", variants=["a"])
    world.run()
    assert world.document(job, "text").text.count(f"on {CPU}") == 1
    rows = world.document(job, "csv").text.splitlines()[1:]
    assert {(CPU in row, "ngl=0" in row) for row in rows} == {(True, True), (False, False)}


def test_results_that_arrive_after_a_cancel_are_judged(world):
    world.outcome_of = world.garbled
    world.add_rig("desk")
    job = world.submit()
    world.cut("desk")
    world.finish("desk")
    world.finish("desk")
    world.cancel(job)
    world.connect("desk")
    assert world.status(job).outcomes == {"wrong_output": 2}
    assert [trial.outcome for trial in world.report(job).trials] == ["wrong_output"] * 2
    assert {row.check for row in result_rows(world)} == {"failed"}


@pytest.mark.parametrize("restart", [False, True])
def test_a_finished_seat_runs_on_when_more_kinds_unsettle_its_verdict(world, restart):
    def speeds(spec, outcome, rig):
        result = result_of(spec, outcome, rig)
        turn = sum(rig.machine == name and ran.variant == "b" for name, ran in world.ran)
        result.metrics["decode_tps@1"] = 100 if spec.variant == "a" else 110 + 1.2 * (turn % 3 - 1)
        return result

    world.outcome_of = speeds
    world.add_rig("first")
    world.add_rig("slow", cpus=16)
    job = world.submit("rigs: [{count: all}]", rounds="auto")
    while world.agents["first"].todo:
        world.finish("first")
    assert world.counts(job)["first", "b", "ok"] == 3
    assert [c.verdict for c in world.report(job).comparisons] == ["better"]
    if restart:
        world.restart()
    for number in range(6):
        world.add_rig(f"late-{number}", cpus=1 + number)
    world.pass_time(1)
    world.run()
    assert {c.verdict for c in world.report(job).comparisons} == {"better"}


def test_a_rig_that_passed_its_seat_on_takes_no_share_of_the_risk(world):
    world.add_rig("a-strict")
    world.add_rig("b-willing")
    job = world.submit("rigs: [{count: 1}]")
    world.run(lambda rig, spec: "skipped" if rig == "a-strict" else "ok")
    assert "Deciding metrics have 95% t intervals" in " ".join(world.report(job).method)


@pytest.mark.parametrize(("skipped", "findings"), [("b", ["unmeasured"]), ("neither", [])])
def test_a_variant_that_was_never_measured_is_a_finding(world, skipped, findings):
    world.add_rig("desk")
    job = world.submit()
    world.run(lambda rig, spec: "skipped" if spec.variant == skipped else "ok")
    assert world.report(job).findings == findings


def test_a_dry_run_names_the_variants_that_each_policy_will_refuse(world):
    world.add_rig("strict")
    world.add_rig("generous")
    world.agents["generous"].info.offer.env.append("MY_SWITCH")
    world.connect("generous")
    variants = "{a: {}, b: {env: {MY_SWITCH: 1}}, c: {engine: {local: other}}}"
    text = job_text("rigs: [{count: all}]", variants=()).replace("{}", variants)
    refusals = {row.rig: row.refusals for row in world.offer(text, dry_run=True).rigs}
    assert {rig: sorted(names) for rig, names in refusals.items()} == {
        "strict": ["b", "c"],
        "generous": ["c"],
    }
    assert "MY_SWITCH" in refusals["strict"]["b"]


def test_a_result_keeps_its_jobs_metrics_and_a_bounded_number_of_others(world):
    world.add_rig("desk")
    job = world.submit()
    result = result_of(world.agents["desk"].todo[0])
    result.metrics.update({f"a{number}": 1.0 for number in range(100_000)} | {"a" * 5000: 1.0})
    world.say("desk", FromAgent(result=result))
    stored = world.trials(job)[0].result
    assert len(stored.metrics) == 257 and "decode_tps@1" in stored.metrics
    assert stored.facts["metrics_left_out"] == "99745"
