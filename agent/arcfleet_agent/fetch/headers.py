"""Reads a model's size and shape from its headers, for the check that it fits and for the bound.

The gguf package's reader makes an array of every token, which takes seconds on a large vocabulary.
"""

import json
import math
import mmap
import re
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from arcfleet_proto import checkpoints
from arcfleet_proto.v1.trial_pb2 import ModelFacts

Facts = dict[str, Any]  # the fields of ModelFacts

_LARGEST_JSON = 100 << 20
_MOST_LAYERS = 4096
_WEIGHTS = (".safetensors", ".gguf", ".bin", ".pt")
_EXPERT = re.compile(r"_exps\.|\.experts\.")
_EMBEDDING = re.compile(r"token_embd\.weight|embed_tokens\.weight|tok_embeddings\.weight")
_OUTPUT = re.compile(r"^output\.weight|lm_head\.")
# Towers for images, and heads that only draft: plain decoding reads neither.
_IDLE = re.compile(r"(^|\.)(visual|vision_tower|vision_model|vision_encoder|mtp|nextn)\.")
_SCALARS = {
    kind: struct.Struct(f"<{code}") for kind, code in enumerate("BbHhIif?..Qqd") if code != "."
}
_U32, _STRING, _ARRAY, _U64 = 4, 8, 9, 10
# Longer arrays are vocabularies, and are passed over; shorter ones may hold a value for each layer.
_LONGEST_KEPT = 4096
_MOST_DIMENSIONS = 8
_LARGEST_HEADER = 256 << 20


def model_facts(path: Path, files: Sequence[Path]) -> Facts:
    """Gives only the size if the header makes no sense, since the engine explains it best."""
    unread = checkpoints.duplicates([file.name for file in files if file.parent == path])
    files = [file for file in files if file.parent != path or file.name not in unread]
    with suppress(
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        struct.error,
        RecursionError,
    ):
        facts = _folder_facts(path, files) if path.is_dir() else _gguf_facts(files)
        ModelFacts(**facts)
        return facts
    weights = [file for file in files if file.suffix in _WEIGHTS] or files
    return {"size": sum(file.stat().st_size for file in weights)}


def _gguf_facts(files: Sequence[Path]) -> Facts:
    headers = [_read_header(file) for file in files if file == files[0] or file.suffix == ".gguf"]
    architecture = headers[0].values["general.architecture"]
    tensors = {name: size for header in headers for name, size in header.tensors.items()}

    def value(name: str, default: Any = 0) -> Any:
        return headers[0].values.get(f"{architecture}.{name}", default)

    layers = min(value("block_count") - value("nextn_predict_layers"), _MOST_LAYERS)
    drafting = tuple(f"blk.{layers + n}." for n in range(min(value("nextn_predict_layers"), 64)))
    share = value("expert_used_count") / value("expert_count") if value("expert_count") else 1
    return _sizes(tensors, share, drafting) | {
        "architecture": architecture,
        "layers": layers,
        "draft_layers": len(drafting),
        "context_length": value("context_length"),
        "kv_values_per_token": _gguf_kv_values(value, layers, tensors),
    }


def _gguf_kv_values(value: Callable[..., Any], layers: int, tensors: Iterable[str]) -> int:
    def of_layer(setting: Any, layer: int) -> int:
        return int(setting[layer] if isinstance(setting, list) else setting)

    def marked(*marks: str) -> set[str]:
        return {name.split(".")[1] for name in tensors if any(mark in name for mark in marks)}

    def slides(layer: int) -> bool:
        """Where the header does not say which layers have the window, any of them may."""
        pattern = value("attention.sliding_window_pattern")
        if not 0 < value("attention.sliding_window") < value("context_length"):
            return False
        return bool(
            pattern[layer] if isinstance(pattern, list) else not pattern or (layer + 1) % pattern
        )

    # Recurrent layers and sliding windows keep a state of fixed size, not one for each token.
    recurrent = marked(".ssm_", ".shortconv.", ".time_mix_") - marked(".attn_output.")
    interval = value("full_attention_interval") or 1
    total = 0
    for layer in range(layers - value("attention.shared_kv_layers")):
        heads = of_layer(value("attention.head_count"), layer)
        if not heads or str(layer) in recurrent or (layer + 1) % interval or slides(layer):
            continue
        head_size = value("embedding_length") // heads
        width = value("attention.key_length", head_size)
        # Latent attention caches one vector, which serves as key and as value.
        if not value("attention.key_length_mla"):
            width += value("attention.value_length", head_size)
        total += of_layer(value("attention.head_count_kv", heads), layer) * width
    return total


def _folder_facts(folder: Path, files: Sequence[Path]) -> Facts:
    if folder / "config.json" not in files:
        raise ValueError("no config.json")
    with (folder / "config.json").open("rb") as file:
        whole = json.loads(file.read(_LARGEST_JSON))
    config = whole | (whole.get("text_config") or {})

    def value(*names: str) -> Any:
        return next((config[name] for name in names if config.get(name)), 0)

    tensors = {name: size for file in files for name, size in _tensor_sizes(file).items()}
    experts = value("num_experts", "num_local_experts", "n_routed_experts")
    share = value("num_experts_per_tok") / experts if experts else 1
    return _sizes(tensors, share) | {
        "architecture": whole.get("model_type", ""),
        "layers": value("num_hidden_layers", "n_layer"),
        "context_length": value("max_position_embeddings", "n_positions"),
        "kv_values_per_token": _config_kv_values(value),
    }


def _config_kv_values(value: Callable[..., Any]) -> int:
    attending = value("num_hidden_layers", "n_layer") // (value("full_attention_interval") or 1)
    if kinds := value("layer_types"):
        attending = sum(kind in ("attention", "full_attention") for kind in kinds)
    elif 0 < value("sliding_window") < value("max_position_embeddings"):
        return 0
    if value("kv_lora_rank"):
        return int(attending * (value("kv_lora_rank") + value("qk_rope_head_dim")))
    heads = value("num_attention_heads", "n_head")
    head_size = value("head_dim") or (value("hidden_size", "n_embd") // heads if heads else 0)
    return int(attending * 2 * (value("num_key_value_heads") or heads) * head_size)


def _tensor_sizes(path: Path) -> dict[str, int]:
    if path.suffix != ".safetensors":
        return {}
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        table = json.loads(file.read(min(length, _LARGEST_JSON)))
    table.pop("__metadata__", None)
    return {name: row["data_offsets"][1] - row["data_offsets"][0] for name, row in table.items()}


def _sizes(tensors: dict[str, int], active_share: float, idle: tuple[str, ...] = ()) -> Facts:
    if not tensors:
        raise ValueError("no tensors")
    # A token reads one row of the embeddings, unless they also serve as the output layer.
    tied = not any(_OUTPUT.search(name) for name in tensors)
    active = sum(
        size * active_share if _EXPERT.search(name) else size
        for name, size in tensors.items()
        if not (_IDLE.search(name) or name.startswith(idle))
        and (tied or not _EMBEDDING.search(name))
    )
    return {
        "size": sum(tensors.values()),
        "active_size": round(active),
        "expert_size": sum(size for name, size in tensors.items() if _EXPERT.search(name)),
    }


class _GgufHeader(NamedTuple):
    values: dict[str, Any]
    tensors: dict[str, int]  # name -> bytes


def _read_header(path: Path) -> _GgufHeader:
    """Raises ValueError for what is no GGUF header."""
    with path.open("rb") as file:
        size = path.stat().st_size
        with mmap.mmap(file.fileno(), min(size, _LARGEST_HEADER), prot=mmap.PROT_READ) as data:
            try:
                return _Reader(data).header(size)
            except (struct.error, KeyError, OverflowError) as error:
                raise ValueError("the GGUF header is damaged") from error


class _Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._at = 4

    def header(self, file_size: int) -> _GgufHeader:
        if self._data[:4] != b"GGUF" or self._scalar(_U32) not in (2, 3):
            raise ValueError("not a GGUF file")
        tensor_count, value_count = self._scalar(_U64), self._scalar(_U64)
        if max(tensor_count, value_count) > 1 << 20:
            raise ValueError("the GGUF header is damaged")
        values = {self._string(): self._value(self._scalar(_U32)) for _ in range(value_count)}
        table = sorted((self._tensor() for _ in range(tensor_count)), key=lambda row: row[1])
        ends = [*(offset for _, offset, _ in table[1:]), file_size - self._at]
        # A type newer than the gguf package is as large as the gap that it fills.
        sizes = {
            name: max(0, end - offset) if size is None else size
            for (name, offset, size), end in zip(table, ends, strict=False)
        }
        return _GgufHeader(values, sizes)

    def _tensor(self) -> tuple[str, int, int | None]:
        from gguf import GGML_QUANT_SIZES

        name, dimensions = self._string(), self._scalar(_U32)
        if dimensions > _MOST_DIMENSIONS:
            raise ValueError("the GGUF header is damaged")
        count = math.prod(self._scalar(_U64) for _ in range(dimensions))
        block = GGML_QUANT_SIZES.get(self._scalar(_U32))
        return name, self._scalar(_U64), count // block[0] * block[1] if block else None

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._scalar(kind)
        kind, count = self._scalar(_U32), self._scalar(_U64)
        if kind == _STRING:
            length = _SCALARS[_U64].unpack_from
            for _ in range(count):
                self._at += 8 + length(self._data, self._at)[0]
        elif count > _LONGEST_KEPT:
            self._at += count * _SCALARS[kind].size
        else:
            return [self._scalar(kind) for _ in range(count)]
        return None

    def _scalar(self, kind: int) -> Any:
        (value,) = _SCALARS[kind].unpack_from(self._data, self._at)
        self._at += _SCALARS[kind].size
        return value

    def _string(self) -> str:
        length = self._scalar(_U64)
        self._at += length
        return self._data[self._at - length : self._at].decode(errors="replace")
