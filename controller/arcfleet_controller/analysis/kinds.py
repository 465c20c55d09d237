"""Groups a job's rigs into kinds: those that ran the same settings on the same cards."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from arcfleet_controller.analysis.comparisons import Design
from arcfleet_controller.analysis.facts import hardware_of
from arcfleet_controller.analysis.output_check.output import SeriesByRig, SeriesByVariant
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.plain import INTERNAL
from arcfleet_proto.v1.plan_pb2 import JobPlan

# A kind with several rigs gives this much of its risk to its own verdicts. The rest goes in three
# equal parts to its rigs' verdicts, to verdicts before the job's end, and to the metrics that
# count in a recommendation without deciding.
_KIND_SHARE = 0.7
# One such part, as a share of the risk of the kind's own verdicts.
SIDE_SHARE = (1 - _KIND_SHARE) / 3 / _KIND_SHARE
# Most false verdicts before the end would have come at the end too, so these may take more.
_EARLY_SHARE = 1 / 3


@dataclass(frozen=True)
class Kind:
    # Its hardware, or the rig's name if it has one rig. No two kinds of a job share a name.
    name: str
    # The cards that really ran, or else the processor. It is empty where no trial says.
    hardware: str
    rigs: list[str]
    takes_risk: bool = field(default=True, metadata=INTERNAL)


class KindKey(NamedTuple):
    """Rigs with equal keys are of one kind."""

    hardware: str
    simulated: bool
    # The first selector whose rigs run the same configurations.
    selector: int
    # A rig whose trials do not name its hardware is like no other, and has its name here.
    rig: str = ""


def kind_key(plan: JobPlan, by_variant: SeriesByVariant) -> KindKey | None:
    """A rig that only skipped its trials, or went down, has no key and takes no risk."""
    judged = (each for series in by_variant.values() for each in series.counted)
    first = next((each.trial for each in judged if each.outcome != Outcome.HOST_DOWN), None)
    if first is None:
        return None
    hardware, own = hardware_of(by_variant.values()), first.selector
    alike = (n for n in range(own) if all(v.configs[n] == v.configs[own] for v in plan.variants))
    return KindKey(
        hardware, first.result.rig.simulated, next(alike, own), "" if hardware else first.rig
    )


def kinds_of(plan: JobPlan, rigs: SeriesByRig) -> list[Kind]:
    """Every rig is in one kind. They come in the order of their first rigs."""
    groups: dict[KindKey | str, list[str]] = defaultdict(list)
    for name, by_variant in rigs.items():
        groups[kind_key(plan, by_variant) or name].append(name)
    uses = Counter(key.hardware for key in groups if isinstance(key, KindKey))
    kinds = []
    for key, names in groups.items():
        hardware = key.hardware if isinstance(key, KindKey) else hardware_of(rigs[key].values())
        is_clear = uses[hardware] == 1 and hardware not in rigs
        name = hardware if is_clear else f"{hardware} ({names[0]} and others)"
        kinds.append(
            Kind(name if names[1:] else names[0], hardware, names, isinstance(key, KindKey))
        )
    return kinds


def shares_of_risk(sizes: Collection[int], rig_count: int) -> int:
    """Counts the kinds, given their sizes. Until two rigs prove alike, each seat may be one."""
    return len(sizes) if any(size > 1 for size in sizes) else rig_count


def kind_design(design: Design) -> Design:
    """Gives the design for the verdicts of a kind with several rigs."""
    return replace(design, share=design.share * _KIND_SHARE)


def rig_design(design: Design, rigs: int) -> Design:
    """Gives the design for the verdicts of each of those rigs by itself."""
    return replace(design, share=design.share * _KIND_SHARE * SIDE_SHARE / rigs)


def early_alpha(alpha: float, there: int, rigs: int) -> float:
    """Gives a look's alpha before the job's end, once so many of the rigs have reached it."""
    return alpha * _EARLY_SHARE * there / rigs
