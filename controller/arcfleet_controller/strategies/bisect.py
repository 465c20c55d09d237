"""Finds the commit or release that broke or fixed something, on each rig by itself."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from statistics import fmean
from typing import TYPE_CHECKING

from arcfleet_controller.analysis.output_check.output import (
    JudgedTrial,
    SeriesByRig,
    SeriesByVariant,
)
from arcfleet_controller.analysis.pairs import pair_up, steps
from arcfleet_controller.analysis.statistics import change_point
from arcfleet_controller.analysis.statistics.change_point import Bisection, DeadEnd, SearchState
from arcfleet_controller.analysis.statistics.estimates import ALPHA, estimate
from arcfleet_controller.spec import addresses
from arcfleet_controller.strategies.base import Conclusions, Strategy, VersionLookup, can_run
from arcfleet_proto.engines import DEFAULT_ENGINE
from arcfleet_proto.metrics import describe
from arcfleet_proto.outcomes import COUNTED, Outcome
from arcfleet_proto.states import Verdict
from arcfleet_proto.v1.plan_pb2 import JobPlan, Variant

if TYPE_CHECKING:
    from arcfleet_proto.documents import Lines

_WATCHED_OUTCOMES = sorted(map(str, COUNTED))
_NAME_LENGTH = 12
MOST_TRIALS = 250
_SURE = 0.99
# Trials of each end. Sixteen miss a one-in-four fault once in a hundred.
_END_LOOKS = (3, 6, 10, 16)
_MOST_END_TRIALS = 30
# Rounds of the culprit beside its parent, for a metric.
_CONFIRMING = (3, 10)
# Trials that say nothing of what is watched, after which a commit is stepped over.
_BLIND_TRIALS = 3
_RAN = (Outcome.OK, Outcome.WRONG_OUTPUT, Outcome.NOT_AS_ASKED)


class BisectStrategy(Strategy):
    runs_every_variant = False
    most_in_a_round = 4

    @staticmethod
    def applies_to(plan: JobPlan) -> bool:
        return plan.HasField("bisect")

    def complete_plan(self, metrics: list[str], lines: "Lines") -> None:
        # Here, so that reviews and reports do without pydantic.
        from arcfleet_controller.spec.variants import find

        variants, bisect = self.plan.variants, self.plan.bisect
        if len(variants) > 1 or not variants[0].timed:
            cause = "its commits are the variants, so the job can have no other variants or sweeps"
            raise lines.error(("bisect",), cause)
        engines = [config.engine for config in variants[0].configs]
        if len({engine.git for engine in engines}) > 1 or any(e.local or e.image for e in engines):
            sources = "from one `git` repository, or from releases"
            cause = f"it needs {DEFAULT_ENGINE} {sources}, on every rig"
            raise lines.error(("bisect",), cause)
        for key in ("old", "new") if engines[0].release else ():
            try:
                setattr(bisect, key, addresses.release(getattr(bisect, key)))
            except ValueError as error:
                cause = f"{error}; for commits, set `engine.git`"
                raise lines.error(("bisect", key), cause) from None
        if bisect.old == bisect.new or (engines[0].release and bisect.old == addresses.LATEST):
            raise lines.error(("bisect", "old"), "it must be earlier than `new`")
        choices = _WATCHED_OUTCOMES + metrics
        bisect.watch = find(bisect.watch, choices, "outcome or metric", ("bisect", "watch"), lines)
        if bisect.watch not in _WATCHED_OUTCOMES:
            self.plan.deciding[:] = [bisect.watch]

    def expand(self, versions: VersionLookup) -> Iterator[Variant]:
        template, bisect = self.plan.variants[0], self.plan.bisect
        for version in versions(template.configs[0].engine, bisect.old, bisect.new):
            step = Variant()
            step.CopyFrom(template)
            step.name = step.control = version[:_NAME_LENGTH]
            for config in step.configs:
                setattr(config.engine, "ref" if config.engine.git else "release", version)
            yield step

    def controls(self, by_variant: SeriesByVariant) -> dict[str, str]:
        """Either end may be broken, so the sounder is the control. In doubt, that is the old."""

        def trust(name: str) -> tuple[bool, int, int]:
            sound = by_variant[name].sound if name in by_variant else []
            if not sound or not (inspection := sound[0].inspection):
                return False, 0, 0
            return True, len(inspection.right), -len(inspection.looping & inspection.checks.keys())

        ends = self.plan.variants[0].name, self.plan.variants[-1].name
        return dict.fromkeys(by_variant, max(ends, key=trust))

    def trials_left(
        self, by_variant: SeriesByVariant, rig_count: int, suspended: frozenset[str]
    ) -> dict[str, int]:
        search = _Search(self.plan, by_variant, suspended)
        return {search.names[commit]: 1 for commit in search.progress().run}

    def conclude(self, rigs: SeriesByRig, rig_count: int, done: bool) -> Conclusions:
        found = [
            _Search(self.plan, by_variant).conclude(name, done) for name, by_variant in rigs.items()
        ]
        return Conclusions(bisections=found)


@dataclass(frozen=True)
class _Progress:
    """Commits are given by their place in the plan."""

    state: SearchState
    run: tuple[int, ...] = ()
    change: str = ""
    suspects: range = range(0)
    confidence: float = 0.0
    dead_end: DeadEnd | None = None

    def stopped(self, dead_end: DeadEnd) -> "_Progress":
        state = SearchState.AMBIGUOUS if self.suspects else SearchState.NOT_REPRODUCIBLE
        return replace(self, state=state, run=(), dead_end=dead_end)


class _Search:
    """The search of one rig is worked out afresh from its trials."""

    def __init__(
        self, plan: JobPlan, by_variant: SeriesByVariant, suspended: frozenset[str] = frozenset()
    ) -> None:
        self.names = [variant.name for variant in plan.variants]
        self.watch = plan.bisect.watch
        self.is_metric = describe(self.watch) is not None
        self.seen: dict[int, list[float]] = {}
        self._margin = plan.margin
        self._by_variant = by_variant
        self._last = len(self.names) - 1
        self._closed = {i for i, name in enumerate(self.names) if name in suspended}
        for index, name in enumerate(self.names):
            if series := by_variant.get(name):
                values = [v for v in map(self._observe, series.counted) if v is not None]
                if values:
                    self.seen[index] = values
                blind = len(series.counted) - len(values) >= _BLIND_TRIALS * (len(values) + 1)
                if blind or not can_run(series):
                    self._closed.add(index)

    @property
    def stepped_over(self) -> list[int]:
        return sorted(self._closed - self.seen.keys())

    def conclude(self, rig_name: str, done: bool) -> Bisection:
        progress = self.progress()
        if progress.state == SearchState.SEARCHING and done:
            progress = progress.stopped(DeadEnd.JOB_ENDED)
        return Bisection(
            rig_name,
            self.watch,
            progress.state,
            progress.change,
            suspects=[self.names[commit] for commit in progress.suspects],
            parent=self.names[progress.suspects[0] - 1] if progress.suspects else "",
            confidence=min(progress.confidence, 1.0),
            dead_end=progress.dead_end,
            seen={self.names[commit]: values for commit, values in self.seen.items()},
            stepped_over=[self.names[commit] for commit in self.stepped_over],
        )

    def progress(self) -> _Progress:
        ends = (0, self._last)
        if self._last < 1:
            return _Progress(SearchState.NOT_REPRODUCIBLE, dead_end=DeadEnd.SAME_COMMIT)
        if not set(ends).isdisjoint(self.stepped_over):
            return _Progress(SearchState.NOT_REPRODUCIBLE, dead_end=DeadEnd.UNTESTABLE_END)
        if wanted := self._wanting(ends, _END_LOOKS[0] if self.is_metric else 2):
            return _Progress(SearchState.SEARCHING, wanted)
        progress = self._by_metric() if self.is_metric else self._by_outcome()
        spent = sum(len(series.counted) for series in self._by_variant.values()) >= MOST_TRIALS
        return progress.stopped(DeadEnd.OUT_OF_TRIALS) if progress.run and spent else progress

    def _observe(self, judged: JudgedTrial) -> float | None:
        """Gives None where the trial ended before it could show what is watched."""
        if self.is_metric:
            return judged.level(self.watch) if judged.outcome == Outcome.OK else None
        if self.watch == Outcome.OK:
            built = judged.outcome != Outcome.BUILD_FAILED
            return float(judged.outcome != Outcome.OK) if built else None
        if judged.outcome == self.watch:
            return 1.0
        telling = (Outcome.OK,) if self.watch == Outcome.WRONG_OUTPUT else _RAN
        return 0.0 if judged.outcome in telling or self.watch == Outcome.BUILD_FAILED else None

    def _tried(self, commit: int) -> int:
        return len(self.seen.get(commit, ()))

    def _wanting(self, commits: Sequence[int], trials: int) -> tuple[int, ...]:
        return tuple(c for c in commits if c not in self._closed and self._tried(c) < trials)

    def _by_outcome(self) -> _Progress:
        chances = change_point.of_outcomes(len(self.names), self.seen)
        old, new = self.seen[0], self.seen[self._last]
        if chances[0] > 0.1:
            most = _MOST_END_TRIALS if any(old + new) else _END_LOOKS[-1]
            wanted = self._wanting((0, self._last), most)
            if wanted and (chances[0] < _SURE or not any(old + new)):
                return _Progress(SearchState.SEARCHING, wanted)
            why = DeadEnd.BOTH_BROKEN if any(old) and any(new) else DeadEnd.ENDS_ALIKE
            return _Progress(SearchState.NOT_REPRODUCIBLE, dead_end=why)
        progress = self._narrow(chances)
        before, after = self.sides(progress.suspects)
        progress = replace(progress, change="break" if fmean(after) > fmean(before) else "fix")
        return progress if progress.run else self._confirm_outcome(progress)

    def _confirm_outcome(self, progress: _Progress) -> _Progress:
        """Each side runs twice, and the fault must be seen on the broken side itself."""
        parent, culprit = progress.suspects[0] - 1, progress.suspects[-1]
        broken = culprit if progress.change == "break" else parent
        wanted = self._wanting((parent, culprit), 2)
        if not wanted and not any(self.seen.get(broken, ())):
            wanted = self._wanting((broken,), MOST_TRIALS)
        return replace(progress, run=wanted) if wanted else _concluded(progress)

    def _by_metric(self) -> _Progress:
        old, new = self.seen[0], self.seen[self._last]
        alpha = ALPHA / len(_END_LOOKS)
        for look in _END_LOOKS:
            if wanted := self._wanting((0, self._last), look):
                return _Progress(SearchState.SEARCHING, wanted)
            if min(len(old), len(new)) < 2:
                break
            step = estimate(new[:look], self.watch).minus(estimate(old[:look], self.watch))
            verdict = step.verdict(alpha, self._margin)
            if step.is_within(alpha, self._margin):
                break
            if verdict != Verdict.INCONCLUSIVE:
                progress = self._narrow(change_point.of_levels(len(self.names), self.seen))
                progress = replace(progress, change="fix" if verdict == Verdict.BETTER else "break")
                return progress if progress.run else self._confirm_metric(progress)
        return _Progress(SearchState.NOT_REPRODUCIBLE, dead_end=DeadEnd.ENDS_WITHIN_NOISE)

    def _confirm_metric(self, progress: _Progress) -> _Progress:
        """The two run side by side, so that a rig that has drifted cannot fake the step."""
        both = (progress.suspects[0] - 1, progress.suspects[-1])
        parent, culprit = (self._by_variant.get(self.names[commit]) for commit in both)
        found = steps(pair_up(culprit, parent).pairs, self.watch) if culprit else []
        before, after = self.sides(progress.suspects)
        whole = fmean(after) - fmean(before)
        if len(found) >= _CONFIRMING[0] and fmean(found) * whole > whole**2 / 2:
            return _concluded(progress)
        if len(found) < _CONFIRMING[1] and self._closed.isdisjoint(both):
            return replace(progress, run=both)
        return progress.stopped(DeadEnd.SMALL_STEP)

    def sides(self, suspects: range) -> tuple[list[float], list[float]]:
        """Gives all that was observed before the suspects, and from the last of them on."""
        return (
            [v for commit, values in self.seen.items() if commit < suspects[-1] for v in values],
            [v for commit, values in self.seen.items() if commit >= suspects[-1] for v in values],
        )

    def _narrow(self, chances: list[float]) -> _Progress:
        """Runs the commit that splits the belief most evenly, until one place holds nearly all."""
        changed = list(accumulate([0.0, *chances[1:]]))
        hidden = self.stepped_over
        known = sorted(set(range(self._last + 1)).difference(hidden))
        low, high = max(pairwise(known), key=lambda gap: changed[gap[1]] - changed[gap[0]])
        progress = _Progress(
            SearchState.SEARCHING,
            suspects=range(low + 1, high + 1),
            confidence=changed[high] - changed[low],
        )
        if progress.confidence >= _SURE:
            return progress

        def worth(commit: int) -> float:
            doubt = min(changed[commit], 1 - changed[commit])
            # Builds fail in stretches, so each failure pushes the next try further off.
            at = bisect_left(hidden, commit)
            distance = min((abs(commit - h) for h in hidden[max(at - 1, 0) : at + 1]), default=1)
            return doubt * distance / (distance + len(hidden))

        best = max((c for c in known if c not in self._closed), key=worth, default=None)
        if best is None or min(changed[best], 1 - changed[best]) < (1 - _SURE) / 10:
            return progress  # what doubt is left lies with commits that cannot run again
        return replace(progress, run=(best,))


def _concluded(progress: _Progress) -> _Progress:
    if len(progress.suspects) > 1:
        return progress.stopped(DeadEnd.UNTESTABLE_BETWEEN)
    if progress.confidence < 1 - ALPHA:
        return progress.stopped(DeadEnd.CANNOT_RUN_AGAIN)
    return replace(progress, state=SearchState.FOUND)
