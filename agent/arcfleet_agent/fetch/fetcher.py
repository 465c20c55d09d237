"""Gets engines and models onto this rig. What is there already costs a few `stat` calls."""

import errno
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from arcfleet_agent.fetch.cache import DISK_FULL, Cache, DownloadLimits, Log, Progress
from arcfleet_agent.fetch.installer import Installation, Installer, own_engine
from arcfleet_agent.fetch.models import Weights, hub_model, local_model
from arcfleet_agent.fetch.toolchains import toolchain
from arcfleet_agent.policy.rules import Policy
from arcfleet_proto import artifacts
from arcfleet_proto.outcomes import Outcome, TrialEnded
from arcfleet_proto.states import Backend
from arcfleet_proto.v1.trial_pb2 import Config, Engine, Model

_PROGRESS_INTERVAL = 0.25
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LIMITS = DownloadLimits()


class Fetcher:
    """Serves requests that `policy.enforce.check` has passed. Every failure is a TrialEnded.

    While it is open, what it has fetched and what the configurations in `keep` need stay cached.
    """

    def __init__(
        self,
        policy: Policy,
        cache_dir: Path,
        progress: Progress,
        log: Log,
        keep: Iterable[Config] = (),
        limits: DownloadLimits = _LIMITS,
    ) -> None:
        self._policy, self._limits = policy, limits
        keys = [key for config in keep for key in artifacts.keys(config)]
        self._cache = Cache(cache_dir.absolute(), policy.disk, keys, _thinned(progress), log)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cache.close()

    def engine(self, engine: Engine, installer: Installer) -> Installation:
        """Gets a release, a build from git, or an installation of the owner's."""
        own = self._policy.engines[engine.local] if engine.local else None
        backend = own.backend if own else engine.backend or Backend.CPU
        with _as_rig_error(engine):
            tools = toolchain(backend, self._policy.toolchains.get(backend), self._cache)
            if own:
                return own_engine(engine.local, own, installer, tools, self._cache)
            return installer.fetch(engine, tools, self._policy, self._cache)

    def model(self, model: Model) -> Weights:
        with _as_rig_error(model):
            if model.local:
                return local_model(model.local, self._policy.model_dirs, self._cache)
            return hub_model(model, self._cache, self._limits)

    def logits(self, name: str) -> Path:
        """Names a folder for what one trial leaves for others. It counts towards the quota."""
        return self._cache.use("logits", name)

    def make_room(self, size: int, what: str) -> None:
        self._cache.make_room(size, what)


@contextmanager
def _as_rig_error(artifact: Engine | Model) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = DISK_FULL if error.errno in _NO_SPACE else error.strerror
        cause = f"cannot fetch {artifacts.label(artifact)}: {reason or error}"
        raise TrialEnded(Outcome.RIG_ERROR, cause, str(error)) from error


def _thinned(progress: Progress) -> Progress:
    due, last_phase = 0.0, ""

    def report(phase: str, detail: str, done: int, total: int) -> None:
        nonlocal due, last_phase
        if time.monotonic() >= due or done == total > 0 or phase != last_phase:
            due, last_phase = time.monotonic() + _PROGRESS_INTERVAL, phase
            progress(phase, detail, done, total)

    return report
