"""When the check under load is asked for, and what its replies and the timed ones void."""

import pytest

from arcfleet_controller.analysis.output_check.text import text_fault
from arcfleet_controller.analysis.records import EndedTrial
from tests.analysis.making import make_plan, next_of, ok, recorded, report_of, run_job
from tests.analysis.test_output import SOUND, checks, timed

RIGHT, MISSED, GARBAGE = "It is a tiger.", "I cannot say.", "G" * 16
PROBES = [
    {"serve": {"streams": [1, 4]}},
    {"serve": {"streams": [2], "prompt_tokens": 1024}, "name": "middle"},
    {"serve": {"streams": [1], "prompt_tokens": 512}, "name": "covered"},
    {"bench": {"prompt": [512], "depth": [0, 16384]}},
]


def loaded(*texts, tokens=4100):
    first = {"phase": "check@4", "expected": "tiger", "streams": 4, "prompt_tokens": tokens}
    asked = [first | {"prompt": f"Animal {n}?", "text": text} for n, text in enumerate(texts)]
    return recorded("control") + asked


def loads(plan, *rounds):
    trials = [EndedTrial(str(n), "rig", 0, "v", n, ok(replies=r)) for n, r in enumerate(rounds)]
    found = next_of(plan, trials).check_loads.get("v", [])
    return [(load.prompt_tokens, load.streams) for load in found]


def test_each_extreme_is_checked_once_and_in_every_trial_after_a_failure():
    plan, extremes = make_plan("v", probes=PROBES, rounds=5), [(16896, 1), (1024, 2), (0, 4)]
    assert loads(plan) == loads(plan, recorded("control")) == extremes
    assert loads(plan, loaded(RIGHT, RIGHT)) == []
    assert loads(plan, loaded(GARBAGE, GARBAGE), loaded(RIGHT, RIGHT)) == extremes


def test_a_control_that_is_not_timed_is_spared_the_heaviest_loads():
    plan = make_plan("v", probes=PROBES)
    plan.variants[0].timed = False
    assert loads(plan) == [(1024, 2), (0, 4)]


@pytest.mark.parametrize("prompts", [4, 1])
@pytest.mark.parametrize(("text", "check"), [("G" * 256, "failed"), (SOUND, "passed")])
def test_timed_replies_that_are_stuck_at_four_streams_need_no_control(text, check, prompts):
    four = [{"phase": "serve@4", "prompt": f"Why {n % prompts}?", "text": text} for n in range(4)]
    replies = recorded("control") + timed(SOUND, SOUND) + four
    assert checks(replies) == [check]
    assert checks(replies, replies) == [check, check]


def test_a_phrase_that_loops_in_every_timed_reply_needs_no_control():
    loop = "and so on " * 20
    assert checks(recorded("control") + timed(loop, loop, loop)) == ["failed"]
    assert checks(recorded("control") + timed(loop, loop, SOUND)) == ["passed"]


def test_a_sentence_that_loops_is_a_habit_unless_other_timed_replies_are_free_of_it():
    four = recorded("control") + timed(*[SOUND * 8] * 4, phase="serve@4", ttft=1)
    assert checks(four + timed(SOUND * 8, SOUND, ttft=1)) == ["passed"]
    assert checks(four + timed(SOUND, SOUND, ttft=1)) == ["failed"]


def test_missed_facts_count_only_if_the_control_finds_them_all_on_the_same_weights():
    found, missed = loaded(*[RIGHT] * 4), loaded(*[MISSED] * 4)
    assert checks(missed, missed) == ["passed", "passed"]
    assert checks(found, missed) == ["passed", "failed"]
    assert checks(found, missed, weights="ab")[1] == "passed"
    assert checks(found, loaded(RIGHT, MISSED, MISSED, MISSED))[1] == "passed"
    assert checks(loaded(RIGHT, RIGHT, RIGHT, MISSED), missed)[1] == "passed"
    assert checks(loaded(*[RIGHT] * 4, tokens=500), missed)[1] == "passed"


def test_trials_that_were_spared_the_check_fall_with_the_one_that_had_it():
    rounds = [("v", loaded(MISSED, MISSED)), ("v", recorded("control"))]
    rounds.append(("cpu", loaded(RIGHT, RIGHT)))
    trials = [EndedTrial(str(n), "rig", 0, v, n, ok(replies=r)) for n, (v, r) in enumerate(rounds)]
    assert report_of(make_plan("cpu", "v"), trials).results[1].outcomes == {"wrong_output": 2}


def test_the_report_says_what_was_checked_and_how_little_by_an_older_agent():
    probes = [{"serve": {"streams": [1, 4], "prompt_tokens": 4096}}]
    plan = make_plan("cpu", "gpu", probes=probes, rounds=1)
    replies = {"new": loaded(RIGHT, RIGHT), "old": recorded("control")}
    caveats = run_job(plan, lambda rig, *_: ok(replies=replies[rig]), rigs=tuple(replies)).caveats
    assert (
        "The output of gpu on new was checked up to 4,100 tokens and 4 streams, against cpu."
        in caveats
    )
    little = "The output of gpu on old was checked on short prompts only, one at a time, against "
    little += "cpu. The job times up to 4,096 tokens and 4 streams, but the rig's agent is too old"
    assert any(each.startswith(little) for each in caveats)
    alone = run_job(make_plan("v", probes=probes), lambda *_: ok(replies=replies["old"]))
    assert "passed the check on short prompts only" in alone.answer[0]
    short = run_job(
        make_plan("v", probes=[{"serve": {"streams": [1]}}]), lambda *_: ok(replies=replies["old"])
    )
    [said] = (each for each in short.caveats if "on short prompts only" in each)
    assert "The job times" not in said


@pytest.mark.parametrize(
    ("prompt", "text", "is_broken"),
    [
        ("How does a kettle work?", "allowed K T;\n\n K W M71K717K9 MM\nK7K7KKK", True),
        ("Spell the name of the river.", "T H A M E S", False),
        ("Give four postcodes.", "SW1A 1AA, EC1A 1BB, W1A 0AX, M1 1AE", False),
        ("What is seven times eight?", "It" + "!" * 60, True),
        ("How many times does a dog bark?", "dog " * 30, True),
        ("Say good morning ten times.", "G" * 40, True),
        ("Draw a conclusion.", "So" + "!" * 60, True),
        ("Write 'la' 300 in a row.", "la" * 300, False),
        ("Say hello 20 times.", "Go hello" + " hello" * 19, False),
        ("Write 'x!' forty times.", "x!" * 40, False),
    ],
)
def test_short_junk_is_flagged_and_only_repetition_that_was_asked_for_is_excused(
    prompt, text, is_broken
):
    assert bool(text_fault(prompt, text)) == is_broken
