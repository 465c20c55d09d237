"""The opening of a report says what to do, in plain words, and says nothing false."""

import json
import re
import shlex
from dataclasses import replace

import pytest
from click.exceptions import Exit

from arcfleet.following import exit_for
from arcfleet_controller.analysis.records import JobRecord
from arcfleet_controller.reports.diff import diff_jobs
from arcfleet_controller.reports.formats import render, render_difference
from arcfleet_controller.spec.plan import read_plan
from arcfleet_proto.v1.rig_pb2 import RigInfo
from tests.analysis.making import (
    SPEED,
    bisect_plan,
    ended,
    make_plan,
    ok,
    recorded,
    report_of,
    run_job,
    run_rig,
)

GIB = 2**30
# It ended on 2027-01-15.
DONE = JobRecord("7", "job", "done", submitted_at=1.8e9, ended_at=1.8e9)
B70 = RigInfo(cpu="Ryzen", gpus=[{"address": f"0{n}:00.0", "name": "B70"} for n in (3, 7)])
ON_B70 = {"rig": B70, "gpus": ["07:00.0"]}
READABLE = ("text", "markdown", "html")


def sweep(speeds, **fields):
    """Each variant has a speed of generation, which decides, and one of prompts."""
    plan = make_plan(*speeds, deciding=["tg128"], **fields)

    def play(name, _round):
        metrics = dict(zip(("tg128", "pp4096", "vram_peak"), speeds[name], strict=False))
        return ok(metrics=metrics, recipe={"launch": f"run {name}"}, **ON_B70)

    return plan, run_rig(plan, play)


def shown(plan, trials, format="text", trial="", job=DONE):
    return " ".join(render(job, plan, trials, format, trial).text.split())


@pytest.mark.parametrize("deciding", [[SPEED, "prefill_tps@1"], ["total_tps@1"]])
def test_a_reply_that_only_its_prompt_makes_quicker_is_not_generated_faster(deciding):
    names = (SPEED, "prefill_tps@1", "total_tps@1")
    speeds = {"off": (18, 51, 7.8), "on": (12, 210, 9.7)}
    plan = make_plan(*speeds, deciding=deciding)
    trials = run_rig(plan, lambda name, _: ok(metrics=dict(zip(names, speeds[name], strict=True))))
    answer = " ".join(report_of(plan, trials).answer)
    assert "use on" in answer and "generates 0.67×" in answer and "generates 1." not in answer
    assert ("gives whole replies 1.24× as fast" in answer) == (SPEED not in deciding)


def test_the_winner_leads_with_its_gain_its_cost_and_its_ties():
    speeds = {"base": (14.9, 300, 3 * GIB), "gpu": (32.7, 300, 21 * GIB), "t=2": (32.6, 300)}
    report = report_of(*sweep(speeds))
    assert report.answer == [
        "On B70, use gpu: it generates 2.2× as fast as base (32.7 against 14.9 tok/s); "
        "it takes more video memory (21.0 against 3.00 GiB); t=2 ties with it.",
        "On B70, t=2 generates 2.2× as fast as base (32.6 against 14.9 tok/s).",
    ]
    [found] = json.loads(render(DONE, *sweep(speeds), "json").text)["recommendations"]
    assert (found["rig"], found["variant"], found["ties"]) == ("rig", "gpu", ["t=2"])
    assert found["reason"] == report.answer[0]
    assert found["quality"] == ["its output was not checked"]


def test_a_metric_that_does_not_decide_can_win_and_forbids_no_difference():
    report = report_of(*sweep({"base": (30, 450), "t=2": (30, 450), "b+ub=2048": (30, 545)}))
    assert report.answer == [
        "On B70, use b+ub=2048: it reads 4096-token prompts 1.21× as fast as base "
        "(545 against 450 tok/s).",
        "On B70, t=2 makes no difference to generation speed (within 2% of base).",
    ]


def test_prompts_and_generation_may_favour_different_variants():
    report = report_of(*sweep({"base": (30, 400), "mtp": (60, 400), "batch": (30, 500)}))
    assert report.answer[0].startswith("On B70, use mtp:")
    assert report.answer[1].startswith("If prompt speed matters most on B70, use batch instead")


def test_a_loss_in_a_metric_that_does_not_decide_is_told_and_overrules_nothing():
    report = report_of(*sweep({"plain": (30, 400), "mtp": (40, 200)}))
    assert report.answer[0].startswith("On B70, use mtp:")
    assert "use plain instead: mtp reads 4096-token prompts 0.50× as fast" in report.answer[1]


def test_many_losses_crowd_out_no_gain_and_leave_five_sentences_without_metric_ids():
    losers = {f"slow{n}": (3 + n, 400) for n in range(12)}
    report = report_of(*sweep({"base": (30, 400), **losers, "a": (33, 400), "b": (36, 400)}))
    assert len(report.answer) == 5
    assert "use b:" in report.answer[0] and ", a generates 1.10×" in report.answer[1]
    assert not re.search(r"tg128|pp4096|\. [A-Z]", " | ".join(report.answer))


@pytest.mark.parametrize("fault", ["garbage", "hangs"])
def test_a_faster_variant_that_is_not_sound_is_never_recommended(fault):
    def play(_rig, name, number):
        if (name, number, fault) == ("fast", 2, "hangs"):
            return ended("hung")
        replies = recorded("rope10" if (name, fault) == ("fast", "garbage") else "control")
        return ok(200 if name == "fast" else 100, replies=replies)

    report = run_job(make_plan("base", "fast", rounds=3), play)
    assert [found.variant for found in report.recommendations] == ["base"]


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (
            "engine: {release: b9222}\nmodel: local:m.gguf\ndraft_model: local:d.gguf\n"
            "args: {ngl: 99}\nenv: {GGML_VK_DISABLE_F16: 1}",
            [
                "GGML_VK_DISABLE_F16=1",
                "llama-server",
                "-m",
                "m.gguf",
                "-md",
                "d.gguf",
                "-ngl",
                "99",
            ],
        ),
        (
            "engine: {type: vllm, image: org/vllm}\nmodel: hf://org/m\ndraft_model: hf://org/d\n"
            "args: {speculative-config: {method: eagle}}",
            [
                *("vllm", "serve", "org/m", "--speculative-config"),
                '{"method": "eagle", "model": "org/d"}',
            ],
        ),
    ],
)
def test_the_launch_line_has_the_jobs_flags_and_none_of_the_harness(job, words):
    plan = read_plan(f"name: j\n{job}\nmeasure: [serve: {{}}]", "job.yaml")
    trials = run_rig(plan, lambda *_: ok(recipe={"launch": "x --port 8080 --offline -lv 4"}))
    [found] = report_of(plan, trials).recommendations
    assert shlex.split(found.command) == words
    assert found.command in shown(plan, trials) and found.command in shown(plan, trials, "markdown")
    assert f"<pre><code>{words[0]}" in shown(plan, trials, "html")


def test_repro_gives_the_winners_commands_and_a_variants_by_its_name():
    job = sweep({"base": (30, 400), "best": (60, 400), "other": (40, 400)})
    assert re.findall(r"run (base|best|other)", shown(*job, "repro")) == ["best"]
    assert "run other" in shown(*job, "repro", "other")


@pytest.mark.parametrize(
    ("broken", "sentence", "fails"),
    [
        ("old", "It is fixed on B70: old crashed in 3 of 3 trials, and new in none of 3.", False),
        ("old new", "new is still broken on B70: it crashed in 3 of 3 trials.", False),
        ("new", "new is newly broken on B70: it crashed in 3 of 3 trials.", True),
    ],
)
def test_a_fix_reads_as_a_fix_and_only_a_new_break_is_a_regression(broken, sentence, fails):
    plan = make_plan("old", "new")
    trials = run_rig(plan, lambda v, _: ended("crashed", **ON_B70) if v in broken else ok(**ON_B70))
    assert sentence in report_of(plan, trials).answer[:2]
    assert is_regression(plan, trials) == fails


def is_regression(plan, trials):
    try:
        exit_for(render(DONE, plan, trials, "text"), {"regression"})
    except Exit:
        return True
    return False


@pytest.mark.parametrize(
    ("result", "fails"), [(ok(50), True), (ended("skipped"), True), (ok(99.5), False)]
)
def test_worse_and_unmeasured_are_regressions(result, fails):
    plan = make_plan("old", "new")
    assert is_regression(plan, run_rig(plan, lambda v, _: result if v == "new" else ok())) == fails


def test_a_pull_request_that_mends_one_cell_is_no_regression():
    plan = read_plan(
        "name: j\nengine: {git: org/repo}\nmodel: local:m.gguf\nmeasure: [serve: {}]\n"
        "variants: {plain: {}, mtp: {args: {ngl: 1}}}\nmatrix: {engine.ref: [old, new]}\n"
        "compare: {across: engine.ref}",
        "job.yaml",
    )
    trials = run_rig(plan, lambda v, _: ended("crashed") if v == "mtp ref=old" else ok())
    assert report_of(plan, trials).answer[0].startswith("It is fixed on rig: mtp ref=old crashed")
    assert not is_regression(plan, trials)


def test_a_rare_fault_that_did_not_come_is_not_called_fixed():
    plan = make_plan("old", "new", rounds=5)
    report = run_job(plan, lambda _, *trial: ended("hung") if trial == ("old", 2) else ok())
    assert report.repairs == []


@pytest.mark.parametrize("format", READABLE)
def test_a_report_stands_alone(format):
    plan = read_plan(
        "name: j\nengine: {git: org/repo, ref: b1, cmake: {GGML_SYCL_F16: ON}}\n"
        "model: local:big.gguf\ndraft_model: local:small.gguf\nargs: {ngl: 77}\n"
        "measure: [serve: {max_tokens: 123}, tasks: {agent: aider, suite: 'local:mine'}]",
        "job.yaml",
    )
    facts = {"version": "9222 (abcdef1)", "served_model": "served.gguf"}
    text = shown(plan, run_rig(plan, lambda *_: ok(facts=facts, **ON_B70)), format)
    wanted = (
        *("2027-01-15", "local:big.gguf", "local:small.gguf", *facts.values(), "GGML_SYCL_F16=ON"),
        *("-ngl 77", "max_tokens 123", "agent aider", "suite local:mine", "ran on B70 at 07:00.0"),
    )
    assert [words for words in wanted if words not in text] == []


def test_a_cancelled_job_tells_what_it_saw_and_one_in_which_nothing_ran_says_that():
    plan = make_plan("plain", "mtp", rounds=5)
    trials = run_rig(plan, lambda name, _: ok(147 if name == "mtp" else 100))[:6]
    report = report_of(plan, trials, "cancelled")
    assert report.answer == [
        "The job was cancelled before a verdict on rig: until then mtp generates 1.47× as fast "
        "as plain (147 against 100 tok/s)."
    ]
    assert report.recommendations == []
    trials = run_rig(plan, lambda *_: ended("skipped", cause="too large"))
    sentence = "plain and mtp were not measured on rig (skipped: too large)."
    assert report_of(plan, trials, "failed").answer == [sentence]
    assert shown(plan, trials, job=replace(DONE, state="failed")).count("too large") == 1


@pytest.mark.parametrize(
    ("speeds", "doubt"), [((98, 102, 100), "too close to call"), ((9, 60, 86), "too noisy to tell")]
)
def test_a_wide_interval_is_not_called_close(speeds, doubt):
    plan = make_plan("old", "new", rounds=3)
    report = run_job(plan, lambda _, name, n: ok(speeds[n - 1] if name == "new" else 100))
    assert report.answer[0].startswith(f"On rig it is {doubt}: new generates")


@pytest.mark.parametrize(
    ("outcome", "words"), [("ok", "passed the output check"), ("crashed", "crashed")]
)
def test_a_control_on_the_cpu_is_not_said_to_have_run_on_the_card(outcome, words):
    plan = make_plan("cpu", "gpu")
    plan.variants[0].timed = False
    plan.variants[0].configs[0].engine.backend = "cpu"

    def play(_rig, name, _round):
        own = {"outcome": outcome, "rig": B70} if name == "cpu" else ON_B70
        return ok(replies=recorded("control"), **own)

    assert f"cpu {words} on the CPU of rig" in " ".join(run_job(plan, play).answer)


def test_a_task_that_never_ran_is_told_with_its_cause():
    tasks = [{"name": name, "status": "passed", "agent_time": 9} for name in "abcd"]
    tasks.append({"name": "e", "status": "not_run", "detail": "Docker build failed"})
    plan = make_plan("only", deciding=["agent_time"])
    trials = run_rig(plan, lambda *_: ok(tasks=tasks, metrics={"agent_time": 9, "pass_rate": 1}))
    text = shown(plan, trials)
    assert "1 of 5 tasks never ran (e: Docker build failed)" in text
    assert "Every task passed" not in text and "of the tasks that ran" in text


@pytest.mark.parametrize(
    ("old", "opening"),
    [("hung", "Both ends are broken on rig"), ("build_failed", "Nothing could be searched on rig")],
)
def test_a_search_that_cannot_start_is_not_called_not_reproducible(old, opening):
    report = run_job(bisect_plan(8, "hung"), lambda _, v, n: ended(old if v == "c0" else "hung"))
    assert report.answer[0].startswith(opening)


def test_the_culprit_is_marked_and_has_its_subject_and_link():
    plan = bisect_plan(8, "hung")
    plan.variants[5].subject = "sycl: fuse the experts"
    engine = plan.variants[5].configs[0].engine
    engine.git, engine.commit = "org/repo", "5" * 40
    trials = run_rig(plan, lambda name, _: ended("hung") if name >= "c5" else ok())
    first = report_of(plan, trials).answer[0]
    assert 'came with c5 "sycl: fuse the experts"' in first
    assert f"https://github.com/org/repo/commit/{'5' * 40}" in first
    lines = render(DONE, plan, trials, "text").text.splitlines()
    assert [line.split()[0] for line in lines if re.match(r"c\d .*the break", line)] == ["c5"]


@pytest.mark.parametrize("format", READABLE)
def test_memory_on_two_cards_is_labelled_and_totalled(format):
    peaks = {"": 11.8, "@03:00.0": 11.8, "@07:00.0": 11.0}
    metrics = {f"pinned_ram_peak{card}": size * GIB for card, size in peaks.items()}
    plan = make_plan("graph")
    text = shown(plan, run_rig(plan, lambda *_: ok(metrics=metrics | {SPEED: 70})), format)
    assert "pinned host RAM for all cards 22.8 GiB" in text and "fullest card" in text


def test_out_of_memory_quotes_the_allocation_and_no_peak_from_before_the_load():
    result = ended(
        "out_of_memory",
        cause="out of device memory",
        evidence="0.00.019.612 E ggml_vulkan: Device memory allocation of size 236000000 failed.",
        metrics={"pinned_ram_peak": 40 * 2**20},
        phases=[{"name": "load", "start": 0.3, "end": 0.6}],
        series=[{"time": 0.1}, {"time": 0.7}],
    )
    plan = make_plan("big")
    trials = run_rig(plan, lambda *_: result)
    assert "(ggml_vulkan: Device memory allocation of size" in report_of(plan, trials).answer[0]
    assert "40.0 MiB" not in shown(plan, trials)


@pytest.mark.parametrize("format", READABLE)
def test_ratios_come_with_a_word_on_pairing(format):
    assert "paired round by round" in shown(*sweep({"a": (30,), "b": (40,)}), format)


def test_a_disturbance_is_told_once_for_each_kind():
    def play(_rig, _name, number):
        return ok(disturbances=[f"other load: other programs kept 1.{number} cores busy"])

    [warning] = run_job(make_plan("only"), play).results[0].warnings
    assert warning.count("other load") == 1


def test_a_diff_has_rows_only_for_what_changed():
    before = report_of(*sweep({"a": (30, 400, GIB), "b": (40, 400, GIB)}))
    after = report_of(*sweep({"a": (30, 400, GIB), "b": (20, 400, GIB)}))
    text = render_difference(diff_jobs(before, after), "text")
    assert "0.50×" in text and "1.000×" not in text and "Left out: 5 measurements" in text
