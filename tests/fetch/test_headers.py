import json
import struct

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from arcfleet_agent.fetch.headers import model_facts
from arcfleet_proto.v1.trial_pb2 import ModelFacts
from tests.support import real

DENSE = {
    "block_count": 4,
    "context_length": 4096,
    "embedding_length": 64,
    "attention.head_count": 8,
    "attention.head_count_kv": 2,
}


def write_gguf(path, values=DENSE, tensors=None):
    """`tensors` gives each one's size in bytes."""
    writer = gguf.GGUFWriter(path, "test")
    writer.add_token_list(["a", "b"])
    for name, value in values.items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(f"test.{name}", value)
    for name, size in (tensors or {"token_embd.weight": 64}).items():
        writer.add_tensor(name, np.zeros(size // 4, "f4"))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    return path


def facts_of(*files):
    return ModelFacts(**model_facts(files[0], files))


def test_a_mixture_reads_only_its_active_experts_over_all_parts(tmp_path):
    values = DENSE | {"block_count": 5, "nextn_predict_layers": 1}
    values |= {"expert_count": 16, "expert_used_count": 2}
    first = {"token_embd.weight": 1000, "output.weight": 400, "blk.0.ffn_up_shexp.weight": 40}
    second = {"blk.0.ffn_up_exps.weight": 8000, "blk.4.attn_q.weight": 100}
    facts = facts_of(
        write_gguf(tmp_path / "1.gguf", values, first), write_gguf(tmp_path / "2.gguf", {}, second)
    )
    assert (facts.size, facts.expert_size, facts.active_size) == (9540, 8000, 400 + 40 + 1000)
    assert (facts.architecture, facts.layers, facts.context_length) == ("test", 4, 4096)


@pytest.mark.parametrize(
    ("values", "tensors", "expected"),
    [
        ({}, None, 4 * 2 * 16),
        ({"attention.key_length": 24, "attention.value_length": 16}, None, 4 * 2 * 40),
        ({"full_attention_interval": 4}, None, 2 * 16),
        ({"attention.head_count_kv": [0, 2, 0, 4]}, None, 6 * 16),
        ({}, {"blk.0.ssm_a": 4, "blk.1.ssm_a": 4, "blk.1.attn_output.weight": 4}, 3 * 2 * 16),
        ({"attention.key_length": 576, "attention.key_length_mla": 192}, None, 4 * 2 * 576),
        (
            {"attention.sliding_window": 128, "attention.sliding_window_pattern": 2},
            None,
            2 * 2 * 16,
        ),
        ({"attention.sliding_window": 128}, None, 0),
    ],
)
def test_only_full_attention_counts_towards_the_cache(tmp_path, values, tensors, expected):
    path = write_gguf(tmp_path / "m.gguf", DENSE | values, tensors)
    assert facts_of(path).kv_values_per_token == expected


def test_a_folder_is_read_from_its_config_and_its_tensor_tables(tmp_path):
    text = {"num_hidden_layers": 4, "num_attention_heads": 8, "num_key_value_heads": 2}
    text |= {"head_dim": 16, "layer_types": ["linear_attention"] * 3 + ["full_attention"]}
    text |= {"num_experts": 8, "num_experts_per_tok": 2, "max_position_embeddings": 512}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "qwen", "text_config": text}))
    sizes = {"model.embed_tokens.weight": 100, "lm_head.weight": 100, "model.visual.w": 50}
    sizes["model.layers.0.mlp.experts.0.up"] = 800
    table = json.dumps({name: {"data_offsets": [0, size]} for name, size in sizes.items()}).encode()
    (tmp_path / "m.safetensors").write_bytes(struct.pack("<Q", len(table)) + table)
    assert model_facts(tmp_path, list(tmp_path.iterdir())) == {
        "architecture": "qwen",
        "layers": 4,
        "context_length": 512,
        "kv_values_per_token": 64,
        "size": 1050,
        "active_size": 300,
        "expert_size": 800,
    }


@given(st.integers(0, 400), st.binary(max_size=9), st.booleans())
def test_a_damaged_header_still_gives_facts(tmp_path_factory, at, noise, cut):
    path = write_gguf(tmp_path_factory.getbasetemp() / "damaged.gguf")
    data = path.read_bytes()
    path.write_bytes(data[:at] + noise + (b"" if cut else data[at + len(noise) :]))
    facts = facts_of(path)
    assert facts.architecture or facts.size == path.stat().st_size or (not cut and facts.size)


@pytest.mark.slow
def test_the_demos_model():
    facts = facts_of(real.model_file())
    assert [path.name for path in real.model_file().parent.iterdir()] == ["smollm2-135m-q8_0.gguf"]
    assert (facts.architecture, facts.layers, facts.kv_values_per_token) == ("llama", 30, 30 * 384)
    assert facts.size == facts.active_size == pytest.approx(134.5e6 * 34 / 32, rel=0.01)
