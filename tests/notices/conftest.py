from contextlib import closing

import pytest

from arcfleet_controller.store import tables
from arcfleet_controller.store.database import Database, sqlite_url


@pytest.fixture
def database(tmp_path):
    with closing(Database(sqlite_url(tmp_path / "store.db"))) as store:
        with store.writing() as connection:
            tables.metadata.create_all(connection)
        yield store
