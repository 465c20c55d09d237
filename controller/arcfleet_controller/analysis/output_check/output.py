"""Judges the trials of one rig: which had wrong output, and what of each may be believed.

A rule that tells trials apart in a new way must also be known to `sample.py`.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from statistics import median

from arcfleet_controller.analysis.ops import ops_outcome, worst_tests
from arcfleet_controller.analysis.output_check.quality import Quality, quality_of
from arcfleet_controller.analysis.output_check.replies import (
    SEVERAL,
    Flaw,
    Inspection,
    divergences,
    failing_flaws,
)
from arcfleet_controller.analysis.records import EndedTrial
from arcfleet_controller.analysis.statistics.estimates import ALPHA, fisher, to_levels
from arcfleet_proto import flags
from arcfleet_proto.outcomes import COUNTED, Outcome
from arcfleet_proto.v1.plan_pb2 import JobPlan, Variant
from arcfleet_proto.v1.trial_pb2 import Config, OpTests

_LARGEST = 1e18
# These change greedy text on purpose.
_STEERING = (
    "penalty",
    "dry-",
    "logit-bias",
    "grammar",
    "json-schema",
    "reasoning",
    "generation-config",
)


class CheckState(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    UNCHECKED = "unchecked"
    CONTROL_SUSPECT = "control_suspect"


class Levels:
    """It gives a metric's level in each trial of a series, or NaN where there is none."""

    def __init__(self) -> None:
        self.metrics: list[dict[str, float]] = []

    def __getitem__(self, metric: str) -> Sequence[float]:
        return self._columns.get(metric) or [math.nan] * len(self.metrics)

    @cached_property
    def _columns(self) -> dict[str, Sequence[float]]:
        blank = dict.fromkeys(sorted(set[str]().union(*self.metrics)), math.nan)
        rows = (each if len(each) == len(blank) else blank | each for each in self.metrics)
        columns = zip(blank, zip(*map(dict.values, rows), strict=True), strict=True)
        return {metric: array("d", to_levels(values, metric)) for metric, values in columns}


@dataclass(slots=True)
class JudgedTrial:
    trial: EndedTrial
    outcome: str
    # They are sorted by name, and leave out the values that no measurement can have.
    metrics: dict[str, float]
    # Its series' levels, and its place among them. Comparisons read each many times.
    levels: Levels = field(repr=False, compare=False)
    place: int
    # None where the trial gave no replies to judge.
    inspection: Inspection | None = None
    flaws: list[Flaw] = field(default_factory=list)
    # The reference rig, where its replies are what showed the flaws.
    control_rig: str = ""
    # Its variant's quality, where that is what makes its output wrong.
    failed_quality: Quality | None = None
    # The tests of its variant's kernels, where they are why it failed.
    failed_ops: OpTests | None = None
    # A trial that is voided shows another's inspection, but this one stays.
    own_inspection: Inspection | None = None
    # The places in `Series.held_against` at which it failed, each with whether it did under load.
    failed_checks: tuple[tuple[int, bool], ...] = ()

    def level(self, metric: str) -> float | None:
        level = self.levels[metric][self.place]
        return None if math.isnan(level) else level


@dataclass
class Series:
    """A series holds the trials of one variant on one rig, oldest first."""

    variant: Variant
    trials: list[JudgedTrial] = field(default_factory=list)
    # The control's trial that its replies were held against, if that ran on the same weights.
    reference: JudgedTrial | None = None
    check: CheckState = CheckState.UNCHECKED
    # Why it was not held against the reference rig, though that has run the variant.
    other_weights: bool = False
    doubts_reference: bool = False
    quality: Quality | None = None
    ops: OpTests | None = None
    # Trials of the same settings under another name. How far they were checked counts here too.
    checked_elsewhere: list[JudgedTrial] = field(default_factory=list)
    # For each check of its replies: the id of the control's trial, and whether on the same weights.
    held_against: tuple[tuple[str, bool], ...] = ()

    @cached_property
    def counted(self) -> list[JudgedTrial]:
        return [trial for trial in self.trials if trial.outcome in COUNTED]

    @cached_property
    def ok(self) -> list[JudgedTrial]:
        return [trial for trial in self.trials if trial.outcome == Outcome.OK]

    @cached_property
    def values(self) -> dict[str, list[float]]:
        """Gives each metric's values in the `ok` trials."""
        return values_by_metric([judged.metrics for judged in self.ok])

    @cached_property
    def medians(self) -> dict[str, float]:
        return {metric: median(values) for metric, values in self.values.items()}

    @cached_property
    def distinct(self) -> list[JudgedTrial]:
        """Of trials that differ only in what they measured, it gives the first and the last."""
        firsts = {judged.trial.like: judged.trial.id for judged in reversed(self.trials)}
        return [j for j in self.trials if not j.trial.like or firsts[j.trial.like] == j.trial.id]

    @property
    def sound(self) -> list[JudgedTrial]:
        """Gives those whose replies have passed so far."""
        return [
            t
            for t in self.trials
            if t.outcome == Outcome.OK and t.inspection and t.inspection.checks
        ]

    @property
    def flaws(self) -> list[Flaw]:
        """Gives those of the first trial that failed."""
        return next((judged.flaws for judged in self.trials if judged.flaws), [])

    def config(self) -> Config:
        selector = self.trials[0].trial.selector if self.trials else 0
        configs = self.variant.configs
        return configs[selector] if selector < len(configs) else Config()


SeriesByVariant = Mapping[str, Series]
SeriesByRig = Mapping[str, SeriesByVariant]


def values_by_metric(trials: Sequence[Mapping[str, float]]) -> dict[str, list[float]]:
    names = set[str]().union(*trials)
    return {name: [each[name] for each in trials if name in each] for name in names}


def judge(
    plan: JobPlan,
    trials: Iterable[EndedTrial],
    controls_of: Callable[[SeriesByVariant], dict[str, str]],
    on_reference: SeriesByVariant | None = None,
) -> SeriesByVariant:
    """Checks each variant alone, against itself on the reference rig, and against its control."""
    variants = {variant.name: variant for variant in plan.variants}
    answers = {answer.prompt: answer.accepted for answer in plan.answers if answer.accepted}
    grouped: dict[str, list[JudgedTrial]] = defaultdict(list)
    inspections: dict[str, Inspection] = {}
    levels: dict[str, Levels] = defaultdict(Levels)
    for trial in sorted(trials, key=lambda trial: trial.round):
        values = trial.result.metrics
        metrics = {name: x for name in sorted(values) if 0 <= (x := values[name]) < _LARGEST}
        own = levels[trial.variant]
        judged = JudgedTrial(trial, trial.result.outcome, metrics, own, len(own.metrics))
        own.metrics.append(metrics)
        if judged.outcome == Outcome.OK and trial.result.replies:
            like = trial.like or trial.id
            inspection = inspections.get(like) or Inspection(trial.result, answers)
            inspections[like] = inspection
            judged.inspection = judged.own_inspection = inspection if inspection.replies else None
        if trial.variant in variants:
            grouped[trial.variant].append(judged)
    by_variant = {name: Series(variants[name], judged) for name, judged in grouped.items()}
    for series in by_variant.values():
        _fail(series, None, same_weights=False)
        # This comes first, so that a control which is wrong on this rig fails no sound variant.
        if on_reference and (theirs := on_reference.get(series.variant.name)):
            _check_against_reference(series, theirs)
    controls = controls_of(by_variant)
    # Controls first: one may have a control of its own.
    for name in sorted(by_variant, key=lambda name: controls[name] != name):
        _check(by_variant[name], by_variant.get(controls[name]))
        if control := by_variant.get(controls[name]):
            _check_quality(plan, by_variant[name], control)
    for series in by_variant.values():
        _check_ops(series)
    return by_variant


def _fail(series: Series, control: JudgedTrial | None, same_weights: bool) -> None:
    theirs = control.inspection if control else None
    inspections = dict.fromkeys(judged.inspection for judged in series.trials)
    found = {each: failing_flaws(each, theirs, same_weights) for each in inspections if each}
    for judged in series.trials:
        if judged.inspection and (flaws := found[judged.inspection]):
            judged.outcome, judged.flaws = Outcome.WRONG_OUTPUT.value, flaws
            rig = control.trial.rig if control else ""
            judged.control_rig = "" if rig == judged.trial.rig else rig
            under_load = any(flaw.reply.expected for flaw in flaws)
            judged.failed_checks += ((len(series.held_against), under_load),)
    series.held_against += ((control.trial.id if control else "", same_weights),)


def _check_against_reference(series: Series, theirs: Series) -> None:
    """A reference that is itself wrong, or in doubt, voids nothing."""
    first = next((judged for judged in theirs.trials if judged.inspection), None)
    if not first or not any(judged.inspection for judged in series.trials):
        return
    series.other_weights = not _same_weights(series, theirs, first)
    if series.other_weights or theirs.check == CheckState.FAILED or not (sound := theirs.sound):
        return
    series.doubts_reference = _is_unsteady(sound) or _knows_more(series, sound[0])
    if not series.doubts_reference:
        _fail(series, sound[0], same_weights=True)


def _check(series: Series, control: Series | None) -> None:
    sound = control.sound if control else []
    unsteady = _is_unsteady(sound)
    if control and sound and control is not series and series.trials:
        same = _same_weights(series, control, sound[0])
        unsteady = unsteady or (same and _knows_more(series, sound[0]))
        same = same and not unsteady
        _fail(series, sound[0], same)
        series.reference = sound[0] if same else None
    read = [judged for judged in series.trials if judged.inspection]
    if read and all(judged.flaws for judged in read):
        _void_unchecked(series, read[0])
    loaded = [judged for judged in read if judged.inspection and judged.inspection.under_load]
    if loaded and all(any(flaw.reply.expected for flaw in judged.flaws) for judged in loaded):
        _void_unchecked(series, loaded[0])
    if any(judged.outcome == Outcome.WRONG_OUTPUT for judged in series.trials):
        series.check = CheckState.FAILED
    elif read:
        doubtful = unsteady or bool(sound and sound[0].inspection and sound[0].inspection.doubtful)
        failed = control and any(t.outcome == Outcome.WRONG_OUTPUT for t in control.trials)
        series.check = CheckState.CONTROL_SUSPECT if doubtful or failed else CheckState.PASSED


def _check_quality(plan: JobPlan, series: Series, control: Series) -> None:
    """Quality is measured once, so all the variant's trials stand or fall with it."""
    results = [j.trial.result for j in series.trials if j.trial.result.outcome == Outcome.OK]
    theirs = {judged.trial.result.hashes.get("model") for judged in control.distinct}
    same = all(result.hashes.get("model") in theirs for result in results)
    # An engine may quantise the same file as it loads it.
    same = same and len({flags.value(s.config(), "quantization") for s in (series, control)}) == 1
    failed = control is not series and control.check == CheckState.FAILED
    series.quality = quality_of(plan, results, control.variant.name, same, failed)
    if series.quality and series.quality.is_wrong:
        series.check = CheckState.FAILED
        for judged in series.trials:
            if judged.outcome == Outcome.OK:
                judged.outcome, judged.failed_quality = Outcome.WRONG_OUTPUT.value, series.quality


def _check_ops(series: Series) -> None:
    """A wrong kernel voids the variant's other trials too, if they did not test the kernels."""
    series.ops = worst_tests(judged.trial.result for judged in series.distinct)
    if not series.ops:
        return
    is_wrong = ops_outcome(series.ops) == Outcome.WRONG_OUTPUT
    if is_wrong:
        series.check = CheckState.FAILED
    for judged in series.trials:
        own = judged.trial.result.ops
        if own.operations and judged.outcome in (Outcome.OK, Outcome.NOT_AS_ASKED):
            if outcome := ops_outcome(own):
                judged.outcome, judged.failed_ops = outcome.value, own
        elif is_wrong and judged.outcome == Outcome.OK:
            judged.outcome, judged.failed_ops = Outcome.WRONG_OUTPUT.value, series.ops


def _void_unchecked(series: Series, checked: JudgedTrial) -> None:
    """Trials that were spared a check stand or fall with the one that had it."""
    for judged in series.trials:
        if judged.outcome == Outcome.OK:
            judged.outcome = checked.outcome
            judged.inspection, judged.flaws = checked.inspection, checked.flaws


def _is_unsteady(sound: Sequence[JudgedTrial]) -> bool:
    """Says whether the control strays from itself as far as would fail a variant."""
    first, second = (sound[0].inspection, sound[1].inspection) if len(sound) > 1 else (None, None)
    return bool(first and second and len(divergences(second, first)) >= SEVERAL)


def _knows_more(series: Series, reference: JudgedTrial) -> bool:
    """Says whether it strays from the control and gives answers that the control misses: a fix."""
    ours, theirs = series.sound[0].inspection if series.sound else None, reference.inspection
    if not ours or not theirs or not ours.right > theirs.right:
        return False
    return len(divergences(ours, theirs)) >= SEVERAL


def _same_weights(series: Series, control: Series, reference: JudgedTrial) -> bool:
    ours, theirs = series.config(), control.config()
    if _steering(ours) != _steering(theirs):
        return False
    hashes = {
        judged.trial.result.hashes.get("model") for judged in series.distinct if judged.inspection
    }
    their_hash = reference.trial.result.hashes.get("model")
    if their_hash and None not in hashes:
        return hashes == {their_hash}
    return bool(ours.model.written) and ours.model == theirs.model


def _steering(config: Config) -> dict[str, str]:
    named = {flags.canonical(flag.name, config.engine.type): flag.value for flag in config.args}
    return {name: value for name, value in named.items() if any(part in name for part in _STEERING)}


@dataclass(frozen=True)
class Agreement:
    same: int
    of: int
    # The control against itself; 0 of 0 while it has run once.
    control_same: int
    control_of: int
    differs: bool


def agreeing(judged: JudgedTrial, reference: JudgedTrial) -> tuple[int, int]:
    """Counts how many check replies are equal, of those that both gave."""
    if not judged.inspection or not reference.inspection:
        return 0, 0
    ours, theirs = judged.inspection.checks, reference.inspection.checks
    both = ours.keys() & theirs.keys()
    return sum(ours[p].text == theirs[p].text for p in both), len(both)


def agreement(series: Series, control: Series | None) -> Agreement | None:
    """It takes one trial of each, since later ones would count the same replies again."""
    first = next((j for j in series.trials if j.inspection and j.inspection.checks), None)
    if not first or not series.reference or not control:
        return None
    same, of = agreeing(first, series.reference)
    again = control.sound[1:2]
    control_same, control_of = agreeing(again[0], series.reference) if again else (0, 0)
    lower = same * control_of < control_same * of
    differs = lower and fisher(same, of, control_same, control_of) < ALPHA
    return Agreement(same, of, control_same, control_of, differs) if of else None
