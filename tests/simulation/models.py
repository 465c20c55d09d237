"""Models that are all header: tensors by name, shape and size as in the real ones, and no data.

They imitate ggml's docs/gguf.md, and the format in the README of huggingface/safetensors.
"""

import json
import math
import struct

from tests.simulation.standins.runtime import GIB

_Q4_K, _Q8_0 = 12, 8
# Values in a block, and its bytes.
_BLOCKS = {_Q4_K: (256, 144), _Q8_0: (32, 34)}
_VOCABULARY = 248_320

HUB = {
    "unsloth/Qwen3.6-35B-A3B-MTP-GGUF": {
        "Qwen3.6-35B-A3B-MTP-UD-Q4_K_M.gguf": lambda: _mixture(21.1 * GIB),
        "Qwen3.6-35B-A3B-MTP-UD-Q4_K_XL.gguf": lambda: _mixture(21.7 * GIB),
    },
    "ggml-org/Qwen3.6-27B-GGUF": {
        "Qwen3.6-27B-Q4_K_M.gguf": lambda: dense(17.8 * GIB),
        "mtp-Qwen3.6-27B-Q8_0.gguf": lambda: dense(2.9 * GIB, layers=1),
    },
    "unsloth/Qwen3-4B-GGUF": {"Qwen3-4B-Q4_K_M.gguf": lambda: dense(4 * GIB, layers=8)},
    # The divergences are those that llama.cpp publishes for these quants of Llama 3 8B.
    "unsloth/Qwen3.6-27B-GGUF": {
        "Qwen3.6-27B-Q8_0.gguf": lambda: dense(26.6 * GIB, divergence=0.0014),
        "Qwen3.6-27B-Q4_K_M.gguf": lambda: dense(15.7 * GIB, divergence=0.031),
    },
}


def dense(size, layers=64, divergence=0):
    shape = {"block_count": layers, "embedding_length": 5120, "attention.head_count_kv": 4}
    if divergence:
        shape["simulated.divergence"] = round(divergence * 1e6)
    tensors = _shared_tensors(5120, layers, attention_width=6144)
    return _gguf("qwen35", shape, tensors + _feed_forward(size, tensors, layers, 5120, ()))


def _mixture(size):
    shape = {
        "block_count": 41,
        "embedding_length": 2048,
        "attention.head_count_kv": 2,
        "expert_count": 256,
        "expert_used_count": 8,
        "nextn_predict_layers": 1,
    }
    tensors = _shared_tensors(2048, 40, attention_width=16384)
    return _gguf("qwen35moe", shape, tensors + _feed_forward(size, tensors, 40, 2048, (256,)))


def _shared_tensors(width, layers, attention_width):
    attention = [
        (f"blk.{n}.attn_qkv.weight", (width, attention_width), _Q8_0) for n in range(layers)
    ]
    ends = [(f"{name}.weight", (width, _VOCABULARY), _Q8_0) for name in ("token_embd", "output")]
    return ends + attention


def _feed_forward(size, others, layers, width, experts):
    """As wide as it takes to reach the real file's size, which mixes many quantisations."""
    suffix = "_exps" if experts else ""
    names = [
        f"blk.{n}.ffn_{part}{suffix}.weight"
        for n in range(layers)
        for part in ("gate", "up", "down")
    ]
    row = _size((width, *experts), _Q4_K) * len(names)
    rows = round((size - sum(_size(*each[1:]) for each in others)) / row)
    return [(name, (width, rows, *experts), _Q4_K) for name in names]


def _size(shape, kind):
    values, size = _BLOCKS[kind]
    return math.prod(shape) // values * size


def _gguf(architecture, shape, tensors):
    shape = shape | {
        "context_length": 262_144,
        "attention.head_count": 16,
        "attention.key_length": 256,
        "attention.value_length": 256,
        "full_attention_interval": 4,
    }
    table, offset = b"", 0
    for name, dimensions, kind in tensors:
        form = f"<I{len(dimensions)}QIQ"
        table += _text(name) + struct.pack(form, len(dimensions), *dimensions, kind, offset)
        offset += _size(dimensions, kind)
    fields = [
        _text("general.architecture") + struct.pack("<I", 8) + _text(architecture),
        _text("general.name") + struct.pack("<I", 8) + _text(f"simulated {architecture}"),
        _text("simulation.weights") + struct.pack("<IQ", 10, offset),
        *(_text(f"{architecture}.{key}") + struct.pack("<II", 4, n) for key, n in shape.items()),
    ]
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(fields)) + b"".join(fields) + table
    return header + bytes(-len(header) % 32)


def _text(text):
    return struct.pack("<Q", len(text)) + text.encode()


def write_checkpoint(folder):
    """A 27B int4 model as vLLM reads it."""
    sizes = {"model.embed_tokens.weight": 2.4, "lm_head.weight": 2.4, "model.layers.qweight": 12.8}
    table, offset = {}, 0
    for name, gib in sizes.items():
        size = int(gib * GIB)
        table[name] = {"dtype": "U8", "shape": [size], "data_offsets": [offset, offset + size]}
        offset += size
    config = {
        "model_type": "qwen3_5",
        "num_hidden_layers": 64,
        "full_attention_interval": 4,
        "hidden_size": 5120,
        "num_attention_heads": 24,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 262_144,
    }
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").write_bytes(_text(json.dumps(table)))
