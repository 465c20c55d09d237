import pytest

from arcfleet_proto.home import home
from tests.pull_requests.fleet import JOB, fleet_in_process


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    """The test is logged in to it, and has `job.yaml` in its folder."""
    with fleet_in_process(tmp_path) as running:
        for name, value in running.repository.env.items():
            monkeypatch.setenv(name, value)
        running.controller.admin.credentials.save(home() / "login.json")
        monkeypatch.chdir(tmp_path)
        (tmp_path / "job.yaml").write_text(JOB)
        yield running
