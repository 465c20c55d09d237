"""Tracks on the real listeners, scheduler and store, with a clock that the tests set."""

import math
import os
from contextlib import ExitStack, closing
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from arcfleet import Client
from arcfleet_controller.store import backup, retention, track_changes, tracks
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_proto.connection import enrol
from arcfleet_proto.errors import ArcfleetError, BadInput, NotFound, Refused
from arcfleet_proto.invites import Invite
from tests.support.waiting import until
from tests.system.in_process import controller_in_process
from tests.tracking.scripted import SPEED, ScriptedRig, Upstream, track_text

DAY = 86400.0
# It is midnight in UTC.
START = 20_000 * DAY


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, new_store):
    folder = tmp_path_factory.mktemp("tracks")
    fleet = SimpleNamespace(now=START, upstream=Upstream(folder / "github"), folder=folder)
    fleet.crashing = set()

    def play(rig, spec, result):
        result.metrics[SPEED] = 50
        if spec.config.engine.commit in fleet.crashing:
            result.outcome = "crashed"

    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, fleet.upstream.env))
        started = controller_in_process(folder, clock=lambda: fleet.now, url=new_store())
        controller = stack.enter_context(started)
        fleet.admin, fleet.database = controller.admin, controller.database
        fleet.rig = stack.enter_context(ScriptedRig(fleet.admin, "one", "B60", play))
        yield fleet


@pytest.fixture(autouse=True)
def no_tracks(fleet):
    yield
    for track in fleet.admin.tracks():
        fleet.admin.remove_track(track.name)
    fleet.rig.working.set()


def ended(fleet, name, runs):
    until(lambda: (t := fleet.admin.track(name)).runs >= runs and not t.running, f"run {runs}")
    return fleet.admin.track(name)


def submitter(fleet, name):
    return Client(enrol(Invite.parse(fleet.admin.invite(name, "submitter").invite), "submitter"))


def test_runs_are_neither_doubled_nor_piled_up(fleet):
    admin, began = fleet.admin, fleet.now
    fleet.rig.working.clear()
    admin.add_track_text(track_text("daily", "rounds: 1"))
    [job] = until(lambda: admin.track("daily").jobs)
    fleet.now += 2.5 * DAY
    again = admin.run_track("daily")
    assert (again.runs, again.running, again.jobs) == (1, True, [job])
    fleet.rig.working.set()
    assert ended(fleet, "daily", 1).next_run_at == began + 3 * DAY
    assert not admin.pause_track("daily").HasField("next_run_at")
    fleet.now += 10 * DAY
    with fleet.database.reading() as connection:
        assert track_changes.wanting_work(connection, fleet.now) == []
    admin.resume_track("daily")
    status = ended(fleet, "daily", 2)
    assert (status.runs, status.next_run_at) == (2, began + 13 * DAY)
    assert (dict(status.safety), len(admin.jobs(name="daily"))) == ({"B60": "safe"}, 2)


def test_a_cron_line_waits_for_its_time(fleet):
    fleet.now = (fleet.now // DAY + 1) * DAY
    added = fleet.admin.add_track_text(track_text("cron", "rounds: 1", track="{at: 30 2 * * *}"))
    assert (added.runs, added.next_run_at) == (0, fleet.now + 2.5 * 3600)


def test_a_track_is_its_submitters(fleet):
    text = track_text("owned", "rounds: 1")
    with submitter(fleet, "ann") as ann, submitter(fleet, "bob") as bob:
        ann.add_track_text(text)
        [job] = ended(fleet, "owned", 1).jobs
        assert bob.status(job).submitter == bob.track("owned").submitter == "ann"
        calls = bob.run_track, bob.pause_track, bob.resume_track, bob.accept_track, bob.remove_track
        for call in (*calls, lambda _: bob.add_track_text(text)):
            with pytest.raises(Refused, match="ann's"):
                call("owned")
    fleet.admin.revoke("ann")
    with pytest.raises(BadInput, match="revoked"):
        fleet.admin.run_track("owned")
    fleet.now += DAY
    with fleet.database.writing() as connection:
        track_changes.start_if_due(connection, "owned", fleet.now)
    assert (fleet.admin.track("owned").paused, fleet.admin.track("owned").runs) == (True, 1)
    assert fleet.admin.add_track_text(text).submitter == "admin"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (track_text("a").replace("track: {every: 1 day}\n", ""), "it has no `track`"),
        (track_text("a").replace("master", "mastre"), "did you mean 'master'"),
        (track_text("a", track="{every: 1 day, notify: nobody}"), "no target named 'nobody'"),
    ],
)
def test_a_track_that_could_never_work_is_refused(fleet, text, cause):
    with pytest.raises(BadInput, match=cause):
        fleet.admin.add_track_text(text)
    with pytest.raises(NotFound, match="no track a"):
        fleet.admin.track("a")


def test_the_number_of_tracks_is_limited(fleet, tmp_path):
    settings = fleet.admin.add_track_text(track_text("first", track="{at: 0 0 1 1 *}"))
    with closing(Database(sqlite_url(tmp_path / "store.db"))) as database:
        database.upgrade()
        with database.writing() as connection:

            def add(number, submitter):
                settings.name = f"t{number}"
                track_changes.add(connection, settings, "", submitter, START)

            for number in range(track_changes.MOST_TRACKS):
                add(number, f"s{number // track_changes.MOST_OWN_TRACKS}")
            with pytest.raises(BadInput, match="s0 has 20 tracks, the limit"):
                add(100, "s0")
            with pytest.raises(BadInput, match="the controller has 100 tracks, the limit"):
                add(100, "another")


def test_a_run_that_no_rig_can_take_says_why_and_is_tried_again_soon(fleet):
    fleet.admin.add_track_text(track_text("nowhere", "rigs: B70"))
    status = ended(fleet, "nowhere", 1)
    assert "no enrolled rig can run" in status.reason and status.next_run_at == fleet.now + 900


def test_removing_a_track_cancels_its_job(fleet):
    fleet.rig.working.clear()
    fleet.admin.add_track_text(track_text("removed"))
    [job] = until(lambda: fleet.admin.track("removed").jobs)
    fleet.admin.remove_track("removed")
    assert (fleet.admin.status(job).state, list(fleet.admin.tracks())) == ("cancelled", [])


def test_a_restore_does_not_overwrite_a_track_that_has_not_yet_run(fleet, tmp_path):
    text = track_text("new-year", track="{at: 0 0 1 1 *}")
    settings = fleet.admin.add_track_text(text)
    backup.back_up(fleet.database, fleet.folder, tmp_path / "backup")
    with closing(Database(sqlite_url(tmp_path / "store.db"))) as other:
        other.upgrade()
        with other.writing() as connection:
            track_changes.add(connection, settings, text, "admin", START)
        with pytest.raises(ArcfleetError, match="already holds"):
            backup.restore(other, tmp_path, tmp_path / "backup")


def test_a_finding_outlasts_a_new_file_pruning_a_rename_a_deletion_and_a_backup(fleet, tmp_path):
    admin, upstream = fleet.admin, fleet.upstream
    text = track_text("kept", "rounds: 2", "rigs: {name: one}")
    admin.add_track_text(text)
    ended(fleet, "kept", 1)
    upstream.push("a sound commit", "a commit that crashes")
    fleet.crashing.add(upstream.commits[-1])
    admin.run_track("kept")
    status = ended(fleet, "kept", 2)
    assert (dict(status.safety), status.open_findings) == ({"B60": "broken"}, 1)
    measured, confirmed, bisected = status.jobs
    assert admin.report(bisected)["bisections"][0]["subject"] == "a commit that crashes"

    assert admin.add_track_text(text + "description: new\n").description == "new"
    with pytest.raises(BadInput, match="has the history of ggml-org/"):
        admin.add_track_text(
            text.replace("git: ggml-org/llama.cpp, ref: master, backend: sycl", "local: mine")
        )
    before = admin.show_track("kept")
    assert {point["rig"] for point in before["points"]} == {"one"}
    with fleet.database.writing() as connection:
        while retention.prune(connection, math.inf):
            pass
        assert len(tracks.history(connection, "kept").points) == len(before["points"])
    admin.rename_rig("one", "two")
    # The notice names this job for reproducing the failure.
    again = admin.wait(admin.rerun(confirmed).id)
    assert (again.state, again.outcomes["crashed"]) == ("done", 3)
    assert {point["rig"] for point in admin.show_track("kept")["points"]} == {"two"}
    admin.delete(measured)
    assert len(admin.show_track("kept")["points"]) == 1
    admin.delete(confirmed)
    assert list(admin.accept_track("kept").findings) == [1]

    backup.back_up(fleet.database, fleet.folder, tmp_path / "backup")
    with closing(Database(sqlite_url(tmp_path / "store.db"))) as restored:
        backup.restore(restored, tmp_path, tmp_path / "backup")
        with restored.reading() as connection:
            history = tracks.history(connection, "kept")
    [finding] = history.findings
    assert (finding.jobs, finding.bisections, finding.is_open) == ((), (bisected,), False)
    assert finding.effects[0].rigs == ("two",)
    assert [(point.run, point.rig, point.value) for point in history.points] == [(1, "two", 50)]

    upstream.push("the fix")
    admin.run_track("kept")
    assert dict(ended(fleet, "kept", 3).safety) == {"B60": "safe"}
