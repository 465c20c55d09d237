"""A report that reads briefs is the report that reads every result whole."""

import random

import pytest
from sqlalchemy import delete

from arcfleet_controller import analysis_tasks
from arcfleet_controller.analysis.output_check import output
from arcfleet_controller.store import job_queries
from arcfleet_controller.store.briefs import brief_of
from arcfleet_controller.store.tables import trial_briefs
from arcfleet_proto.v1.trial_pb2 import TrialResult
from tests.support.realistic import realistic_result

FORMATS = ("text", "json", "markdown", "csv", "junit", "html", "repro")


def _stored(world, job):
    with world.database.reading() as connection:
        return job_queries.stored_job(connection, job)


def _run(world, rounds, change=lambda result, draw: None):
    draw = random.Random(1)

    def outcome_of(spec, outcome, rig):
        result = realistic_result(draw, rig.machine)
        result.trial_id = spec.id
        change(result, draw)
        return result

    world.outcome_of = outcome_of
    job = world.submit("rigs: [{count: all}]", rounds=rounds)
    world.run()
    return job


def _vary(result, draw):
    way = draw.randrange(16)
    if way == 0:
        result.outcome, result.cause = draw.choice(["crashed", "out_of_memory"]), "it failed"
    elif way == 1:
        for reply in result.replies:
            reply.text = "!" * 200
    elif way == 2:
        result.disturbances.append(f"other load: {draw.random():.1f} cores")
    elif way == 3:
        result.continuity = "broken"
    elif way == 4:
        result.ClearField("series")
    elif way == 5:
        del result.metrics["start_time"]
    elif way == 6:
        result.tasks.add(name="task", status="passed", agent_time=1 + draw.random())
    elif way == 7:
        result.metrics["swap_peak"] = float("nan")


def test_every_format_is_the_same_without_the_briefs(world):
    world.add_rig("one", "B60")
    world.add_rig("two", "B70")
    job = _run(world, 12, _vary)
    brief = _stored(world, job)
    with world.database.writing() as connection:
        connection.execute(delete(trial_briefs))
    whole = _stored(world, job)
    in_brief = [trial.id for trial in brief.trials if trial.like]
    assert len(in_brief) > 20 and not any(trial.like for trial in whole.trials)
    for terms in [*((format, "") for format in FORMATS), ("repro", in_brief[0])]:
        assert analysis_tasks.document(brief, *terms) == analysis_tasks.document(whole, *terms)
    assert analysis_tasks.summarise(brief) == analysis_tasks.summarise(whole)


def test_a_report_reads_and_checks_equal_replies_once(world, monkeypatch):
    world.add_rig("one", "B60")
    stored, inspected = _stored(world, _run(world, 10)), []
    inspection = output.Inspection
    monkeypatch.setattr(output, "Inspection", lambda *a: inspected.append(a) or inspection(*a))
    analysis_tasks.document(stored, "text", "")
    sizes = sorted(len(trial.result) + len(trial.metrics) for trial in stored.trials)
    assert (len(sizes), len(inspected)) == (20, 2)
    assert sizes[-3] < 200 and sizes[-2] > 14_000


@pytest.mark.parametrize("field", ["outcome", "cause", "evidence", "rig_fault"])
def test_results_that_differ_in_what_they_would_share_are_told_apart(field):
    one, other = (realistic_result(random.Random(seed), "rig") for seed in (1, 2))
    assert brief_of(one).fingerprint == brief_of(other).fingerprint
    other.MergeFrom(TrialResult(**{field: "other"}))
    assert brief_of(one).fingerprint != brief_of(other).fingerprint
