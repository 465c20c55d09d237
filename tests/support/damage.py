"""Damaged copies of a Q8_0 GGUF model, which stand in for broken kernels."""

import shutil

import gguf
import numpy as np

# A Q8_0 block is a two-byte scale and 32 weights.
_SCALE, _BLOCK = 2, 34


def _scramble(tensors, part, share):
    random = np.random.default_rng(1)
    for name, data in tensors.items():
        if part in name and data.dtype == np.uint8:
            blocks = data.reshape(-1, _BLOCK)
            chosen = random.random(len(blocks)) < share
            shape = (chosen.sum(), _BLOCK - _SCALE)
            blocks[chosen, _SCALE:] = random.integers(0, 256, shape, dtype=np.uint8)


def _scale(tensors, part, factor):
    for name, data in tensors.items():
        if part in name:
            data *= factor


def _poison(tensors):
    tensors["blk.10.attn_norm.weight"][0] = np.nan


def _shift_rows(tensors, part):
    for name, data in tensors.items():
        if part in name:
            data[...] = np.roll(data, 1, axis=0)


DAMAGE = {
    "soup": lambda tensors: _scramble(tensors, "blk.", 0.3),
    "loop": lambda tensors: _scale(tensors, "attn_v", 0),
    "empty": lambda tensors: _scale(tensors, "output_norm", 0),
    "nan": _poison,
    "http500": lambda tensors: _scale(tensors, "output_norm", -1),
    # These made tests/samples/analysis/damaged-replies.jsonl.
    "light-noise": lambda tensors: _scramble(tensors, "blk.", 0.04),
    "noisy-gate": lambda tensors: _scramble(tensors, "ffn_gate", 0.5),
    "noisy-keys": lambda tensors: _scramble(tensors, "attn_k", 1),
    "noisy-embedding": lambda tensors: _scramble(tensors, "token_embd", 0.5),
    "shifted-up": lambda tensors: _shift_rows(tensors, "ffn_up"),
    "shifted-output": lambda tensors: _shift_rows(tensors, "attn_output"),
    "loud-norm": lambda tensors: _scale(tensors, "ffn_norm", 3),
    "dead-layers": lambda tensors: _scale(tensors, "blk.2", 0),
}


def damaged_copy(model, path, mode):
    shutil.copyfile(model, path)
    reader = gguf.GGUFReader(path, "r+")
    DAMAGE[mode]({tensor.name: tensor.data for tensor in reader.tensors})
    reader.data.flush()
    return path
