"""The tests of the tracks' service, again on real PostgreSQL."""

# ruff: noqa: F401, F403
from tests.tools.test_postgres import new_store
from tests.tracking.test_service import *
