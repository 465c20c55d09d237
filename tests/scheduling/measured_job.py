"""One job on made-up speeds, through the pure Scheduler, its reviews and its conclusions."""

import heapq
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from random import Random

from arcfleet_controller.analysis.records import EndedTrial
from arcfleet_controller.scheduler.core.messages import HeldTrials
from arcfleet_controller.scheduler.core.scheduler import Scheduler
from arcfleet_controller.scheduler.core.state import ScheduledJob
from arcfleet_controller.spec.plan import read_plan
from arcfleet_controller.strategies import strategy_of
from arcfleet_controller.strategies.base import Conclusions
from arcfleet_controller.strategies.rounds import review
from arcfleet_proto.v1.agent_pb2 import State
from arcfleet_proto.v1.trial_pb2 import TrialResult
from tests.analysis.making import SPEED
from tests.support.made_up import job_text, rig_info


class _NoLedger:
    def __getattr__(self, name):
        return lambda *args, **more: None


@dataclass(frozen=True)
class Ran:
    conclusions: Conclusions
    trials: int
    # For each rig.
    rounds: list[int]

    def of(self, variant):
        """Gives each kind's comparison of the variant."""
        return [c for c in self.conclusions.kind_comparisons if c.variant == variant]

    @property
    def shows_difference(self):
        """Any verdict of better or worse counts, of a kind or of a rig, however small."""
        found = [*self.conclusions.kind_comparisons, *self.conclusions.comparisons]
        return any(c.verdict in ("better", "worse") for c in found)


@cache
def plan_of(variants, rounds="auto"):
    """`v0` is the baseline."""
    names = [f"v{n}" for n in range(variants)]
    plan = read_plan(job_text("rigs: [{count: all}]", variants=names, rounds=rounds), "job.yaml")
    plan.deciding[:] = [SPEED]
    return plan


def like_rigs(count):
    return {f"rig-{n}": rig_info(f"rig-{n}", "B60") for n in range(count)}


def unlike_rigs(count):
    return {f"rig-{n}": rig_info(f"rig-{n}", *["B60"] * (n + 1)) for n in range(count)}


def speeds(chance: Random, gain, noise=0.02, between=0.0):
    """`v1` gains so much. The noise is a paired ratio's; `between` is that of rigs' true ratios."""

    @cache
    def level(rig, variant):
        own = 0 if variant == "v0" else chance.gauss(0, between)
        return own + (math.log1p(gain) if variant == "v1" else 0)

    def play(rig, variant):
        speed = 100 * math.exp(level(rig, variant) + chance.gauss(0, noise / 2**0.5))
        return TrialResult(outcome="ok", metrics={SPEED: speed})

    return play


def run_measured(plan, rigs, play, chance: Random) -> Ran:
    """Each rig has its own pace, up to twice another's. `play(rig, variant)` gives a result."""
    scheduler, trials = Scheduler(_NoLedger(), lease=60), defaultdict(list)
    pace = {name: chance.uniform(1, 2) for name in rigs}
    for name, info in rigs.items():
        scheduler.receive_description(name, info)
        scheduler.receive_state(name, State(ticket=1))
    job = ScheduledJob("1", plan, "ann", scheduler.pools)
    scheduler.add_job(job)
    ends = []
    while True:
        while scheduler.to_review:
            seat = min(scheduler.to_review, key=lambda seat: seat.number)
            scheduler.prioritise_review(seat)
            seat = scheduler.take_seat_to_review()
            terms = {"rigs": job.rig_count, "suspended": job.left_out(seat.rig)}
            quotas, seed = job.progress.quotas, job.seed(seat.rig)
            found = review(plan, trials[seat.rig], seed=seed, quotas=quotas, **terms)
            scheduler.apply_review(seat, found)
        if not job.open:
            break
        scheduler.dispatch()
        for held in (each for each in scheduler.outbox if isinstance(each, HeldTrials)):
            heapq.heappush(ends, (scheduler.now + pace[held.rig] * len(held.variants), held.rig))
        scheduler.outbox.clear()
        scheduler.now, name = heapq.heappop(ends)
        round, info = scheduler.rigs[name].round, rigs[name]
        for trial_id, variant in list(round.pending.items()):
            result = play(name, variant)
            result.trial_id = trial_id
            result.rig.CopyFrom(info)
            result.gpus.extend(card.address for card in info.gpus)
            trials[name].append(EndedTrial(trial_id, name, 0, variant, round.number, result))
            scheduler.accept_result(round, result)
        scheduler.receive_state(name, State(ticket=1))
    strategy = strategy_of(plan)
    judged = {name: strategy.judge(trials[name]) for name in rigs}
    conclusions = strategy.conclude(judged, len(job.seats), done=True)
    return Ran(conclusions, sum(map(len, trials.values())), [job.rounds[name] for name in rigs])
