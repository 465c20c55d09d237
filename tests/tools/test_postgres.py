"""The tests of commands and pages that write or search the store, again on real PostgreSQL."""

# ruff: noqa: F401, F403
import pytest

from tests.controller.test_history import (
    test_the_verbs_on_a_fleet,
    test_what_no_column_can_hold_is_just_not_found,
)
from tests.notices.conftest import database
from tests.notices.test_delivery import (
    test_a_failing_and_a_hanging_target_hold_up_no_other_and_catch_up,
    test_a_tracks_notices_leave_in_order_and_another_track_does_not_wait,
)
from tests.notices.test_pages import *


@pytest.fixture(scope="module")
def new_store(new_postgres):
    return new_postgres
