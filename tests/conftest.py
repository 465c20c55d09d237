import os
import signal

import pytest
from hypothesis import settings

from arcfleet_agent.policy.rules import Policy
from arcfleet_agent.sandbox.check import problem

# One keeps the processors busy and the other mostly waits, so they start side by side.
_LONGEST = ("fleet", "system.test_faults")

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's `&` ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("ARCFLEET_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("ARCFLEET_LOCK", str(tmp_path / "machine.lock"))


@pytest.fixture(scope="session")
def sandbox():
    if reason := problem(Policy()):
        pytest.skip(reason)


@pytest.fixture(scope="session")
def new_postgres():
    from tests.support.postgres import postgres

    with postgres() as create:
        yield create


@pytest.fixture(scope="session")
def new_store(tmp_path_factory):
    """Makes an empty SQLite database. tests/tools runs its users again on PostgreSQL."""
    from arcfleet_controller.store.database import sqlite_url

    return lambda: sqlite_url(tmp_path_factory.mktemp("store") / "store.db")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def store_url(request, tmp_path):
    """The address of an empty database, on SQLite and then on real PostgreSQL."""
    from arcfleet_controller.store.database import sqlite_url

    if request.param == "sqlite":
        return sqlite_url(tmp_path / "a ?%.db")
    return request.getfixturevalue("new_postgres")()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a skip fails in CI: {report.longrepr[-1]}"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a controller stay on one worker, and the longest groups go first."""

    def group(item):
        shares_the_fleet = "started" in item.fixturenames
        return "fleet" if shares_the_fleet else f"{item.path.parent.name}.{item.path.stem}"

    slow = {group(item) for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (group(item) not in _LONGEST, group(item) not in slow))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))
