"""Real llama.cpp on Vulkan, with Mesa's software device for a card."""

from pathlib import Path

import pytest

from arcfleet_agent.policy.rules import Allow, Policy
from arcfleet_proto.v1.trial_pb2 import CheckPrompt, Engine
from tests.support import real
from tests.trial.driver import config, run_trial, spec


@pytest.mark.timeout(900)
def test_lavapipe_is_recognised_as_offloaded(tmp_path):
    if not any(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json")):
        pytest.skip("needs lavapipe: apt-get install mesa-vulkan-drivers")
    model, env = real.model_file(), {"GGML_VK_VISIBLE_DEVICES": "0"}
    policy = Policy(model_dirs=(model.parent,), keep_free_ram=0, allow=Allow(env=tuple(env)))
    engine = Engine(type="llama.cpp", release="b9222", backend="vulkan")
    # Three layers, because a software GPU is slow.
    args = {"ngl": 3, "fa": "off", "c": 256, "np": 1, "t": 1}
    args |= {"no-warmup": True, "no-op-offload": True}
    check = CheckPrompt(text="Say hello.", max_tokens=2)
    asked = spec(config(engine, model.name, args=args, env=env), checks=[check])
    result = run_trial(tmp_path, policy, asked, cache=real.cache_dir())
    assert (result.outcome, result.facts["offloaded_layers"]) == ("ok", "3/31"), result.cause
    assert "llvmpipe" in result.facts["device"]
    assert result.replies[0].text.startswith("Hello")
