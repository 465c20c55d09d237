"""Gives a trial the stand-ins' clock, so that a busy host moves no figure.

It imitates no upstream program. A stand-in notes in its stream when each event was due, and the
thread that reads the stream takes that for the time. A planted hang uses up the wait for a start.
"""

import os
import re
import threading
import time
from contextlib import suppress
from http.client import HTTPResponse
from types import SimpleNamespace

from arcfleet_agent.trial import limits

_DUE = re.compile(rb": due (\S+)\n")
# Just over what a job allows an engine's start by default.
_HANG = 601.0
_monotonic, _read1 = time.monotonic, HTTPResponse.read1


class _Request(threading.local):
    """Each request has a thread of its own, which reads the clock just before it sends."""

    sent = 0.0
    due = None
    # The end of the last read, since a note may be cut in two.
    tail = b""


_request = _Request()


def _now():
    if _request.due is None:
        _request.sent = _monotonic()
    return _request.sent + (_request.due or 0)


def _read_and_set_the_clock(response, size=-1):
    data = _read1(response, size)
    for note in _DUE.findall(_request.tail + data):
        _request.due = float(note)
    _request.tail = data[-32:]
    return data


def follow_streams():
    time.monotonic, HTTPResponse.read1 = _now, _read_and_set_the_clock


def skip_hangs(root):
    hung = f"{root}/engine-hung"
    with suppress(FileNotFoundError):
        os.unlink(hung)
    # Only for the time limits: to the gauges, the leap would look like a card that is silent.
    limits.time = SimpleNamespace(monotonic=lambda: _monotonic() + _HANG * os.path.exists(hung))
