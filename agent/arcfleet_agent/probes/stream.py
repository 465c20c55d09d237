"""Takes in a streamed reply. Bytes are timed as they come, and parsed a few times a second.

Parsing each event on a core that has just woken would cost twice the processor time, beside the
engine that is being measured.
"""

import time
from typing import TYPE_CHECKING

from arcfleet_agent.engines.endpoint import MAX_BODY
from arcfleet_agent.probes.reading import Reading
from arcfleet_agent.probes.session import Session

if TYPE_CHECKING:
    from http.client import HTTPResponse

_CHUNK = 1 << 16
_MAX_STREAM = 128 << 20
# Under the time between two samples, so that each has a rate.
_PARSE_INTERVAL = 0.3
_END = b"[DONE]"


class Stream:
    """`lane` tells apart the requests that are sent together."""

    def __init__(self, session: Session, reading: Reading, lane: int) -> None:
        self._session, self._reading, self._lane = session, reading, lane
        self._unparsed: list[tuple[bytes, float]] = []
        self._half_line = bytearray()
        # The tokens that the live rates know of, and when the first and the last of them came.
        self._counted, self._first_at, self._counted_at = 0, 0.0, 0.0

    def read(self, response: "HTTPResponse") -> None:
        try:
            self._receive(response)
        finally:
            self._parse()
        if not self._reading.reply.error:
            self._reading.take_line(bytes(self._half_line), time.monotonic())

    def _receive(self, response: "HTTPResponse") -> None:
        size, before = 0, b""
        while not self._reading.done and (data := response.read1(_CHUNK)):
            now = time.monotonic()
            if not size and data.startswith(b"{"):
                self._reading.take_body(data + response.read(MAX_BODY), now)
                return
            if (size := size + len(data)) > _MAX_STREAM:
                self._reading.fail(f"the reply is longer than {_MAX_STREAM >> 20} MiB")
                return
            self._unparsed.append((data, now))
            ending = _END in (recent := before + data)
            # More often at first, so that a short reply shows a rate while it lasts.
            interval = min(_PARSE_INTERVAL, self._counted_at - self._first_at)
            if ending or now - self._counted_at >= interval:
                self._parse()
            before = recent[-2 * len(_END) :]

    def _parse(self) -> None:
        for data, arrived in self._unparsed:
            self._half_line += data
            if b"\n" in data:
                *lines, self._half_line = self._half_line.split(b"\n")
                for line in filter(None, lines):
                    self._reading.take_line(bytes(line), arrived)
        if self._unparsed:
            self._count(self._unparsed[-1][1])
        self._unparsed.clear()

    def _count(self, now: float) -> None:
        reading, live = self._reading, self._session.live
        if (so_far := reading.tokens_so_far) <= self._counted:
            return
        self._session.limits.beat()
        if self._counted:
            live.decoded(self._lane, so_far - self._counted, now - self._counted_at)
        elif reading.uncached_tokens and now > reading.sent:
            live.measured("prefill_tps", reading.uncached_tokens / (now - reading.sent))
        self._counted, self._first_at, self._counted_at = so_far, self._first_at or now, now
