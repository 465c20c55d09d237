"""Real Apprise, against a mock target on loopback."""

import asyncio
import logging
import subprocess
import sys
from contextlib import suppress

import pytest

from arcfleet_controller.notices.courier import Courier, pause_after
from arcfleet_controller.notices.sender import Envelope, send
from arcfleet_controller.store import outbox
from arcfleet_controller.tracking.history import History
from tests.notices.findings import MENDED, SLOWER
from tests.notices.histories import store_track
from tests.support.target import SECRET, mock_target
from tests.support.waiting import until


@pytest.fixture
def target():
    with mock_target() as running:
        yield running


def envelope(address):
    return Envelope("1", address, "A title", "A body", "warning")


@pytest.mark.slow
def test_a_failing_and_a_hanging_target_hold_up_no_other_and_catch_up(database, tmp_path, caplog):
    def states():
        with database.reading() as connection:
            return {each.name: each for each in outbox.target_statuses(connection)}

    async def scene(sound, failing, hanging):
        courier = asyncio.create_task(Courier(database, file, tmp_path).run())
        await asyncio.to_thread(
            until, lambda: states()["sound"].delivered and states()["failing"].error
        )
        assert states()["failing"].error == "it answered with the status 503"
        assert (states()["failing"].waiting, states()["hanging"].waiting) == (1, 1)
        failing.status = 200
        hanging.answering.set()
        await asyncio.to_thread(until, lambda: not any(s.waiting for s in states().values()))
        courier.cancel()
        with suppress(asyncio.CancelledError):
            await courier

    file = tmp_path / "targets.yaml"
    caplog.set_level(logging.DEBUG)
    with mock_target() as sound, mock_target() as failing, mock_target() as hanging:
        mocks = {"sound": sound, "failing": failing, "hanging": hanging}
        file.write_text("".join(f"{name}: {mock.address}\n" for name, mock in mocks.items()))
        failing.status = 503
        hanging.answering.clear()
        store_track(database, "nightly", History(findings=(SLOWER,)), targets=mocks)
        asyncio.run(scene(**mocks))
    for mock in mocks.values():
        [notice] = mock.notices
        assert (notice["title"][:9], notice["type"]) == ("nightly: ", "warning")
        assert SLOWER.commit.subject in notice["message"]
    assert "failing fails, and will be tried again" in caplog.text
    assert "the target failing works again" in caplog.text
    kept = [path for path in tmp_path.rglob("*") if path.is_file() and path != file]
    assert SECRET not in caplog.text + "".join(path.read_text("latin-1") for path in kept)


def test_a_tracks_notices_leave_in_order_and_another_track_does_not_wait(database):
    store_track(database, "a", History(findings=(SLOWER, MENDED)), targets=["chat"])
    with database.writing() as connection:
        [first] = outbox.due(connection, 100, frozenset())
        assert first.finding == SLOWER
        assert outbox.due(connection, 100, frozenset(["chat"])) == []
        outbox.record(connection, first, 100, "refused", again_at=200)
        assert outbox.due(connection, 150, frozenset()) == []
    store_track(database, "b", History(findings=(SLOWER,)), targets=["chat"])
    with database.writing() as connection:
        [other] = outbox.due(connection, 150, frozenset())
        assert other.track == "b"
        outbox.record(connection, other, 150, "", None)
        [again] = outbox.due(connection, 200, frozenset())
        assert (again.finding, again.attempts) == (SLOWER, 1)
        outbox.record(connection, again, 200, "refused", None)
        assert outbox.due(connection, 200, frozenset())[0].finding == MENDED
        [status] = outbox.target_statuses(connection)
        assert (status.waiting, status.delivered, status.given_up, status.error) == (1, 1, 1, "")


def test_the_pauses_double_up_to_ten_minutes_and_end_after_a_week():
    pauses = [pause_after(attempts) for attempts in range(1, 1001)]
    assert pauses[:3] == [2, 4, 8]
    assert pauses[-2:] == [600, None]
    assert sum(pauses[:-1]) == pytest.approx(7 * 86400, rel=0.03)


def test_a_kill_between_sending_and_recording_does_not_send_again(target, tmp_path):
    program = (
        "import asyncio, pathlib, sys\n"
        "from arcfleet_controller.notices.sender import Envelope, send\n"
        "asyncio.run(send(Envelope(*sys.argv[2:]), pathlib.Path(sys.argv[1])))"
    )
    receipt, letter = tmp_path / "receipt", envelope(target.address)

    async def after_the_restart():
        sending = asyncio.create_task(send(letter, receipt))
        await asyncio.sleep(0.1)
        target.answering.set()
        return await sending

    target.answering.clear()
    with subprocess.Popen([sys.executable, "-c", program, receipt, *letter]) as controller:
        until(lambda: target.notices)
        controller.kill()
    assert asyncio.run(after_the_restart()) == ""
    assert target.requests == 1


def test_a_target_that_never_answers_is_cut_off(target, tmp_path):
    target.answering.clear()
    error = asyncio.run(send(envelope(target.address), tmp_path / "receipt", time_limit=1))
    assert error == "sending was cut off, or took over 1 s"


def test_an_address_that_apprise_refuses_is_not_repeated(tmp_path, capfd):
    error = asyncio.run(send(envelope(f"nothing://127.0.0.1/{SECRET}"), tmp_path / "receipt"))
    assert error.startswith("Apprise does not accept its address")
    assert SECRET not in error + "".join(capfd.readouterr())
