"""A review that goes on from the last one finds what a review of all stored trials finds."""

import math
import pickle
import random
from collections import Counter
from dataclasses import replace

import pytest
from sqlalchemy import select

from arcfleet_controller import analysis_tasks
from arcfleet_controller.analysis.output_check.sample import Sample
from arcfleet_controller.analysis.records import EndedTrial
from arcfleet_controller.store.tables import trials as trials_table
from arcfleet_controller.store.trial_queries import trials_of_rigs
from arcfleet_controller.strategies.recap import NO_RECAP, RecapOutdated
from arcfleet_controller.strategies.rounds import review
from arcfleet_proto.v1.agent_pb2 import FromAgent
from arcfleet_proto.v1.trial_pb2 import TrialResult
from tests.analysis.making import make_plan, ok
from tests.support.made_up import result_of

_TEXT = "The capital of France is Paris, where the winters are cold and the summers are mild."
_PROMPTS = ("one", "two", "three")
_ANSWERS = [{"prompt": prompt, "accepted": ["Paris"]} for prompt in _PROMPTS]


def _replies(text, **more):
    same = {"phase": "check", "text": text, "finish_reason": "stop"} | more
    return [{"prompt": prompt} | same for prompt in _PROMPTS]


def _loaded(text):
    return _replies(_TEXT) + _replies(text, phase="check@4", expected="Paris")


# Each makes a result sound or faulty in a way that another rule of the check decides.
_WAYS = [
    {},
    {"replies": []},
    {"replies": _replies("!" * 200)},
    {"replies": _replies("It is Paris.")},
    {"replies": _replies(_TEXT.replace("Paris", "Lyon"))},
    {"replies": _replies(_TEXT, phase="serve@1")},
    {"replies": _loaded(_TEXT)},
    {"replies": _loaded("!" * 200)},
    {"replies": _loaded(_TEXT.replace("Paris", "Lyon"))},
    {"hashes": {"model": "other"}},
    {"hashes": {"model": "other"}, "replies": _replies("It is Paris.")},
    {"continuity": "broken"},
    *({"metrics": {"kld": kld}} for kld in (0.001, 0.05, 0.5, math.nan)),
    {"ops": {"operations": [{"name": "ADD", "passed": 1}], "passed": [1]}},
    {"ops": {"operations": [{"name": "ADD", "failed": 1}], "faults": [{"case": "ADD()"}]}},
    {"ops": {"operations": [{"name": "ADD", "crashed": 1}], "faults": [{"case": "a"}] * 2}},
    *({"outcome": name} for name in ("crashed", "interrupted", "lost", "not_as_asked", "skipped")),
]


def _habits(draw):
    """Gives a variant's usual way, and a few others that come now and then."""
    ways = [draw.choice(_WAYS[:9]) if draw.random() < 0.5 else {}, *draw.sample(_WAYS, 3)]
    weights = [draw.choice((3, 20)), 1, 1, 1]
    usual = {"replies": _replies(_TEXT), "hashes": {"model": "usual"}}
    return lambda: ok(**usual | draw.choices(ways, weights)[0])


def _after(sample, trials):
    return [t for t in trials if t.round > sample.last_round or t.id in sample.types]


def _decided(found):
    return replace(found, outcomes={}, recap=NO_RECAP)


@pytest.mark.parametrize("seeds", [range(start, start + 15) for start in (0, 15)], ids=str)
def test_any_history_is_judged_as_it_would_be_from_nothing(seeds):
    seen = Counter()
    for seed in seeds:
        seen += _judge_a_history(random.Random(seed))
    assert seen["left out"] > 200 and seen["outdated"] > 3


def _judge_a_history(draw):
    probes = [{"serve": {"streams": [1]}}, {"generic": {"kind": "quality"}}]
    plan = make_plan("a", "b", "c", rounds=draw.choice((8, 30)), answers=_ANSWERS, probes=probes)
    plan.variants[2].control = draw.choice("ab")
    plan.variants[0].timed = draw.random() < 0.9
    if draw.random() < 0.2:
        plan.extension.after_round, plan.extension.rounds = 5, 9
    by_rig = {"own": [], "reference": []}
    play = {(rig, name): _habits(draw) for rig in by_rig for name in "abc"}
    reference_begins = draw.choice((1, 6, 100))
    recap, stored, seen = NO_RECAP, {}, Counter()
    for number in range(1, 17):
        for (rig, name), result in play.items():
            if draw.random() < 0.9 and (rig == "own" or number >= reference_begins):
                trial = EndedTrial(f"{rig}-{number}-{name}", rig, 0, name, number, result())
                by_rig[rig].append(trial)
        own, theirs = by_rig.values()
        terms = {"seed": "s", "rigs": 1, "suspended": frozenset(draw.sample("abcdefghij", 1))}
        expected = review(plan, own, of_reference=theirs, **terms)
        read, others = _after(recap.own, own), _after(recap.of_reference, theirs)
        try:
            found = review(plan, read, of_reference=others, recap=recap, **terms)
            seen["left out"] += len(own) - len(read)
        except RecapOutdated:
            found = expected
            seen["outdated"] += 1
        stored |= found.outcomes
        assert (_decided(found), stored) == (_decided(expected), expected.outcomes)
        recap = pickle.loads(pickle.dumps(found.recap))
    return seen


@pytest.mark.parametrize("seed", range(3))
def test_the_service_agrees_through_restarts_silences_and_late_results(world, seed):
    draw, play, reviews = random.Random(seed), {}, Counter()

    def outcome_of(spec, outcome, rig):
        result = result_of(spec, outcome, rig)
        if outcome == "ok":
            result.ClearField("replies")
            made = play.setdefault((rig.machine, spec.variant), _habits(draw))()
            result.replies.extend(made.replies)
        return result

    async def checked(task, *args):
        found = task(*args)
        if task is analysis_tasks.review_seat and found and args[-1].own.last_round:
            _, *terms, reference, _, _ = args
            rig = terms[1].partition("/")[2]
            with world.database.reading() as connection:
                rigs = dict.fromkeys(filter(None, (rig, reference)), Sample())
                whole = task(trials_of_rigs(connection, job, rigs), *terms, reference)
                query = select(trials_table.c.id, trials_table.c.outcome)
                outcomes = dict(connection.execute(query.filter_by(rig=rig)).all())
            outcomes = {id: outcome for id, outcome in outcomes.items() if outcome}
            same = _decided(found) == _decided(whole)
            reviews[same and outcomes | found.outcomes == whole.outcomes] += 1
        return found

    world.outcome_of, world.analyse = outcome_of, checked
    world.add_rig("own", "B70")
    world.add_rig("ref", "B60")
    job = world.submit("rigs: [{gpu: B70}]", "check: {reference: B60}", rounds=40)
    unreported = []
    for step in range(70):
        if not (busy := world.busy()):
            world.pass_time(30)
            continue
        rig, event = draw.choice(busy), draw.random()
        agent = world.agents[rig]
        if event < 0.03:
            world.restart()
        elif event < 0.15:
            # The running trial is presumed lost, and then either ends after all or never began.
            world.cut(rig)
            world.pass_time(200)
            if draw.random() < 0.5:
                unreported += [(rig, spec.id) for spec in agent.todo]
                agent.todo, agent.round_id = [], ""
            world.connect(rig)
        elif step in (45, 60) and unreported:
            rig, trial_id = unreported.pop(0)
            late = TrialResult(trial_id=trial_id, outcome="host_down" if step == 45 else "ok")
            world.say(rig, FromAgent(result=late))
        else:
            world.finish(rig, draw.choices(("ok", "crashed", "interrupted"), (20, 2, 1))[0])
    assert reviews[True] > 10 and not reviews[False]


def test_a_late_round_reads_no_more_trials_than_an_early_one(world):
    read = []

    async def counting(task, *args):
        if task is analysis_tasks.review_seat:
            read.append(len(args[0]))
        return task(*args)

    world.analyse = counting
    world.add_rig("rig", "B60")
    world.submit(rounds=25)
    world.run(lambda _, spec: "crashed" if len(world.ran) % 3 == 0 else "ok")
    assert len(read) == 25 and max(read[15:]) <= max(read[:15]) < 16
