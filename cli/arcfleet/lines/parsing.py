"""Reads a server's launch line as a shell would split it. Nothing is ever given to a shell."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from arcfleet_proto import engines, flags
from arcfleet_proto.engines.base import EngineDescription
from arcfleet_proto.errors import BadInput
from arcfleet_proto.flag_words import WrittenFlag, is_flag, parse_flags, split_words
from arcfleet_proto.text import one_line

_ASSIGNMENT = re.compile(rf"({flags.VARIABLE_NAME.pattern})=(.*)", re.DOTALL)


@dataclass(frozen=True)
class LaunchLine:
    engine: EngineDescription
    env: Mapping[str, str]
    program: str
    # The model, for an engine that takes it without a flag.
    operand: str
    flags: tuple[WrittenFlag, ...]

    def value(self, name: str) -> str:
        """Returns the value that was given last, or "" if there is none."""
        return next((f.values[0] for f in reversed(self.flags) if f.name == name and f.values), "")

    def __str__(self) -> str:
        words = [self.program, *self.engine.line.subcommand, *filter(None, [self.operand])]
        words += [word for flag in self.flags for word in (flag.spelling, *flag.values)]
        settings = (f"{name}={_quoted(value)}" for name, value in self.env.items())
        return " ".join([*settings, *map(_quoted, words)])


def parse_line(text: str) -> LaunchLine:
    """Raises BadInput for a line that only a shell could run."""
    words = split_words(text)
    if words[:1] == ["env"]:
        del words[0]
    env = {}
    while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
        env[assignment[1]] = assignment[2]
        del words[0]
    engine = _engine_of(words)
    program, *rest = words
    rest = rest[len(engine.line.subcommand) :]
    operand = rest.pop(0) if engine.line.takes_operand and rest and not is_flag(rest[0]) else ""
    return LaunchLine(engine, env, program, operand, parse_flags(rest, engine.name))


def expand_home(word: str) -> str:
    return os.path.expanduser(word) if word.startswith("~/") else word


def _engine_of(words: list[str]) -> EngineDescription:
    starts = {(each.programs[0], *each.line.subcommand): each for each in engines.descriptions()}
    for start, engine in starts.items():
        if words and (Path(words[0]).name, *words[1 : len(start)]) == start:
            return engine
    known = " or ".join(f"`{' '.join(start)}`" for start in starts)
    found = f"begins with {one_line(words[0], 80)!r}" if words else "is empty"
    address = "a server's address, such as http://127.0.0.1:8080"
    raise BadInput(f"it {found}: give a whole line for {known} in quotes, or {address}")


def _quoted(word: str) -> str:
    """Leaves a leading ~/ for the shell to expand."""
    return f"~/{shlex.quote(word[2:])}" if word.startswith("~/") and word[2:] else shlex.quote(word)
