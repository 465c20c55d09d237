import pytest

from tests.system.in_process import controller_in_process


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    with controller_in_process(tmp_path_factory.mktemp("controller")) as controller:
        yield controller
