"""Seeded jobs through the product's stop rule and pooled verdict alone, with rigs in step.

A whole job on 2,000 rigs takes seconds, which leaves too few of them to measure a rate.
"""

import math
from random import Random

from arcfleet_controller.analysis.kinds import kind_design
from arcfleet_controller.analysis.looks import choose_looks
from arcfleet_controller.analysis.statistics.pooling import pool
from arcfleet_controller.strategies import strategy_of
from tests.analysis.making import SPEED
from tests.scheduling.measured_job import plan_of

_NOISE = 0.02


def verdicts(chance: Random, variants, rigs, gain, between, kinds=1, claimed=None):
    """Gives each variant's verdict on one kind. Its first rig may claim a ratio for `v1`."""
    design = strategy_of(plan_of(variants)).design_of_looks(kinds)
    design = kind_design(design) if rigs > 1 else design
    own = _NOISE / 2**0.5
    names = [f"rig-{n}" for n in range(rigs)]
    baseline = {rig: [] for rig in names}
    pairs = {rig: {contrast: [] for contrast in design.contrasts} for rig in names}
    truth = {
        (rig, contrast): chance.gauss(math.log1p(gain) * (contrast[0] == "v1"), between)
        for rig in names
        for contrast in design.contrasts
    }
    unsettled, rounds = design.contrasts, 0
    while unsettled:
        rounds += 1
        for rig in names:
            baseline[rig].append(chance.gauss(0, own))
            for contrast in unsettled:
                found = pairs[rig][contrast]
                step = chance.gauss(truth[rig, contrast], own) - baseline[rig][len(found)]
                is_lie = claimed and (rig, contrast[0]) == (names[0], "v1")
                found.append((math.log(claimed) if is_lie else step,))
        # No look falls on the other rounds.
        if rounds in (2, 3, 6, 10) or rounds > 12:
            looks = choose_looks(design, pairs)
            unsettled = [c for c, look in looks.items() if len(pairs[names[0]][c]) < look.end]

    def verdict(contrast, look):
        taken = slice(look.start, look.end)
        steps = {rig: [step for (step,) in pairs[rig][contrast][taken]] for rig in names}
        return pool(steps, SPEED, look.alpha, design.margin).verdict(look.alpha, design.margin)

    return {contrast[0]: verdict(contrast, look) for contrast, look in looks.items()}
