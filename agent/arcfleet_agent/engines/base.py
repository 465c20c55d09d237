"""Defines the interface of an engine, and what the engines that a rig starts have in common."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from arcfleet_agent.engines.endpoint import Endpoint
from arcfleet_agent.engines.log_lines import FailureSigns
from arcfleet_agent.fetch.cache import Log, Progress
from arcfleet_agent.fetch.fetcher import Fetcher
from arcfleet_agent.fetch.installer import Installation, Installer
from arcfleet_agent.fetch.models import Weights
from arcfleet_agent.fetch.records import name_for
from arcfleet_agent.hardware.gpus.base import DeviceSelection
from arcfleet_agent.hardware.memory_guard import Need
from arcfleet_agent.policy.rules import Policy
from arcfleet_agent.sandbox.program import Program
from arcfleet_proto.home import ENGINE_HOMES
from arcfleet_proto.outcomes import Outcome, TrialEnded
from arcfleet_proto.v1.trial_pb2 import ModelFacts, TrialSpec

if TYPE_CHECKING:
    from arcfleet_agent.engines.containers import OwnedContainers

RECIPE_PORT = 8080


class Provisions(NamedTuple):
    """The rig lends these to an engine."""

    policy: Policy
    fetcher: Fetcher
    confined: bool
    state_dir: Path
    progress: Progress
    log: Log
    # The addresses of the cards that are on offer and usable.
    cards: tuple[str, ...] = ()


@dataclass(frozen=True)
class Command:
    argv: list[str]
    env: dict[str, str] = field(repr=False)
    confined: bool = False
    reads: tuple[Path, ...] = ()
    # The first is its working directory.
    writes: tuple[Path, ...] = ()
    devices: tuple[Path, ...] = ()
    leaves_daemons: bool = False

    def start(self) -> Program:
        return Program(
            self.argv,
            env=self.env,
            confined=self.confined,
            reads=self.reads,
            writes=self.writes,
            devices=self.devices,
            cwd=next(iter(self.writes), None),
            leaves_daemons=self.leaves_daemons,
        )


class Drafts(NamedTuple):
    steps: float = 0.0
    drafted: float = 0.0
    accepted: float = 0.0


@dataclass(frozen=True)
class Mode:
    """Says what really ran, by the engine's log."""

    facts: dict[str, str] = field(default_factory=dict)
    not_as_asked: TrialEnded | None = None


class Dialect(NamedTuple):
    """Holds what a kind of server takes and tells beyond the OpenAI API, whoever started it."""

    extensions: Callable[[bool], dict[str, Any]] = lambda streamed: {}
    slots: Callable[[Endpoint], int | None] = lambda endpoint: None
    drafts: Callable[[Endpoint], Drafts | None] = lambda endpoint: None


class EngineRunner:
    """Making one fetches all that it needs, or raises TrialEnded. It starts nothing."""

    type: str
    dialect = Dialect()
    # Seconds between SIGTERM and SIGKILL.
    grace = 3.0

    def __init__(self, spec: TrialSpec, provisions: Provisions) -> None:
        self.spec, self.config, self.provisions = spec, spec.config, provisions
        # Cards are selected for this runtime, or for all of them if it is empty.
        self.backend = ""
        # Whether it is known to compute on the CPU alone, whatever cards it may see.
        self.on_cpu = False
        self.model: Weights | None = None
        self.draft: Weights | None = None
        self.hashes: dict[str, str] = {}
        self.facts: dict[str, str] = {}
        self.fetch_lines: list[str] = []
        self.model_name = "model"

    @classmethod
    def create(cls, spec: TrialSpec, provisions: Provisions) -> "EngineRunner":
        """An engine that has a class for each of its sources chooses among them here."""
        return cls(spec, provisions)

    def extensions(self, streamed: bool) -> dict[str, Any]:
        """Returns request fields beyond the standard, which turn caches off and token counts on."""
        return self.dialect.extensions(streamed)

    def slots(self, endpoint: Endpoint) -> int | None:
        """Returns how many requests it serves at once, where it says."""
        return self.dialect.slots(endpoint)

    def drafts(self, endpoint: Endpoint) -> Drafts | None:
        """Returns its running totals of speculation, if it does not put them in replies."""
        return self.dialect.drafts(endpoint)


class StartedEngine(EngineRunner, ABC):
    """The rig starts such an engine for one trial."""

    installer = Installer()
    signs = FailureSigns()
    # `server` sets this if the engine runs in a container, and so not under its command.
    container: "OwnedContainers | None" = None

    def __init__(self, spec: TrialSpec, provisions: Provisions) -> None:
        super().__init__(spec, provisions)
        self.hides_other_cards = provisions.confined

    @abstractmethod
    def server(self, port: int, key: str, selection: DeviceSelection) -> Command:
        """Serves on this port of 127.0.0.1. The key must stay off the command line."""

    @abstractmethod
    def launch_line(self) -> str:
        """Returns the same as a shell line for another machine, on RECIPE_PORT."""

    @abstractmethod
    def mode(self, log: str, drafted: bool | None) -> Mode:
        """`drafted` says whether any token was drafted; it is None before the first reply."""

    @staticmethod
    def memory_need(spec: TrialSpec, on_gpu: bool, model: ModelFacts, draft: ModelFacts) -> Need:
        """Returns a lower bound, since it decides what is skipped."""
        return Need()

    def warmth_key(self) -> str:
        """A start is warm if one with the same key came before it."""
        return " ".join(self.hashes.values())

    @property
    def home(self) -> Path:
        """Its runtime keeps compiled kernels here. No two builds share one."""
        return self.provisions.state_dir / ENGINE_HOMES / name_for(self.hashes["engine"])

    def _fetch_installation(self) -> Installation:
        installed = self.provisions.fetcher.engine(self.config.engine, self.installer)
        self.hashes["engine"] = installed.hash
        self.facts |= installed.facts
        self.fetch_lines += installed.recipe
        return installed

    def _fetch_weights(self) -> Weights:
        if not self.config.HasField("model"):
            raise TrialEnded(Outcome.SKIPPED, f"{self.type} needs a model, and the job names none")
        self.model = self.provisions.fetcher.model(self.config.model)
        if self.config.HasField("draft_model"):
            self.draft = self.provisions.fetcher.model(self.config.draft_model)
        for name, weights in (("model", self.model), ("draft_model", self.draft)):
            if weights:
                self.hashes[name] = weights.hash
                self.fetch_lines += [x for x in weights.recipe if x not in self.fetch_lines]
        return self.model

    def _weight_folders(self) -> tuple[Path, ...]:
        paths = (path for each in (self.model, self.draft) if each for path in each.reads)
        return tuple(dict.fromkeys(paths))

    def _command(
        self,
        installed: Installation,
        argv: list[str],
        env: Mapping[str, str],
        selection: DeviceSelection,
    ) -> Command:
        """Nothing of the agent's own environment reaches it."""
        # NVIDIA's driver keeps no shader cache unless this folder is there.
        (self.home / ".cache").mkdir(parents=True, exist_ok=True)
        own = {"HOME": str(self.home), "USER": "arcfleet", "LANG": "C.UTF-8"}
        # Without it, Mesa puts its shader cache in the account's own home, and ignores HOME.
        own["XDG_CACHE_HOME"] = str(self.home / ".cache")
        return Command(
            argv,
            {**installed.env, **own, **self.config.env, **env, **selection.env},
            self.provisions.confined,
            reads=(*installed.reads, *self._weight_folders()),
            writes=(self.home,),
            devices=selection.nodes,
        )


class BenchingEngine(StartedEngine):
    """This engine also has a benchmark program, which the `bench` probe runs."""

    wants_gpu: bool

    @abstractmethod
    def bench(self, tests: list[str], selection: DeviceSelection) -> Command: ...

    @abstractmethod
    def bench_line(self, tests: list[str]) -> str:
        """Returns the same as a shell line for another machine."""

    @abstractmethod
    def confirm_bench_flags(self) -> None:
        """Raises TrialEnded for a flag that this build's benchmark program refuses."""


class OpTestingEngine(StartedEngine):
    """This engine may have a program that tests its kernels, which the `ops` probe runs."""

    wants_gpu: bool

    @abstractmethod
    def op_tests(self, words: list[str], selection: DeviceSelection) -> Command: ...

    @abstractmethod
    def op_tests_line(self, words: list[str]) -> str:
        """Returns the same as a shell line for another machine."""

    @abstractmethod
    def confirm_op_tests(self) -> None:
        """Raises TrialEnded if this build lacks the program."""


def shell_line(env: Mapping[str, str], argv: Sequence[str]) -> str:
    settings = [f"{name}={shlex.quote(value)}" for name, value in sorted(env.items())]
    return " ".join([*settings, shlex.join(argv)])


def not_as_asked(cause: str, evidence: str = "") -> TrialEnded:
    return TrialEnded(Outcome.NOT_AS_ASKED, cause, evidence)
