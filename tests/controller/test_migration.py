"""The store of version 0.1 is upgraded whole, on SQLite and on real PostgreSQL."""

import gzip
import json
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, insert, select

import arcfleet_controller.store
from arcfleet_controller import analysis_tasks
from arcfleet_controller.certificate import load_identity
from arcfleet_controller.store import backup, history, job_queries, result_queries, rig_queries
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_controller.store.tables import metadata
from arcfleet_controller.view import ResultsQuery
from arcfleet_proto.v1.control_pb2 import Member
from arcfleet_proto.v1.trial_pb2 import TrialResult
from tests.scheduling.world import Agent, World
from tests.support.made_up import rig_info
from tests.web.view import result_row

SAMPLES = Path(__file__).parents[1] / "samples" / "store"
# Version 0.1 wrote these, and the reports beside them. One is a demo with real replies, caught in
# mid-round. The other has simulated jobs that ended in several ways, and rows in every table.
STORES = ("database", "ended")


def old_tables(connection):
    schema = MetaData()
    schema.reflect(connection, only=lambda name, _: name != "alembic_version")
    return schema


@pytest.fixture
def sample():
    return "database"


@pytest.fixture
def old_url(store_url, sample, tmp_path):
    path = tmp_path / "sample.db"
    path.write_bytes(gzip.decompress((SAMPLES / f"{sample}-0.1.sqlite.gz").read_bytes()))
    if store_url.startswith("sqlite"):
        return sqlite_url(path)
    copy_at_first_revision(sqlite_url(path), store_url)
    return store_url


def copy_at_first_revision(source_url, target_url):
    settings = config.Config()
    folder = Path(arcfleet_controller.store.__file__).with_name("migrations")
    settings.set_main_option("script_location", str(folder))
    with (
        closing(Database(source_url)) as sample,
        closing(Database(target_url)) as copy,
        sample.reading() as source,
        copy.writing() as target,
    ):
        settings.attributes["connection"] = target
        command.upgrade(settings, "1")
        for table in old_tables(source).sorted_tables:
            if rows := [dict(row) for row in source.execute(select(table)).mappings()]:
                target.execute(insert(table), rows)


def contents(database, schema):
    with database.reading() as connection:
        return [set(connection.execute(select(table))) for table in schema.sorted_tables]


def figures(report):
    """Gives what was measured and decided, since a later version may word it anew."""
    keys = {
        "results": ("rig", "variant", "outcomes", "check", "hashes"),
        "comparisons": ("rig", "variant", "baseline", "metric", "verdict", "pairs"),
        "trials": ("id", "rig", "variant", "round", "outcome", "metrics", "duration"),
    }
    found = {name: [[row[key] for key in keys[name]] for row in report[name]] for name in keys}
    measured = (m for row in report["results"] for m in row["metrics"].values())
    ratios = [c[key] for c in report["comparisons"] for key in ("ratio", "low", "high")]
    return found, report["job"], [(m["median"], m["values"]) for m in measured], ratios


@pytest.mark.parametrize("sample", STORES)
def test_every_row_and_report_survives_the_upgrade_and_a_backup(old_url, sample, tmp_path):
    reports = json.loads(gzip.decompress((SAMPLES / "reports-0.1.json.gz").read_bytes()))[sample]
    load_identity(tmp_path / "old")
    with (
        closing(Database(old_url)) as database,
        closing(Database(sqlite_url(tmp_path / "restored.db"))) as restored,
    ):
        with database.reading() as connection:
            schema = old_tables(connection)
        before = contents(database, schema)
        backup.back_up(database, tmp_path / "old", tmp_path / "backup")
        backup.restore(restored, tmp_path / "new", tmp_path / "backup")
        database.upgrade()
        assert contents(database, schema) == before == contents(restored, schema)
        assert sum(map(len, before)) > 10 and (sample == "database" or all(before))
        for upgraded in (database, restored):
            with upgraded.reading() as connection:
                # The tables are those of the newest revision, whichever that is.
                assert compare_metadata(MigrationContext.configure(connection), metadata) == []
                for job_id, old in reports.items():
                    stored = job_queries.stored_job(connection, job_id)
                    new = json.loads(analysis_tasks.document(stored, "json", "").text)
                    assert figures(new)[:-1] == figures(old)[:-1]
                    assert figures(new)[-1] == pytest.approx(figures(old)[-1])
                    assert old.keys() <= new.keys() and set(old["findings"]) <= set(new["findings"])


@pytest.mark.parametrize("sample", ["ended"])
def test_jobs_of_an_earlier_version_can_be_extended_renamed_and_deleted(old_url):
    with closing(Database(old_url)) as database:
        database.upgrade()
        with database.reading() as connection:
            rigs = rig_queries.enrolled_rigs(connection)
    with closing(World(old_url)) as world:
        for rig in rigs:
            world.agents[rig.name] = Agent(rig.info)
            world.connect(rig.name)
        before = world.status("1").trials_done
        world.call(world.service.extend("1", 1, Member(role="admin")))
        world.run()
        assert (world.status("1").trials_done, world.status("3").state) == (before + 4, "done")
        for job_id in "13":
            world.call(world.service.delete(job_id, Member(role="admin")))
        with world.database.writing() as connection:
            history.rename_rig(connection, "desk", "study")
        assert {trial.rig for trial in world.trials("2")} == {"study"}


def test_the_results_of_an_earlier_version_are_shown_and_then_summarised_again(old_url):
    with closing(Database(old_url)) as database:
        with database.writing() as connection:
            tables = old_tables(connection).tables
            connection.execute(tables["jobs"].update().values(state="done", summarised=True))
            row = vars(result_row(job_id=1))
            old_row = {name: row[name] for name in tables["results"].c.keys()}  # noqa: SIM118
            connection.execute(insert(tables["results"]), old_row)
        database.upgrade()
        with database.reading() as connection:
            [table] = result_queries.results_page(connection, ResultsQuery()).groups
            assert table.rows == [result_row(job_id="1", kind="")]
    with closing(World(old_url)) as world:
        world.pass_time(1)
        with world.database.reading() as connection:
            rows = result_queries.latest_results(connection).rows
            assert rows and all(row.method for row in rows)
            assert any(rig_queries.rig_history(connection, row.rig) for row in rows)
            assert result_queries.unsummarised(connection) == []


def test_an_open_job_goes_on_with_the_card_on_which_it_had_measured(old_url):
    now_offered = rig_info("any", "B70", "B60").gpus
    with closing(Database(old_url)) as database:
        with database.writing() as connection:
            trials = old_tables(connection).tables["trials"]
            measured = select(trials.c.id, trials.c.result).where(trials.c.outcome == "ok")
            for trial_id, data in connection.execute(measured).all():
                result = TrialResult.FromString(data)
                result.rig.gpus.append(now_offered[1])
                result.gpus.append(now_offered[1].address)
                changed = trials.update().values(result=result.SerializeToString())
                connection.execute(changed.where(trials.c.id == trial_id))
            rigs = rig_queries.enrolled_rigs(connection)
        database.upgrade()
    with closing(World(old_url)) as world:
        for rig in rigs:
            rig.info.gpus.extend(now_offered)
            world.agents[rig.name] = Agent(rig.info)
            world.connect(rig.name)
        world.run()
        assert world.status("1").state == "done"
        assert {tuple(spec.gpus) for _, spec in world.ran} == {(now_offered[1].address,)}
