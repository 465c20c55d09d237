"""Finds the rigs on which one and the same version has changed since their last run.

No pairs can be run across a change of driver, so a step must stand out from how much the rig
varies between runs. Each run repeats a version of the one before, which leaves upstream out.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from statistics import fmean

from arcfleet_controller.analysis.statistics.estimates import from_level, to_level
from arcfleet_controller.tracking.history import (
    Cause,
    Effect,
    EffectState,
    Finding,
    History,
    News,
    Point,
    Version,
)
from arcfleet_controller.tracking.runs import JobOrder, Purpose, RigReading, TrackRun, loss_of
from arcfleet_proto.outcomes import Outcome

# A rig's variation is learnt from so many runs. It starts from two steps of this size.
RUNS_REMEMBERED = 20
_ASSUMED_STEPS = (0.03 * math.sqrt(2),) * 2
# In standard deviations. A step with no recorded cause is sought in every run, and needs more.
WITH_CAUSE, WITHOUT_CAUSE = 3.0, 6.0
# So many runs on each side of a new driver are also averaged, which leaves this much noise.
_WINDOW, _WINDOW_NOISE = 3, 0.75
# The share of a step that fresh rounds must show again, and that a recovery must win back.
_MOST_OF_IT = 2 / 3
_ROUNDS = 3
_MOST_RIGS = 20

_Drivers = dict[str, tuple[str, str]]


@dataclass(frozen=True)
class _Link:
    """It holds how one version's metric changed on a rig, between two of the rig's runs."""

    before: Point
    after: Point

    @property
    def loss(self) -> float:
        return _loss_between(self.before, self.after.value or 0)

    @property
    def drivers(self) -> _Drivers:
        return _differences(self.before.drivers, self.after.drivers)


@dataclass(frozen=True)
class _Suspicion:
    """`point` is of this run. `loss` is None where the rig has begun or ceased to fail."""

    change: News
    point: Point
    drivers: _Drivers
    loss: float | None = None
    mends: tuple[Finding, Effect] | None = None


def changed_drivers(history: History, rig: str, drivers: dict[str, str]) -> _Drivers:
    own = (point for point in history.points if point.rig == rig)
    last = max(own, key=lambda point: point.run, default=None)
    return _differences(last.drivers, drivers) if last else {}


def rig_findings(
    history: History, run: TrackRun, rigs: dict[str, RigReading], points: Sequence[Point]
) -> list[Finding]:
    """`points` are what the rigs, all of one kind, gave in this run. Raises StillRunning."""
    by_rig: dict[str, list[Point]] = defaultdict(list)
    for point in (*history.points, *points):
        if point.rig in rigs and point.kind == points[0].kind:
            by_rig[point.rig].append(point)
    suspicions = [each for own in by_rig.values() for each in _suspect(history, run, own)]
    versions = {version.id: version for version in (*history.versions, run.version)}
    findings = []
    for version in dict.fromkeys(versions[each.point.version] for each in suspicions):
        own = [each for each in suspicions if each.point.version == version.id]
        names = list(dict.fromkeys(each.point.rig for each in own))[:_MOST_RIGS]
        seats = tuple((name, rigs[name].selector) for name in names)
        fresh = run.require(JobOrder(Purpose.CONFIRM, None, version, seats, _ROUNDS))
        for each in own:
            rig = fresh.rigs.get(each.point.rig)
            if rig and (effect := _confirmed(each, rig, version)):
                findings.append(_finding(run, each, effect, version, fresh.job))
    return findings


def _suspect(history: History, run: TrackRun, points: list[Point]) -> Iterator[_Suspicion]:
    now = [point for point in points if point.run == run.number]
    if not now:
        return
    known = [
        (finding, effect)
        for finding, effect in history.effects_on(now[0].kind, *EffectState)
        if finding.cause == Cause.RIG and now[0].rig in effect.rigs
    ]
    yield from _suspect_failure(points, now, known)
    for metric in run.metrics:
        links = _links(p for p in points if p.metric == metric and p.value is not None)
        if links and links[-1].after.run == run.number:
            own = [(finding, effect) for finding, effect in known if effect.metric == metric]
            if suspicion := _suspect_step(links, own, run.margin):
                yield suspicion


def _suspect_failure(
    points: list[Point], now: list[Point], known: list[tuple[Finding, Effect]]
) -> Iterator[_Suspicion]:
    earlier = sorted((p for p in points if p.run < now[0].run), key=lambda point: point.run)
    working = [point for point in now if point.outcome == Outcome.OK]
    failures = [each for each in known if each[1].outcome and each[1].state != EffectState.CLOSED]
    if failures and working and earlier:
        drivers = _differences(earlier[-1].drivers, working[-1].drivers)
        yield _Suspicion(News.MENDED, working[-1], drivers, mends=failures[0])
    elif not failures and not working:
        worked = {point.version: point for point in earlier if point.outcome == Outcome.OK}
        if point := next((point for point in now if point.version in worked), None):
            drivers = _differences(worked[point.version].drivers, point.drivers)
            yield _Suspicion(News.FAILING, point, drivers)


def _links(points: Iterable[Point]) -> list[_Link]:
    """Gives the latest unbroken chain of them."""
    runs: dict[int, dict[str, Point]] = defaultdict(dict)
    for point in points:
        runs[point.run][point.version] = point
    links: list[_Link] = []
    for old, new in pairwise(runs[number] for number in sorted(runs)[-RUNS_REMEMBERED - 1 :]):
        shared = next((version for version in new if version in old), None)
        links = [*links, _Link(old[shared], new[shared])] if shared else []
    return links


def _suspect_step(
    links: list[_Link], known: list[tuple[Finding, Effect]], margin: float
) -> _Suspicion | None:
    last, told = links[-1], {finding.run for finding, _ in known}
    quiet = [link.loss for link in links[:-1] if not link.drivers and link.after.run not in told]
    noise = math.sqrt(fmean(step**2 for step in (*quiet, *_ASSUMED_STEPS)))
    loss, drivers = last.loss, last.drivers
    stands_out = abs(loss) > WITH_CAUSE * noise
    recent = links[-2 * _WINDOW + 1 :]
    changes = [place for place, link in enumerate(recent) if link.drivers]
    if changes == [_WINDOW - 1] and len(recent) == 2 * _WINDOW - 1:
        levels = list(accumulate((link.loss for link in recent), initial=0.0))
        mean_loss = fmean(levels[_WINDOW:]) - fmean(levels[:_WINDOW])
        is_new = told.isdisjoint(link.after.run for link in recent)
        if is_new and abs(mean_loss) > WITH_CAUSE * _WINDOW_NOISE * noise:
            loss, drivers, stands_out = mean_loss, recent[_WINDOW - 1].drivers, True
    for finding, effect in known:
        size = loss_of(to_level(effect.size or 0, effect.metric) or 0, effect.metric)
        is_won_back = -loss > _MOST_OF_IT * size and (stands_out or drivers)
        if effect.state == EffectState.OPEN and is_won_back:
            return _Suspicion(News.MENDED, last.after, drivers, loss, (finding, effect))
    if abs(loss) > margin and (stands_out if drivers else loss > WITHOUT_CAUSE * noise):
        return _Suspicion(News.SLOWER if loss > 0 else News.FASTER, last.after, drivers, loss)
    return None


def _confirmed(suspicion: _Suspicion, rig: RigReading, version: Version) -> Effect | None:
    point, tally = suspicion.point, rig.of(version)
    is_bad = suspicion.change in (News.SLOWER, News.FAILING)
    effect = Effect(
        point.kind, (point.rig,), state=EffectState.OPEN if is_bad else EffectState.CLOSED
    )
    if suspicion.loss is not None:
        if point.metric not in tally.values:
            return None
        loss = suspicion.loss + _loss_between(point, tally.values[point.metric])
        size = from_level(loss_of(loss, point.metric), point.metric)
        is_there = loss / suspicion.loss > _MOST_OF_IT
        return replace(effect, metric=point.metric, size=size) if is_there else None
    if not (tally.works if suspicion.mends else tally.fails):
        return None
    outcome = suspicion.mends[1].outcome if suspicion.mends else tally.outcome
    failed, detail = tally.count(outcome), tally.causes.get(outcome, "")
    return replace(effect, outcome=outcome, failed=failed, trials=tally.trials, detail=detail)


def _finding(
    run: TrackRun, suspicion: _Suspicion, effect: Effect, version: Version, job: str
) -> Finding:
    return Finding(
        0,
        run.number,
        run.time,
        suspicion.change,
        Cause.RIG,
        (effect,),
        before=version,
        after=version,
        drivers=suspicion.drivers,
        jobs=(job,),
        mends=(suspicion.mends[0].number,) if suspicion.mends else (),
        simulated=suspicion.point.simulated,
    )


def _loss_between(point: Point, value: float) -> float:
    old, new = to_level(point.value or 0, point.metric), to_level(value, point.metric)
    return 0.0 if old is None or new is None else loss_of(new - old, point.metric)


def _differences(old: dict[str, str], new: dict[str, str]) -> _Drivers:
    if old == new:
        return {}
    pairs = {name: (old.get(name, ""), new.get(name, "")) for name in sorted({*old, *new})}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
