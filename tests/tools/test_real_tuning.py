"""Tuning on real llama.cpp, to its end."""

import subprocess
from pathlib import Path

import pytest

from tests.support import real
from tests.support.commands import arcfleet, arcfleet_json

pytestmark = pytest.mark.slow

# This line writes garbage, so the other setting wins however fast either of them is.
LINE = "llama-server -m short.gguf -c 256 -np 1 -t 1 --rope-freq-base 10"
LESS_WORK = """
measure:
  - serve: {prompt_tokens: 64, max_tokens: 2, repeats: 1}
  - quality: {chunks: 1, kernels: batched}
compare: {metric: prefill_tps@1}
"""


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    """The model's largest context is made small, so that it is soon filled."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(real.llama_bin()), prepend=":")
    monkeypatch.setenv("ARCFLEET_CACHE", str(tmp_path / "cache"))
    copy = ["llama-quantize", "--allow-requantize", "--override-kv", "llama.context_length=int:512"]
    copy += [real.model_file(), "short.gguf", "Q8_0", "1"]
    subprocess.run(copy, check=True, capture_output=True)


def test_a_line_that_writes_garbage_is_repaired_and_its_largest_context_is_filled():
    search = ("--vary", "rope-freq-base=false", "--keep", "ub,fa,ctk,t", "--gpus", "0")
    Path("job.yaml").write_text(arcfleet("tune", LINE, *search, "--print-job").stdout + LESS_WORK)
    arcfleet("run", "job.yaml", "--policy", "policy.yaml", "--fail-on", "none")
    report = arcfleet_json("report", "1")
    [found], [advice] = report["tunings"], report["recommendations"]
    assert (found["state"], found["changes"]) == ("repaired", {"rope-freq-base": None})
    assert found["failed"] == {"wrong_output": 1}
    assert found["checked"] and found["filled"] > 128
    assert found["largest_context"] == 512 and found["largest_filled"] > 256
    [pick] = (result for result in report["results"] if result["variant"] == found["pick"])
    assert pick["checked"]["covers_timed"]
    assert not any("of context were filled" in caveat for caveat in report["caveats"])
    assert advice["command"] == LINE.removesuffix(" --rope-freq-base 10")
