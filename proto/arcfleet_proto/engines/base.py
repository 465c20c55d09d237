"""The interface of an engine's description. A subclass overrides only what differs for it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from arcfleet_proto.flag_row import Row
from arcfleet_proto.flag_values import AllowList
from arcfleet_proto.v1.trial_pb2 import Config

if TYPE_CHECKING:
    from arcfleet_proto.engines.knobs import Knob, Situation

# Gives a flag's value in any spelling: "" if it is bare, None if it is not set.
FlagLookup = Callable[[str], str | None]


@dataclass(frozen=True)
class LineSyntax:
    """Says how to read a user's launch line. Each flag goes by its first spelling."""

    subcommand: tuple[str, ...] = ()
    # The model may stand first, with no flag, as a path or a hub repository.
    takes_operand: bool = False
    # These give a model's path, its hub repository, and its file in that repository.
    model: tuple[str, str, str] = ("model", "", "")
    draft_model: tuple[str, str, str] = ("", "", "")
    default_quant: str = ""
    # These say how the server is reached and what it logs, which a trial decides.
    set_aside: tuple[str, ...] = ("host", "port", "api-key")
    file_flags: tuple[str, ...] = ()
    # Giving one of these twice means both values.
    repeatable_flags: tuple[str, ...] = ()
    # Its `--help` ends within a second.
    helps_at_once: bool = False

    @property
    def own_flags(self) -> tuple[str, ...]:
        """These do not become a job's `args`."""
        return *self.model, *self.draft_model, *self.set_aside


class EngineDescription:
    # This is its `type` in jobs and policies.
    name: str
    # Messages and the schema call it this.
    title: str
    # The server comes first.
    programs: tuple[str, ...]
    # Only some probes run these, so an installation may lack them.
    optional_programs: tuple[str, ...] = ()
    # A job may get it by these of `release`, `git` and `image`. Any engine may be `local`.
    sources: tuple[str, ...] = ()
    # Its images are built for a card, so a job that asks for the CPU must say so.
    image_needs_card = False
    # These are known to exist without a look at the network.
    known_releases: tuple[str, ...] = ()
    # Without it, a hub repository means its safetensors.
    reads_only_gguf = False
    flags: Sequence[Row] = ()
    takes_abbreviations = False
    context_flag = ""
    # The `bench` probe runs this program.
    bench_program = ""
    # The `ops` probe runs this one.
    ops_program = ""
    # No policy can allow these, because arcfleet sets them. The second is a pattern.
    own_flags: tuple[str, ...] = ()
    own_variables = ""
    allowed_env = AllowList({}, ())
    allowed_cmake = AllowList({}, ())
    line = LineSyntax()
    # It has the function `knobs`, and is named so that no trial waits for its import.
    knobs_module = ""

    def backend_of(self, program: Path) -> str:
        """Returns the backend of a user's own installation, or "" if its files do not show it."""
        return ""

    def plain_argv(self, model: str, draft: str, args: list[str]) -> list[str]:
        """Returns the command with which a user starts the server. `draft` may be empty."""
        return [self.programs[0], "-m", model, *(["-md", draft] if draft else []), *args]

    def offloads(self, value: FlagLookup) -> bool | None:
        """Says whether the flags ask for a card or for the CPU, if for either."""
        return None

    def context_shares(self, value: FlagLookup, streams: int) -> int:
        """Returns the number of slots among which the context is divided."""
        return 1

    def knobs(self, seen: "Situation") -> "Iterable[Knob]":
        """Yields what is worth trying when a line is tuned."""
        return import_module(self.knobs_module).knobs(seen) if self.knobs_module else ()

    def pitfalls(self, config: Config, value: FlagLookup) -> Iterable[str]:
        """Yields a warning for each valid setting that will not do what its author means."""
        return ()
