"""What vLLM says of itself, in its log and in its counters."""

import re

from arcfleet_agent.engines.base import Drafts, Mode, not_as_asked
from arcfleet_agent.engines.log import line_of
from arcfleet_agent.loose_json import json_object
from arcfleet_proto import flags
from arcfleet_proto.outcomes import TrialEnded
from arcfleet_proto.v1.trial_pb2 import Config

_COUNTER = (
    rb"(?m)^vllm:spec_decode_num_(drafts|draft_tokens|accepted_tokens)_total(?:\{.*\})? +"
    rb"(\d{1,20}(?:\.\d{,20})?(?:e\+?\d{1,2})?)(?:\s|$)"
)
_VERSION = r"Initializing a V1 LLM engine \(v([^)\s]{1,60})\)"
_KV_CACHE = r"KV cache size: ([\d,]{1,20}) tokens"
_RESOLVED = r"'cudagraph_mode': <CUDAGraphMode\.(\w+)"
_DROPPED = r"disabling cudagraph_mode|XPU Graph is disabled|Enforce eager set"
_DOWNGRADED = r"falling back to PIECEWISE"
_CAPTURED = r"Graph capturing finished"
_NO_SPECULATION = r"speculative_config=None"


def read_drafts(exposition: bytes) -> Drafts | None:
    totals: dict[bytes, float] = {}
    for name, value in re.findall(_COUNTER, exposition):
        totals[name] = totals.get(name, 0.0) + float(value)
    names = (b"drafts", b"draft_tokens", b"accepted_tokens")
    return Drafts(*(totals.get(name, 0.0) for name in names)) if totals else None


def read_mode(log: str, config: Config, drafted: bool | None) -> Mode:
    facts = {
        name: match[1]
        for name, pattern in (("version", _VERSION), ("kv_cache_tokens", _KV_CACHE))
        if (match := re.search(pattern, log))
    }
    if drafted:
        facts["speculation"] = "on"
    return Mode(facts, _graphs(log, config, facts) or _speculation(log, config, drafted))


def _graphs_asked_for(config: Config) -> str:
    """A mode, "on" for whichever is the default, or "" where the job leaves it open."""
    compilation = json_object((flags.value(config, "compilation-config") or "").encode())
    if mode := str(compilation.get("cudagraph_mode", "")).upper():
        return mode
    switched_on = config.env.get("VLLM_XPU_ENABLE_XPU_GRAPH", "0") != "0"
    return "on" if switched_on and flags.value(config, "enforce-eager") is None else ""


def _graphs(log: str, config: Config, facts: dict[str, str]) -> TrialEnded | None:
    asked = _graphs_asked_for(config)
    if shown := re.search(_DROPPED, log):
        ran = "NONE"
    elif shown := re.search(_DOWNGRADED, log):
        ran = "PIECEWISE"
    elif shown := re.search(_RESOLVED, log):
        ran = shown[1]
    else:
        if re.search(_CAPTURED, log):
            facts["graphs"] = asked or "on"
        return None
    facts["graphs"] = ran
    if asked not in ("", "NONE") and ran == "NONE":
        return not_as_asked("graphs were asked for and were dropped", line_of(shown))
    if asked.startswith("FULL") and ran == "PIECEWISE":
        return not_as_asked(f"{asked} graphs were asked for, and PIECEWISE ran", line_of(shown))
    return None


def _speculation(log: str, config: Config, drafted: bool | None) -> TrialEnded | None:
    asked = flags.value(config, "speculative-config") or config.HasField("draft_model")
    if asked and not drafted and (shown := re.search(_NO_SPECULATION, log)):
        return not_as_asked("speculation was asked for and is off", line_of(shown))
    return None
