"""Makes a job of launch lines, and the policy under which this machine runs it."""

import difflib
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from arcfleet.lines.parsing import LaunchLine, expand_home, parse_line
from arcfleet_agent.policy.enforce import is_own_variable
from arcfleet_proto import flags
from arcfleet_proto.documents import nearest_file
from arcfleet_proto.engines import RUNNING_SERVER
from arcfleet_proto.errors import BadInput
from arcfleet_proto.flag_words import WrittenFlag, as_args, parse_flags
from arcfleet_proto.states import Backend
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.trial_pb2 import Config, Flag

MAX_VARIANTS = 200
_ANSWER_TIME = 1.5
_LONGEST_NAME = 120
# A build needs these of the user's shell, as after `source setvars.sh`, to find its libraries.
_RUNTIME_VARIABLE = re.compile(
    r"PATH|PYTHONPATH|LD_(?:LIBRARY_PATH|PRELOAD)|ONEAPI_ROOT|MKLROOT|(?:OCL|VK|__EGL|CCL|FI|I_MPI)_\w+"
)


@dataclass(frozen=True)
class Candidate:
    """One thing to measure: a launch line, or the address of a running server."""

    line: LaunchLine | str
    # What a variant of a job file would say: `engine`, `model`, `draft_model`, `args` and `env`.
    settings: dict[str, Any]


@dataclass
class LocalSetup:
    """Collects what the lines need of this machine while they are turned into settings."""

    # The backend for a downloaded release. It is the CPU where there is no card.
    release_backend: Backend
    notes: list[str] = field(default_factory=list)
    _engines: dict[str, dict[str, str]] = field(default_factory=dict)
    _model_dirs: dict[str, None] = field(default_factory=dict)
    _model_files: dict[str, Path] = field(default_factory=dict)
    _allow: dict[str, set[str]] = field(default_factory=dict)
    _runtime: dict[str, str] = field(default_factory=dict)
    _help: dict[Path, str] = field(default_factory=dict)

    def candidates(self, texts: Sequence[str], vary: Mapping[str, list[str]]) -> list[Candidate]:
        """Crosses the lines with the varied values. Raises BadInput for what is missing."""
        combinations = list(itertools.islice(itertools.product(*vary.values()), MAX_VARIANTS + 1))
        if len(texts) * len(combinations) > MAX_VARIANTS:
            raise BadInput(f"that makes more than {MAX_VARIANTS} variants, the limit")
        found = []
        for number, text in enumerate(texts, start=1):
            with _placed(f"line {number}" if len(texts) > 1 else "the line"):
                if re.match("https?://", text.strip(), re.IGNORECASE):
                    if vary:
                        raise BadInput("a running server's settings cannot be varied")
                    found.append(Candidate(text.strip(), self._running_server(text.strip())))
                    continue
                line = parse_line(text)
                lines = (_varied(line, dict(zip(vary, c, strict=True))) for c in combinations)
                found += [Candidate(each, self._settings(each)) for each in lines]
        return found

    def admit_flags(
        self, line: LaunchLine, vary: Mapping[str, list[str]], keep: Sequence[str]
    ) -> None:
        """Checks the flags that a search is told to vary or keep, and allows the values to try."""
        with _placed("--vary"):
            for name, values in vary.items():
                if _is_variable(name):
                    raise BadInput(f"only flags are tuned; `arcfleet compare` can vary {name}")
                for value in values:
                    self._settings(_varied(line, {name: value}))
        with _placed("--keep"):
            named = dict.fromkeys(filter(flags.FLAG_NAME.fullmatch, keep), "true")
            self._check_flags(_varied(line, named), self._help_of(line))

    def policy(self, script: Path) -> dict[str, Any]:
        """`script` is where the caller saves `toolchain_script()`."""
        backends = {own["backend"] for own in self._engines.values() if "backend" in own}
        policy = {
            # The files and flags are the user's own, and may name anything on this machine.
            "sandbox": False,
            "engines": self._engines,
            "model_dirs": list(self._model_dirs),
            "toolchains": dict.fromkeys(sorted(backends), str(script)),
            "allow": {key: sorted(names) for key, names in self._allow.items()},
        }
        return {key: value for key, value in policy.items() if value not in ({}, [])}

    def toolchain_script(self) -> str:
        inherited = {k: v for k, v in os.environ.items() if _RUNTIME_VARIABLE.fullmatch(k)}
        pairs = sorted((inherited | self._runtime).items())
        return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in pairs)

    def _running_server(self, address: str) -> dict[str, Any]:
        base = address.rstrip("/")
        try:
            base += "" if urlsplit(base).path else "/v1"
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            direct.open(f"{base}/models", timeout=_ANSWER_TIME).close()
        except (OSError, ValueError) as error:
            cause = getattr(error, "reason", error)
            raise BadInput(f"no server lists its models at {base}/models: {cause}") from None
        return {"engine": self._own_engine("server", {"type": RUNNING_SERVER, "url": base})}

    def _settings(self, line: LaunchLine) -> dict[str, Any]:
        settings = {"engine": self._engine(line), **self._models(line)}
        self._check_flags(line, self._help_of(line))
        args, env = job_args(line), self._env(line)
        for name, value in args.items():
            flag = Flag(name=name, value=None if value is True else _as_text(value))
            if flags.flag_problem(flag, line.engine.name):
                self._allow.setdefault("args", set()).add(name)
        if aside := [f.spelling for f in line.flags if f.name in line.engine.line.set_aside]:
            self._note(f"Set aside, since arcfleet runs the server itself: {' '.join(aside)}")
        return settings | {"args": args, "env": env}

    def _engine(self, line: LaunchLine) -> dict[str, str]:
        engine, has_card = line.engine, self.release_backend != Backend.CPU
        offloads = engine.offloads(line.value)
        if offloads and not has_card:
            self._note("With no card in use, the flags that offload to one have no effect.")
        if program := program_of(line):
            own = {"type": engine.name, "path": str(program)}
            if backend := engine.backend_of(program) if has_card else Backend.CPU:
                own["backend"] = str(backend)
            if offloads and has_card and backend == Backend.CPU:
                self._note(f"{program} was built for the CPU alone, so it offloads nothing.")
            return {"type": engine.name, **self._own_engine(program.name, own)}
        if "/" in line.program or "release" not in engine.sources:
            raise BadInput(f"there is no program {line.program}")
        self._note(f"There is no {line.program} on the PATH, so the newest release is fetched.")
        return {"type": engine.name, "release": "latest", "backend": str(self.release_backend)}

    def _own_engine(self, stem: str, entry: dict[str, str]) -> dict[str, str]:
        known = (name for name, other in self._engines.items() if other == entry)
        name = next(known, f"{stem}-{len(self._engines) + 1}" if self._engines else stem)
        self._engines[name] = entry
        return {"local": name}

    def _models(self, line: LaunchLine) -> dict[str, str]:
        syntax, found = line.engine.line, {}
        for key, flag_names in (("model", syntax.model), ("draft_model", syntax.draft_model)):
            path, repo, file = (line.value(name) for name in flag_names)
            path = path or (line.operand if key == "model" else "")
            is_repo = re.fullmatch(r"\w[\w.-]*/[\w.-]+", path) and not os.path.exists(path)
            if syntax.takes_operand and is_repo:
                path, repo = "", path
            if repo:
                name, _, quant = repo.partition(":")
                self._allow.setdefault("models", set()).add(name)
                quant = quant or syntax.default_quant
                found[key] = f"hf://{name}" + (f"/{file}" if file else quant and f":{quant}")
            elif path:
                found[key] = self._local_model(path)
        if "model" not in found:
            raise BadInput("it names no model")
        return found

    def _local_model(self, written: str) -> str:
        path = Path(os.path.abspath(expand_home(written)))
        if not path.exists():
            raise BadInput(f"there is no model {written}{nearest_file(path)}")
        # Files of one name in two folders are told apart by as much of their paths as it takes.
        for folder in path.parents:
            name = str(path.relative_to(folder))
            taken = (Path(each, name) for each in self._model_dirs)
            first = next((each for each in taken if each.exists()), path)
            if first == path and self._model_files.setdefault(name, path) == path:
                break
        # The hub's cache holds links to files that lie elsewhere.
        links = [path, *path.iterdir()] if path.is_dir() else [path]
        targets = [link.resolve().parent for link in links if link.is_symlink()]
        self._model_dirs |= dict.fromkeys(map(str, [folder, *targets]))
        return f"local:{name}"

    def _help_of(self, line: LaunchLine) -> str:
        """Returns "" where the program cannot say at once which flags it has."""
        program = program_of(line)
        if not program or not line.engine.line.helps_at_once:
            return ""
        if program not in self._help:
            try:
                done = subprocess.run(
                    [program, "--help"], capture_output=True, timeout=_ANSWER_TIME
                )
                self._help[program] = (
                    "" if done.returncode else done.stdout.decode(errors="replace")
                )
            except subprocess.TimeoutExpired:
                self._help[program] = ""
        return self._help[program]

    def _check_flags(self, line: LaunchLine, help: str) -> None:
        offered = set(re.findall(r"(?<![\w-])--?([A-Za-z][\w.-]*\w|[A-Za-z])", help))
        known = offered or set(flags.spellings(line.engine.name))
        for flag in line.flags:
            written = flag.spelling.lstrip("-").replace("_", "-")
            if written in known or (not offered and flag.name in known):
                continue
            near = difflib.get_close_matches(written, known, 1, cutoff=0.6 if offered else 0.85)
            # A build that we could not ask may have flags that are newer than our table.
            if offered or near:
                hint = "".join(f"; did you mean {one}?" for one in near)
                raise BadInput(f"{line.program} has no flag {one_line(flag.spelling, 80)}{hint}")

    def _env(self, line: LaunchLine) -> dict[str, str]:
        env = {}
        for name, written in (_exported(line) | dict(line.env)).items():
            value = expand_home(written)
            if _is_like_a_flag(name, line):
                self._note(f"Set aside: {name}. If it is to be measured, write it as a flag.")
            elif not is_own_variable(name):
                env[name] = value
                if flags.env_problem(name, value):
                    self._allow.setdefault("env", set()).add(name)
            elif not _RUNTIME_VARIABLE.fullmatch(name):
                self._note(f"Set aside, since arcfleet sets it itself: {name}")
            elif self._runtime.setdefault(name, value) != value:
                raise BadInput(f"{name} must be the same in every line")
        return env

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def _exported(line: LaunchLine) -> dict[str, str]:
    """Returns the engine's settings in the user's shell, which the line gets when they run it."""
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if _is_like_a_flag(name, line) or not flags.env_problem(name, value)
    }


def _is_like_a_flag(name: str, line: LaunchLine) -> bool:
    return bool(re.fullmatch(line.engine.own_variables, name))


def program_of(line: LaunchLine) -> Path | None:
    found = shutil.which(expand_home(line.program))
    return Path(found).absolute() if found else None


def job_args(line: LaunchLine) -> dict[str, Any]:
    """Returns the line's flags as a job's `args`, less those for the model and the port."""
    syntax = line.engine.line
    kept = (flag for flag in line.flags if flag.name not in syntax.own_flags)
    placed = (_with_whole_path(f) if f.name in syntax.file_flags and f.values else f for f in kept)
    return as_args(placed, line.engine.name)


def _with_whole_path(flag: WrittenFlag) -> WrittenFlag:
    path = os.path.abspath(expand_home(flag.values[0]))
    if not os.path.exists(path):
        raise BadInput(f"{flag.spelling}: there is no file {flag.values[0]}")
    return replace(flag, values=(path, *flag.values[1:]))


def variant_names(candidates: Sequence[Candidate]) -> list[str]:
    """Names each candidate by the settings in which they differ."""
    facts = [_facts(candidate) for candidate in candidates]
    keys = dict.fromkeys(key for each in facts for key in each)
    differing = [key for key in keys if len({each.get(key, ("", ""))[1] for each in facts}) > 1]
    names = [" ".join(each[key][0] for key in differing if key in each) for each in facts]
    names = [one_line(name, _LONGEST_NAME) or "base" for name in names]
    return [
        f"{name} #{number}" if names.count(name) > 1 else name
        for number, name in enumerate(names, start=1)
    ]


def as_measured(line: LaunchLine, config: Config) -> LaunchLine:
    """Returns the user's own line, changed only where this configuration differs from it."""
    engine_type = line.engine.name
    written = {flags.canonical(name, engine_type): v for name, v in job_args(line).items()}
    measured = {flags.canonical(flag.name, engine_type): flag for flag in config.args}
    kept = (f for f in line.flags if f.name in measured or f.name in line.engine.line.own_flags)
    line = replace(line, flags=tuple(kept))
    for name, flag in measured.items():
        if written.get(name) != (flag.value if flag.HasField("value") else True):
            words = flags.argv(Config(args=[flag]), engine_type)
            line = _with_flag(line, parse_flags(words, engine_type)[0])
    return line


def _varied(line: LaunchLine, values: Mapping[str, str]) -> LaunchLine:
    for name, value in values.items():
        if _is_variable(name):
            env = {**line.env, name: value}
            # The Vulkan backend would take the word `false` as on.
            if value == "false":
                del env[name]
            line = replace(line, env=env)
            continue
        config = Config(args=[Flag(name=name, value=None if value == "true" else value)])
        flag = parse_flags(flags.argv(config, line.engine.name), line.engine.name)[0]
        if value == "false":
            line = replace(line, flags=tuple(f for f in line.flags if f.name != flag.name))
        else:
            line = _with_flag(line, flag)
    return line


def _is_variable(name: str) -> bool:
    return name.isupper() and bool(flags.VARIABLE_NAME.fullmatch(name)) and len(name) > 2


def _with_flag(line: LaunchLine, new: WrittenFlag) -> LaunchLine:
    """Puts the flag where the user wrote it and in their spelling, or else at the end."""
    own = [flag for flag in line.flags if flag.name == new.name]
    place = line.flags.index(own[0]) if own else len(line.flags)
    others = [flag for flag in line.flags if flag.name != new.name]
    others.insert(place, replace(own[0], values=new.values) if own else new)
    return replace(line, flags=tuple(others))


def _facts(candidate: Candidate) -> dict[str, tuple[str, str]]:
    """Maps each setting to its part of a name, and to the value by which it is compared."""
    line, settings = candidate.line, candidate.settings
    if isinstance(line, str):
        return {"engine": (line.partition("://")[2].rstrip("/"), line)}
    facts = {"engine": (line.program, str(settings["engine"]))}
    for key in ("model", "draft_model"):
        if address := settings.get(key):
            facts[key] = re.sub(r"^(local:|hf://)|\.gguf$", "", address), address
    facts |= {name: (f"{name}={value}", f"={value}") for name, value in settings["env"].items()}
    for name, value in settings["args"].items():
        label = name if value is True else f"{name}={_as_text(value)}"
        facts[f"-{flags.canonical(name, line.engine.name)}"] = label, f"={value}"
    return facts


def _as_text(value: str | list[str]) -> str:
    return value if isinstance(value, str) else json.dumps(value)


@contextmanager
def _placed(place: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None
