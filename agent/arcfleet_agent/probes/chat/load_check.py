"""Asks questions with known answers at the lengths and numbers of streams that a job times.

The controller judges the replies. The first load goes on for two more turns, with the prompt cache
on. Their history holds the right answers, so every variant is asked the same.
"""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from arcfleet_agent.engines.base import StartedEngine
from arcfleet_agent.probes.chat import Overflow, Question, ask
from arcfleet_agent.probes.chat.filler import pad
from arcfleet_agent.probes.chat.lengths import words_for
from arcfleet_agent.probes.session import Session
from arcfleet_proto.bounds import CHECK_ROOM
from arcfleet_proto.states import Stage
from arcfleet_proto.v1.trial_pb2 import CheckLoad, Reply

_REPLY_TOKENS = 16
# A question is about this long with no filler.
_SHORT = 64
# The size of the filler is an estimate, and a fault may begin right at the timed length.
_MARGIN = 1.02
_TRIES = 8
_ANIMALS = ("rabbit", "tiger", "donkey", "falcon", "turtle", "camel", "beaver", "parrot")
_TOWN = "Lisbon"


class _Quiz(NamedTuple):
    """The facts stand before the filler, and the question after it."""

    facts: str
    question: str
    answer: str
    sentence: str


def run_load_check(session: Session, loads: Sequence[CheckLoad]) -> None:
    first_number = 1
    for load in loads:
        numbers = range(first_number, first_number + load.streams)
        for reply in _ask_what_fits(session, numbers, load.prompt_tokens, first_number == 1):
            session.keep(reply)
        first_number = numbers.stop


def _ask_what_fits(session: Session, numbers: range, tokens: int, go_on: bool) -> list[Reply]:
    """Shortens the prompts until they fit. The report says how far the check went."""
    session.server()
    tokens = round(tokens * _MARGIN)
    if context := int(session.result.facts.get("context") or 0):
        tokens = min(tokens, context - CHECK_ROOM)
    for _ in range(_TRIES):
        try:
            words = words_for(session, tokens) if tokens > _SHORT else 0
            return _converse(session, numbers, words, go_on)
        except Overflow:
            if tokens <= _SHORT:
                break
            tokens = tokens * 2 // 3
    return []


def _converse(session: Session, numbers: range, words: int, go_on: bool) -> list[Reply]:
    quizzes = [_first_turn(number) for number in numbers]
    # A running server's cache outlives the trial, and must not hold the first turn.
    salt = 0 if isinstance(session.host.engine, StartedEngine) else secrets.randbelow(1 << 30)
    texts = [
        f"{quiz.facts}\n\n{pad(quiz.question, words - len(quiz.facts.split()), salt + (n << 32))}"
        for n, quiz in zip(numbers, quizzes, strict=True)
    ]
    phase = f"{Stage.CHECK}@{len(numbers)}"
    with session.phase(phase):
        replies = _ask(session, quizzes, texts, [])
        earlier: list[dict[str, str]] = []
        last, text = quizzes[0], texts[0]
        for quiz in _LATER_TURNS if go_on else ():
            earlier.append({"role": "user", "content": text})
            earlier.append({"role": "assistant", "content": last.sentence})
            last, text = quiz, quiz.question
            replies += _ask(session, [quiz], [text], earlier)
    for reply in replies:
        reply.phase = phase
    return replies


def _ask(
    session: Session, quizzes: list[_Quiz], texts: list[str], earlier: list[dict[str, str]]
) -> list[Reply]:
    questions = [
        Question(text, _REPLY_TOKENS, timed=False, earlier=earlier, cached=True) for text in texts
    ]
    replies = [reading.reply for reading in ask(session, questions)]
    for quiz, reply in zip(quizzes, replies, strict=True):
        reply.prompt = f"{quiz.facts or '(A later turn.)'} … {quiz.question}"
        reply.expected, reply.streams, reply.later_turn = quiz.answer, len(texts), bool(earlier)
        reply.ClearField("ttft")
        reply.ClearField("decode_tps")
        # The last step is enough to show NaN.
        del reply.steps[:-1]
    return replies


def _first_turn(number: int) -> _Quiz:
    animal = _ANIMALS[number % len(_ANIMALS)]
    sentence = f"Farmer {number} keeps a {animal}."
    facts = f"{sentence} The farm is near {_TOWN}."
    return _Quiz(facts, f"Which animal does farmer {number} keep?", animal, sentence)


# The last needs nothing from the context, so a small model can answer it at any length.
_LATER_TURNS = (
    _Quiz("", "Which city is the farm near?", _TOWN, f"It is near {_TOWN}."),
    _Quiz("", "What is the capital of Italy?", "Rome", "It is Rome."),
)
