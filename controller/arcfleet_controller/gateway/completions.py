"""Lets gRPC hand the event loop all its finished operations at once.

gRPC's poller writes a byte to a socket for each operation, and its reader takes only one byte in
each turn of the loop. A few hundred bytes fill that socket, and from then on one operation passes
in a turn. With thousands of streams the rest queue for so long that the rigs give up.
"""

import asyncio
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_MOST_BYTES = 4096


@contextmanager
def taken_in_batches() -> Iterator[None]:
    """Make the loop's first gRPC server or channel in here, since that adds the reader."""
    loop = asyncio.get_running_loop()
    add_reader = loop.add_reader

    def add_draining_reader(wakeups: socket.socket, handle_all: Callable[[], None]) -> None:
        add_reader(wakeups, _drain, wakeups, handle_all)

    vars(loop)["add_reader"] = add_draining_reader
    try:
        yield
    finally:
        del vars(loop)["add_reader"]


def _drain(wakeups: socket.socket, handle_all: Callable[[], None]) -> None:
    # Another loop of this process may have been first.
    with suppress(BlockingIOError):
        # gRPC's own reader needs one byte to be left.
        if surplus := len(wakeups.recv(_MOST_BYTES, socket.MSG_PEEK)) - 1:
            wakeups.recv(surplus)
        handle_all()
