"""Turns the serve probe's prompts into questions: padded, and no two alike."""

import json
import secrets
from typing import NamedTuple

from arcfleet_agent.engines.base import StartedEngine
from arcfleet_agent.loose_json import json_object
from arcfleet_agent.probes.chat import Question
from arcfleet_agent.probes.chat.filler import pad
from arcfleet_agent.probes.chat.reading import ChatReading
from arcfleet_agent.probes.session import Session
from arcfleet_proto.conversations import Conversation, ToolCall
from arcfleet_proto.probes.serve import conversations_of
from arcfleet_proto.v1.trial_pb2 import Probe

# This many characters of a tool's JSON take about as many tokens as a word of prose.
_CHARACTERS_PER_WORD = 4


class TimedPrompt(NamedTuple):
    written: Conversation
    question: Question

    @property
    def text(self) -> str:
        """Gives all that is sent as one text, of about the same length."""
        earlier = (message.get("content") for message in self.question.earlier)
        tools = json.dumps(self.written.tools) if self.written.tools else ""
        return "\n\n".join(filter(None, [tools, *earlier, self.question.text]))

    def keep(self, session: Session, reading: ChatReading, phase: str) -> None:
        reply, written = reading.reply, self.written
        asked = [message["content"] for message in written.messages if message["role"] == "user"]
        reply.phase, reply.prompt = phase, asked[-1] if asked else written.text
        if written.should_call:
            reply.tool_call = reading.calls.state(reply, written.tool_names)
        if reply.tool_call == ToolCall.CUT_OFF:
            session.note("a reply reached max_tokens before its tool call could be checked")
        session.keep(reply)


def plan_waves(probe: Probe, session: Session, streams: int, words: int) -> list[list[TimedPrompt]]:
    """Takes the next prompts, so each variant gets the same."""
    prompts = conversations_of(probe)
    return [
        [_next_prompt(probe, session, prompts, words) for _ in range(streams)]
        for _ in range(probe.serve.repeats)
    ]


def _next_prompt(
    probe: Probe, session: Session, prompts: list[Conversation], words: int
) -> TimedPrompt:
    number = session.prompts_used
    session.prompts_used += 1
    written = prompts[number % len(prompts)]
    # It is the first message that changes, so that a cache holds no more than what precedes it.
    first, *others = written.messages
    opening = first.get("content") or ""
    tool_words = len(json.dumps(written.tools)) // _CHARACTERS_PER_WORD
    elsewhere = len(written.text.split()) - len(opening.split()) + tool_words
    opening = pad(opening, words - elsewhere, seed=number)
    if not isinstance(session.host.engine, StartedEngine):
        # Its cache outlives the trial, and may have no switch.
        opening = f"Request {secrets.randbelow(900_000) + 100_000}. {opening}"
    elif number >= len(prompts):
        opening = f"Request {number + 1}. {opening}"
    *earlier, last = first | {"content": opening}, *others
    question = Question(
        last["content"],
        probe.serve.max_tokens,
        timed=True,
        sampling={"temperature": 0} | json_object(probe.serve.sampling_json.encode()),
        earlier=earlier,
        sender=last,
        tools=written.tools,
    )
    return TimedPrompt(written, question)
