"""Works out from one rig's trials where its tuning stands, and what runs next.

The stages are the user's line, the search, the leader with its context full, the confirmation,
and the largest context. A leader that fails at any stage sends the rig back to the search.
"""

from collections import Counter
from dataclasses import replace
from functools import cached_property, partial
from math import prod
from statistics import median_low
from typing import TYPE_CHECKING

from arcfleet_controller.analysis.comparisons import (
    LOOKS,
    Comparison,
    Design,
    compare,
    is_settled,
)
from arcfleet_controller.analysis.output_check.output import (
    CheckState,
    JudgedTrial,
    Series,
    SeriesByVariant,
)
from arcfleet_controller.analysis.pairs import Pair, pair_up
from arcfleet_controller.analysis.tuning import TuningResult, TuningState
from arcfleet_controller.strategies.base import can_run
from arcfleet_controller.strategies.tune import settings
from arcfleet_controller.strategies.tune.settings import FULL
from arcfleet_proto import flags
from arcfleet_proto.bounds import MAX_SECONDS
from arcfleet_proto.engines.knobs import Knob, Situation
from arcfleet_proto.flag_values import as_count
from arcfleet_proto.metrics import describe
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.states import Verdict
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.trial_pb2 import TrialResult

if TYPE_CHECKING:
    from arcfleet_controller.analysis.statistics.search import Point, Search

# The starts before the confirmation. The last is the leader's, with its context full.
MOST_STARTS = 40
# A leader that fails earns the search this many more starts, up to this many times.
_STARTS_AFTER_FAILURE, _MOST_LEADERS = 5, 4
# The search ends early when no trial is expected to add this much to the logarithm of speed.
_WORTH_A_START = 0.00002
_MOST_CONFIRMING_ROUNDS = 20
# Beside a first look, the search leaves time for so many starts that find the largest context.
_CONTEXT_STARTS = 4
# The search may always take this share of what the line's first trial has left of the budget.
_LEAST_SEARCH_SHARE = 0.4
# This much of the context is filled where the line asks for none.
_UNASKED_FILL = 8192
# A prompt of this many tokens is read at about half the speed of a short one.
_HALVING_DEPTH = 12_000
_CONTEXTS = sorted(size << n for size in (2048, 3072) for n in range(10))
_LACKED_MEMORY = (Outcome.OUT_OF_MEMORY, Outcome.SKIPPED, Outcome.HOST_DOWN)


class TuningProgress:
    def __init__(
        self, plan: JobPlan, design: Design, by_variant: SeriesByVariant, suspended: frozenset[str]
    ) -> None:
        self._plan, self._design, self._by_variant = plan, design, by_variant
        self._suspended, self._line, self._metric = suspended, plan.variants[0], plan.deciding[0]
        self._base = by_variant.get(self._line.name) or Series(self._line)
        self._config = self._base.config()
        self._trials = [judged for series in by_variant.values() for judged in series.trials]
        self._spent = sum(_believable(judged.trial.result.duration) for judged in self._trials)

    def next_round(self) -> dict[str, int]:
        """Gives its variants, each with an estimate of the trials that are left."""
        line = self._line.name
        if not self._base.counted and not self._failure(line):
            return {line: MOST_STARTS}
        if not self._first.hashes and not self._base.ok:
            return {}  # no setting helps an engine or a model that could not be fetched
        if not self._finalist:
            return self._search_step()
        if rounds := self._rounds_left():
            return dict.fromkeys((line, self._finalist), rounds)
        return dict.fromkeys(filter(None, [self._context_step()]), 1)

    def _failure(self, name: str) -> str:
        """Gives the outcome that rules a setting out, also with its context full, or else ""."""
        for each in name, name + FULL:
            series = self._by_variant.get(each)
            if each in self._suspended:
                return Outcome.HOST_DOWN
            if series and (bad := [j.outcome for j in series.counted if j.outcome != Outcome.OK]):
                return bad[0]
            if series and not can_run(series):
                return series.trials[-1].outcome
        return ""

    def _passed(self, name: str) -> bool:
        return name in self._by_variant and bool(self._by_variant[name].ok)

    @cached_property
    def _first(self) -> TrialResult:
        results = [judged.trial.result for judged in self._base.counted or self._base.trials[-1:]]
        return results[0] if results else TrialResult()

    @cached_property
    def _knobs(self) -> list[Knob]:
        """They follow from the line's first trial alone, so they never change."""
        first, config = self._first, self._config
        seen = Situation(
            partial(flags.value, config),
            first.model,
            first.facts,
            config.HasField("draft_model"),
            config.engine.backend,
            cards=len(first.gpus or first.rig.gpus[: first.outcome == Outcome.SKIPPED]),
            cpus=first.rig.cpus,
            fits=first.outcome not in _LACKED_MEMORY,
            generates=not self._metric.rpartition(".")[2].startswith(("prefill", "ttft", "pp")),
        )
        if flags.asks_for_cpu(config):
            seen = replace(seen, cards=0)
        # A line that does not run gives nothing to hold quality against, and anything beats it.
        judges_quality = first.outcome != Outcome.OK or any(
            name.rpartition(".")[2] == "kld" for name in first.metrics
        )
        return settings.knobs_of(self._plan.tune, config, seen, judges_quality)

    @cached_property
    def _points(self) -> "dict[str, Point]":
        """Gives the place of each setting that was tried, but for those with a larger context."""
        names = dict.fromkeys(n.removesuffix(FULL) for n in (*self._by_variant, *self._suspended))
        points = {name: self._point(name) for name in sorted(names)}
        return {name: point for name, point in points.items() if self._name(point) == name}

    def _point(self, name: str) -> "Point":
        changes = settings.changes_of(name).items()
        return tuple(
            max(
                (n for n, choice in enumerate(knob.choices) if choice.changes.items() <= changes),
                key=lambda n: len(knob.choices[n].changes),
            )
            for knob in self._knobs
        )

    def _name(self, point: "Point") -> str:
        chosen = (knob.choices[n].changes for knob, n in zip(self._knobs, point, strict=True))
        return settings.name_of(self._line, {f: v for each in chosen for f, v in each.items()})

    def brings_a_loss(self, name: str) -> bool:
        """Says whether the setting has a lossy choice whose quality no trial has found good."""
        sound = (n for n in self._points if self.has_quality(n) and not self._failure(n))
        judged = [self._points[n] for n in sound]
        return any(
            knob.choices[choice].lossy and all(point[n] != choice for point in judged)
            for n, (knob, choice) in enumerate(zip(self._knobs, self._point(name), strict=True))
        )

    def has_quality(self, name: str) -> bool:
        return name in self._by_variant and self._by_variant[name].quality is not None

    @cached_property
    def _search(self) -> "Search":
        # NumPy is slow to import, and reading a job does not need it.
        from arcfleet_controller.analysis.statistics.search import Findings, Search

        failed = {name: why for name in self._points if (why := self._failure(name))}
        failures = {self._points[name]: why in _LACKED_MEMORY for name, why in failed.items()}
        # What overflowed with its context full rules out the heavier settings that seemed to fit.
        overflowed = [p for n, p in self._points.items() if failures.get(p) and self._passed(n)]
        row = describe(self._metric)
        sign = -1 if row and not row.higher_is_better else 1
        levels = [
            (point, sign * level)
            for name, point in self._points.items()
            if name not in failed and not any(self._is_heavier(point, p) for p in overflowed)
            for judged in self._by_variant[name].ok
            if (level := judged.level(self._metric)) is not None
        ]
        measured = {point for point, _ in levels}
        blank = {point: False for name, point in self._points.items() if self._passed(name)}
        failures = {point: False for point in blank if point not in measured} | failures
        imprecise = {self._points[name] for name in failed if self._lost_quality(name)}
        return Search(self._knobs, Findings(levels, failures, imprecise))

    def _lost_quality(self, name: str) -> bool:
        ran = (self._by_variant.get(each) for each in (name, name + FULL))
        return any(
            judged.failed_quality for series in filter(None, ran) for judged in series.trials
        )

    def _is_heavier(self, ours: "Point", theirs: "Point") -> bool:
        pairs = [
            (a, b) for a, b, k in zip(ours, theirs, self._knobs, strict=True) if k.takes_memory
        ]
        return bool(pairs) and all(a >= b for a, b in pairs)

    def _search_step(self) -> dict[str, int]:
        leaders = sum(name + FULL in self._by_variant for name in self._points)
        starts = sum(len(series.counted) or 1 for series in self._by_variant.values())
        leader = self._search.leader()
        name = self._name(leader) if leader is not None else ""
        left = MOST_STARTS - 1 + leaders * _STARTS_AFTER_FAILURE - starts
        begun = name + FULL in self._by_variant
        if leaders >= _MOST_LEADERS and not begun:
            line = self._line.name
            return {line + FULL: 1} if self._base.ok and not self._failure(line) else {}
        if left > 0 and not begun and self._has_time_to_search(name):
            found = self._search.next_point(left)
            if found and (not name or found[1] >= _WORTH_A_START):
                return {self._name(found[0]): self._trials_to_expect(left)}
        return {name + FULL: 1 + 2 * LOOKS[0]} if name else {}

    def _trials_to_expect(self, starts: int) -> int:
        """The budget, or a small space of settings, may end the search before its last start."""
        untried = prod(len(knob.choices) for knob in self._knobs) - len(self._points)
        trials = min(starts, untried + 1) + 2 * LOOKS[0]
        if self._trial_time:
            trials = min(trials, int((self._plan.tune.budget - self._spent) / self._trial_time))
        return max(trials, 2 + 2 * LOOKS[0])

    @cached_property
    def _trial_time(self) -> float:
        return self._usual_time(self._trials)

    @cached_property
    def _round_time(self) -> float:
        """The line may be far slower than the settings that the search dwells on."""
        return self._usual_time(self._base.trials) + self._trial_time

    def _usual_time(self, trials: list[JudgedTrial]) -> float:
        """Takes the lower median, since the first trials also compile the card's kernels."""
        times = [_recurring_seconds(j.trial.result) for j in trials if self._metric in j.metrics]
        return median_low(times) if times else 0.0

    def _has_time(self, seconds: float) -> bool:
        return self._spent + seconds <= self._plan.tune.budget

    def _has_time_to_search(self, leader: str) -> bool:
        return self._has_time(self._time_for_a_start(self._fill_time(leader, self.fill(leader))))

    def _time_for_a_start(self, filling: float) -> float:
        """Gives the seconds of one more start in the search, and of the stages after it."""
        later = filling + LOOKS[0] * self._round_time + _CONTEXT_STARTS * self._trial_time
        left = max(0.0, self._plan.tune.budget - _believable(self._first.duration))
        return self._trial_time + min(later, (1 - _LEAST_SEARCH_SHARE) * left)

    def fill(self, name: str) -> int:
        """Gives the tokens that fill each slot, or as many as a third of the budget can read."""
        config = settings.variant_of(self._line, name).configs[self._selector]
        started = self._by_variant.get(name) or self._base
        logged = as_count(started.ok[0].trial.result.facts.get("context")) if started.ok else 0
        asked = settings.context_of(config) // settings.slots_of(config)
        room = min(filter(None, [asked or _UNASKED_FILL, logged, self._first.model.context_length]))
        # The length of a prompt is only estimated, and the reply needs room too.
        tokens = max(1, room * 19 // 20 - 64)
        longest = min(self._plan.tune.budget, self._plan.timeout) / 3
        while tokens > 1024 and self._fill_time(name, tokens) > longest:
            tokens = tokens * 9 // 10
        return tokens

    @property
    def _selector(self) -> int:
        return self._trials[0].trial.selector if self._trials else 0

    def _fill_time(self, name: str, tokens: int) -> float:
        for each in name, self._finalist, self._line.name:
            for judged in self._by_variant[each].ok if each in self._by_variant else ():
                if speeds := [v for metric, v in judged.metrics.items() if "prefill" in metric]:
                    work = tokens * (1 + tokens / _HALVING_DEPTH) * settings.slots_of(self._config)
                    return work / max(*speeds, 1e-3)
        return 0.0

    @cached_property
    def _finalist(self) -> str:
        """Gives the first setting that has passed with its context full, and never failed."""
        full = [n for n in self._points if self._passed(n + FULL) and not self._failure(n)]
        return min(full, key=lambda n: self._by_variant[n + FULL].ok[0].trial.round, default="")

    @cached_property
    def _fresh(self) -> SeriesByVariant:
        """Holds the two sides' trials since the finalist was chosen, which no luck has selected."""
        since = self._by_variant[self._finalist + FULL].ok[0].trial.round
        return {
            name: replace(series, trials=[j for j in series.trials if j.trial.round > since])
            for name in (self._line.name, self._finalist)
            for series in [self._by_variant[name]]
        }

    @property
    def _is_contested(self) -> bool:
        return self._finalist not in ("", self._line.name) and not self._failure(self._line.name)

    def fresh_pairs(self) -> list[Pair]:
        return pair_up(self._fresh[self._finalist], self._fresh[self._line.name]).pairs

    def _rounds_left(self) -> int:
        if not self._is_contested:
            return 0
        pairs = self.fresh_pairs()
        if max(len(series.counted) for series in self._fresh.values()) >= _MOST_CONFIRMING_ROUNDS:
            return 0
        left = next((look - len(pairs) for look in LOOKS if look > len(pairs)), 0)
        if len(pairs) in LOOKS and (
            is_settled(pairs, self._metric, self._design)
            or not self._has_time(left * self._round_time)
        ):
            return 0
        return left

    @cached_property
    def _confirmation(self) -> list[Comparison]:
        if not self._is_contested:
            return []
        design = replace(self._design, baselines={self._finalist: [self._line.name]})
        return list(compare(design, "", self._fresh, ended=not self._rounds_left()))

    @cached_property
    def _state(self) -> TuningState:
        if not self._finalist:
            return TuningState.UNFINISHED if self.next_round() else TuningState.NOTHING_RUNS
        if self._rounds_left():
            return TuningState.UNFINISHED
        if self._failure(self._line.name):
            return TuningState.REPAIRED
        for found in self._confirmation[:1]:
            if found.verdict == Verdict.BETTER and not found.is_negligible:
                return TuningState.FASTER
            if found.verdict == Verdict.INCONCLUSIVE:
                return TuningState.UNCONFIRMED
        return TuningState.ALREADY_BEST

    @property
    def _pick(self) -> str:
        if self._state in (TuningState.UNFINISHED, TuningState.NOTHING_RUNS):
            return ""
        changed = self._state in (TuningState.FASTER, TuningState.REPAIRED)
        return self._finalist if changed else self._line.name

    @cached_property
    def _larger(self) -> dict[int, str]:
        """Names the pick with each larger context that the model allows."""
        flag, slots = settings.engine_of(self._config).context_flag, settings.slots_of(self._config)
        own, most = self._own_context, self._first.model.context_length
        sizes = sorted({size for size in (*_CONTEXTS, most) if own < size <= most}) if own else []
        changes = settings.changes_of(self._pick)
        names = {n: settings.name_of(self._line, {**changes, flag: str(n * slots)}) for n in sizes}
        return {size: name for size, name in names.items() if name not in self._points}

    @property
    def _own_context(self) -> int:
        config = settings.variant_of(self._line, self._pick).configs[self._selector]
        started = self._by_variant[self._pick].ok[0].trial.result
        asked = settings.context_of(config) // settings.slots_of(config)
        return asked or as_count(started.facts.get("context")) or 0

    def is_larger(self, name: str) -> bool:
        return bool(self._pick) and name.removesuffix(FULL) in self._larger.values()

    def _fitting(self) -> tuple[list[int], int | None]:
        """Gives the larger contexts that ran, and the least that did not."""

        def placement(name: str) -> list[str | None]:
            facts = self._by_variant[name].ok[0].trial.result.facts
            return [facts.get("offloaded_layers"), facts.get("overflowing_layers")]

        # An engine that makes room by moving weights off the card no longer runs the same setting.
        too_large = [
            size
            for size, name in self._larger.items()
            if self._failure(name)
            or (self._passed(name) and placement(name) != placement(self._pick))
        ]
        least = min(too_large, default=None)
        ran = [size for size, name in self._larger.items() if self._passed(name)]
        return [size for size in ran if least is None or size < least], least

    def _context_step(self) -> str:
        """A line that wins is filled too. Then starts alone halve the sizes that are in doubt."""
        if not self._passed(self._pick + FULL):
            return self._pick + FULL
        ran, too_large = self._fitting()
        largest = max(ran, default=0)
        doubtful = [n for n in self._larger if n > largest and (not too_large or n < too_large)]
        if doubtful:
            name, seconds = self._larger[doubtful[(len(doubtful) - 1) // 2]], 0.0
        elif largest and not self._passed(self._larger[largest] + FULL):
            name = self._larger[largest] + FULL
            seconds = self._fill_time(self._pick, self.fill(self._larger[largest]))
        else:
            return ""
        return name if self._has_time(self._trial_time + seconds) else ""

    def _filled(self, name: str) -> int | None:
        trials = self._by_variant[name + FULL].ok if name + FULL in self._by_variant else []
        replies = [reply for judged in trials for reply in judged.trial.result.replies]
        return max((reply.prompt_tokens for reply in replies), default=0) or None

    def conclude(self, rig_name: str) -> tuple[TuningResult, list[Comparison]]:
        pick, comparisons = self._pick, [replace(c, rig=rig_name) for c in self._confirmation]
        ran, too_large = self._fitting() if pick else ([], None)
        context = self._own_context if pick else 0
        chosen = self._by_variant.get(self._finalist + FULL)
        searched = [
            judged.trial.result
            for judged in self._trials
            if not chosen or judged.trial.round <= chosen.ok[0].trial.round
        ]
        quality = self._by_variant[pick].quality if pick else None
        changeable = (flag for k in self._knobs for choice in k.choices for flag in choice.changes)
        searching = sum(result.duration for result in searched)
        tuning = TuningResult(
            rig_name,
            self._state,
            pick,
            changes=dict(settings.changes_of(pick)),
            varied=list(dict.fromkeys(changeable)),
            settings=prod(len(knob.choices) for knob in self._knobs),
            tried=len(self._points),
            failed=dict(Counter(filter(None, map(self._failure, self._points)))),
            starts=len(searched),
            seconds=self._spent,
            out_of_time=len(searched) < MOST_STARTS
            and searching + self._time_for_a_start(filling=0) > self._plan.tune.budget,
            context=context or None,
            filled=self._filled(pick),
            checked=bool(pick) and self._by_variant[pick].check != CheckState.UNCHECKED,
            kld=quality.kld if quality else None,
            largest_context=max(ran, default=context) or None,
            largest_filled=self._filled(self._larger[max(ran)] if ran else pick),
            too_large_context=too_large,
            line=self._line.name,
            model_context=self._first.model.context_length,
            confirmation=comparisons[0] if comparisons else None,
        )
        return tuning, comparisons


def _recurring_seconds(result: TrialResult) -> float:
    """Gives its seconds less the check under load and the quality probe, which few trials have."""
    timed = [phase.end for phase in result.phases if "serve@" in phase.name]
    return _believable(result.duration - (result.phases[-1].end - timed[-1] if timed else 0))


def _believable(seconds: float) -> float:
    return seconds if 1e-3 < seconds < MAX_SECONDS else 0.0
