"""The job key `tune`, on a made-up rig."""

import json
import random

import pytest

from arcfleet_controller.analysis.records import JobRecord
from arcfleet_controller.reports.formats import render
from arcfleet_controller.spec.plan import read_plan
from arcfleet_controller.strategies.tune.settings import FULL
from arcfleet_proto import flags
from arcfleet_proto.errors import BadInput
from arcfleet_proto.probes import kind_name
from benchmarks.tuning import tuned
from tests.analysis.landscapes import Landscape
from tests.analysis.making import next_of, report_of
from tests.analysis.tuned_rig import MODEL, job_text, result, run_tuning

LINE = {"ngl": "99", "c": "4096", "ncmoe": "4", "t": "8"}
ONLY_EXPERTS = "{keep: [ub, fa, ctk, t, spec-type]}"


def speed(args):
    return 50 * 1.1 ** -int(args.get("ncmoe", 0))


def plain(args, order):
    return result(order, speed(args))


def tune(start=plain, args=LINE, section=ONLY_EXPERTS):
    plan = read_plan(job_text(args, section), "job.yaml")
    report = report_of(plan, run_tuning(plan, start))
    return report.tunings[0], report


def test_the_trials_to_come_fit_in_the_budget():
    plan = read_plan(job_text(LINE, "{budget: 20 s}"), "job.yaml")
    first, *_ = run_tuning(plan, plain)
    assert next_of(plan, [first]).trials_left == 19


@pytest.mark.parametrize(
    ("vary", "said"),
    [("{}", "no other setting was tried"), ("{poll: [0]}", "the one other setting that was tried")],
)
def test_a_small_search_claims_no_more_than_it_tried(vary, said):
    _, report = tune(section=f"{{keep: [ncmoe, ub, fa, ctk, t, spec-type], vary: {vary}}}")
    assert said in report.answer[0]


def test_it_climbs_to_the_edge_of_a_memory_cliff_and_recommends_that():
    def start(args, order):
        fits = int(args.get("ncmoe", 0)) >= 2
        return plain(args, order) if fits else result(order, outcome="out_of_memory")

    found, report = tune(start)
    assert (found.state, found.changes) == ("faster", {"ncmoe": "2"})
    assert found.failed.keys() == {"out_of_memory"}
    assert "use ncmoe=2: generation speed is 1.21× your line's" in report.answer[0]
    [advice] = report.recommendations
    assert (advice.variant, advice.reason) == ("ncmoe=2", report.answer[0])
    assert "-ncmoe 2" in advice.command
    assert (report.findings, report.regression) == ([], False)


def test_luck_in_the_search_is_no_gain():
    chance, confirming = random.Random(1), []

    def start(args, order):
        confirming.extend([order] * order.variant.name.endswith(FULL))
        lucky = not confirming and order.variant.name != "line"
        return result(order, (60 if lucky else 50) * chance.gauss(1, 0.002))

    found, report = tune(start)
    assert (found.state, found.pick) == ("already_best", "line")
    assert "your line is already as good as any" in report.answer[0]
    assert report.recommendations[0].variant == "line"
    assert found.filled > 3500


def test_a_gain_that_the_rounds_cannot_tell_from_noise_is_not_recommended():
    chance, confirming = random.Random(1), []

    def start(args, order):
        confirming.extend([order] * order.variant.name.endswith(FULL))
        return result(order, 50 * chance.uniform(0.7, 1.3) if confirming else speed(args))

    found, report = tune(start)
    assert (found.state, found.pick, found.confirmation.pairs) == ("unconfirmed", "line", 10)
    assert "was not shown to be better" in report.answer[0]


def test_a_setting_that_overflows_only_with_its_context_full_is_not_picked():
    def start(args, order):
        overflows = order.variant.name.endswith(FULL) and int(args.get("ncmoe", 0)) < 2
        return result(order, outcome="out_of_memory") if overflows else plain(args, order)

    assert tune(start)[0].changes == {"ncmoe": "2"}


def test_fast_garbage_is_not_picked():
    found, _ = tune(lambda args, order: result(order, speed(args), garbage="ncmoe" not in args))
    assert (found.changes, found.failed) == ({"ncmoe": "1"}, {"wrong_output": 1})


def by_cache(args, order):
    faster, kld = {"f16": (50, 0.0), "q8_0": (60, 0.002), "q4_0": (70, 0.08)}[
        args.get("ctk", "f16")
    ]
    return result(order, faster, kld=kld)


def test_a_lossy_cache_must_stay_within_the_quality_limit():
    section = "{keep: [ncmoe, ub, fa, t, spec-type]}"
    found, _ = tune(by_cache, section=section)
    assert (found.changes["ctk"], found.kld) == ("q8_0", 0.002)
    assert tune(by_cache, section=f"{section}\ncheck: {{max_kld: 0.1}}")[0].changes["ctk"] == "q4_0"


@pytest.mark.parametrize("budget", ["15 s", "1 h"])
def test_a_loss_of_quality_rules_out_the_lossy_choice_and_nothing_that_came_with_it(budget):
    """The speeds are about those of a small model on an H200."""
    caches, chance = [], random.Random(1)

    def start(args, order):
        caches.append(args.get("ctk"))
        on_cpu = max(0, 31 - int(args["ngl"]))
        kld = 0.035 if args.get("ctk") == "q4_0" else 0.0
        return result(
            order, chance.gauss(1, 0.05) / (0.003 + 0.0006 * on_cpu), kld=kld, model={"layers": 30}
        )

    found, _ = tune(start, {"ngl": "15", "fa": "off", "c": "4096"}, f"{{budget: {budget}}}")
    assert found.failed == {"wrong_output": 1} and caches.count("q4_0") == 1
    assert found.changes["ngl"] == "99"


def test_where_quality_cannot_be_measured_nothing_lossy_is_tried():
    def start(args, order):
        made = by_cache(args, order)
        made.metrics.pop("kld", None)
        return made

    found, report = tune(start, section="{keep: [ncmoe, ub, t, spec-type]}")
    assert (found.pick, found.varied) == ("line", ["fa"])
    assert any("quality could not be" in caveat for caveat in report.caveats)


def test_a_line_that_does_not_fit_is_repaired_and_one_that_cannot_be_is_not():
    def start(args, order):
        fits = int(args.get("ncmoe", 0)) >= 6
        return plain(args, order) if fits else result(order, outcome="out_of_memory")

    found, report = tune(start)
    assert (found.state, found.changes) == ("repaired", {"ncmoe": "6"})
    assert "your line ran out of memory" in report.answer[0]
    found, report = tune(lambda _, order: result(order, outcome="crashed"))
    assert (found.state, report.recommendations, report.findings) == (
        "nothing_runs",
        [],
        ["crashed"],
    )


def test_it_finds_the_largest_context_that_fits_when_full():
    def start(args, order):
        most = 16384 if order.variant.name.endswith(FULL) else 24576
        outcome = "ok" if int(args["c"]) <= most else "out_of_memory"
        return result(order, speed(args), outcome, model=MODEL | {"context_length": 131072})

    found, report = tune(start)
    assert (found.largest_context, found.too_large_context) == (16384, 24576)
    assert 15000 < found.largest_filled < 16384
    assert any("largest context that fits is 16,384" in line for line in report.answer)
    assert all(r.timed == ("decode_tps@1" in r.metrics) for r in report.results)


def test_the_budget_bounds_the_time_and_leaves_room_to_confirm():
    found, report = tune(lambda args, order: result(order, speed(args), seconds=90), section="{}")
    assert found.seconds <= 30 * 60
    assert (found.state, found.out_of_time) == ("faster", True)
    assert any("the budget ended the search" in caveat for caveat in report.caveats)


def test_a_costly_first_trial_does_not_use_up_the_search():
    """The seconds are those of a line that left half of a small model on the CPU of an H200."""
    started = []

    def start(args, order):
        made = result(order, speed(args), seconds=15 if args.get("ncmoe") == "4" else 4)
        if not started:
            made.duration = 84
            for name, end in ("warm-up", 32), ("serve@1", 38), ("quality@decoding", 83):
                made.phases.add(name=name, end=end)
        started.append(order)
        return made

    found, _ = tune(start, section="{budget: 270 s}")
    assert (found.state, found.changes["ncmoe"]) == ("faster", None)
    assert found.tried > 10 and found.seconds <= 270
    assert all(p.serve.untimed for order in started for p in order.probes if p.name == "full")


def test_a_budget_that_the_line_alone_uses_up_is_not_advice_to_keep_it():
    _, report = tune(lambda _, order: result(order, seconds=90), section="{budget: 1 min}")
    assert "the budget ran out before any other setting was tried" in report.answer[0]
    assert any("whole context of 4,096 tokens fits" in line for line in report.answer)


@pytest.mark.parametrize("seconds", [float("nan"), float("inf"), -5, 1e-320])
def test_a_rig_that_reports_impossible_times_is_still_tuned(seconds):
    found, _ = tune(lambda args, order: result(order, speed(args), seconds=seconds))
    assert found.state == "faster"


def test_vary_replaces_the_usual_values_and_keep_holds_a_flag():
    seen = []

    def start(args, order):
        seen.append(args)
        return result(order, speed(args) * (1.2 if "no-mmap" in args else 1))

    keep = "keep: [--threads, ub, fa, ctk, spec-type]"
    found, _ = tune(start, section=f"{{vary: {{n-cpu-moe: [3, 6], no-mmap: [true]}}, {keep}}}")
    assert found.changes == {"n-cpu-moe": "3", "no-mmap": ""}
    assert {args["ncmoe"] for args in seen} <= {"3", "4", "6"}
    assert {args["t"] for args in seen} == {"8"}


def test_interrupted_and_lost_trials_change_nothing():
    chance = random.Random(2)

    def start(args, order):
        if chance.random() < 0.3:
            return chance.choice([None, result(order, outcome="interrupted")])
        return plain(args, order)

    found, _ = tune(start)
    assert (found.state, found.changes) == ("faster", {"ncmoe": None})


def test_a_setting_that_froze_two_rigs_is_left_out():
    plan = read_plan(job_text(LINE, ONLY_EXPERTS), "job.yaml")
    trials = run_tuning(plan, plain, suspended={"ncmoe=false"})
    assert report_of(plan, trials).tunings[0].pick == "ncmoe=1"


def test_every_format_shows_a_job_that_is_under_way_or_done_on_two_rigs():
    plan = read_plan(job_text(LINE, ONLY_EXPERTS), "job.yaml")
    trials = run_tuning(plan, plain, "a") + run_tuning(plan, plain, "b")[:3]
    job = JobRecord("1", "tune", "running", rigs=2)
    for format in ("text", "markdown", "html"):
        text = render(job, plan, trials, format, "").text
        assert "ncmoe=false" in text and "has confirmed nothing yet" in text
    report = json.loads(render(job, plan, trials, "json", "").text)
    assert [each["state"] for each in report["tunings"]] == ["faster", "unfinished"]
    assert next_of(plan, trials[:4]) == next_of(plan, trials[3::-1])


@pytest.mark.parametrize(
    ("head", "model", "varied"),
    [
        ("engine: {backend: cpu, release: b9222}", {"draft_layers": 0}, "ub fa ctk ctv t"),
        (
            "engine: {backend: sycl, release: b9222}\nargs: {ngl: 20, nkvo: true}",
            {"layers": 40, "draft_layers": 1},
            "ngl nkvo ub b fa ctk ctv t spec-type spec-draft-n-max",
        ),
        (
            "engine: {image: org/vllm}",
            {},
            "enforce-eager max-num-batched-tokens kv-cache-dtype speculative-config",
        ),
    ],
)
def test_what_is_tried_suits_the_engine_and_the_model_and_any_rig_allows_it(head, model, varied):
    def start(args, order):
        config = order.variant.configs[0]
        assert not any(flags.flag_problem(flag, config.engine.type) for flag in config.args)
        assert args.get("fa") != "off" or "ctv" not in args
        return result(order, model=model, seconds=60)

    plan = read_plan(f"name: t\nmodel: local:m\n{head}\ntune: {{}}", "job.yaml")
    assert report_of(plan, run_tuning(plan, start)).tunings[0].varied == varied.split()


def test_the_goal_chooses_the_metric_and_the_prompt_fits_the_context():
    plan = read_plan(job_text({"c": "8192", "np": "2"}, "{goal: prompt}"), "job.yaml")
    assert (plan.deciding, plan.probes[0].serve.prompt_tokens) == (["prefill_tps@1"], 2560)
    assert [kind_name(probe) for probe in plan.probes] == ["serve", "quality"]


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("{goal: fast}", "'fast' is not known"),
        ("{budget: 0 s}", "more than 0"),
        ("{vary: {ub: []}}", "list of values is empty"),
        ("{vary: {ub: [1]}, keep: [ubatch-size]}", "named twice"),
        ("{keep: ['a b']}", "not a flag's name"),
        ("{}\nmatrix: {args.ub: [1, 2]}", "makes its own variants"),
        ("{}\nrounds: 3", "chooses its rounds"),
        ("{}\nmeasure: []", "one speed or time"),
        ("{}\nmeasure: [bench]", "with `serve`"),
    ],
)
def test_a_mistake_is_named(section, cause):
    with pytest.raises(BadInput, match=cause):
        read_plan(job_text({}, section), "job.yaml")


def test_a_landscape_of_2700_settings_is_climbed_in_40_starts():
    landscape = Landscape(2)
    found, pick = tuned(landscape)
    assert landscape.is_near_best(pick) and not landscape.is_near_best(landscape.line)
    assert found.starts <= 40
