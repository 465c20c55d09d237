"""Pairs the trials of a variant with its baseline's, round by round."""

import math
from dataclasses import dataclass, field
from itertools import filterfalse
from operator import sub

from arcfleet_controller.analysis.output_check.output import JudgedTrial, Series
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.probes.tasks import TaskStatus
from arcfleet_proto.v1.trial_pb2 import TaskResult

_TASK_METRICS = ("agent_time", "wall_time", "pass_rate")

Pair = tuple[JudgedTrial, JudgedTrial]


@dataclass
class Pairing:
    pairs: list[Pair] = field(default_factory=list)
    # Rounds in which either side had a finding. They give no ratio and are not run again.
    spoiled: int = 0
    # Sound trials of the variant that lost their partner.
    orphans: int = 0


def pair_up(variant: Series, baseline: Series | None) -> Pairing:
    ok = Outcome.OK.value
    partners = {judged.trial.round: judged for judged in baseline.counted} if baseline else {}
    pairing = Pairing()
    for ours in variant.counted:
        theirs = partners.pop(ours.trial.round, None)
        if ours.outcome != ok or (theirs and theirs.outcome != ok):
            pairing.spoiled += 1
        elif theirs and theirs.trial.result.continuity == ours.trial.result.continuity:
            pairing.pairs.append((ours, theirs))
        else:
            pairing.orphans += 1
    return pairing


def steps(pairs: list[Pair], metric: str) -> list[float]:
    """Gives the variant's level less the baseline's, for each pair in which both have one."""
    base = metric.rpartition(".")[2]
    if metric == "start_time":
        # A cold start is not held against a warm one.
        pairs = [(ours, theirs) for ours, theirs in pairs if _start(ours) == _start(theirs)]
    if base in _TASK_METRICS:
        found = (_task_step(ours, theirs, metric, base) for ours, theirs in pairs)
        return [step for step in found if step is not None]
    if not pairs:
        return []
    # All the pairs are of the same two series, in their order.
    tops, bottoms = (judged.levels[metric] for judged in pairs[0])
    if not len(pairs) == len(tops) == len(bottoms):
        tops = [tops[ours.place] for ours, _ in pairs]
        bottoms = [bottoms[theirs.place] for _, theirs in pairs]
    return list(filterfalse(math.isnan, map(sub, tops, bottoms)))


def _start(judged: JudgedTrial) -> str | None:
    return judged.trial.result.facts.get("start")


def _task_step(ours: JudgedTrial, theirs: JudgedTrial, metric: str, base: str) -> float | None:
    if ours.trial.result.tasks and theirs.trial.result.tasks:
        return _by_task(ours, theirs, base)
    top, bottom = ours.level(metric), theirs.level(metric)
    return None if top is None or bottom is None else top - bottom


def task_time(task: TaskResult, name: str) -> float | None:
    value: float = getattr(task, name)
    return value if 1e-9 < value < 1e9 else None


def _by_task(ours: JudgedTrial, theirs: JudgedTrial, base: str) -> float | None:
    """Takes the geometric mean over the tasks that both ran: a pooled median mixes unlike tasks."""
    partners = {
        (t.name, t.checksum): t for t in theirs.trial.result.tasks if t.status != TaskStatus.NOT_RUN
    }
    both = [
        (task, partners[task.name, task.checksum])
        for task in ours.trial.result.tasks
        if task.status != TaskStatus.NOT_RUN and (task.name, task.checksum) in partners
    ]
    if base == "pass_rate":
        top, bottom = (
            sum(pair[side].status == TaskStatus.PASSED for pair in both) for side in (0, 1)
        )
        # Half a task keeps the ratio finite when one side passed none.
        extra = 0 if top and bottom else 0.5
        return math.log((top + extra) / (bottom + extra)) if both else None
    times = [(task_time(a, base), task_time(b, base)) for a, b in both]
    logs = [math.log(a / b) for a, b in times if a and b]
    return sum(logs) / len(logs) if logs else None
