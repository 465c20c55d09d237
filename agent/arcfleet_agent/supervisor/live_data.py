"""Progress, telemetry and log lines that wait to be sent. Losing some of them does no harm."""

import time
from collections import deque

from arcfleet_proto.v1.agent_pb2 import FromAgent

_MOST_MESSAGES = 256
_LOG_BYTES_A_SECOND = 256 << 10
# Gathered lines are joined up to this size, which is well within the controller's limit.
_JOINED_BYTES = 64 << 10
_LONGEST_PAUSE = 60.0


class LiveData:
    def __init__(self) -> None:
        self._waiting: deque[FromAgent] = deque(maxlen=_MOST_MESSAGES)
        self._second = self._log_bytes = 0
        self._pause = self._taken_at = 0.0

    def set_pause(self, seconds: float) -> None:
        """A controller with many busy rigs asks each to gather its data for a while."""
        self._pause = min(seconds, _LONGEST_PAUSE) if seconds > 0 else 0.0

    @property
    def due_at(self) -> float:
        return self._taken_at + self._pause if self._waiting else float("inf")

    def add(self, message: FromAgent) -> None:
        if (second := int(time.monotonic())) != self._second:
            self._second, self._log_bytes = second, 0
        if message.HasField("log"):
            if self._log_bytes > _LOG_BYTES_A_SECOND:
                return
            self._log_bytes += message.ByteSize()
        if not (self._pause and self._merge(message)):
            self._waiting.append(message)

    def take(self) -> list[FromAgent]:
        if taken := list(self._waiting):
            self._taken_at = time.monotonic()
        self._waiting.clear()
        return taken

    def _merge(self, message: FromAgent) -> bool:
        """A reading replaces the last of its kind, and lines join those before them."""
        kind = message.WhichOneof("body")
        last = next((it for it in reversed(self._waiting) if it.WhichOneof("body") == kind), None)
        if last is None:
            return False
        if kind != "log":
            last.CopyFrom(message)
        elif last.log.trial_id == message.log.trial_id and _fit_together(last, message):
            last.log.text += message.log.text
        else:
            return False
        return True


def _fit_together(first: FromAgent, second: FromAgent) -> bool:
    return first.ByteSize() + second.ByteSize() <= _JOINED_BYTES
