"""Sends one notice through Apprise, in a process of its own.

So a target that hangs can be ended, and nothing that Apprise logs or raises reaches a log. The
process reads an `Envelope` from standard input and writes a `Receipt` to standard output, which is
a locked file. It outlives a controller that is killed, and the next one finds its receipt.
"""

import asyncio
import fcntl
import json
import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

TIME_LIMIT = 60
# Apprise waits 4 s for an answer, so a slow target would get each notice again and again.
_PATIENCE = 30.0
_LOOK_EVERY = 0.05


class Envelope(NamedTuple):
    # It tells this notice from every other.
    key: str
    address: str
    title: str
    body: str
    # One of Apprise's: info, success, warning or failure.
    tone: str


class Receipt(NamedTuple):
    key: str
    # It is empty once the target has taken the notice, and never holds words of Apprise's.
    error: str


async def send(envelope: Envelope, receipt_file: Path, time_limit: int = TIME_LIMIT) -> str:
    """Returns the error, if any. Nothing is sent if the file says that it has been already."""
    receipt_file.parent.mkdir(exist_ok=True, mode=0o700)
    with receipt_file.open("a+b", buffering=0) as file:
        if await _receipt(file) == Receipt(envelope.key, ""):
            return ""
        file.truncate(0)
        # Without the mark that these hold, the next controller does not end it as a leftover.
        env = {k: v for k, v in os.environ.items() if not k.startswith(("ARCFLEET_", "RAY_"))}
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", __name__, str(time_limit)),
            stdin=asyncio.subprocess.PIPE,
            stdout=file,
            stderr=asyncio.subprocess.DEVNULL,
            env=env,
            start_new_session=True,
        )
        await process.communicate(json.dumps(envelope).encode())
    # The sender still holds the lock that it inherited.
    with receipt_file.open("rb") as file:
        receipt = await _receipt(file)
    return receipt.error if receipt else f"sending was cut off, or took over {time_limit} s"


async def _receipt(file: BinaryIO) -> Receipt | None:
    """Takes the file's lock, and so waits for a sender that is still at work."""
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        await asyncio.sleep(_LOOK_EVERY)
    file.seek(0)
    try:
        return Receipt(*json.load(file))
    except ValueError:
        return None


def _notify(envelope: Envelope) -> str:
    from apprise import Apprise, NotifyFormat, OverflowMode

    service = Apprise.instantiate(envelope.address)
    if service is None:
        return "Apprise does not accept its address, or lacks a package that it needs"
    service.socket_read_timeout = max(service.socket_read_timeout, _PATIENCE)
    if service.overflow_mode == OverflowMode.UPSTREAM:
        # A service would refuse a notice that is too long, and go on refusing it.
        service.overflow_mode = OverflowMode.TRUNCATE
    result = Apprise(service).notify(
        envelope.body, envelope.title, envelope.tone, NotifyFormat.TEXT
    )
    if result:
        return ""
    said = " ".join(entry.message for entry in result.logs())
    if status := re.search(r"\berror=([1-5]\d\d)\b", said):
        return f"it answered with the status {status[1]}"
    return "it could not be reached, gave no answer, or refused the notice"


def _main() -> None:
    envelope = Envelope(*json.load(sys.stdin))
    # Ray ends an actor's own children with it.
    if os.fork():
        return
    signal.alarm(int(sys.argv[1]))
    receipt = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        error = _notify(envelope)
    except Exception as failure:
        error = f"Apprise failed with {type(failure).__name__}"
    os.write(receipt, json.dumps(Receipt(envelope.key, error)).encode())
    os.fsync(receipt)
    os._exit(0)


if __name__ == "__main__":
    _main()
