"""Fixes whatever can move in a plan, so that every rig runs the same bytes."""

from pathlib import Path

from arcfleet_controller.pinning.pinner import Pinner
from arcfleet_controller.pinning.pull_requests import check_pull_request
from arcfleet_controller.pinning.releases import CHANNEL
from arcfleet_controller.spec import pins
from arcfleet_controller.spec.model import Job
from arcfleet_controller.spec.plan import MAX_PLAN_BYTES
from arcfleet_controller.strategies import strategy_of
from arcfleet_proto import documents
from arcfleet_proto.errors import BadInput
from arcfleet_proto.v1.plan_pb2 import JobPlan


def pin(
    plan: JobPlan,
    source: str,
    cache_dir: Path,
    channel: str = CHANNEL,
    time_limit: float = 600.0,
) -> JobPlan:
    """A pinned copy of the plan that `source` gave. It blocks, so keep it off an event loop.

    Raises BadInput for a name that does not exist, and Unreachable where the network fails.
    """
    pinner = Pinner(documents.load(source, plan.name, Job).pinned, cache_dir, channel, time_limit)
    test = plan.pull_request
    if test.head:
        pinner.pinned.commits[pins.pull_key(test.git, test.number)] = test.head
    pinned = JobPlan()
    pinned.CopyFrom(plan)
    del pinned.variants[:]
    size = 0
    for variant in strategy_of(plan).expand(pinner.versions):
        pinned.variants.append(variant)
        for config in pinned.variants[-1].configs:
            pinner.pin(config)
            pinned.variants[-1].subject = pinner.subjects.get(config.engine.commit, "")
        if (size := size + pinned.variants[-1].ByteSize()) > MAX_PLAN_BYTES:
            limit = f"{MAX_PLAN_BYTES >> 20} MiB, the limit"
            raise BadInput(f"with their commits and files, the job's variants come to over {limit}")
    if test.number:
        check_pull_request(pinned, pinner.repository(test.git))
    pinned.pinned_source = pins.with_pins(source, pinner.pinned)
    return pinned
