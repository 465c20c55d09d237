"""`arcfleet agent selftest`, on the real CPU with the real model."""

import json

import pytest

from tests.agent.test_selftest import selftest
from tests.support import real


@pytest.mark.slow
def test_the_real_model_runs_and_a_missing_card_is_said(tmp_path):
    real.llama_bin()
    (tmp_path / "policy.yaml").write_text("gpus: []\ncpus: 1\nkeep_free_ram: 256 MiB\n")
    env = {"ARCFLEET_CACHE": str(real.cache_dir())}
    done = selftest(tmp_path, env, "--policy", "policy.yaml", "--format", "json")
    found = [(step["subject"], step["name"], step["status"]) for step in json.loads(done.stdout)]
    assert found == [
        ("CPU control", "ran", "ok"),
        ("CPU control", "text", "ok"),
        ("GPU", "found", "failed"),
    ]
    assert done.returncode == 1
