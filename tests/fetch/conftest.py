import dataclasses

import pytest

from arcfleet_agent.engines.choose import runner
from arcfleet_agent.fetch.cache import DownloadLimits
from arcfleet_agent.fetch.fetcher import Fetcher
from arcfleet_agent.policy.rules import Policy
from arcfleet_agent.sandbox.program import Program
from arcfleet_proto.outcomes import TrialEnded
from tests.support.hub import Hub


class Rig:
    """A cache and a policy. Each fetch is a visit of its own, as by one trial process."""

    def __init__(self, cache):
        self.cache = cache
        self.policy = Policy()
        self.limits = DownloadLimits(pauses=(0, 0))
        self.progress = []
        self.log = []

    def allow(self, **changes):
        self.policy = dataclasses.replace(self.policy, **changes)

    def fetcher(self, keep=()):
        def progress(*step):
            self.progress.append(step)

        return Fetcher(self.policy, self.cache, progress, self.log.append, keep, self.limits)

    def model(self, model, keep=()):
        with self.fetcher(keep) as fetcher:
            return fetcher.model(model)

    def engine(self, engine):
        with self.fetcher() as fetcher:
            own = self.policy.engines.get(engine.local)
            return fetcher.engine(engine, runner(own.type if own else "llama.cpp").installer)


def ending(call, *arguments):
    with pytest.raises(TrialEnded) as caught:
        call(*arguments)
    return caught.value


def output_of(argv, **options):
    options = {"env": {"PATH": "/usr/bin:/bin"}, "confined": True} | options
    with Program(argv, **options) as program:
        return program.stdout.read().decode()


def says(installation, program="llama-server"):
    return output_of([installation.bin / program], env=installation.env, reads=installation.reads)


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path / "cache")


@pytest.fixture
def owner_home(tmp_path, monkeypatch):
    home = tmp_path / "owner"
    home.mkdir()
    (home / "diary.txt").write_text("a secret")
    monkeypatch.setenv("HOME", str(home))
    return home


@pytest.fixture
def hub(tmp_path, monkeypatch):
    from huggingface_hub import constants

    with Hub() as hub:
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "owners-hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield hub
