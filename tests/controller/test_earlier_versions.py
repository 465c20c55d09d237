"""What version 0.1 stored. The samples never change; every later version must open them whole."""

import gzip
import shutil
from contextlib import closing
from pathlib import Path

from click.testing import CliRunner

from arcfleet.main import main
from arcfleet_agent.policy.file import read_policy
from arcfleet_controller import analysis_tasks
from arcfleet_controller.certificate import load_identity
from arcfleet_controller.store import job_queries, rig_queries
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_proto.connection import Credentials
from arcfleet_proto.home import agent_dir, controller_dir, database_file
from tests.scheduling.world import Agent, World
from tests.support.manual import claim

SAMPLES = Path(__file__).parents[1] / "samples" / "store"
UPGRADE = claim("upgrading.md")


def test_the_database_of_a_demo_caught_in_mid_round_opens_and_its_job_goes_on(tmp_path):
    path = tmp_path / "store.db"
    path.write_bytes(gzip.decompress((SAMPLES / "database-0.1.sqlite.gz").read_bytes()))
    with closing(Database(sqlite_url(path))) as database:
        database.upgrade()
        with database.reading() as connection:
            stored = job_queries.stored_job(connection, "1")
            rigs = rig_queries.enrolled_rigs(connection)
            logs = job_queries.logs(connection, job_queries.logged_trials(connection, "1"))
    outcomes, _ = analysis_tasks.summarise(stored)
    assert len(stored.trials) == len(logs) == 7
    for trial in stored.trials:
        assert outcomes[trial.id] == ("wrong_output" if trial.variant == "bad-rope" else "ok")
    with closing(World(sqlite_url(path))) as world:
        for rig in rigs:
            world.agents[rig.name] = Agent(rig.info)
            world.connect(rig.name)
        world.run()
        assert world.status("1").state == "done" and world.status("1").trials_done >= 18


def test_its_credentials_and_its_policy_open():
    credentials = Credentials.load(SAMPLES / "credentials-0.1.json")
    assert (credentials.address, credentials.name) == ("fleet.example.org:7443", "b70-desk")
    assert read_policy(SAMPLES / "policy-0.1.yaml").keep_free_ram == 2 << 30


def test_the_manuals_upgrade_commands_work_on_its_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load_identity(controller_dir())
    database_file().write_bytes(gzip.decompress((SAMPLES / "ended-0.1.sqlite.gz").read_bytes()))
    agent_dir().mkdir()
    shutil.copy(SAMPLES / "credentials-0.1.json", agent_dir() / "credentials.json")
    said = ""
    for words in [*UPGRADE, ["status", "1"]]:
        if words[0] == "restore":
            controller_dir().rename(tmp_path / "moved")
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        said += result.output
    assert all(part in said for part in ("Saved", "b70-desk", "Restored", "Job 1"))
