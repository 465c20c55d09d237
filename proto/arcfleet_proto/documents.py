"""Reads the YAML files that people write into pydantic models.

Scalars stay as typed (`on`, `0.10`, `0123456`), and the model's field decides what they mean.
A model's keys are found in any letter case, with dashes or underscores. Every error is a
BadInput that names the file and the line.
"""

import difflib
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Generic, TypeVar, Union, get_args, get_origin

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from arcfleet_proto.errors import BadInput
from arcfleet_proto.text import one_line

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
# With every alias written out.
MAX_VALUES = 100_000
MAX_CHARACTERS = 4 * MAX_BYTES

Place = tuple[str | int, ...]
_Model = TypeVar("_Model", bound=BaseModel)
_NULLS = {"", "~", "null", "Null", "NULL"}
_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")}
_EXPECTED = {
    "model_type": "keys and values",
    "dict_type": "keys and values",
    "list_type": "a list",
    "tuple_type": "a list",
    "string_type": "one value",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}


class Plain(str):
    """A scalar written without quotes: `true` may mean yes, where `"true"` is only a word."""


class Advising(BaseModel):
    """A model that knows what people mean by some keys that it lacks."""

    model_config = ConfigDict(defer_build=True)

    @classmethod
    def advice_for(cls, key: str) -> str:
        return ""


@dataclass
class Lines:
    """Where each value stands in its file."""

    file_name: str
    by_place: dict[Place, int] = field(default_factory=dict)

    def error(self, place: Place, cause: str) -> BadInput:
        known: Place = ()
        for step in place:
            # Pydantic puts the names of a union's members among the keys.
            if (*known, step) in self.by_place:
                known = (*known, step)
        path = ".".join(one_line(step, 60) for step in known if isinstance(step, str))
        return self.error_at(self.by_place.get(known, 1), f"{path}: {cause}" if path else cause)

    def error_at(self, line: int, cause: str) -> BadInput:
        return BadInput(f"{self.file_name}, line {line}: {one_line(cause, 600)}")


@dataclass(frozen=True)
class Document(Generic[_Model]):
    value: _Model
    lines: Lines
    # The values as typed, with aliases written out and the model's own spelling of its keys.
    written: Any


def read_text(path: Path) -> str:
    """The path `-` is standard input."""
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}{nearest_file(path)}") from None
    _check_size(len(data), str(path))
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}, line {line}: this is not UTF-8 text; save it as UTF-8") from None


def load(text: str, file_name: str, model: type[_Model]) -> _Model:
    return parse(text, file_name, model).value


def parse(text: str, file_name: str, model: type[_Model]) -> Document[_Model]:
    """Like `load`, for a caller that has further errors to place."""
    lines = Lines(file_name)
    root = _compose(text, lines)
    data = _Reader(lines).value(root, model, ()) if root else {}
    try:
        return Document(model.model_validate(data), lines, data)
    except ValidationError as error:
        first = error.errors()[0]
        raise lines.error(first["loc"], explain(first)) from None


def nearest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about a name that is not among the choices."""
    spelled = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word[:200].lower(), spelled, n=1):
        return f"did you mean {spelled[close[0]]!r}?"
    listed = ", ".join(list(spelled.values())[:24]) + (", ..." if len(spelled) > 24 else "")
    return f"choose from {listed}" if spelled else "there is none to choose from"


def nearest_file(path: Path) -> str:
    """The end of a message about a file that is not there. It is empty if none is near."""
    try:
        names = {each.name.lower(): each.name for each in path.parent.iterdir()}
    except OSError:
        return ""
    near = difflib.get_close_matches(path.name.lower(), names, 1, cutoff=0.8)
    return "".join(f"; did you mean {names[one]}?" for one in near if names[one] != path.name)


def explain(error: ErrorDetails) -> str:
    if error["type"] == "missing":
        return f"the key {error['loc'][-1]!r} is missing"
    if error["type"] == "value_error":
        return error["msg"].removeprefix("Value error, ")
    given = error["input"]
    kinds = {dict: "keys and values", list: "a list", NoneType: "nothing"}
    found = kinds.get(type(given)) or repr(one_line(str(given), 60))
    if expected := _EXPECTED.get(error["type"]):
        return f"expected {expected}, found {found}"
    return f"{error['msg'].replace('Input should', 'it must')} (found {found})"


def _check_size(size: int, file_name: str) -> None:
    if size > MAX_BYTES:
        raise BadInput(f"{file_name} is too large: the limit is {MAX_BYTES >> 20} MiB")


def _compose(text: str, lines: Lines) -> yaml.Node | None:
    data = text.encode(errors="surrogatepass")
    _check_size(len(data), lines.file_name)
    try:
        _check_shape(data, lines)
        root: yaml.Node | None = yaml.compose(data, yaml.CBaseLoader)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, lines) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise lines.error_at(line, f"not valid YAML: {error.reason}") from None
    return root


def _check_shape(data: bytes, lines: Lines) -> None:
    """Comes before the composer, which recurses in C and builds everything at once."""
    depth = values = 0
    for event in yaml.parse(data, yaml.CBaseLoader):
        values += isinstance(event, yaml.NodeEvent)
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        line = event.start_mark.line + 1 if event.start_mark else 1
        if depth > MAX_DEPTH:
            raise lines.error_at(line, f"nested more than {MAX_DEPTH} levels deep")
        if values > MAX_VALUES:
            raise lines.error_at(line, f"more than {MAX_VALUES:,} values, the limit")


def _syntax_error(error: yaml.MarkedYAMLError, text: str, lines: Lines) -> BadInput:
    line = error.problem_mark.line if error.problem_mark else 0
    cause = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        cause += f" ({error.context} from line {error.context_mark.line + 1})"
    written = "".join(text.splitlines()[line : line + 1])
    if "\t" in written.removesuffix(written.lstrip()):
        cause += "; indent with spaces, not tabs"
    elif written.startswith("```"):
        cause += "; remove the lines of backticks around the file"
    elif (position := text.find("\u00a0")) >= 0:
        where = text.count("\n", 0, position) + 1
        cause += f"; line {where} has a no-break space, which YAML does not take for a space"
    return lines.error_at(line + 1, cause)


def _members(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _members(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from _members(member)
    else:
        yield annotation


def _model_in(annotation: Any) -> type[BaseModel] | None:
    classes = (member for member in _members(annotation) if isinstance(member, type))
    return next((member for member in classes if issubclass(member, BaseModel)), None)


def _contents(annotation: Any, *containers: type) -> Any:
    """The type of a container's values; None if the annotation allows no such container."""
    for member in _members(annotation):
        if get_origin(member) in containers:
            return get_args(member)[-1 if dict in containers else 0]
    return None


class _Reader:
    """Turns nodes into plain values, following the model to know which keys are its own."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._values = 0
        self._characters = 0

    def value(self, node: yaml.Node, annotation: Any, place: Place) -> Any:
        self._lines.by_place.setdefault(place, node.start_mark.line + 1)
        self._count(node, len(place))
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, annotation, place)
        if isinstance(node, yaml.SequenceNode):
            inner = _contents(annotation, list, tuple)
            return [self.value(item, inner, (*place, n)) for n, item in enumerate(node.value)]
        if "\0" in node.value:
            raise self._error(node, "a value may not hold a NUL character")
        if getattr(node, "style", None):
            return node.value
        return _nothing(annotation) if node.value in _NULLS else Plain(node.value)

    def _mapping(self, node: yaml.Node, annotation: Any, place: Place) -> dict[str, Any]:
        # A model may take one item where it expects a list.
        model = _model_in(annotation) or _model_in(_contents(annotation, list, tuple))
        fields = (
            {f.alias or n: f.annotation for n, f in model.model_fields.items()} if model else {}
        )
        inner = _contents(annotation, dict)
        entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for pairs in self._layers(node, len(place)):
            layer: dict[str, tuple[yaml.Node, yaml.Node]] = {}
            for key, value in pairs:
                name = self._field(key, model, fields) if model else key.value
                if name in layer:
                    first = layer[name][0].start_mark.line + 1
                    raise self._error(key, f"duplicate key {key.value!r}, first on line {first}")
                layer[name] = key, value
            entries |= layer
        for name, (key, _) in entries.items():
            self._lines.by_place[(*place, name)] = key.start_mark.line + 1
        return {
            name: self.value(value, fields.get(name, inner), (*place, name))
            for name, (_, value) in entries.items()
        }

    def _layers(self, node: yaml.Node, depth: int) -> Iterator[list[tuple[yaml.Node, yaml.Node]]]:
        """The mappings merged in with `<<`, weakest first, then the mapping's own pairs."""
        if not isinstance(node, yaml.MappingNode):
            raise self._error(node, "`<<` takes an alias of a mapping, or a list of them")
        own: list[tuple[yaml.Node, yaml.Node]] = []
        for key, value in node.value:
            self._count(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be one word, not a list or a mapping")
            if key.value != "<<":
                own.append((key, value))
                continue
            for other in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                self._count(other, depth)
                yield from self._layers(other, depth + 1)
        yield own

    def _field(self, key: yaml.Node, model: type[BaseModel], fields: dict[str, Any]) -> str:
        name: str = key.value.strip().lower().replace("-", "_").replace(" ", "_")
        if name not in fields:
            written = one_line(key.value, 60)
            advice = model.advice_for(written) if issubclass(model, Advising) else ""
            raise self._error(key, f"unknown key {written!r}; {advice or nearest(name, fields)}")
        return name

    def _count(self, node: yaml.Node, depth: int) -> None:
        self._values += 1
        self._characters += len(node.value)
        if depth > MAX_DEPTH:
            raise self._error(node, f"nested more than {MAX_DEPTH} levels deep, through aliases")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES:,} values and {MAX_CHARACTERS >> 20} MiB"
            raise self._error(node, f"too large with its aliases expanded: the limit is {limits}")
        if node.tag not in _TAGS:
            raise self._error(node, f"YAML tags such as {node.tag!r} are not supported")

    def _error(self, node: yaml.Node, cause: str) -> BadInput:
        return self._lines.error_at(node.start_mark.line + 1, cause)


def _nothing(annotation: Any) -> Any:
    """A key with all its entries commented out holds none, rather than its default."""
    if NoneType in _members(annotation):
        return None
    if _model_in(annotation) or _contents(annotation, dict):
        return {}
    return [] if _contents(annotation, list, tuple) else None
