"""Empties the outbox. Each target gets one notice at a time, and none waits for another target."""

import asyncio
import logging
import secrets
import time
from contextlib import suppress
from pathlib import Path

from arcfleet_controller.notices.sender import Envelope, send
from arcfleet_controller.notices.targets import check_names, read_targets
from arcfleet_controller.reports.notices import TEST_NOTICE, Notice, for_chat, notice_of
from arcfleet_controller.store import outbox
from arcfleet_controller.store.database import Database, StoreFailed
from arcfleet_proto.errors import ArcfleetError, BadInput
from arcfleet_proto.v1.notices_pb2 import TargetStatus

_log = logging.getLogger(__name__)
_LOOK_EVERY = 1.0
_LONGEST_PAUSE = 600.0
# With the longest pause between them, these take a week.
_MOST_ATTEMPTS = 1_000


def pause_after(attempts: int) -> float | None:
    """Returns the seconds until the next attempt, or None if there is to be none."""
    return min(2.0**attempts, _LONGEST_PAUSE) if attempts < _MOST_ATTEMPTS else None


class Courier:
    def __init__(self, database: Database, targets_file: Path, folder: Path) -> None:
        self._database = database
        self._targets_file = targets_file
        self._receipts = folder / "receipts"
        self._busy: set[str] = set()
        # The error of each target's latest attempt, so that the log says it once.
        self._errors: dict[str, str] = {}

    async def run(self) -> None:
        try:
            read_targets(self._targets_file)
        except BadInput as error:
            _log.warning("no notice can be sent: %s", error)
        async with asyncio.TaskGroup() as group:
            while True:
                with suppress(StoreFailed):
                    terms = time.time(), frozenset(self._busy)
                    for waiting in await self._database.read(outbox.due, *terms):
                        self._busy.add(waiting.target)
                        group.create_task(self._deliver(waiting))
                await asyncio.sleep(_LOOK_EVERY)

    async def targets(self) -> list[TargetStatus]:
        """Lists the named targets, and those that are gone while notices wait for them."""
        named = {name: TargetStatus(name=name) for name in read_targets(self._targets_file)}
        used = await self._database.read(outbox.target_statuses)
        named |= {each.name: each for each in used if each.name in named or each.waiting}
        return list(named.values())

    async def try_target(self, target: str) -> None:
        """Sends a test notice. If that arrives, those that wait are tried at once."""
        check_names(self._targets_file, [target])
        if error := await self._send(TEST_NOTICE, target, "", secrets.token_hex(8)):
            raise ArcfleetError(f"{target} did not get the test notice: {error}")
        await self._database.write(outbox.make_due, target)

    async def _deliver(self, waiting: outbox.DueNotice) -> None:
        track, finding, target = waiting.track, waiting.finding, waiting.target
        # A track that is removed and added again counts its findings anew.
        key = f"{finding.number} {finding.time}"
        try:
            error = await self._send(notice_of(track, finding), target, track, key)
        except Exception:
            # The Gateway's listeners would end with this task.
            _log.exception("notice %s of %s could not be made", finding.number, track)
            error = "the notice could not be made: see the controller's log"
        now, pause = time.time(), pause_after(waiting.attempts + 1)
        again_at = now + pause if error and pause else None
        # If this fails, the next attempt finds the receipt.
        with suppress(StoreFailed):
            await self._database.write(outbox.record, waiting, now, error, again_at)
        if error and not pause:
            _log.warning("notice %s of %s to %s is given up", finding.number, track, target)
        self._note(target, error)
        self._busy.remove(target)

    async def _send(self, notice: Notice, target: str, track: str, key: str) -> str:
        try:
            address = read_targets(self._targets_file).get(target)
        except BadInput:
            return "the file of targets has a mistake, which `arcfleet targets` names"
        if address is None:
            return "the file of targets no longer has this name"
        envelope = Envelope(key, address, *for_chat(notice), notice.tone)
        try:
            return await send(envelope, self._receipts / f"{track}@{target}")
        except OSError as error:
            return f"the controller could not start to send: {error.strerror}"

    def _note(self, target: str, error: str) -> None:
        if error != self._errors.get(target, ""):
            news = f"fails, and will be tried again: {error}" if error else "works again"
            _log.warning("the target %s %s", target, news)
        self._errors[target] = error
