"""Lists the rigs that would have a part in a pull request's job, if they ran pull requests."""

from collections.abc import Iterable, Iterator
from itertools import islice

from arcfleet_controller.scheduler.core import matching
from arcfleet_controller.scheduler.core.state import KnownRig, ScheduledJob
from arcfleet_proto import hardware
from arcfleet_proto.v1.plan_pb2 import Refuser
from arcfleet_proto.v1.rig_pb2 import RigInfo

_MOST_REFUSERS = 500


def record_refusers(job: ScheduledJob, rigs: Iterable[KnownRig]) -> None:
    """They get no trial, so the report learns of them from the plan."""
    if job.plan.HasField("pull_request"):
        refusers = job.plan.pull_request.refusers
        del refusers[:]
        refusers.extend(islice(_refusers(job, rigs), _MOST_REFUSERS))


def _refusers(job: ScheduledJob, rigs: Iterable[KnownRig]) -> Iterator[Refuser]:
    for rig in (rig for rig in rigs if not rig.info.offer.pull_requests):
        for index, demand in enumerate(job.demands):
            if demand.fit(rig.name, rig.info).refuses_pull_request:
                cards = matching.cards(demand.selector, rig.info) if demand.uses_cards else []
                kind = hardware.kind(RigInfo(gpus=cards, cpu=rig.info.cpu, cpus=rig.info.cpus))
                yield Refuser(rig=rig.name, hardware=kind, selector=index)
                break
