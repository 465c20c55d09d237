"""The `track` key, and the jobs that are made from a track's file."""

import pytest

from arcfleet_controller.spec.plan import read_plan
from arcfleet_controller.spec.schedules import next_due
from arcfleet_controller.tracking.files import TrackFile, version_of
from arcfleet_controller.tracking.runs import JobOrder, Purpose
from arcfleet_proto.errors import BadInput
from arcfleet_proto.v1.trial_pb2 import Engine
from tests.support.commands import arcfleet
from tests.tracking.scripted import track_text

OLD, NEW = (version_of(Engine(git="a/b", commit=digit * 40)) for digit in "12")


def plan_of(text, *order, **more):
    return read_plan(TrackFile(text).job_text(JobOrder(*order, **more)), "made")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (track_text("a", track="{}"), "line 2: track: write one of `every` and `at`"),
        (track_text("a", track="{every: 1 h, at: 0 2 * * *}"), "write one of"),
        (track_text("a", track="{every: 5 min}"), "at most once in 15 minutes"),
        (track_text("a", track="{at: '0,5 2 * * *'}"), "at most once in 15 minutes"),
        (track_text("a", track="{at: 0 25 * * *}"), "track.at: bad hour"),
        (track_text("a", track="{at: '02:00'}"), "is not a cron line"),
        (track_text("a", track="{every: 1 day, notify: 'json://secret'}"), "not an address"),
        (track_text("a b"), "line 1: name: a track's name"),
        (track_text("a", "matrix: {args.t: [1, 2]}"), "line 5: matrix: a track's variants"),
        (track_text("a", "rigs: [B60, {engine: {ref: other}}]"), "one branch, release or image"),
        (track_text("a").replace("master", "master, pr: 1"), "arcfleet pr"),
    ],
)
def test_a_mistake_is_named(text, cause):
    with pytest.raises(BadInput, match=cause) as raised:
        read_plan(text, "track.yaml")
    assert "secret" not in str(raised.value)


def test_a_pinned_file_can_be_run_once_and_is_no_track():
    text = track_text("a", f"pinned: {{commits: {{ggml-org/llama.cpp@master: '{OLD.id}'}}}}")
    assert read_plan(text, "a.yaml").variants[0].configs[0].engine.commit == OLD.id
    with pytest.raises(BadInput, match=r"line 5: pinned: .* never see a new version"):
        TrackFile(text, "a.yaml")


def test_missed_times_are_skipped():
    assert next_due(3600, "", 100, 100) == 3700
    assert next_due(3600, "", 100, 100 + 3600 * 9.5) == 100 + 36000
    assert next_due(0, "30 2 * * *", 0, 86400 * 9.5) == 86400 * 10 + 9000


def test_a_job_keeps_the_files_values_as_typed():
    args = 'args: &a {fa: on, seed: 0123, jinja: true, alias: "true", mmap: null}'
    text = track_text("a", args, "RIGS: [{gpu: B60, args: {<<: *a, t: 2}}]", "baseline: base")
    own, plan = read_plan(text, "a"), plan_of(text, Purpose.MEASURE, OLD, NEW)
    assert [(v.name, list(v.baselines)) for v in plan.variants] == [
        (OLD.name, []),
        (NEW.name, [OLD.name]),
    ]
    config = plan.variants[1].configs[0]
    assert (config.engine.commit, config.engine.backend) == (NEW.id, "sycl")
    assert (config.args, plan.selectors) == (own.variants[0].configs[0].args, own.selectors)


def test_later_jobs_name_their_rigs_and_keep_their_selectors_and_reference():
    rigs = "rigs: [B60, {gpu: B70, count: all, engine: {backend: vulkan}}]"
    text = track_text("a", rigs, "check: {reference: nvidia}", "rounds: 2")
    plan = plan_of(text, Purpose.CONFIRM, OLD, NEW, (("x", 0), ("y", 1)), 12)
    seats = [(s.name, s.gpu, s.count, s.is_reference) for s in plan.selectors]
    assert seats == [("x", "B60", 1, False), ("y", "B70", 1, False), ("", "", 1, True)]
    assert (plan.variants[0].configs[1].engine.backend, plan.rounds) == ("vulkan", 12)
    plan = plan_of(text, Purpose.BISECT, OLD, NEW, (("z", 2),), watch="build_failed")
    assert [(s.name, s.vendor) for s in plan.selectors] == [("z", "nvidia")]
    assert (plan.name, plan.bisect.old, plan.bisect.new) == ("a bisect", OLD.id, NEW.id)


def test_the_same_card_with_other_settings_is_another_kind():
    rigs = "rigs: [B60, {gpu: B70, args: {t: 1}}, {gpu: B60, engine: {backend: vulkan}}]"
    assert TrackFile(track_text("a", rigs)).kind_suffixes() == ["", "", " (selector 3)"]


@pytest.mark.parametrize(
    ("written", "pinned", "field"),
    [
        ("release: latest", Engine(release="b9222"), "release"),
        ("image: intel/vllm:latest", Engine(image_digest=f"sha256:{'a' * 64}"), "image_digest"),
        ("local: mine", Engine(local="mine"), "local"),
    ],
)
def test_each_source_of_an_engine_has_versions(written, pinned, field):
    text = f"name: a\ntrack: {{every: 1 day}}\nengine: {{{written}}}\nmodel: local:m\n"
    [variant] = plan_of(text, Purpose.MEASURE, None, version_of(pinned)).variants
    assert getattr(variant.configs[0].engine, field) == getattr(pinned, field)


def test_validate_says_when_a_track_runs(tmp_path):
    (tmp_path / "track.yaml").write_text(track_text("a"))
    assert (
        "Tracks ggml-org/llama.cpp@master every day,"
        in arcfleet("validate", tmp_path / "track.yaml").stdout
    )
