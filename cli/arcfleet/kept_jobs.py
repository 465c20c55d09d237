"""The jobs that this machine has kept, read with no controller running."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self

from arcfleet_controller.reports.formats import render
from arcfleet_controller.store import history, job_queries
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_controller.store.stored import StoredJob
from arcfleet_proto import local_controller
from arcfleet_proto.errors import BadInput
from arcfleet_proto.home import controller_dir, database_file
from arcfleet_proto.v1.control_pb2 import Document, JobStatus, LogText


class KeptJobs:
    """Answers as a `Client` would. Its store is the one that `arcfleet serve` uses by default."""

    def __init__(self) -> None:
        database_file().parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._database = Database(sqlite_url(database_file()))
        self._database.upgrade()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def keep(
        self,
        other_store: Path,
        job_id: str,
        policies: Mapping[str, Any] | None = None,
        extends: str = "",
    ) -> str:
        """Copies in a job of another controller, and returns the id that it has here.

        With `extends`, only its added rounds are copied, into the job that was lent.
        """
        # Reading a report should not wait for these.
        from arcfleet_controller.analysis_tasks import summarise
        from arcfleet_controller.scheduler.ledger import SqlLedger
        from arcfleet_controller.store.copying import copy_extension, copy_job

        other = Database(sqlite_url(other_store))
        with other.reading() as source, self._database.writing() as target:
            if extends:
                copy_extension(source, target, job_id, extends)
            kept_id = extends or copy_job(source, target, job_id, policies)
        other.close()
        outcomes, rows = summarise(self.stored(kept_id))
        ledger = SqlLedger()
        with self._database.writing() as ledger.connection:
            ledger.save_outcomes(kept_id, outcomes, None)
            ledger.save_summary(kept_id, rows)
        return kept_id

    def lend(self, other_store: Path, job_id: str) -> str:
        """Copies a job to a temporary fleet, and returns the id that it has there."""
        from arcfleet_controller.store.copying import lend_job

        with (
            closing(Database(sqlite_url(other_store))) as other,
            self._database.reading() as source,
            other.writing() as target,
        ):
            return lend_job(source, target, job_id)

    def policies(self, job_id: str) -> dict[str, Any]:
        with self._database.reading() as connection:
            return dict(job_queries.policies(connection, job_id))

    def delete(self, job_id: str) -> JobStatus:
        _require_no_controller()
        with self._database.writing() as connection:
            job = history.ended_job(connection, job_id)
            history.delete_job(connection, job_id)
        return job

    def rename_rig(self, old: str, new: str) -> None:
        _require_no_controller()
        with self._database.writing() as connection:
            history.check_renaming(connection, old, new)
            history.rename_rig(connection, old, new)

    def stored(self, job_id: str) -> StoredJob:
        with self._database.reading() as connection:
            return job_queries.stored_job(connection, job_queries.job_id_of(connection, job_id))

    def jobs(self, limit: int = 50, name: str = "", states: Sequence[str] = ()) -> list[JobStatus]:
        with self._database.reading() as connection:
            return job_queries.job_statuses(connection, limit, name, states)

    def status(self, job_id: str) -> JobStatus:
        with self._database.reading() as connection:
            status = job_queries.job_status(connection, job_queries.job_id_of(connection, job_id))
            status.rigs.extend(job_queries.past_placements(connection, status.id))
        return status

    def document(self, job_id: str, format: str = "text", trial_id: str = "") -> Document:
        return render(*self.stored(job_id).open(), format, trial_id)

    def logs(self, job_id: str, follow: bool = False) -> Iterator[LogText]:
        with self._database.reading() as connection:
            job_id = job_queries.job_id_of(connection, job_id)
            for trial_id in job_queries.logged_trials(connection, job_id):
                yield from job_queries.logs(connection, [trial_id])

    def diff(self, a: str, b: str, format: str = "text") -> str:
        from arcfleet_controller.analysis_tasks import jobs_apart

        return jobs_apart(self.stored(a), self.stored(b), format)


def _require_no_controller() -> None:
    """Its pages and its scheduler would not hear of the change."""
    if local_controller.is_running(controller_dir()):
        raise BadInput("a controller is running on this machine: leave out --local, or stop it")
