"""Finds an engine's installation, and all that it needs to see inside the sandbox."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from arcfleet_agent.fetch import hashes, records
from arcfleet_agent.fetch.cache import Cache
from arcfleet_agent.fetch.records import Record
from arcfleet_agent.fetch.toolchains import Toolchain, narrow
from arcfleet_agent.policy.rules import OwnEngine, Policy
from arcfleet_proto import engines
from arcfleet_proto.outcomes import Outcome, TrialEnded
from arcfleet_proto.v1.trial_pb2 import Engine

_LIBRARY = re.compile(r"=> (/.+) \(0x")
_SYSTEM_LIBRARIES = ("/usr/", "/lib")
_ASK_PYTHON = "import sys, json; print(json.dumps([sys.prefix, sys.base_prefix, *sys.path]))"
_TIME_LIMIT = 60


class Installation(NamedTuple):
    bin: Path  # holds its programs
    backend: str  # empty where the owner did not say
    env: dict[str, str]  # PATH, and whatever the owner's toolchain sets
    hash: str
    facts: dict[str, str]
    reads: tuple[Path, ...]  # what the sandbox must show
    recipe: tuple[str, ...]  # shell lines that get it on another machine
    recipe_bin: str  # where those lines leave its programs; empty for PATH


class Installer:
    """Serves an engine that is only its programs. One that has more overrides what differs."""

    # This pattern finds the libraries that it loads at run time from beside its programs.
    plugins = ""
    # Libraries whose names begin so are its own, even in the system's folders.
    libraries: tuple[str, ...] = ()
    is_python = False

    def fetch(self, engine: Engine, tools: Toolchain, policy: Policy, cache: Cache) -> Installation:
        """Gets a release or a build from git, if its description offers those sources."""
        raise NotImplementedError

    def identifying_files(self, folders: list[Path], needs: list[Path]) -> list[Path]:
        """Lists the files that are hashed with the programs of an owner's installation."""
        return []


def own_engine(
    name: str, own: OwnEngine, installer: Installer, toolchain: Toolchain, cache: Cache
) -> Installation:
    programs = _programs(name, own)
    folder = programs[0].parent
    env = toolchain.env | {"PATH": f"{folder}:{toolchain.env.get('PATH', '')}"}
    note = cache.note("engine", programs, env)
    record = records.recall(note) or _survey(installer, programs, env, note, cache)
    return Installation(
        bin=folder,
        backend=own.backend,
        env=env,
        hash=record["hash"],
        facts={},
        reads=(*map(Path, record["reads"]), *own.reads, *toolchain.reads),
        recipe=(f"# put {own.type} on PATH: the rig ran its owner's installation {name}",),
        recipe_bin="",
    )


def _programs(name: str, own: OwnEngine) -> list[Path]:
    """`path` may name the program, its folder, or the prefix or checkout around that."""
    engine = engines.describe(own.type)
    # A build may have been made for one optional program alone.
    for names in (engine.programs, engine.optional_programs):
        if own.path:
            beside = [own.path.parent] if own.path.name in names else []
            for folder in (own.path, own.path / "bin", own.path / "build" / "bin", *beside):
                if found := [folder / each for each in names if (folder / each).is_file()]:
                    return found
    cause = f"the owner's engine {name} has no {engine.programs[0]} at {own.path}; mend its `path:`"
    raise TrialEnded(Outcome.SKIPPED, cause)


def _survey(
    installer: Installer, programs: list[Path], env: dict[str, str], note: Path, cache: Cache
) -> Record:
    folder = programs[0].parent
    loaded = [*programs, *(folder.glob(installer.plugins) if installer.plugins else ())]
    needs = [need for program in loaded for need in _needs(installer, program, env)]
    homes = [folder, *(program.resolve().parent for program in programs)]
    files = sorted({*programs, *installer.identifying_files(homes, needs)}, key=os.path.basename)
    files = list(dict.fromkeys(file.resolve() for file in files))
    # A library may load others that lie beside it.
    reads = narrow([*homes, *needs, *(need.parent for need in needs if ".so" in need.name)])
    stamps = records.stamps([*programs, *files, *reads])
    record = {
        "hash": hashes.of_files(files, cache.progress),
        "reads": [*map(str, reads + programs)],
    }
    return records.remember(note, record, stamps)


def _needs(installer: Installer, program: Path, env: dict[str, str], depth: int = 0) -> list[Path]:
    """Lists a program's shared libraries, or a script's interpreter and what that needs."""
    with program.open("rb") as file:
        first = os.fsdecode(file.readline(4096))
    if not first.startswith("#!"):
        libraries = map(Path, _LIBRARY.findall(_output(["ldd", program], env)))
        return [
            p
            for p in libraries
            if p.name.startswith(installer.libraries) or not str(p).startswith(_SYSTEM_LIBRARIES)
        ]
    words = [word for word in first[2:].split() if not word.startswith("-")]
    if words and Path(words[0]).name == "env":
        words.pop(0)
    found = [shutil.which(words[0], path=env["PATH"]) if words else None]
    # Where its interpreter's path is long, pip writes a shell script that starts the one beside it.
    if installer.is_python and not depth and words == ["/bin/sh"]:
        found.append(shutil.which("python", path=program.resolve().parent))
    needs: list[Path] = []
    for interpreter in (Path(path) for path in found if path and depth < 4):
        needs += [interpreter, *_needs(installer, interpreter, env, depth + 1)]
        if interpreter.name.startswith("python"):
            answer = _output([interpreter, "-I", "-c", _ASK_PYTHON], env).splitlines()
            needs += map(Path, json.loads(answer[-1]) if answer else [])
    return needs


def _output(argv: list[str | Path], env: dict[str, str]) -> str:
    try:
        done = subprocess.run(
            argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIME_LIMIT
        )
    except subprocess.TimeoutExpired as error:
        raise TrialEnded(Outcome.RIG_ERROR, f"{argv[0]} did not end") from error
    return os.fsdecode(done.stdout)
