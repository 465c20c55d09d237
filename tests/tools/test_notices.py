"""Notices from a real `arcfleet serve` that is killed, and from PostgreSQL."""

import json
from contextlib import closing

import pytest

from arcfleet.local import LocalFleet
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_controller.tracking.history import History
from arcfleet_proto.home import database_file
from tests.notices.findings import SLOWER
from tests.notices.histories import nights, store_track
from tests.support.http import fetch
from tests.support.postgres import postgres
from tests.support.target import SECRET, mock_target
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def test_a_notice_that_is_on_its_way_at_a_kill_arrives_once_and_no_log_has_its_address(tmp_path):
    file, home = tmp_path / "targets.yaml", tmp_path / "home"
    with mock_target() as target:
        file.write_text(f"chat: {target.address}?rto=55\n")
        with LocalFleet(home, serve_args=["--targets", str(file)]) as fleet:
            target.status = 500
            with closing(Database(sqlite_url(database_file(home / "controller")))) as database:
                store_track(database, "nightly", History(findings=(SLOWER,)), ["chat"])
            until(lambda: fleet.client.targets().targets[0].error, "the first attempt")
            target.answering.clear()
            target.status = 200
            until(lambda: target.notices, "the second attempt")
            logs = [*home.glob("*.log"), *home.glob("controller/*.log")]
            logs += home.glob("controller/ray/scratch/session_latest/logs/worker*")
            said = "".join(path.read_text(errors="replace") for path in logs)
            fleet.controller.kill()
            fleet.controller.wait()
            fleet.start_controller()
            target.answering.set()
            until(lambda: fleet.client.targets().targets[0].delivered, "the receipt")
    assert len(target.notices) == 1
    assert "the target chat fails" in said and SECRET not in said


def test_a_month_is_told_in_order_and_drawn_from_postgresql(tmp_path):
    with postgres() as create, mock_target() as target:
        (tmp_path / "controller").mkdir()
        (tmp_path / "controller/targets.yaml").write_text(f"chat: {target.address}\n")
        with LocalFleet(tmp_path, serve_args=["--database", url := create()]) as fleet:
            with closing(Database(url)) as database:
                store_track(database, "nightly", nights(), ["chat"])
            until(lambda: fleet.client.targets().targets[0].delivered == 4, "the notices")
            page = fetch(f"{fleet.http}/tracks/nightly").text
            found = json.loads(fetch(f"{fleet.http}/api/tracks/nightly").text)
    assert [each["title"] for each in target.notices] == [f["title"] for f in found["findings"]]
    assert "generation speed 60.8–67.9 tok/s" in page and page.count('class="failure"') == 8
