"""Applies layers of settings in order (job, rig selector, variant, sweep) to make one Config."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from arcfleet_controller.spec import addresses, model
from arcfleet_controller.spec.fields import Json, as_json
from arcfleet_proto import engines, flags
from arcfleet_proto.documents import Lines, Place
from arcfleet_proto.errors import BadInput
from arcfleet_proto.flag_words import as_args, parse_flags, split_words
from arcfleet_proto.states import Backend
from arcfleet_proto.v1.trial_pb2 import Config, Engine, Flag, PullRequest

# Each source of an engine has these keys that go with it.
_SOURCES: dict[str, set[str]] = {
    "release": {"backend"},
    "git": {"backend", "ref", "pr", "cmake"},
    "image": set(),
    "local": set(),
}


@dataclass(frozen=True)
class Layer:
    settings: model.Overrides
    place: Place
    # A sweep's layer stands on one line, whatever it sets.
    is_sweep: bool = False

    def place_of(self, *keys: str) -> Place:
        return self.place if self.is_sweep else (*self.place, *keys)


class Stack:
    """The layers of one variant on one kind of rig."""

    def __init__(self, layers: Sequence[Layer], lines: Lines) -> None:
        self._layers = layers
        self._lines = lines
        self._engine: dict[str, Any] = {}
        self._places: dict[str, Place] = {}
        # The layers since the last change of the engine's type.
        self._current: list[Layer] = []
        for layer in layers:
            self._override_engine(layer)

    def build_from(self, git: str, ref: str | None) -> None:
        """Puts a build of this repository in the place of a release, for a pull request's sake."""
        engine, kind = self._engine, self._engine.get("type", "")
        for key in ("image", "local"):
            if key in engine:
                raise self._error(key, f"a pull request needs `git` or `release`, not `{key}`")
        if kind and kind != _implied_type("git", kind):
            raise self._error("type", f"{kind} is not built from git, as a pull request must be")
        if engine.get("git", git).lower() != git.lower():
            raise self._error("git", f"the pull request is in {git}, and not in this repository")
        engine.pop("release", None)
        engine |= {"git": git} | ({"ref": ref} if ref else {})

    def config(self, *, for_bench: bool, needs_model: bool = True) -> Config:
        engine = self._final_engine()
        config = Config(engine=engine, args=self._args(engine.type, for_bench), env=self._env())
        assumed = engine.backend and "backend" not in self._engine
        if assumed and not self._asks_for_no_card() and flags.offloads(Config(args=config.args)):
            config.engine.backend = Backend.VULKAN
        benching = engines.default()
        for key in ("model", "draft_model"):
            setters = [each for each in self._layers if key in each.settings.model_fields_set]
            if setters and (address := getattr(setters[-1].settings, key)):
                if for_bench and key == "draft_model":
                    cause = f"{benching.bench_program} cannot use a draft model"
                    place = setters[-1].place_of(key)
                    raise self._lines.error(place, f"{cause}; measure it with `serve`")
                getattr(config, key).CopyFrom(addresses.model(address))
        if not needs_model and not (engine.git or engine.local):
            cause = f"only a build from `git` or an owner's build has {benching.ops_program}"
            raise self._lines.error(("measure",), cause)
        if needs_model and not config.HasField("model") and not engine.local:
            cause = "there is no `model`; only a running server (`engine.local`) needs none"
            raise self._lines.error(self._layers[-1].place, cause)
        if for_bench and self._engine.get("type", benching.name) != benching.name:
            cause = f"the `bench` probe is {benching.bench_program}, so it needs {benching.name}"
            raise self._error("type", cause)
        return config

    def _override_engine(self, layer: Layer) -> None:
        written = layer.settings.engine
        given = {key: getattr(written, key) for key in sorted(written.model_fields_set)}
        sources = [key for key in _SOURCES if given.get(key)]
        if len(sources) > 1:
            cause = f"`{sources[0]}` and `{sources[1]}` exclude each other"
            raise self._lines.error(layer.place_of("engine", sources[1]), cause)
        source = sources[0] if sources else ""
        implied, kept = _implied_type(source, self._engine.get("type", "")), _SOURCES.get(source)
        if implied and not given.get("type"):
            given["type"] = implied
        if given.get("type") and self._engine.get("type") not in (None, given["type"]):
            self._engine, self._current = {}, []
        if kept is not None:
            self._engine = {k: v for k, v in self._engine.items() if k == "type" or k in kept}
        if "cmake" in given:
            options = self._engine.get("cmake", {}) | given["cmake"]
            given["cmake"] = {name: value for name, value in options.items() if value is not None}
        self._engine = {key: value for key, value in (self._engine | given).items() if value}
        self._places |= {key: layer.place_of("engine", key) for key in given}
        self._current.append(layer)

    def _final_engine(self) -> Engine:
        keys = dict(self._engine)
        kind = keys.pop("type", "")
        offered = engines.describe(kind).sources if kind in engines.STARTED_ENGINES else ()
        if "release" in offered and not keys.keys() & _SOURCES.keys():
            keys["release"] = addresses.LATEST
        source = next((key for key in _SOURCES if key in keys), "")
        if not source:
            cause = f"the engine needs {_either([*offered, 'local'] if kind else list(_SOURCES))}"
            raise self._lines.error(self._places.get("type", ("engine",)), cause)
        implied, companions = _implied_type(source, kind), _SOURCES[source]
        if implied and kind not in ("", implied):
            raise self._error(source, f"`{source}` goes with `type: {implied}`, not {kind}")
        for key in sorted(keys.keys() - companions - {source}):
            homes = _either([name for name, own in _SOURCES.items() if key in own])
            raise self._error(key, f"`{key}` goes with {homes}, and this engine is from `{source}`")
        if "backend" in companions:
            keys.setdefault("backend", Backend.VULKAN if self._asks_for_a_card() else Backend.CPU)
        pulls = [PullRequest(number=number) for number in dict.fromkeys(keys.pop("pr", []))]
        # A running server is whatever its owner says it is.
        kind = "" if kind == engines.RUNNING_SERVER else kind or implied
        return Engine(type=kind, pull_requests=pulls, **keys)

    def _asks_for_no_card(self) -> bool:
        settings = (layer.settings for layer in self._layers)
        return any(s.gpus == 0 for s in settings if isinstance(s, model.SelectorSection))

    def _asks_for_a_card(self) -> bool:
        settings = (layer.settings for layer in self._layers)
        return any(
            s.gpu or s.gpus or s.vram or s.vendor
            for s in settings
            if isinstance(s, model.SelectorSection)
        )

    def _args(self, engine_type: str, for_bench: bool) -> list[Flag]:
        chosen: dict[str, tuple[Flag, Place]] = {}
        for layer in self._current:
            spelled: dict[str, str] = {}
            for written, value in self._written_args(layer, engine_type).items():
                place = layer.place_of("args", written)
                name = flags.canonical(written, engine_type)
                if spelled.setdefault(name, written) != written:
                    raise self._lines.error(place, f"duplicate flag: {spelled[name]!r} is the same")
                chosen.pop(name, None)
                if value is not None:
                    chosen.pop(name[3:] if name.startswith("no-") else f"no-{name}", None)
                    chosen[name] = self._flag(written, value, engine_type, place), place
        for flag, place in chosen.values() if for_bench else ():
            try:
                flags.bench_argv(Config(args=[flag]))
            except ValueError as error:
                advice = "leave it out, or measure with `serve`"
                raise self._lines.error(place, f"{error}; {advice}") from None
        return [flag for flag, _ in chosen.values()]

    def _written_args(self, layer: Layer, engine_type: str) -> Mapping[str, str | bool | None]:
        """One string is split only here, because the engine decides which flags take a list."""
        if not isinstance(text := layer.settings.args, str):
            return text
        try:
            words = split_words(re.sub(r"(?<![\\\s])\s*\n", " ", text))
            args = as_args(parse_flags(words, engine_type), engine_type)
        except BadInput as error:
            raise self._lines.error(layer.place_of("args"), str(error)) from None
        if len(args) > model.MAX_SETTINGS:
            cause = f"it has more than {model.MAX_SETTINGS} flags, the limit"
            raise self._lines.error(layer.place_of("args"), cause)
        return {name: as_json(v) if isinstance(v, list) else v for name, v in args.items()}

    def _flag(self, written: str, value: str | bool, engine_type: str, place: Place) -> Flag:
        name = written.lstrip("-")
        if not flags.FLAG_NAME.fullmatch(name):
            raise self._lines.error(place, "not a flag's name; write each as `NAME: VALUE`")
        if isinstance(value, Json) and value[0] == "[" and not flags.takes_list(name, engine_type):
            cause = "expected one value, found a list; to try each, put it under `matrix`"
            raise self._lines.error(place, cause)
        return Flag(name=name, value=None if isinstance(value, bool) else value)

    def _env(self) -> dict[str, str]:
        env = {name: value for layer in self._current for name, value in layer.settings.env.items()}
        return {name: value for name, value in env.items() if value is not None}

    def _error(self, engine_key: str, cause: str) -> BadInput:
        return self._lines.error(self._places[engine_key], cause)


def _implied_type(source: str, current: str) -> str:
    """Keeps the current type if it has this source. An owner's installation implies none."""
    types = [engine.name for engine in engines.offering(source)]
    return current if current in types else next(iter(types), "")


def _either(keys: Sequence[str]) -> str:
    *others, last = (f"`{key}`" for key in keys)
    return f"{', '.join(others)} or {last}" if others else last
