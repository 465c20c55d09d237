"""Looks up the names of one submission, each only once, so that all variants agree on it."""

import time
from functools import cached_property
from pathlib import Path

from arcfleet_controller.pinning import hub, registry, releases
from arcfleet_controller.pinning.git import Repository
from arcfleet_controller.spec import addresses, pins
from arcfleet_controller.spec.model import Pinned
from arcfleet_proto.errors import BadInput, Unreachable
from arcfleet_proto.v1.trial_pb2 import Config, Engine

MAX_STEPS = 4096
# An exact release can do without the list of releases, so it waits less for it.
_RELEASE_CHECK_TIME = 30.0


class Pinner:
    def __init__(self, pinned: Pinned, cache_dir: Path, channel: str, time_limit: float) -> None:
        self.pinned = pinned
        # Those of the commits that `versions` has listed.
        self.subjects: dict[str, str] = {}
        self._cache_dir, self._channel, self._time_limit = cache_dir, channel, time_limit
        self._deadline = time.monotonic() + time_limit
        self._repositories: dict[str, Repository] = {}
        self._hub = hub.Hub(cache_dir / "hub")

    def pin(self, config: Config) -> None:
        if time.monotonic() > self._deadline:
            raise Unreachable(f"pinning the job took more than {self._time_limit / 60:.0f} minutes")
        pins.apply(self.pinned, config)
        self._look_up(config.engine)
        pins.apply(self.pinned, config)
        for model in (config.model, config.draft_model):
            if model.repo:
                model.revision = model.revision or pins.DEFAULT_REVISION
                self._hub.pin(model, config.engine.type)
                if model.revision not in model.written:
                    self.pinned.models[pins.model_key(model)] = model.revision

    def versions(self, engine: Engine, old: str, new: str) -> list[str]:
        """Lists the engine's commits, or else its releases, from `old` to `new`."""
        if git := engine.git:
            ends = self._commit(git, old), self._commit(git, new)
            versions = self.repository(git).first_parents(*ends)
            self.subjects |= self.repository(git).subjects(*ends)
        else:
            versions = releases.between(self._release(old), self._release(new), self._releases)
        if not 2 <= len(versions) <= MAX_STEPS:
            span = f"{old}..{new} holds {len(versions):,}"
            raise BadInput(f"bisect: it takes from 2 to {MAX_STEPS:,} versions, and {span}")
        return versions

    def _look_up(self, engine: Engine) -> None:
        if engine.release in addresses.MOVING_RELEASES:
            self._release(engine.release)
        elif engine.release:
            self._check_release(engine.release)
        if engine.git:
            self._commit(engine.git, engine.ref)
        for pull in engine.pull_requests:
            if not pull.commit:
                head = self.repository(engine.git).pull_request(pull.number)
                self.pinned.commits[pins.pull_key(engine.git, pull.number)] = head
        if engine.image and not engine.image_digest:
            self.pinned.images[engine.image] = registry.digest(engine.image)

    def _commit(self, git: str, ref: str) -> str:
        if not (commit := pins.known_commit(git, ref, self.pinned)):
            commit = self.repository(git).commit(ref or pins.DEFAULT_REF)
            self.pinned.commits[pins.ref_key(git, ref)] = commit
        return commit

    def repository(self, git: str) -> Repository:
        if git not in self._repositories:
            self._repositories[git] = Repository(git, self._cache_dir / "git", self._deadline)
        return self._repositories[git]

    def _release(self, name: str) -> str:
        pinned = self.pinned
        if name == addresses.LATEST:
            name = pinned.latest = pinned.latest or self._releases[-1]
        elif name == addresses.PREVIOUS:
            name = pinned.previous = pinned.previous or releases.before(
                pinned.latest or self._releases[-1], self._releases
            )
        return name

    def _check_release(self, release: str) -> None:
        if release not in self._seen_releases and self._releases_if_listed:
            releases.require(release, self._releases_if_listed, "engine.release")

    @cached_property
    def _seen_releases(self) -> set[str]:
        return releases.seen_before(self._cache_dir / "conda-forge")

    @cached_property
    def _releases_if_listed(self) -> list[str]:
        """A rig may have the release, or reach conda-forge, when the controller cannot."""
        try:
            return releases.published(
                self._cache_dir / "conda-forge", _RELEASE_CHECK_TIME, self._channel
            )
        except Unreachable:
            return []

    @cached_property
    def _releases(self) -> list[str]:
        return releases.published(self._cache_dir / "conda-forge", channel=self._channel)
