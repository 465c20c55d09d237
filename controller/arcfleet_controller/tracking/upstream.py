"""Judges a run's version on one kind of card, from pairs of trials with an earlier version."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from arcfleet_controller.analysis.statistics.estimates import ALPHA, Estimate, fisher, to_level
from arcfleet_controller.analysis.statistics.pooling import tolerated
from arcfleet_controller.tracking.history import (
    Cause,
    Effect,
    EffectState,
    Finding,
    History,
    KindRecord,
    Loss,
    News,
    Version,
)
from arcfleet_controller.tracking.rig_steps import changed_drivers
from arcfleet_controller.tracking.runs import (
    JobOrder,
    Purpose,
    Reading,
    RigReading,
    TrackRun,
    loss_of,
)
from arcfleet_proto.outcomes import FINDINGS, Outcome
from arcfleet_proto.states import Verdict

# A kind's further jobs take so many of the rigs that have just run.
MOST_RIGS = 5
# The fresh rounds that confirm a speed, a failure of every trial, and a failure of some.
SPEED_ROUNDS, FAILURE_ROUNDS, RARE_FAILURE_ROUNDS = 12, 3, 20
# The risk that fresh rounds confirm a difference which is not there.
CONFIRMING_ALPHA = 0.01
# In margins: the sum of small losses at which it is measured, and the loss that is then told.
_SUSPECT_SUM, _TOLD_SUM = 2.0, 1.5
# How far a trial got. One that got further than a failure shows that the failure is gone.
_STAGES: dict[str, int] = {
    Outcome.BUILD_FAILED: 0,
    Outcome.NOT_AS_ASKED: 2,
    Outcome.WRONG_OUTPUT: 2,
    Outcome.OK: 3,
}
_STARTED = 1
_KNOWN = EffectState.OPEN, EffectState.ACCEPTED


class NoAnswer(Exception):
    """A job gave too little to go by. The kind stays as it is, and the next run tries again."""


@dataclass
class KindCheck:
    history: History
    run: TrackRun
    kind: str
    # The kind's last version that worked, unless that is the run's own.
    base: Version | None
    # The job that ran the two, and the kind's rigs in it.
    reading: Reading
    rigs: dict[str, RigReading]
    # Each has one effect, and no number yet.
    findings: list[Finding] = field(default_factory=list)

    def judge(self) -> KindRecord:
        """Raises StillRunning or NoAnswer."""
        new = self.run.version
        record = self.history.kinds.get(self.kind) or KindRecord(
            self.base or new, self.base, self.base
        )
        # Where both versions fail, the fault is the rig's.
        usable = {
            name: rig
            for name, rig in self.rigs.items()
            if rig.of(new).works or (rig.of(new).fails and self._tells(rig, record))
        }
        if not usable:
            raise NoAnswer
        record = replace(record, in_doubt=False)
        if record.working == record.latest == new:
            return record
        if self._is_broken(usable):
            return replace(record, latest=new)
        sound = [name for name, rig in usable.items() if rig.of(new).works]
        if not sound:
            raise NoAnswer
        record = replace(record, losses=dict(record.losses), targets=dict(record.targets))
        for metric in self.run.metrics:
            self._judge_speed(record, metric, sound)
        return replace(record, latest=new, working=new, good=record.good if record.targets else new)

    def _tells(self, rig: RigReading, record: KindRecord) -> bool:
        return rig.of(self.base).works or record.working is None

    def _is_broken(self, rigs: dict[str, RigReading]) -> bool:
        """Finds the new failures and the mended ones. An accepted one counts if nothing works."""
        known = {
            effect.outcome: (finding, effect)
            for finding, effect in self.history.effects_on(self.kind, *_KNOWN)
            if finding.change == News.FAILING and finding.cause != Cause.RIG
        }
        works = any(rig.of(self.run.version).works for rig in rigs.values())
        broken = False
        for outcome in sorted(FINDINGS):
            showing = [name for name, rig in rigs.items() if self._shows(rig, outcome)]
            # One broken or dishonest rig among many does not speak for its kind.
            if len(showing) == 1 and tolerated(len(rigs)):
                showing = []
            if outcome in known:
                finding, effect = known[outcome]
                if showing or not self._mend_failure(finding, effect, rigs):
                    broken |= effect.state == EffectState.OPEN or not works
            elif showing:
                broken |= self._confirm_failure(outcome.value, showing[:MOST_RIGS])
        return broken

    def _shows(self, rig: RigReading, outcome: str) -> bool:
        new, old = rig.of(self.run.version), rig.of(self.base)
        return new.count(outcome) * max(old.trials, 1) > old.count(outcome) * new.trials

    def _confirm_failure(self, outcome: str, names: list[str]) -> bool:
        new = self.run.version
        is_steady = not any(self.rigs[name].of(new).count(Outcome.OK) for name in names)
        fresh = self._confirm(
            self.base, names, FAILURE_ROUNDS if is_steady else RARE_FAILURE_ROUNDS
        )
        ran = {name: fresh.rigs[name] for name in names if name in fresh.rigs}
        if not any(rig.of(new).trials for rig in ran.values()):
            raise NoAnswer
        showing = [name for name, rig in ran.items() if self._shows(rig, outcome)]
        if not showing:
            return False
        both = [each[name] for name in showing for each in (self.rigs, ran)]
        counts = [_counts(both, version, outcome) for version in (new, self.base)]
        always = is_steady and not any(ran[name].of(new).works for name in showing)
        if not always and self.base and fisher(*counts[0], *counts[1]) >= ALPHA:
            return False
        failed, trials = _counts((ran[name] for name in showing), new, outcome)
        detail = ran[showing[0]].of(new).causes.get(outcome, "")
        effect = Effect(
            self.kind, tuple(showing), outcome=outcome, failed=failed, trials=trials, detail=detail
        )
        finding = self._finding(News.FAILING, Cause.UPSTREAM, effect, self.base, fresh)
        # A search would bring a volunteer's machine down again and again.
        spared = outcome == Outcome.HOST_DOWN
        self.findings.append(finding if spared else self._bisect(finding, self.base, showing[0]))
        return True

    def _mend_failure(self, known: Finding, effect: Effect, rigs: dict[str, RigReading]) -> bool:
        new, outcome = self.run.version, effect.outcome
        own = [name for name in effect.rigs if name in rigs]
        names = own or list(rigs)[:MOST_RIGS]
        if not all(_is_past(rigs[name], new, outcome) for name in names):
            return False
        rounds = FAILURE_ROUNDS if effect.failed == effect.trials else RARE_FAILURE_ROUNDS
        fresh = self._confirm(self.base, names, rounds)
        if not all(n in fresh.rigs and _is_past(fresh.rigs[n], new, outcome) for n in names):
            return False
        trials = sum(fresh.rigs[name].of(new).trials for name in names)
        mended = replace(effect, rigs=tuple(names), failed=0, trials=trials, detail="")
        finding = self._mending(known, mended, known.after, fresh)
        if known.after == new:
            drivers = changed_drivers(self.history, names[0], rigs[names[0]].drivers)
            finding = replace(finding, cause=Cause.RIG, drivers=drivers)
        elif outcome != Outcome.HOST_DOWN:
            finding = self._bisect(finding, known.after, names[0])
        # Another rig of the kind may never have shown it.
        if not own and not finding.suspects:
            return False
        self.findings.append(finding)
        return True

    def _judge_speed(self, record: KindRecord, metric: str, sound: list[str]) -> None:
        new, names = self.run.version, sound[:MOST_RIGS]
        known = [
            (finding, effect)
            for finding, effect in self.history.effects_on(self.kind, EffectState.OPEN)
            if effect.metric == metric and finding.cause != Cause.RIG
        ]
        step = self._step(self.reading, metric)
        if self.base is None or step is None:
            ran = (self.rigs[name] for name in sound)
            # Both were measured, but their pairs were cut.
            if any(metric in rig.of(self.base).values.keys() & rig.of(new).values for rig in ran):
                raise NoAnswer
            record.losses[metric] = Loss(new)
            return
        if _loss(step) > self.run.margin:
            fresh = self._confirm(self.base, names, SPEED_ROUNDS)
            if (step := self._step(fresh, metric)) is None:
                raise NoAnswer
            if self._is_worse(step, self.run.margin):
                effect = self._effect(step, names)
                finding = self._finding(News.SLOWER, Cause.UPSTREAM, effect, self.base, fresh)
                self.findings.append(self._bisect(finding, self.base, self._typical(fresh, metric)))
                record.targets.setdefault(metric, self.base)
                record.losses[metric] = Loss(new)
                return
        if known and self._mend_speed(record, known, step, names):
            record.losses[metric] = Loss(new)
        else:
            self._add_loss(record, record.losses.get(metric, Loss(self.base)), step, names)

    def _add_loss(self, record: KindRecord, loss: Loss, step: Estimate, names: list[str]) -> None:
        """The sum of noisy steps wanders, so it only says when to run its two ends in pairs."""
        amount, metric = loss.amount + _loss(step), step.metric
        if amount > _SUSPECT_SUM * max(self.run.margin, 0.01):
            fresh = self._confirm(loss.since, names, SPEED_ROUNDS)
            whole = self._step(fresh, metric)
            if whole is None and not fresh.rigs:
                raise NoAnswer
            amount = _loss(whole) if whole else 0
            if whole and self._is_worse(whole, _TOLD_SUM * self.run.margin):
                effect = self._effect(whole, names)
                self.findings.append(
                    self._finding(News.SLOWER, Cause.GRADUAL, effect, loss.since, fresh)
                )
                record.targets.setdefault(metric, loss.since)
                amount = 0
        record.losses[metric] = Loss(loss.since, amount) if amount > 0 else Loss(self.run.version)

    def _mend_speed(
        self,
        record: KindRecord,
        known: list[tuple[Finding, Effect]],
        step: Estimate,
        names: list[str],
    ) -> bool:
        """The last good speed mends every slowdown. A gain of one's size mends that one."""
        metric, margin = step.metric, self.run.margin
        sizes = [loss_of(to_level(effect.size or 0, metric) or 0, metric) for _, effect in known]
        target, enough = record.targets[metric], min(margin, min(sizes) / 2)
        # A tag may be moved back to the very version.
        left: Estimate | None = Estimate(metric, 0, 0, 0, 1)
        mended, fresh = known, self.reading
        if target != self.run.version:
            order = JobOrder(Purpose.MEASURE, target, self.run.version, self._seats(names))
            mended, left = [], self._step(self.run.require(order), metric)
        if not mended and left and _loss(left) < enough:
            fresh = self._confirm(target, names, SPEED_ROUNDS)
            left = self._step(fresh, metric)
            mended = known if left and _loss(left) < enough else []
        if not mended and len(known) > 1 and -_loss(step) > min(sizes) / 2:
            fresh = self._confirm(self.base, names, SPEED_ROUNDS)
            gain = -_loss(again) if (again := self._step(fresh, metric)) else 0
            place = min(range(len(known)), key=lambda place: abs(sizes[place] - gain))
            if abs(sizes[place] - gain) < sizes[place] / 3:
                mended = [known[place]]
        if not mended or left is None:
            return False
        if len(mended) == len(known):
            del record.targets[metric]
        for finding, _ in mended:
            mending = self._mending(finding, self._effect(left, names), self.base, fresh)
            self.findings.append(self._bisect(mending, self.base, names[0]))
        return True

    def _confirm(self, before: Version | None, names: list[str], rounds: int) -> Reading:
        order = JobOrder(Purpose.CONFIRM, before, self.run.version, self._seats(names), rounds)
        return self.run.require(order)

    def _bisect(self, finding: Finding, since: Version | None, rig: str) -> Finding:
        order = self.history.versions.index
        if since is None or not self.run.can_bisect or order(since) > order(self.run.version):
            return finding
        watch = finding.effects[0].outcome or finding.effects[0].metric
        search = self.run.require(
            JobOrder(Purpose.BISECT, since, self.run.version, self._seats([rig]), watch=watch)
        )
        suspects = search.suspects if search.is_fix == (finding.change == News.MENDED) else ()
        return replace(finding, suspects=suspects, bisections=(search.job,) if search.job else ())

    def _seats(self, names: list[str]) -> tuple[tuple[str, int], ...]:
        return tuple((name, self.rigs[name].selector) for name in names)

    def _step(self, reading: Reading, metric: str) -> Estimate | None:
        return reading.steps.get(self.kind, {}).get(metric)

    def _is_worse(self, step: Estimate, least: float) -> bool:
        verdict = step.verdict(CONFIRMING_ALPHA, self.run.margin)
        return verdict == Verdict.WORSE and _loss(step) > least

    def _typical(self, reading: Reading, metric: str) -> str:
        """Names the rig whose loss is the median, so that no odd rig is asked for the commit."""
        losses = {}
        for name in self.rigs.keys() & reading.rigs.keys():
            old, new = (
                to_level(reading.rigs[name].of(version).values.get(metric, 0), metric)
                for version in (self.base, self.run.version)
            )
            losses[name] = 0 if old is None or new is None else loss_of(new - old, metric)
        return sorted(losses, key=lambda name: (losses[name], name))[len(losses) // 2]

    def _effect(self, step: Estimate, names: list[str]) -> Effect:
        change = step.change(ALPHA)
        return Effect(self.kind, tuple(names), step.metric, change.value, change.low, change.high)

    def _mending(
        self, known: Finding, effect: Effect, before: Version | None, fresh: Reading
    ) -> Finding:
        closed = replace(effect, state=EffectState.CLOSED)
        finding = self._finding(News.MENDED, Cause.UPSTREAM, closed, before, fresh)
        return replace(finding, mends=(known.number,))

    def _finding(
        self, change: News, cause: Cause, effect: Effect, before: Version | None, fresh: Reading
    ) -> Finding:
        run, simulated = self.run, any(rig.simulated for rig in self.rigs.values())
        finding = Finding(0, run.number, run.time, change, cause, (effect,), before, run.version)
        return replace(finding, jobs=(fresh.job,), simulated=simulated)


def _loss(step: Estimate) -> float:
    return loss_of(step.mean, step.metric)


def _counts(rigs: Iterable[RigReading], version: Version | None, outcome: str) -> tuple[int, int]:
    tallies = [rig.of(version) for rig in rigs]
    return sum(tally.count(outcome) for tally in tallies), sum(tally.trials for tally in tallies)


def _is_past(rig: RigReading, version: Version, outcome: str) -> bool:
    tally = rig.of(version)
    reached = max((_STAGES.get(seen, _STARTED) for seen in tally.outcomes), default=-1)
    return not tally.count(outcome) and reached > _STAGES.get(outcome, _STARTED)
