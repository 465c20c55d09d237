"""Works out a decoding rate from when a reply's tokens arrived, or finds that they cannot tell.

Tokens arrive as they are made only if nothing on the way holds them back.
"""

from collections.abc import Sequence
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

from arcfleet_proto.v1.trial_pb2 import Reply

# Events this close together, and five times closer than the reply's usual, came as one lump.
_AT_ONCE = 0.002
# A step of speculation can yield this many tokens together.
_STEP = 8
# No pattern is read into fewer tokens, nor a replay into a shorter wait.
_FEWEST_TOKENS = 16
_LEAST_WAIT = 0.3
_LARGE_SHARE = 0.1
_CLOCK_TOLERANCE = 1.05


class Holdup(StrEnum):
    """How a reply's tokens came, where it was not as they were made."""

    REPLAYED = "replayed"
    LUMPS = "lumps"
    HELD_BACK = "held_back"


class Mark(NamedTuple):
    """An event that carried tokens."""

    time: float
    text: str
    # All tokens so far, where the server says.
    tokens: int | None


class Arrival(NamedTuple):
    reply: Reply
    marks: Sequence[Mark]
    # When the finish reason came.
    finished: float

    def delivery(self) -> Holdup | None:
        total, lump = self.reply.completion_tokens, self._first_lump()
        if total < _FEWEST_TOKENS:
            return None
        at_once = self._tokens_in(lump) if self._counts_run() else self._share(lump) * total
        if at_once > max(_STEP, _LARGE_SHARE * total):
            pauses = sum(b.time - a.time > _AT_ONCE for a, b in pairwise(self.marks))
            steady = pauses > (total - at_once) / _STEP
            return Holdup.HELD_BACK if steady else Holdup.LUMPS
        return Holdup.HELD_BACK if self._hides_tokens() else None

    def is_replayed(self, prompt_tokens: int) -> bool:
        """No engine reads a prompt more slowly than it writes, so a longer wait hid the writing."""
        total, (tokens, seconds) = self.reply.completion_tokens, self._decoding()
        if total < _FEWEST_TOKENS or tokens <= 0 or self.reply.ttft < _LEAST_WAIT:
            return False
        return self.reply.ttft > (prompt_tokens + 2 * total) * seconds / tokens

    def rate(self) -> float | None:
        """Heeds `reply.delivery`. The server's own clock wins wherever arrival may flatter it."""
        reply, (tokens, seconds) = self.reply, self._decoding()
        seen = tokens / seconds if tokens > 0 and seconds > 0 else None
        if reply.engine_decode_time > 0 and reply.completion_tokens > 1:
            at_most = _CLOCK_TOLERANCE * reply.completion_tokens / reply.engine_decode_time
            if reply.delivery or (seen and seen > at_most):
                # Its clock starts at the first token, which comes from the prompt's pass.
                return (reply.completion_tokens - 1) / reply.engine_decode_time
        # Running counts say what was held back. They say nothing of when a replay was made.
        counted = self._counts_run() and reply.delivery != Holdup.REPLAYED and tokens >= _STEP
        return seen if counted or not reply.delivery else None

    def _decoding(self) -> tuple[int, float]:
        """Returns the tokens after the first lump, and the time that they took."""
        lump, total, events = self._first_lump(), self.reply.completion_tokens, len(self.marks)
        start = self.marks[lump - 1].time
        if self._counts_run():
            return self._tokens_in(events) - self._tokens_in(lump), self.marks[-1].time - start
        if total == events + 1 and self.reply.finish_reason == "stop":
            # The end-of-text token is counted but has no text, so it came with the finish reason.
            return total - lump if events > lump else 0, self.finished - start
        # Only the total is known. The first lump's share of the text says what it held.
        by_text, by_events = total * self._share(lump), total * lump / events
        is_large = by_text > by_events + _STEP / 2
        in_first = max(lump, round(by_text if is_large else min(by_text, by_events)))
        return total - in_first, self.marks[-1].time - start

    def _first_lump(self) -> int:
        """Counts the events that came together with the first."""
        times = [mark.time for mark in self.marks]
        close = min(_AT_ONCE, (times[-1] - times[0]) / len(times) / 5)
        apart = (n for n in range(1, len(times)) if times[n] - times[n - 1] > close)
        return next(apart, len(times))

    def _counts_run(self) -> bool:
        return 0 < self._tokens_in(1) < self._tokens_in(len(self.marks))

    def _tokens_in(self, events: int) -> int:
        counts = (mark.tokens for mark in reversed(self.marks[:events]))
        return next(filter(None, counts), 0)

    def _share(self, events: int) -> float:
        sizes = [len(mark.text) for mark in self.marks]
        return sum(sizes[:events]) / max(1, sum(sizes))

    def _hides_tokens(self) -> bool:
        """Says whether words came one at a time, yet the server counts many more tokens."""
        events = len(self.marks)
        hidden = self.reply.completion_tokens - events
        if self._counts_run() or hidden <= max(_STEP, _LARGE_SHARE * events):
            return False
        words = sum(mark.text.startswith(" ") for mark in self.marks)
        phrases = sum(len(mark.text.split()) > 1 for mark in self.marks)
        time_for_them = hidden * (self.marks[-1].time - self.marks[0].time) / events
        return words > events / 3 and phrases < events / 20 and self.reply.ttft > time_for_them / 2
