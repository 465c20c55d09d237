"""The verdict on each kind of card, and the comment that tells it."""

import re
from random import Random

import pytest
from markdown_it import MarkdownIt

from arcfleet_controller.reports.markdown import report_markdown
from arcfleet_controller.reports.rows import result_rows
from arcfleet_proto.probes.ops import case_key
from arcfleet_proto.v1.trial_pb2 import OpTests
from tests.analysis.making import SPEED, ended, noisy, ok, report_of, run_job, run_rig
from tests.pull_requests.test_plan import plan_of
from tests.support.made_up import rig_info

HEAD = "name: job\nengine: {git: o/r, backend: vulkan}\nmodel: local:m.gguf\n"


def on(card, result, rig="rig"):
    result.rig.CopyFrom(rig_info(rig, "B60"))
    result.rig.gpus[0].name = card
    result.gpus.append(result.rig.gpus[0].address)
    return result


def judged(play, lines="", rigs=("rig",)):
    """`play(rig, variant, round)` gives a speed, an outcome or a whole result."""
    random = Random(1)

    def result(rig, variant, round):
        told = play(rig, variant, round)
        if isinstance(told, str):
            told = ended(told, cause="it went wrong")
        return on("B60", noisy(random, told, 0.002) if isinstance(told, int | float) else told)

    report = run_job(plan_of(HEAD + lines), result, rigs)
    [kind] = report.pull_request.kinds
    return report, kind


@pytest.mark.parametrize(
    ("base", "patched", "verdict", "regression", "detail"),
    [
        ([100], [100], "unchanged", False, "generates "),
        ([100], [99], "unchanged", False, "0.99"),
        ([100], [94], "slower", True, "generates 0.94× as fast (0.9"),
        ([100], [110], "faster", False, "1.10× as fast"),
        ([100], [80, 125], "inconclusive", False, " to "),
        (["crashed"], [100], "fixed", False, "the base crashed (it went wrong)"),
        (["crashed"], ["crashed"], "still_broken", False, "crashed"),
        (["crashed"], ["build_failed"], "newly_broken", True, "failed to build"),
        ([100], ["hung"], "newly_broken", True, "hung (it went wrong)"),
        ([100], [100, "hung"], "newly_broken", True, "hung in 10 of 20 trials"),
        ([100, "hung"] + [100] * 30, [100], "inconclusive", False, "the base hung in 1 of"),
        (["hung", 100], [80], "slower", True, "the base hung"),
        ([100], ["skipped"], "not_measured", True, "the pull request: it went wrong"),
        (["rig_error"], [100], "not_measured", True, "the base: it went wrong"),
    ],
)
def test_each_verdict(base, patched, verdict, regression, detail):
    def play(_, variant, round):
        script = base if variant == "base" else patched
        return script[(round - 1) % len(script)]

    report, kind = judged(play)
    assert (kind.verdict, report.regression) == (verdict, regression)
    assert detail in kind.variants[0].detail
    assert report.answer[0] == f"Pull request 7: {verdict.replace('_', ' ')} on B60."
    assert not report.recommendations


def test_one_pair_or_a_job_that_goes_on_is_never_unchanged():
    assert judged(lambda *_: 100, "rounds: 1")[1].verdict == "inconclusive"
    plan = plan_of(HEAD + "measure: []")
    trials = run_rig(plan, lambda *_: on("B60", ok()))
    for count, state, verdict in [
        (0, "queued", "not_measured"),
        (1, "running", "not_measured"),
        (2, "running", "inconclusive"),
        (40, "done", "unchanged"),
    ]:
        assert report_of(plan, trials[:count], state).pull_request.kinds[0].verdict == verdict


def test_a_metric_that_is_no_speed_is_worse_and_not_slower():
    def play(_, variant, __):
        return ok(metrics={SPEED: 100, "vram_peak": 8e9 if variant == "base" else 9e9})

    report, kind = judged(play, "compare: {metric: vram_peak}")
    assert (kind.verdict, report.regression) == ("worse", True)


def test_variants_may_differ_from_each_other_and_the_worst_change_leads():
    speeds = {"slow (base)": 50, "slow (pr)": 50, "mtp (base)": "crashed"}
    lines = "variants: {plain: {}, slow: {args: {t: 1}}, mtp: {args: {t: 2}}}"
    report, kind = judged(lambda _, name, __: speeds.get(name, 100), lines)
    assert (kind.verdict, report.regression) == ("fixed", False)
    speeds["slow (pr)"] = 40
    report, kind = judged(lambda _, name, __: speeds.get(name, 100), lines)
    assert [(each.variant, each.verdict) for each in kind.variants] == [
        ("slow", "slower"),
        ("mtp", "fixed"),
        ("plain", "unchanged"),
    ]
    assert re.search(r"\*\*slower\*\* \| slow: .*mtp is fixed: ", report_markdown(report))


@pytest.mark.parametrize(("odd", "verdict"), [(1, "unchanged"), (6, None)])
@pytest.mark.parametrize(("fault", "if_all"), [(50, "slower"), ("crashed", "newly_broken")])
def test_one_odd_rig_of_six_does_not_turn_the_verdict(odd, verdict, fault, if_all):
    def play(rig, variant, _):
        return fault if int(rig) < odd and variant == "pr" else 100

    report, kind = judged(play, "rounds: 4", rigs="012345")
    assert (kind.verdict, len(kind.rigs), report.regression) == (verdict or if_all, 6, odd > 1)
    assert ("crashed on 1 of 6 rigs" in kind.variants[0].detail) == ((odd, fault) == (1, "crashed"))


def test_a_rig_that_could_run_nothing_adds_no_row_beside_a_like_one():
    _, kind = judged(lambda rig, *_: "skipped" if rig == "a" else 100, rigs="ab")
    assert (kind.verdict, kind.rigs) == ("unchanged", ["b"])


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ("", "", "unchanged"),
        ("a", "a", "still_broken"),
        ("a", "ab", "newly_broken"),
        ("a", "", "fixed"),
    ],
)
def test_a_kernel_that_breaks_is_found_where_the_base_fails_another(before, after, verdict):
    def play(_, variant, __):
        failing = before if variant == "base" else after
        tests = OpTests(
            operations=[{"name": "ADD", "passed": 3 - len(failing), "failed": len(failing)}],
            faults=[{"case": case, "error": "NMSE"} for case in failing],
            passed=[case_key(case) for case in "abc" if case not in failing],
        )
        return ended("ok", ops=tests)

    plan = plan_of("name: job\nmeasure: [ops]\n")
    report = run_job(plan, lambda *trial: on("B60", play(*trial)))
    assert report.pull_request.kinds[0].verdict == verdict
    assert report.regression == (verdict == "newly_broken")


def two_cards_of_which_it_breaks_one():
    def play(rig, variant, _):
        faults = [{"case": "a", "error": "NMSE"}] * ((rig, variant) == ("B70", "pr"))
        counts = {"name": "ADD", "passed": 1 - len(faults), "failed": len(faults)}
        passed = [] if faults else [case_key("a")]
        tests = OpTests(operations=[counts], faults=faults, passed=passed)
        return on(rig, ended("ok", ops=tests, metrics={"ops_failed": len(faults)}), rig)

    plan = plan_of("name: job\nengine: {git: o/r, backend: vulkan}\nmeasure: [ops]\n")
    return plan, run_job(plan, play, ("B60", "B70"))


def test_the_card_is_not_blamed_for_what_the_pull_request_breaks_on_it():
    _, report = two_cards_of_which_it_breaks_one()
    assert report.answer[0] == "Pull request 7: newly broken on B70; unchanged on B60."
    assert report.splits and not [line for line in report.answer if "the card" in line]


def test_kernel_tests_share_one_table_of_results():
    plan, report = two_cards_of_which_it_breaks_one()
    rows = [row for row in result_rows(report, plan) if row.main]
    assert len({(row.model, row.metric, row.likeness) for row in rows}) == 1
    assert sorted(row.check for row in rows) == ["failed", "passed", "passed", "passed"]


def test_a_lost_trial_leaves_the_kernels_of_its_rig_and_of_its_kind_checked():
    def play(rig, variant, round):
        tests = OpTests(operations=[{"name": "ADD", "passed": 1}], passed=[case_key("a")])
        sound = ended("ok", ops=tests, metrics={"ops_failed": 0})
        return on("B60", ended("lost") if (rig, variant, round) == ("a", "pr", 1) else sound)

    plan = plan_of("name: job\nengine: {git: o/r, backend: vulkan}\nmeasure: [ops]\n")
    rows = [row for row in result_rows(run_job(plan, play, ("a", "b")), plan) if row.main]
    assert any(row.failure and row.rigs == 2 for row in rows)
    assert {row.check for row in rows} == {"passed"}


def test_the_comment_is_short_fits_github_and_keeps_strangers_text_as_text():
    hostile = "</details><img src=x> [a](https://example.invalid) @everyone #1 | **b** `c`\n# d"
    plan = plan_of(HEAD + f"rounds: 2\nmatrix: {{args.seed: {list(range(8))}}}")
    plan.pull_request.subject, plan.pull_request.carried = hostile, 3
    plan.pull_request.refusers.add(rig="wary", hardware=hostile)

    def play(rig, variant, _):
        result = (
            ended("crashed", cause=(rig + variant + hostile) * 9) if "(pr)" in variant else ok()
        )
        return on(rig + hostile, result)

    text = report_markdown(run_job(plan, play, [f"rig{n}" for n in range(16)]))
    html = MarkdownIt("commonmark").enable("table").render(text)
    shown, _, folded = html.partition("<details>")
    assert len(text) < 65_000 and text.endswith("</details>\n")
    assert text.startswith("**Pull request 7: newly broken on ")
    assert (shown.count("<table>"), shown.count("<tr>"), "<h" in shown) == (1, 13, False)
    assert "refuse pull requests: wary" in shown and "brings 3 commits" in shown
    assert "subject is: &lt;/details&gt;" in folded
    outside_code = re.sub("<pre>.*?</pre>", "", html, flags=re.DOTALL)
    assert not re.search(r"<img|<a |<code>|<h1|@everyone|#1\b", outside_code)
    assert html.count("</details>") <= html.count("<details>")
