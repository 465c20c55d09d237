"""A backup is one SQLite file, whichever database it came from: the tables, and the identity."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import (
    Column,
    Connection,
    LargeBinary,
    MetaData,
    Table,
    Text,
    insert,
    inspect,
    select,
)

from arcfleet_controller.certificate import IDENTITY_FILE
from arcfleet_controller.store.database import Database, StoreFailed, sqlite_url
from arcfleet_controller.store.tables import jobs, members, metadata, tracks
from arcfleet_proto.errors import ArcfleetError, BadInput
from arcfleet_proto.home import write_durably
from arcfleet_proto.local_controller import sole_controller
from arcfleet_proto.states import Role

_BATCH = 200
_files = Table("files", MetaData(), Column("name", Text), Column("content", LargeBinary))


def back_up(database: Database, folder: Path, destination: Path) -> None:
    """Saves one consistent moment of a store that may be in use."""
    if not (folder / IDENTITY_FILE).exists():
        raise ArcfleetError(f"no controller has run from {folder}, so there is nothing to save")
    if destination.exists():
        raise BadInput(f"{destination} exists already: a backup never overwrites")
    with _scratch_file(destination.parent) as path:
        with closing(Database(sqlite_url(path))) as copy:
            copy.upgrade()
            with database.reading() as source, copy.writing() as target:
                _copy_tables(source, target)
                _files.create(target)
                identity = (folder / IDENTITY_FILE).read_bytes()
                target.execute(insert(_files).values(name=IDENTITY_FILE, content=identity))
        path.chmod(0o600)
        os.replace(path, destination)


def restore(database: Database, folder: Path, backup: Path) -> None:
    """It fills an empty store only, so that nothing is ever lost to it."""
    with sole_controller(folder), _scratch_file(folder) as path:
        # The copy, not the backup, is brought up to this version's schema.
        shutil.copyfile(backup, path)
        with closing(Database(sqlite_url(path))) as copy:
            identity = _identity_in(copy, backup)
            copy.upgrade()
            database.upgrade()
            with copy.reading() as source, database.writing() as target:
                others = select(members.c.name).where(members.c.role != Role.ADMIN)
                held = select(jobs.c.id), select(tracks.c.name), others
                if any(target.scalar(query.limit(1)) for query in held):
                    raise ArcfleetError(
                        "this store already holds jobs, tracks or members: restore with an empty "
                        "ARCFLEET_HOME, or into an empty --database"
                    )
                for table in reversed(metadata.sorted_tables):
                    target.execute(table.delete())
                _copy_tables(source, target)
                write_durably(folder / IDENTITY_FILE, identity)


def _identity_in(copy: Database, backup: Path) -> bytes:
    try:
        with copy.reading() as connection:
            if inspect(connection).has_table(_files.name):
                return bytes(connection.execute(select(_files.c.content)).scalar_one())
    except StoreFailed as error:
        raise BadInput(f"{backup} is not an arcfleet backup, or is damaged: {error}") from error
    raise BadInput(f"{backup} is not an arcfleet backup")


def _copy_tables(source: Connection, target: Connection) -> None:
    for table in metadata.sorted_tables:
        # A store that this version has not yet upgraded lacks the newer tables and columns.
        if not inspect(source).has_table(table.name):
            continue
        columns = [table.c[column["name"]] for column in inspect(source).get_columns(table.name)]
        rows = source.execute(select(*columns).execution_options(yield_per=_BATCH))
        for batch in rows.mappings().partitions():
            target.execute(insert(table), [dict(row) for row in batch])


@contextmanager
def _scratch_file(folder: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=folder, prefix=".arcfleet-") as scratch:
        yield Path(scratch) / "copy.db"
