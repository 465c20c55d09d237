"""What a pull request makes of a job, and which commits it is pinned to."""

import pytest

from arcfleet_controller.pinning import pin
from arcfleet_controller.spec.plan import read_plan
from arcfleet_controller.spec.pull_requests import with_pull_request
from arcfleet_proto.errors import BadInput
from tests.pinning.test_git import Upstream, job, redirect
from tests.spec.helpers import HEAD


def plan_of(text, pull_request=7, **options):
    return read_plan(with_pull_request(text, "job.yaml", pull_request, **options), "job.yaml")


def pulls(variant):
    return [pull.number for pull in variant.configs[0].engine.pull_requests]


def test_each_variant_is_compared_only_with_itself_on_the_base():
    plan = plan_of(HEAD + "variants: {plain: {}, mtp: {args: {t: 2}}, cpu: {timed: false}}")
    assert [(v.name, pulls(v), list(v.baselines), v.control) for v in plan.variants[2:]] == [
        ("mtp (base)", [], [], "plain (base)"),
        ("mtp (pr)", [7], ["mtp (base)"], "plain (base)"),
        ("cpu (base)", [], [], "plain (base)"),
        ("cpu (pr)", [7], ["cpu (base)"], "plain (base)"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        HEAD,
        HEAD + "matrix: {engine.release: [previous, latest]}",
        HEAD + "Pull-Request: 5\n",
        HEAD + "track: {every: 1 day}\n",
        "name: job\nmeasure: [ops]\n",
        "{name: job, engine: {git: ggml-org/llama.cpp, pr: 7}, model: o/m, measure: [quality]}",
        job(rest="variants: {a: {}, b: {engine: {pr: 7}}}", git="ggml-org/llama.cpp"),
    ],
)
def test_both_sides_are_built_from_the_default_branch_and_differ_only_by_it(text):
    base, patched = plan_of(text).variants
    assert (base.name, patched.name, pulls(base), pulls(patched)) == ("base", "pr", [], [7])
    engine = base.configs[0].engine
    assert (engine.git, engine.ref, engine.release) == ("ggml-org/llama.cpp", "", "")
    del patched.configs[0].engine.pull_requests[:]
    assert patched.configs == base.configs


def test_the_jobs_branch_and_other_pull_requests_are_part_of_the_base():
    text = job("ref: dev, pr: 3")
    base, patched = plan_of(text, "ORG/repo#7").variants
    assert (base.configs[0].engine.ref, pulls(base), pulls(patched)) == ("dev", [3], [3, 7])
    assert {v.configs[0].engine.ref for v in plan_of(text, base="next").variants} == {"next"}


@pytest.mark.parametrize(
    ("lines", "deciding"),
    [
        ("measure: [bench]", ["tg128", "pp512"]),
        ("measure: [serve]", ["decode_tps@1"]),
        ("measure: [{serve: {prompt_tokens: 2048}}]", ["decode_tps@1", "prefill_tps@1"]),
        ("measure: [bench]\ncompare: {metric: tg128}", ["tg128"]),
    ],
)
def test_the_speed_of_long_prompts_decides_too(lines, deciding):
    assert plan_of(HEAD + lines).deciding == deciding


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (HEAD, {"pull_request": "soon"}, "'soon' is no pull request"),
        (HEAD, {"pull_request": 0}, "'0' is no pull request"),
        (HEAD, {"pull_request": "9" * 5000}, "is no pull request"),
        (HEAD, {"head": "abc123"}, "not a commit of 40"),
        (HEAD, {"base": "--upload-pack=x"}, "is not a branch"),
        (job(), {"pull_request": "me/fork#7"}, "line 2: engine.git: the pull request is in me/"),
        ("name: a\nengine: {local: mine}", {}, "line 2: engine.local: a pull request needs"),
        ("name: a\nengine: {image: intel/vllm}", {}, "needs `git` or `release`, not `image`"),
        ("name: a\nengine: {type: vllm}", {}, "vllm is not built from git"),
        (HEAD + "bisect: {old: b1, new: b2, watch: hung}", {}, "line 4: bisect: .* cannot also"),
        (HEAD + "tune: {budget: 1 h}", {}, "cannot also tune"),
        (HEAD + f"matrix: {{args.seed: {list(range(501))}}}", {}, "these are 1,002 variants"),
        ("[name, job]", {}, "line 1"),
    ],
)
def test_what_cannot_be_judged_is_refused(text, options, message):
    with pytest.raises(BadInput, match=message):
        plan_of(text, **options)


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    redirect(monkeypatch, (tmp_path / "forge").as_uri())
    return Upstream(tmp_path / "forge" / "org" / "repo")


@pytest.fixture
def pinned(tmp_path):
    def run(**options):
        text = with_pull_request(job(), "job.yaml", 7, **options)
        return pin(read_plan(text, "job.yaml"), text, tmp_path / "cache")

    return run


def test_a_push_never_swaps_the_commit_that_was_named(upstream, pinned):
    pushed = upstream.commit("pushed", upstream.pull, ref="refs/pull/7/head")
    assert pinned().pull_request.head == pushed
    plan = pinned(head=upstream.pull)
    engine = plan.variants[1].configs[0].engine
    assert (engine.commit, engine.pull_requests[0].commit) == (upstream.c3, upstream.pull)
    assert (plan.pull_request.subject, plan.pull_request.carried) == ("pull", 0)
    upstream.commit("rewritten", upstream.c1, ref="refs/pull/7/head")
    with pytest.raises(BadInput, match="is not in pull request 7"):
        pinned(head=upstream.pull)


@pytest.mark.parametrize("how", ["squash", "merge", "fast-forward"])
def test_one_that_is_already_in_the_base_is_refused_with_the_commit_before(upstream, pinned, how):
    subject, *parents = {
        "squash": ("sycl : a fix (#7)", upstream.c3),
        "merge": ("Merge pull request #7 from me/fix", upstream.c3, upstream.pull),
        "fast-forward": ("next", upstream.pull),
    }[how]
    upstream.commit("later (#70)", upstream.commit(subject, *parents), ref="refs/heads/main")
    advice = "with --base$" if how == "fast-forward" else f"--base {upstream.c3[:12]}$"
    with pytest.raises(BadInput, match=f"already in the default branch.*{advice}"):
        pinned()
    assert pinned(base=upstream.c1[:12]).pull_request.carried == 0


def test_commits_of_other_branches_that_come_along_are_counted(upstream, pinned):
    head = upstream.commit("rebased", upstream.c3, ref="refs/pull/7/head")
    upstream.git("update-ref", "refs/heads/its-own-branch", head)
    assert pinned().pull_request.carried == 0
    assert pinned(base="b10423").pull_request.carried == 3
