"""Says which loads the check must cover, and how far it went."""

from collections.abc import Iterable
from dataclasses import dataclass

from arcfleet_controller.analysis.output_check.output import Series
from arcfleet_controller.analysis.output_check.replies import Inspection
from arcfleet_proto.probes import kind_of
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.trial_pb2 import CheckLoad

# A prompt that is sized by an estimate may come out this much shorter.
_NEAR = 0.9
# Up to here a prompt is no longer than the check's own questions.
_SHORT = 64


@dataclass(frozen=True)
class Coverage:
    """How far questions with known answers went, beyond the short ones."""

    # Both are 0 where none was asked, as by an older agent.
    prompt_tokens: int
    streams: int
    second_turn: bool
    timed_prompt_tokens: int
    timed_streams: int
    covers_timed: bool
    # The control on the same weights, if any, and whether it was asked as much.
    control: str | None
    control_covers: bool


def timed_loads(plan: JobPlan) -> list[CheckLoad]:
    """Gives those that no other exceeds in both length and streams, the longest first."""
    sizes = set()
    for probe in plan.probes:
        kind = kind_of(probe)
        if any(metric.is_speed for metric in kind.metrics.values()):
            load = kind.workload(probe)
            tokens = max([load.prompt_tokens, *map(_tokens_in, load.prompts)])
            sizes.add((tokens if tokens > _SHORT else 0, load.streams))
    loads: list[CheckLoad] = []
    for tokens, streams in sorted(sizes, reverse=True):
        if not loads or streams > loads[-1].streams:
            loads.append(CheckLoad(streams=streams, prompt_tokens=tokens))
    return loads


def coverage(loads: list[CheckLoad], series: Series) -> Coverage | None:
    """`loads` are the plan's. There is no coverage where no trial gave text."""
    trials = [*series.distinct, *series.checked_elsewhere]
    inspections = [judged.inspection for judged in trials if judged.inspection]
    if not inspections:
        return None
    asked = [reply for each in inspections for reply in each.under_load]
    loads = loads if series.variant.timed else []
    reference = series.reference
    theirs = [reference.inspection] if reference and reference.inspection else []
    return Coverage(
        prompt_tokens=max((r.prompt_tokens for r in asked if not r.later_turn), default=0),
        streams=max((reply.streams for reply in asked), default=0),
        second_turn=any(reply.later_turn for reply in asked),
        timed_prompt_tokens=max((load.prompt_tokens for load in loads), default=0),
        timed_streams=max((load.streams for load in loads), default=0),
        covers_timed=all(_covers(inspections, load) for load in loads),
        control=reference.trial.variant if reference else None,
        control_covers=bool(theirs) and all(_covers(theirs, load) for load in loads),
    )


def _covers(inspections: Iterable[Inspection], load: CheckLoad) -> bool:
    return any(
        reply.streams >= load.streams and reply.prompt_tokens >= _NEAR * load.prompt_tokens
        for each in inspections
        for reply in each.under_load
    )


def _tokens_in(prompt: str) -> int:
    """Estimates them: English has four bytes to a token, and code and other scripts fewer."""
    return len(prompt.encode()) // 4
