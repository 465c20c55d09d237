"""Opens SQLite or PostgreSQL, migrates it, and hands out transactions."""

import asyncio
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection as SqliteConnection
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import URL, Connection, create_engine, event, false, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from arcfleet_controller.store.tables import invites, metadata
from arcfleet_proto.errors import ArcfleetError, BadInput
from arcfleet_proto.text import one_line

_Args = ParamSpec("_Args")
_Answer = TypeVar("_Answer")
_BUSY_SECONDS = 30
_LEAST_FREE_BYTES = 1 << 20


class StoreFailed(ArcfleetError):
    """The transaction was not committed."""


def sqlite_url(path: Path) -> str:
    return URL.create("sqlite", database=str(path.absolute())).render_as_string()


class Database:
    def __init__(self, url: str) -> None:
        parsed = _parse(url)
        self._sqlite = parsed.get_backend_name() == "sqlite"
        if self._sqlite:
            self._engine = create_engine(parsed, connect_args={"timeout": _BUSY_SECONDS})
            event.listen(self._engine, "connect", _set_up_sqlite)
        else:
            self._engine = create_engine(parsed, pool_pre_ping=True)

    def reading(self) -> AbstractContextManager[Connection]:
        """One consistent view, which blocks no writer."""
        return self._transaction("BEGIN", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def writing(self) -> AbstractContextManager[Connection]:
        """Writers take turns, so what one has read stays true until it commits."""
        return self._transaction("BEGIN IMMEDIATE", "SELECT pg_advisory_xact_lock(1)")

    async def read(
        self,
        query: Callable[Concatenate[Connection, _Args], _Answer],
        *args: _Args.args,
        **more: _Args.kwargs,
    ) -> _Answer:
        return await asyncio.to_thread(_within, self.reading(), lambda c: query(c, *args, **more))

    async def write(
        self,
        change: Callable[Concatenate[Connection, _Args], _Answer],
        *args: _Args.args,
        **more: _Args.kwargs,
    ) -> _Answer:
        return await asyncio.to_thread(_within, self.writing(), lambda c: change(c, *args, **more))

    async def check_writable(self) -> None:
        """Commits a write that changes nothing. It waits and fails as a real one would."""
        await self.write(self._write_nothing)

    def _write_nothing(self, connection: Connection) -> None:
        # On a full disk SQLite can go on for a while in the space that its log already has.
        folder = Path(self._engine.url.database or "").parent
        if self._sqlite and shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
            raise StoreFailed("the store failed: its disk is full")
        # PostgreSQL locks each table apart.
        for table in metadata.sorted_tables:
            connection.execute(table.delete().where(false()))
        key = secrets.token_hex(16)
        spent = {"name": "", "role": "", "uses_left": 0, "expires_at": 0}
        connection.execute(invites.insert().values(id=key, secret_hash=key, **spent))
        connection.execute(invites.delete().where(invites.c.id == key))

    def upgrade(self) -> None:
        folder = Path(__file__).with_name("migrations")
        # The revisions are numbered from 1, with a file for each.
        newest = str(len(list(folder.glob("versions/[a-z]*.py"))))
        with suppress(StoreFailed), self.reading() as connection:
            if connection.exec_driver_sql("SELECT * FROM alembic_version").scalar() == newest:
                return
        # Imported here because it is slow.
        from alembic import command, config, util

        settings = config.Config()
        settings.set_main_option("script_location", str(folder).replace("%", "%%"))
        with self.writing() as connection:
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, "head")
            except util.CommandError as error:
                raise StoreFailed(f"a newer arcfleet wrote this database ({error})") from error

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, on_sqlite: str, on_postgres: str) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(on_sqlite if self._sqlite else on_postgres)
                yield connection
        except DBAPIError as error:
            raise StoreFailed(f"the store failed: {one_line(str(error.orig))}") from error


def _within(
    transaction: AbstractContextManager[Connection], work: Callable[[Connection], _Answer]
) -> _Answer:
    with transaction as connection:
        return work(connection)


def _parse(url: str) -> URL:
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        parsed = URL.create("unknown")
    if parsed.get_backend_name() in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.drivername != "sqlite" or parsed.database in (None, "", ":memory:"):
        raise BadInput("--database takes sqlite:///FILE or postgresql://USER@HOST/NAME")
    return parsed


def _set_up_sqlite(connection: SqliteConnection, _record: object) -> None:
    # The driver would begin transactions late, and not at all for reads.
    connection.isolation_level = None
    # FULL, because a result is acknowledged, and leaves its rig's spool, once it is committed.
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
