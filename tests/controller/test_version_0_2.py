"""What version 0.2 stored. The samples never change; every later version must open them whole.

The store is that of one home. A simulated B70 first ran `compare`, `extend` and `tune` there, and
llama-bench's figures were imported. A controller then gave three scripted rigs a job and a track,
and was caught in the track's third run. The reports are those that it gave at that moment.
"""

import asyncio
import gzip
import json
import math
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import func, select

from arcfleet import kept_policies, one_machine
from arcfleet.kept_jobs import KeptJobs
from arcfleet_agent.policy.file import read_policy
from arcfleet_controller.certificate import IDENTITY_FILE
from arcfleet_controller.notices.sender import Envelope, send
from arcfleet_controller.notices.targets import read_targets
from arcfleet_controller.store import (
    backup,
    job_queries,
    outbox,
    rig_queries,
    track_changes,
    tracks,
)
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_controller.store.tables import trial_briefs
from arcfleet_controller.tracking.decide import decide
from arcfleet_proto.errors import NotFound
from arcfleet_proto.home import controller_dir, database_file, home
from tests.controller.test_migration import figures
from tests.scheduling.world import Agent, World
from tests.support.target import mock_target

SAMPLES = Path(__file__).parents[1] / "samples" / "store"


def unpacked(name):
    return gzip.decompress((SAMPLES / f"{name}.gz").read_bytes())


REPORTS = json.loads(unpacked("reports-0.2.json"))


@pytest.fixture
def database():
    controller_dir().mkdir(parents=True)
    database_file().write_bytes(unpacked("database-0.2.sqlite"))
    with closing(Database(sqlite_url(database_file()))) as opened:
        opened.upgrade()
        yield opened


def assert_same_reports(job_ids):
    with KeptJobs() as kept:
        for job_id in job_ids:
            old, new = REPORTS["jobs"][job_id], json.loads(kept.document(job_id, "json").text)
            assert old.keys() <= new.keys()
            if "imported" in old:
                assert new["imported"] == old["imported"]
                continue
            assert figures(new)[:-1] == figures(old)[:-1]
            assert figures(new)[-1] == pytest.approx(figures(old)[-1])
            assert conclusions(new) == conclusions(old)


def conclusions(report):
    keys = {
        "tunings": ("state", "pick", "changes", "largest_context"),
        "bisections": ("state", "suspects", "subject"),
        "kinds": ("name", "rigs"),
    }
    return {name: [[row[key] for key in keys[name]] for row in report[name]] for name in keys}


def assert_same_track(database):
    shown = REPORTS["track"]
    with database.reading() as connection:
        status, history = (
            tracks.status(connection, "nightly"),
            tracks.history(connection, "nightly"),
        )
        run = track_changes.open_run(connection, "nightly")
        [waiting] = outbox.due(connection, math.inf, frozenset())
        targets = outbox.target_statuses(connection)
    assert (status.runs, status.notify, status.every) == (3, ["maintainers", "mail"], 86400)
    assert dict(status.safety) == {"B60": "safe", "B70": "slower"}
    assert [(p.rig, p.version, p.value, p.drivers) for p in history.points] == [
        (p["rig"], p["version"], p["value"], p["drivers"]) for p in shown["points"]
    ]
    [finding], [effect] = history.findings, shown["findings"][0]["effects"]
    assert [(each.kind, each.size) for each in finding.effects] == [("B70", effect["size"])]
    assert [each.subject for each in finding.suspects] == ["sycl: a slower kernel"]
    assert (waiting.target, waiting.finding) == ("mail", finding)
    assert [(each.name, each.delivered) for each in targets] == [("mail", 0), ("maintainers", 1)]
    # The open run has read its first job, and still waits for its second.
    measured, confirming = run.progress.jobs
    assert measured.reading.steps.keys() == {"B60", "B70"} and confirming.reading is None
    assert decide(history, run.progress) is None and len(run.progress.jobs) == 2


def test_every_job_gives_the_same_report(database):
    assert_same_reports(REPORTS["jobs"])
    found = conclusions(REPORTS["jobs"]["4"])["kinds"]
    assert ["B60", ["attic", "lab"]] in found
    with database.reading() as connection:
        assert connection.scalar(select(func.count()).select_from(trial_briefs)) > 50
        with pytest.raises(NotFound):
            job_queries.job_status(connection, "5")


def test_the_track_keeps_its_history_its_notices_and_its_open_run(database):
    assert_same_track(database)


def test_the_open_job_goes_on(database):
    with database.reading() as connection:
        rigs = rig_queries.enrolled_rigs(connection)
    with closing(World(sqlite_url(database_file()))) as world:
        for rig in rigs:
            world.agents[rig.name] = Agent(rig.info)
            world.connect(rig.name)
        world.run()
        assert world.status("11").state == "done" and world.ran


def test_a_job_of_one_machine_still_has_its_policy_and_its_rigs_name(database, tmp_path):
    shutil.copy(SAMPLES / "rig-name-0.2", home() / "rig-name")
    with KeptJobs() as kept:
        policy = kept_policies.restore(kept.policies("1")[one_machine.rig_name()], tmp_path)
    assert read_policy(policy).engines["llama-server"].path.name == "llama-server"


def test_the_backup_is_restored(tmp_path):
    """It was made once jobs 1 and 2 had been deleted, and with a sentence in place of the key."""
    (tmp_path / "backup").write_bytes(unpacked("backup-0.2.sqlite"))
    with closing(Database(sqlite_url(database_file()))) as database:
        backup.restore(database, controller_dir(), tmp_path / "backup")
        assert_same_track(database)
    assert_same_reports(REPORTS["jobs"].keys() - {"1", "2"})
    assert "a real backup" in (controller_dir() / IDENTITY_FILE).read_text()


def test_a_notice_whose_receipt_is_there_is_not_sent_again(tmp_path):
    [finding] = REPORTS["track"]["findings"]
    receipt = Path(shutil.copy(SAMPLES / "receipt-0.2.json", tmp_path))
    with mock_target() as target:
        envelope = Envelope(f"1 {finding['time']}", target.address, "title", "body", "info")
        assert asyncio.run(send(envelope, receipt)) == ""
    assert target.requests == 0


def test_its_targets_and_its_policy_open():
    assert read_targets(SAMPLES / "targets-0.2.yaml") == {
        "maintainers": "json://hooks.example.org/arcfleet",
        "mail": "mailto://user:placeholder@example.org?to=list@example.org",
    }
    policy = read_policy(SAMPLES / "policy-0.2.yaml")
    assert policy.allow.ptrace and policy.gpus == ("0000:03:00.0", "0000:41:00.0")
    assert (policy.engines["my-cuda"].backend, list(policy.toolchains)) == ("cuda", ["cuda"])
