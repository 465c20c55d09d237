"""A simulated upstream and rigs. A track's jobs get the product's own rounds and verdicts."""

import math
import random
from dataclasses import dataclass, field

from arcfleet_controller.analysis.records import JobRecord
from arcfleet_controller.tracking.decide import decide
from arcfleet_controller.tracking.files import version_of
from arcfleet_controller.tracking.history import History
from arcfleet_controller.tracking.readings import read_job
from arcfleet_controller.tracking.runs import OrderedJob, Purpose, TrackRun
from arcfleet_proto.v1.plan_pb2 import Bisect, Variant
from arcfleet_proto.v1.rig_pb2 import Card, RigInfo
from arcfleet_proto.v1.trial_pb2 import Engine
from tests.analysis.making import SPEED, ended, make_plan, ok, run_rig

KINDS = ("A770", "B60", "B70")
_DAY = 86400.0
_ADDRESS = "0000:03:00.0"


def commit_id(number):
    return f"{number:012d}".ljust(40, "a")


def number_of(version):
    return int(version.id[:12])


def _engine(number):
    return Engine(type="llama.cpp", git="org/engine", commit=commit_id(number))


@dataclass
class Planted:
    """It multiplies the speed, or ends a share of the trials, from one commit until another."""

    start: int
    kinds: tuple
    effect: float | str
    end: float = math.inf
    share: float = 1.0


@dataclass
class SimulatedRig:
    kind: str
    versions: dict = field(default_factory=lambda: {"kernel": "6.17"})
    speed: float = 100.0
    failure: str = ""
    away: bool = False


class World:
    """`noise` is the deviation of one trial, and `drift` that of a rig's level in one night."""

    def __init__(self, seed=0, kinds=KINDS, noise=0.005, drift=0.0, rigs_of_each=1):
        self.chance, self.noise, self.drift = random.Random(seed), noise, drift
        self.rigs = {
            f"{kind.lower()}-{n}": SimulatedRig(kind) for kind in kinds for n in range(rigs_of_each)
        }
        self.head, self.planted, self.can_bisect = 0, [], True
        self.history, self.orders, self.nights, self.trials = History(), [], 0, 0
        self._levels = {}

    def plant(self, after, kinds, effect, share=1.0):
        """Plants it so many commits ahead."""
        self.planted.append(Planted(self.head + after, tuple(kinds), effect, share=share))
        return self.planted[-1]

    def night(self, commits=8, jobs_end=lambda order: True):
        """Returns the run's new findings. A job for which `jobs_end` is false is cancelled."""
        self.head += commits
        self.nights += 1
        self._levels = {name: self.chance.gauss(0, self.drift) for name in self.rigs}
        version = version_of(_engine(self.head))
        run = TrackRun(self.nights, self.nights * _DAY, version, (SPEED,), 0.02, self.can_bisect)
        known = len(self.history.findings)
        while (history := decide(self.history, run)) is None:
            place = next(n for n, job in enumerate(run.jobs) if job.reading is None)
            order = run.jobs[place].order
            run.jobs[place] = OrderedJob(order, self._run(order, jobs_end(order)))
        self.history, self.orders = history, [job.order for job in run.jobs]
        return list(history.findings[known:])

    def safety(self):
        return {standing.kind: standing.safety for standing in self.history.standings()}

    def _run(self, order, ends):
        plan = _plan(order)
        names = [n for n in dict(order.rigs) or self.rigs if ends and not self.rigs[n].away]
        trials = []
        for name in names:
            trials += run_rig(
                plan, lambda v, _, name=name: self._trial(name, int(v)), name, len(names)
            )
        self.trials += len(trials)
        job = JobRecord(str(self.trials), "track", "done", rigs=len(names))
        return read_job(job, plan, trials, order, [""], lambda judged: judged.trial.result.cause)

    def _trial(self, name, commit):
        rig = self.rigs[name]
        info = RigInfo(gpus=[Card(address=_ADDRESS, name=rig.kind)], versions=rig.versions)
        info.simulated = True
        speed = rig.speed * math.exp(self._levels[name] + self.chance.gauss(0, self.noise))
        failure = rig.failure
        for each in self.planted:
            if each.start <= commit < each.end and {rig.kind, name} & {*each.kinds}:
                if not isinstance(each.effect, str):
                    speed *= each.effect
                elif self.chance.random() < each.share:
                    failure = each.effect
        place = {"rig": info, "gpus": [_ADDRESS]}
        return (
            ended(failure, cause=f"simulated {failure}", **place) if failure else ok(speed, **place)
        )


def _plan(order):
    numbers = [number_of(version) for version in (order.before, order.after) if version]
    searches = order.purpose == Purpose.BISECT
    numbers = range(numbers[0], numbers[-1] + 1) if searches else numbers
    names = [version_of(_engine(number)).name for number in numbers]
    variants = [
        Variant(
            name=name,
            timed=True,
            configs=[{"engine": _engine(number)}],
            control=names[0],
            baselines=[] if searches or name == names[0] else names[:1],
            subject=f"change {number}",
        )
        for number, name in zip(numbers, names, strict=True)
    ]
    bisect = Bisect(old=names[0], new=names[-1], watch=order.watch) if searches else None
    return make_plan(*names, variants=variants, rounds=order.rounds, bisect=bisect)
