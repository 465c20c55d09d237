"""Every metric that a trial can report, with its unit and its good direction.

A full name is `[PROBE.]BASE[@QUALIFIER]`, as in `long.prefill_tps@1`, `pp512@d4096` or
`vram_peak@0000:03:00.0`.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from arcfleet_proto.probes import PROBES, kind_of
from arcfleet_proto.probes.base import Metric as Metric
from arcfleet_proto.probes.base import Scale as Scale
from arcfleet_proto.probes.bench import bench_metric as bench_metric
from arcfleet_proto.v1.trial_pb2 import Probe

_OF_EVERY_TRIAL = {
    "model_size": Metric("B", False, "size of the weights"),
    "start_time": Metric("s", False, "from launch to ready"),
    "vram_peak": Metric("B", False, "most video memory in use on one card"),
    "pinned_ram_peak": Metric("B", False, "most host RAM that the driver holds for one card"),
    "rss_peak": Metric("B", False, "most resident memory of the engine's processes"),
    "mem_available_min": Metric("B", True, "least available host memory"),
    "swap_peak": Metric("B", False, "most swap in use"),
    "joules_per_token": Metric("J", False, "card energy for one output token", is_speed=True),
    "agreement": Metric("ratio", True, "share of check replies equal to the control's"),
}
EVERY_TRIAL = tuple(_OF_EVERY_TRIAL)
METRICS = {name: row for kind in PROBES.values() for name, row in kind.metrics.items()}
METRICS |= _OF_EVERY_TRIAL
# Where a trial used several cards, a report adds up their peaks under these names.
TOTALS = {"vram_peak": "vram_total", "pinned_ram_peak": "pinned_ram_total"}
METRICS |= {
    "vram_total": Metric("B", False, "video memory of all cards: the sum of their peaks"),
    "pinned_ram_total": Metric("B", False, "host RAM held for all cards: the sum of their peaks"),
}

_NAME = re.compile(r"(?:([\w-]+)\.)?(?:(tg|pp)(\d+)|([a-z_]+))(?:@([\w:.]+))?", re.ASCII)
# Only an imported result has this name.
_BOTH_TESTS = re.compile(r"pp\d+\+tg\d+(?:@d\d+)?")


class NameParts(NamedTuple):
    probe: str = ""
    base: str = ""
    # The tokens of a bench test.
    size: str = ""
    qualifier: str = ""


@lru_cache(maxsize=4096)
def name_parts(name: str) -> NameParts:
    """Every part is empty if the name has another form."""
    match = _NAME.fullmatch(name)
    probe, test, size, base, qualifier = match.groups("") if match else ("",) * 5
    return NameParts(probe, test or base, size, qualifier)


def describe(name: str) -> Metric | None:
    """The table's row for a full metric name; None for a name that this version does not know."""
    base = name_parts(name).base
    if not base and _BOTH_TESTS.fullmatch(name):
        return Metric("tok/s", True, "prompt and generation together", is_speed=True)
    return METRICS.get(base)


def prefixed(probe: Probe, name: str) -> str:
    return f"{probe.name}.{name}" if probe.name else name


def probe_metrics(probe: Probe) -> list[str]:
    """The names that a probe can report, the main one first."""
    return [prefixed(probe, name) for name in kind_of(probe).metric_names(probe)]
