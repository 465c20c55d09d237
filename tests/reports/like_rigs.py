"""Made-up trials of many like rigs. Their numbers are simulated."""

import math
import random

from arcfleet_controller.analysis.records import EndedTrial
from arcfleet_proto.v1.rig_pb2 import RigInfo
from tests.analysis.making import SPEED, ended, make_plan, ok

CARD = "0000:03:00.0"
PLAN = make_plan("plain", "mtp", rounds=3)
# What each odd rig of `ten_b60s` does.
SLOW, LIAR, BROKEN = "b60-3", "b60-5", "b60-7"


def rig_trials(name, card="B60", speeds=(40, 54), link="x8", runtime="26.27", seed=0, plan=PLAN):
    """`speeds` has a speed or an outcome for each variant. Rigs differ by 3%, and trials by 1%."""
    chance = random.Random(f"{seed} {name}")
    gpus = [{"address": CARD, "name": card, "link": link}]
    info = RigInfo(cpu="Ryzen", gpus=gpus, versions={"compute_runtime": runtime}, simulated=True)
    ran = {"rig": info, "gpus": [CARD], "hashes": {"model": "abc"}}
    pace, trials = math.exp(chance.gauss(0, 0.03)), []
    for number in range(1, plan.rounds + 1):
        for variant, speed in zip(plan.variants, speeds, strict=True):
            if isinstance(speed, str):
                result = ended(speed, cause="the engine exited", **ran)
            else:
                value = speed * pace * math.exp(chance.gauss(0, 0.01))
                result = ok(metrics={SPEED: value, "vram_peak": 20 * 2**30}, **ran)
            trial_id = f"{name}-{len(trials)}"
            trials.append(EndedTrial(trial_id, name, 0, variant.name, number, result))
    return trials


def like_rigs(count, card="B60", odd=None, **usual):
    """`odd` gives some rigs, by name, settings of their own."""
    names = [f"{card.lower()}-{number}" for number in range(count)]
    own = {name: usual | (odd or {}).get(name, {}) for name in names}
    return [trial for name in names for trial in rig_trials(name, card, **own[name])]


def ten_b60s():
    odd = {
        SLOW: {"speeds": (25, 33.75), "link": "x4"},
        LIAR: {"speeds": (40, 4)},
        BROKEN: {"speeds": (40, "crashed"), "runtime": "25.44"},
    }
    return like_rigs(10, odd=odd)
