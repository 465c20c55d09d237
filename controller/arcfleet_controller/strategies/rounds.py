"""What one rig runs next for one job, worked out from the trials that it has ended."""

import hashlib
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from arcfleet_controller.analysis.kinds import KindKey, kind_key
from arcfleet_controller.analysis.looks import Quota, first_pairs
from arcfleet_controller.analysis.output_check.coverage import timed_loads
from arcfleet_controller.analysis.output_check.sample import sample_of
from arcfleet_controller.analysis.records import EndedTrial
from arcfleet_controller.strategies import once, strategy_of
from arcfleet_controller.strategies.base import TrialOrder, needs_no_check
from arcfleet_controller.strategies.kind_progress import RigEvidence
from arcfleet_controller.strategies.load_checks import loads_of_round
from arcfleet_controller.strategies.needs import Needs
from arcfleet_controller.strategies.recap import NO_RECAP, Recap, RecapOutdated
from arcfleet_proto.probes import kind_of
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.trial_pb2 import CheckLoad

_MOST_RIGS = 1 << 16


@dataclass(frozen=True)
class Review:
    # In running order; empty when the rig is finished.
    next_round: tuple[str, ...]
    # Those of them that need no generation check this time.
    unchecked: frozenset[str]
    # At least so many, the next round included.
    trials_left: int
    # By trial id, after the output check. Those that a recap left out have not changed.
    outcomes: dict[str, str]
    # For a finished rig: the most rigs that may share the job's risk with its verdicts settled.
    settled_up_to: int = _MOST_RIGS
    # For each variant of the next round: its probes, by their index in the plan, in running order.
    probes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # For those whose output is also to be checked under load this time.
    check_loads: dict[str, list[CheckLoad]] = field(default_factory=dict)
    # For those that the strategy has made up. They replace the plan's variant and probes.
    orders: dict[str, TrialOrder] = field(default_factory=dict)
    # For the next review of the same rig.
    recap: Recap = NO_RECAP
    # For pooling with the other rigs of its kind, where the job stops at looks.
    evidence: RigEvidence | None = None


def review(
    plan: JobPlan,
    trials: Sequence[EndedTrial],
    *,
    seed: str,
    rigs: int,
    suspended: frozenset[str],
    of_reference: Sequence[EndedTrial] = (),
    quotas: Mapping[KindKey, Quota] | None = None,
    recap: Recap = NO_RECAP,
) -> Review:
    """`rigs` share the job's risk, where those of one kind count as one.

    With a recap, the trials are those of its samples and of all later rounds.
    """
    strategy = strategy_of(plan, recap.counts)
    theirs = strategy.judge(of_reference) if of_reference else {}
    by_variant = strategy.judge(trials, theirs)
    if not (recap.own.holds_for(by_variant) and recap.of_reference.holds_for(theirs)):
        raise RecapOutdated
    new_rounds = {trial.round for trial in trials if trial.round > recap.own.last_round}
    rounds_run = recap.rounds_run + len(new_rounds)
    if counts := strategy.count(by_variant, _last_closed_round(trials)):
        own = sample_of(plan, by_variant, counts.last_round)
        others = sample_of(plan, theirs, _last_closed_round(of_reference))
        recap = Recap(own, others, counts, rounds_run - bool(new_rounds))
    evidence = quota = None
    if design := strategy.design_of_looks(rigs):
        kind = kind_key(plan, by_variant)
        quota = quotas.get(kind) if quotas and kind else None
        evidence = RigEvidence(kind, first_pairs(design, by_variant), rigs, quota)
    if design and quota:
        left = Needs(plan, design, by_variant, suspended, quota).trials_left()
    else:
        left = strategy.trials_left(by_variant, rigs, suspended)
    outcomes = {trial.id: trial.result.outcome for trial in trials}
    outcomes |= {j.trial.id: j.outcome for series in by_variant.values() for j in series.trials}
    order = _order(list(left), seed, rounds_run)
    probes = once.probes_of_round(plan, left, by_variant)
    order = _controls_first(plan, order, probes)
    unchecked = frozenset(name for name in left if needs_no_check(plan, by_variant.get(name)))
    if left or quota or not design or design.is_wide:
        loads = loads_of_round(plan, left.keys() - unchecked, by_variant)
        orders = strategy.orders(left, by_variant, rigs)
        loads |= {name: timed_loads(plan) for name, each in orders.items() if each.under_load}
        total = sum(left.values())
        return Review(
            order,
            unchecked,
            total,
            outcomes,
            probes=probes,
            check_loads=loads,
            orders=orders,
            recap=recap,
            evidence=evidence,
        )

    def needs_more(rig_count: int) -> bool:
        return bool(strategy.trials_left(by_variant, rig_count, suspended))

    too_many = bisect_left(range(_MOST_RIGS), True, lo=rigs + 1, key=needs_more)
    return Review(order, unchecked, 0, outcomes, settled_up_to=too_many - 1, evidence=evidence)


def first_order(plan: JobPlan, opening: Review, seed: str) -> tuple[str, ...]:
    """Puts the round of a review of no trials in the order that `review` gives for this seed."""
    return _controls_first(plan, _order(list(opening.next_round), seed, 0), opening.probes)


def _last_closed_round(trials: Sequence[EndedTrial]) -> int:
    """The latest round may still change: it may be running, or have a trial presumed lost."""
    return max((trial.round for trial in trials), default=1) - 1


def _order(names: list[str], seed: str, rounds_run: int) -> tuple[str, ...]:
    """Every second round mirrors the one before it, which cancels a steady drift."""
    order = sorted(
        names, key=lambda name: hashlib.sha256(f"{seed}/{rounds_run // 2}/{name}".encode()).digest()
    )
    return tuple(reversed(order) if rounds_run % 2 else order)


def _controls_first(
    plan: JobPlan, order: tuple[str, ...], probes: dict[str, tuple[int, ...]]
) -> tuple[str, ...]:
    """Moves a control only in a round in which others need what it leaves."""
    wanted = {n for n, probe in enumerate(plan.probes) if kind_of(probe).against_control}
    first = {v.control for v in plan.variants if wanted.intersection(probes.get(v.name, ()))}
    return tuple(sorted(order, key=lambda name: name not in first))
