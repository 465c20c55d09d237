"""The store, on SQLite and on real PostgreSQL."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from arcfleet_controller import analysis_tasks
from arcfleet_controller.certificate import load_identity
from arcfleet_controller.reports.rows import result_rows
from arcfleet_controller.store import (
    access,
    backup,
    job_queries,
    result_queries,
    retention,
    rig_queries,
)
from arcfleet_controller.store.database import Database, StoreFailed, sqlite_url
from arcfleet_controller.store.tables import deleted_jobs, metadata
from arcfleet_controller.view import ResultsQuery
from arcfleet_proto.errors import ArcfleetError, BadInput, Refused
from arcfleet_proto.v1.agent_pb2 import FromAgent
from tests.analysis.making import report_of
from tests.reports.like_rigs import PLAN, like_rigs
from tests.scheduling.world import LEASE, World
from tests.support.made_up import result_of

HOSTILE = "'); DROP TABLE jobs; --\0\x1b[2J %s \U0001f600"


@pytest.fixture
def world(store_url):
    with closing(Database(store_url)) as database:
        database.upgrade()
    with closing(World(store_url)) as world:
        world.add_rig("desk", "B60")
        yield world


def ask(world, query, *args):
    with world.database.reading() as connection:
        return query(connection, *args)


def finished_job(world):
    job = world.submit(rounds=3)
    world.run()
    outcomes, rows = analysis_tasks.summarise(ask(world, job_queries.stored_job, job))
    world.change(lambda transaction: transaction.save_outcomes(job, outcomes, None))
    world.change(lambda transaction: transaction.ledger.save_summary(job, rows))
    return job


def test_the_migrations_make_the_schema_and_may_run_again(world):
    world.database.upgrade()
    with world.database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_names_that_are_too_long_for_an_index_do_not_stop_the_scheduler(world):
    long = "x" + Random(0).randbytes(3000).hex()
    world.add_rig("wordy", cpu=long)
    job = world.submit("rigs: [{name: wordy}]", f"matrix: {{args.t: [{long}, 1]}}")
    world.run()
    rows = analysis_tasks.summarise(ask(world, job_queries.stored_job, job))[1]
    world.change(lambda transaction: transaction.ledger.save_summary(job, rows))
    assert any(long in row.variant and row.hardware.startswith(long[:50]) for row in rows)


def test_a_database_from_a_newer_version_is_left_alone(world):
    with world.database.writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(StoreFailed, match="a newer arcfleet"):
        world.database.upgrade()


def test_a_job_goes_on_from_the_store_after_each_step(world):
    job = world.submit()
    world.cut("desk")
    world.pass_time(LEASE)
    while world.status(job).state != "done":
        world.restart()
        world.connect("desk")
        if world.busy():
            world.finish("desk")
    assert world.status(job).outcomes == {"ok": 4}


def test_a_finished_job_can_be_found_in_every_listing(world):
    job = finished_job(world)
    assert [status.outcomes for status in ask(world, job_queries.job_statuses, 5)] == [{"ok": 6}]
    assert len(ask(world, rig_queries.rig_history, "desk")) == 6
    assert ask(world, job_queries.past_placements, job)[0].trials_done == 6
    page = ask(world, result_queries.results_page, ResultsQuery(hardware="B60"))
    assert page.filters["hardware"] == ["B60"]
    assert set(page.groups[0].rows) <= set(ask(world, result_queries.latest_results).rows)
    assert ask(world, result_queries.results_page, ResultsQuery(model=HOSTILE)).groups == []
    assert ask(world, result_queries.unsummarised) == []


def test_like_rigs_are_folded_under_their_kind_and_give_way_to_it_in_the_series(world):
    job = finished_job(world)
    report = report_of(PLAN, like_rigs(600, odd={"b60-99": {"speeds": (40, 4)}}))
    rows = result_rows(report, PLAN)
    world.change(lambda transaction: transaction.ledger.save_summary(job, rows))
    [table] = ask(world, result_queries.results_page, ResultsQuery()).groups
    assert [(kind.row.variant, kind.row.rigs) for kind in table.kinds] == [
        ("mtp", 600),
        ("plain", 600),
    ]
    assert [row.rig for row in table.kinds[0].rigs[:2]] == ["b60-99", "b60-0"]
    assert all(row.rig for row in table.rows) and len(table.rows) + table.rows_left_out == 1200
    latest = ask(world, result_queries.latest_results)
    assert latest.dropped and sorted(row.rig for row in latest.rows[:5]) == [*[""] * 4, "b60-99"]


def test_a_rigs_text_stays_text(world):
    job = world.submit()
    result = result_of(world.agents["desk"].todo[0], "crashed")
    result.cause = result.log = HOSTILE
    world.say("desk", FromAgent(result=result))
    result.trial_id = HOSTILE
    world.say("desk", FromAgent(result=result))
    assert world.trials(job)[0].result.cause == HOSTILE
    assert (
        ask(world, job_queries.logs, ask(world, job_queries.logged_trials, job))[0].text == HOSTILE
    )


def test_an_invite_is_spent_once_however_many_race_for_it(world):
    with world.database.writing() as connection:
        _, secret = access.create_invite(connection, "", "rig", 1, 60)

    def join(_):
        try:
            with world.database.writing() as connection:
                return access.redeem(connection, secret, "rig", "").name
        except Refused:
            return None

    with ThreadPoolExecutor(4) as pool:
        assert [name for name in pool.map(join, range(8)) if name] == ["rig"]


def test_retention_drops_logs_and_series_and_keeps_the_verdicts(world):
    job = finished_job(world)
    before = analysis_tasks.summarise(ask(world, job_queries.stored_job, job))
    with world.database.writing() as connection:
        assert not retention.prune(connection, time.time() - 3600)
        while retention.prune(connection, time.time() + 1):
            pass
    assert ask(world, job_queries.logs, ask(world, job_queries.logged_trials, job)) == []
    assert not any(trial.result.series for trial in world.trials(job))
    assert analysis_tasks.summarise(ask(world, job_queries.stored_job, job)) == before


def test_a_backup_taken_in_mid_job_is_restored_whole(world, tmp_path):
    done, running = finished_job(world), world.submit()
    world.finish("desk")
    identity = load_identity(tmp_path / "old")
    backup.back_up(world.database, tmp_path / "old", tmp_path / "backup")
    with pytest.raises(ArcfleetError, match="already holds"):
        backup.restore(world.database, tmp_path / "old", tmp_path / "backup")
    with pytest.raises(BadInput, match="never overwrites"):
        backup.back_up(world.database, tmp_path / "old", tmp_path / "backup")
    report = analysis_tasks.document(ask(world, job_queries.stored_job, done), "json", "")
    with world.database.writing() as connection:
        metadata.drop_all(connection)
        connection.exec_driver_sql("DROP TABLE alembic_version")
    backup.restore(world.database, tmp_path / "new", tmp_path / "backup")
    assert load_identity(tmp_path / "new") == identity
    assert analysis_tasks.document(ask(world, job_queries.stored_job, done), "json", "") == report
    world.restart()
    world.run()
    assert world.status(running).outcomes == {"ok": 4}


def test_a_file_that_is_no_backup_is_refused(tmp_path):
    (tmp_path / "notes").write_text("not a database, but long enough to be taken for one\n" * 9)
    with pytest.raises(BadInput, match="not an arcfleet backup"):
        backup.restore(Database(sqlite_url(tmp_path / "db")), tmp_path / "new", tmp_path / "notes")


@pytest.mark.parametrize("address", ["mysql://host/db", "fleet.db", "sqlite://"])
def test_an_unknown_kind_of_database_is_refused(address):
    with pytest.raises(BadInput, match="--database takes"):
        Database(address)


def test_writers_take_turns_so_that_what_one_has_read_stays_true(world):
    def take_an_id(_):
        with world.database.writing() as connection:
            number = job_queries.next_job_id(connection)
            time.sleep(0.01)
            connection.execute(deleted_jobs.insert().values(id=number))
        return number

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(take_an_id, range(8))) == list(range(1, 9))
