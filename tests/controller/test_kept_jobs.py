"""Jobs that one machine keeps, read with no controller running."""

import gzip
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from arcfleet.kept_jobs import KeptJobs
from arcfleet.main import main
from arcfleet_controller.store import result_queries
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_controller.view import ResultsQuery
from arcfleet_proto.home import database_file
from tests.support.commands import arcfleet

SAMPLE = Path(__file__).parents[1] / "samples/store/database-0.1.sqlite.gz"


@pytest.fixture
def finished_run(tmp_path):
    """The store of a controller that has run job 1."""
    path = tmp_path / "other.db"
    path.write_bytes(gzip.decompress(SAMPLE.read_bytes()))
    database = Database(sqlite_url(path))
    database.upgrade()
    database.close()
    return path


def keep(store):
    with KeptJobs() as kept:
        return kept.keep(store, "1")


def command(*words, status=0):
    done = CliRunner().invoke(main, words, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def test_printing_a_kept_report_imports_neither_the_job_language_nor_ray(finished_run):
    said = arcfleet("report", keep(finished_run), env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert "sqlalchemy" in imported and not imported & {"pydantic", "alembic", "jinja2", "ray"}


def test_a_kept_job_is_read_with_no_controller(finished_run):
    said = command("jobs", status=3).output
    assert "has kept no job" in said and "cannot reach a controller" in said
    assert "has kept no job" in command("jobs", "--local", status=2).output
    job_id = keep(finished_run)
    (listed,) = json.loads(command("jobs", "--format", "json").stdout)
    report = json.loads(command("report", job_id, "--format", "json").stdout)
    assert listed["id"] == report["job"]["id"] == job_id
    assert listed["trials_done"] == len(report["trials"]) > 0
    assert listed["name"] in command("status", job_id).stdout
    assert report["trials"][0]["id"] in command("logs", job_id).stdout
    assert json.loads(command("diff", job_id, job_id, "--format", "json").stdout)["kind"] == "jobs"
    assert "there is no job 2" in command("report", "2", status=2).output


def test_a_controller_on_that_store_shows_its_results(finished_run):
    job_id = keep(finished_run)
    with Database(sqlite_url(database_file())).reading() as connection:
        tables = result_queries.results_page(connection, ResultsQuery()).groups
        assert not result_queries.unsummarised(connection)
    assert {row.job_id for table in tables for row in table.rows} == {job_id}


def test_two_runs_that_end_at_once_are_both_kept(finished_run, tmp_path):
    second = Path(shutil.copy(finished_run, tmp_path / "second.db"))
    with Database(sqlite_url(second)).writing() as connection:
        connection.exec_driver_sql("UPDATE jobs SET submission = submission || '2'")
        connection.exec_driver_sql("DELETE FROM late_results")
        connection.exec_driver_sql("UPDATE trials SET id = id || '2'")
    KeptJobs().__exit__()
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(keep, [finished_run, second])) == ["1", "2"]
