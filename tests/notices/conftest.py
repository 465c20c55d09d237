from contextlib import closing

import pytest

from arcfleet_controller.store import tables
from arcfleet_controller.store.database import Database


@pytest.fixture
def database(new_store):
    with closing(Database(new_store())) as store:
        with store.writing() as connection:
            tables.metadata.create_all(connection)
        yield store
