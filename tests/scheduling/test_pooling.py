"""Like rigs give one answer, and stop when it is settled."""

from collections import Counter
from random import Random
from statistics import fmean

import pytest

from arcfleet_controller.analysis.comparisons import Design, Reason
from arcfleet_controller.analysis.kinds import kind_design
from arcfleet_controller.analysis.statistics.estimates import ALPHA
from arcfleet_controller.analysis.statistics.pooling import pool
from benchmarks.pooling_alone import verdicts
from tests.analysis.making import SPEED, ended, make_plan, noisy, ok, run_job
from tests.scheduling.measured_job import like_rigs, plan_of, run_measured, speeds, unlike_rigs
from tests.support.made_up import result_of, rig_info


def run(rigs, gain=0.05, variants=2, odd=None, rounds="auto", **noise):
    """`odd(variant)` may give the result of rig-0 in place of the usual one."""
    chance = Random(7)
    usual = speeds(chance, gain, **noise)

    def play(rig, variant):
        return (odd and rig == "rig-0" and odd(variant)) or usual(rig, variant)

    return run_measured(plan_of(variants, rounds), rigs, play, chance)


def test_more_rigs_give_a_sharper_answer_from_fewer_rounds_each():
    jobs = [run(like_rigs(count), gain=0.04, noise=0.03) for count in (1, 6, 40)]
    found = [job.of("v1")[0] for job in jobs]
    assert {c.verdict for c in found[1:]} == {"better"}
    assert [len(c.rigs) for c in found] == [1, 6, 40] and found[2].rig == "B60"
    rounds, widths = [fmean(job.rounds) for job in jobs], [c.high / c.low for c in found]
    assert rounds[0] > rounds[1] > rounds[2] and rounds[2] < 2.5
    assert widths[2] < min(widths[:2]) and found[2].low < 1.04 < found[2].high


def test_the_spread_between_rigs_widens_the_interval_and_their_raw_speeds_do_not():
    def width(ratios, sizes):
        def play(rig, variant):
            at = int(rig[4:])
            return ok(sizes[at] * (ratios[at] if variant == "v1" else 1))

        [c] = run_measured(plan_of(2, 3), like_rigs(10), play, Random(1)).of("v1")
        assert c.baseline_values == (min(sizes), max(sizes))
        return c.high / c.low

    alike, apart = [1.05] * 10, [1.03, 1.07] * 5
    assert width(alike, [100] * 10) == pytest.approx(width(alike, range(10, 110, 10)))
    assert width(alike, [100] * 10) < 1.005 and width(apart, [100] * 10) > 1.04


@pytest.mark.parametrize("claimed", [1e-3, 60, 97, 104, 112, 1e6])
@pytest.mark.parametrize(("gain", "verdict"), [(0.08, "better"), (0, "equivalent")])
def test_one_rig_in_five_cannot_turn_the_verdict(claimed, gain, verdict):
    job = run(like_rigs(5), gain, odd=lambda v: ok(claimed if v == "v1" else 100), noise=0.005)
    assert [c.verdict for c in job.of("v1")] == [verdict]
    assert [r.best for r in job.conclusions.kind_rankings] == ["v1" if gain else "v0"]


def test_a_lie_too_small_to_stand_out_keeps_false_verdicts_within_the_risk():
    chance = Random(1)
    found = Counter(verdicts(chance, 2, 5, 0, 0.01, claimed=1.02)["v1"] for _ in range(1000))
    assert found["better"] + found["worse"] <= ALPHA * found.total()


def test_a_metric_that_one_rig_in_five_makes_up_wins_no_recommendation():
    def claim(variant):
        return ok(metrics={SPEED: 100, "prefill_tps@1": 900 if variant == "v1" else 100})

    job = run(like_rigs(5), gain=0, odd=claim, noise=0.005)
    assert [c.metric for c in job.of("v1")] == [SPEED]
    assert [ranking.best for ranking in job.conclusions.kind_rankings] == ["v0"]


@pytest.mark.parametrize(("rigs", "variants"), [(2, 3), (9, 2), (20, 2), (2, 7)])
def test_a_job_ends_only_when_its_report_has_a_verdict_or_no_look_is_left(rigs, variants):
    chance = Random(rigs)
    for gain in (0.01, 0.02, 0.03):
        play = speeds(chance, gain, noise=0.03, between=0.01)
        job = run_measured(plan_of(variants), like_rigs(rigs), play, chance)
        for c in job.conclusions.kind_comparisons:
            is_closed = c.verdict != "inconclusive" or c.basis.reason == Reason.DROPPED
            assert c.pairs / len(c.rigs) in ((2, 3, 6, 10) if is_closed else (10,))


def test_a_rig_that_disagrees_is_a_finding_with_the_facts_in_which_it_differs():
    rigs = like_rigs(6)
    for at, info in enumerate(rigs.values()):
        info.gpus[0].link, info.cpu = "PCIe 5.0 x8" if at else "PCIe 3.0 x4", f"CPU {at}"
    job = run(rigs, odd=lambda variant: ok(80 if variant == "v1" else 100))
    [outlier] = job.conclusions.outliers
    assert (outlier.rig, outlier.set_aside, outlier.change) == ("rig-0", True, pytest.approx(0.8))
    assert outlier.facts == {"link": ("PCIe 3.0 x4", "PCIe 5.0 x8")}
    assert "rig-0" not in job.of("v1")[0].rigs
    assert job.conclusions.comparisons[0].verdict == "worse"


@pytest.mark.parametrize(
    ("rigs", "verdict", "repairs"), [(5, "better", []), (4, "invalid", ["newly_broken"])]
)
def test_one_rig_breaks_a_variant_only_among_fewer_than_five(rigs, verdict, repairs):
    job = run(like_rigs(rigs), odd=lambda variant: variant == "v1" and ended("crashed"))
    assert [c.verdict for c in job.of("v1")] == [verdict]
    assert [repair.state for repair in job.conclusions.kind_repairs] == repairs
    assert [o.outcome for o in job.conclusions.outliers] == ["crashed"] * (not repairs)


def test_one_rig_in_five_cannot_call_a_variant_fixed():
    def play(rig, variant):
        return ok() if (rig, variant) == ("rig-0", "v1") else ended("crashed")

    job = run_measured(plan_of(2), like_rigs(5), play, Random(1))
    assert [repair.state for repair in job.conclusions.kind_repairs] == ["still_broken"]


def test_two_rigs_that_gain_unequally_still_gain():
    job = run(like_rigs(2), odd=lambda variant: ok(150 if variant == "v1" else 100))
    [found] = job.of("v1")
    assert found.verdict == "better" and found.low < 1.06 and found.high > 1.5
    assert [(o.rig, o.set_aside) for o in job.conclusions.outliers] == [("rig-1", False)]


def test_two_rigs_that_contradict_each_other_keep_their_own_verdicts():
    job = run(like_rigs(2), gain=0.2, odd=lambda variant: ok(80 if variant == "v1" else 100))
    assert [c.basis.reason for c in job.of("v1")] == [Reason.RIGS_DIFFER]
    assert [c.verdict for c in job.conclusions.comparisons] == ["worse", "better"]


def test_one_round_tells_nothing_of_the_noise_between_rounds():
    [found] = run(like_rigs(2), gain=0, rounds=1).of("v1")
    assert (found.verdict, found.basis.reason) == ("inconclusive", Reason.ONE_PAIR)


def test_the_risk_is_split_over_kinds():
    rigs = like_rigs(12) | {"other": rig_info("other", "B70")}
    job = run(rigs)
    assert job.conclusions.design.share == 0.05 / 2
    assert [(c.rig, c.verdict) for c in job.of("v1")] == [("B60", "better"), ("other", "better")]


def test_simulated_rigs_are_not_pooled_with_real_ones():
    rigs = like_rigs(4)
    rigs["rig-2"].simulated = rigs["rig-3"].simulated = False
    kinds = run(rigs).conclusions.kinds
    assert [kind.rigs for kind in kinds] == [["rig-0", "rig-1"], ["rig-2", "rig-3"]]
    assert len({kind.name for kind in kinds}) == 2


@pytest.mark.parametrize("rigs", [like_rigs, unlike_rigs])
@pytest.mark.parametrize(("gain", "verdict"), [(0.07, "better"), (-0.07, "worse")])
def test_a_wide_sweep_drops_only_what_can_get_no_verdict(rigs, gain, verdict):
    job = run(rigs(3), gain, variants=13)
    assert {c.verdict for c in job.of("v1")} == {verdict}
    reasons = Counter(c.basis.reason for c in job.conclusions.kind_comparisons)
    assert reasons[Reason.DROPPED] >= 3 and job.trials < 260
    assert {r.best for r in job.conclusions.kind_rankings} == {"v1" if gain > 0 else "v0"}


def test_one_sentence_names_all_the_dropped_variants():
    chance = Random(4)
    plan = make_plan(*(f"v{n}" for n in range(9)))
    report = run_job(plan, lambda *_: noisy(chance, 100, 0.014))
    dropped = [c.variant for c in report.comparisons if c.basis.reason == Reason.DROPPED]
    [sentence] = [each for each in report.answer if "dropped early" in each]
    assert len(dropped) > 2 and all(name in sentence for name in dropped)


def test_a_quiet_wide_sweep_drops_nothing():
    job = run(like_rigs(1), gain=0, variants=8, noise=0.003)
    assert {c.verdict for c in job.conclusions.kind_comparisons} == {"equivalent"}


def test_extending_like_rigs_until_a_difference_shows_seldom_shows_a_false_one():
    chance, jobs = Random(1), 200
    first, extended = (kind_design(Design({}, [SPEED], 0, ALPHA, 3, on)) for on in (False, True))

    def shows_difference(steps, count):
        alpha = (first if count == 3 else extended).alpha_at(count)
        step = pool({rig: own[:count] for rig, own in steps.items()}, SPEED, alpha, 0)
        return step.verdict(alpha, 0) in ("better", "worse")

    ever = 0
    for _ in range(jobs):
        steps = {rig: [chance.gauss(0, 0.02) for _ in range(20)] for rig in "abc"}
        ever += any(shows_difference(steps, count) for count in range(3, 21))
    assert ever / jobs <= ALPHA


def _gaining(gains, noise=0.0):
    chance = Random(3)

    def outcome_of(spec, outcome, rig):
        result = result_of(spec, outcome, rig)
        gain = gains(rig.machine) if spec.variant == "b" else 0
        result.metrics[SPEED] = 100 * (1 + gain + chance.gauss(0, noise))
        return result

    return outcome_of


def _rounds(world, job):
    return {
        rig: count for (rig, *trial), count in world.counts(job).items() if trial == ["b", "ok"]
    }


def test_the_first_rig_of_five_to_finish_does_not_speak_for_its_kind(world):
    world.outcome_of = _gaining(lambda rig: 0.5 if rig == "rig-0" else 0)
    world.add_rigs(5, ["B60"])
    job = world.submit("rigs: [{count: all}]", rounds=3)
    for rig in world.agents:
        world.finish(rig)
        world.finish(rig)
    while world.agents["rig-0"].todo:
        world.finish("rig-0")
    assert [c.verdict for c in world.report(job).kinds[0].comparisons] == ["inconclusive"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_late_rig_runs_only_what_its_settled_kind_asks_for(world, restart):
    world.outcome_of = _gaining(lambda rig: 0.05, noise=0.014)
    world.add_rigs(9, ["B60"])
    world.set_unavailable("rig-0", "outside its hours")
    world.add_rig("late", "B60")
    job = world.submit("rigs: [{count: all}]", rounds="auto")
    world.run()
    assert [c.verdict for c in world.report(job).kinds[0].comparisons] == ["better"]
    before = _rounds(world, job)
    if restart:
        world.restart()
    world.set_unavailable("rig-0", "")
    world.run()
    assert _rounds(world, job) == before | {"rig-0": 2}
    assert world.status(job).state == "done"


@pytest.mark.parametrize("restart", [False, True])
def test_a_finished_rig_runs_on_when_one_that_left_has_unsettled_its_kind(world, restart):
    world.outcome_of = _gaining(lambda rig: 0.1 if rig == "first" else -0.1)
    world.add_rig("first", "B60")
    world.add_rig("second", "B60")
    job = world.submit("rigs: [{count: all}]", rounds="auto")
    while world.agents["first"].todo:
        world.finish("first")
    assert _rounds(world, job) == {"first": 3}
    world.cut("first")
    for _ in range(4):
        world.finish("second")
    world.revoke("second")
    if restart:
        world.restart()
    world.connect("first")
    world.run()
    assert _rounds(world, job) == {"first": 10, "second": 2}
    assert world.status(job).state == "done"
