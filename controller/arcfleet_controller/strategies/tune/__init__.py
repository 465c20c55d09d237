"""Finds the best settings for one line on each rig, and confirms them against that line.

Start with `progress.py` for the stages. `settings.py` says what may be tried.
"""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from arcfleet_controller.analysis.comparisons import Design
from arcfleet_controller.analysis.output_check.output import SeriesByRig, SeriesByVariant, judge
from arcfleet_controller.analysis.ranking import Ranking, gain
from arcfleet_controller.analysis.records import EndedTrial
from arcfleet_controller.analysis.statistics.estimates import ALPHA, is_difference
from arcfleet_controller.analysis.tuning import TuningResult, TuningState
from arcfleet_controller.strategies.base import Conclusions, Strategy, TrialOrder
from arcfleet_controller.strategies.tune import settings
from arcfleet_controller.strategies.tune.progress import TuningProgress
from arcfleet_controller.strategies.tune.settings import FULL
from arcfleet_proto.bounds import MAX_STREAMS
from arcfleet_proto.probes import kind_of
from arcfleet_proto.v1.plan_pb2 import JobPlan, Variant
from arcfleet_proto.v1.trial_pb2 import Probe, ServeProbe

if TYPE_CHECKING:
    from arcfleet_proto.documents import Lines

# It is about what a model loses in being quantised to Q4_K_M.
MAX_KLD = 0.03
# A line that names no context may get as little as this.
_SURE_CONTEXT = 2048
_LAST_QUESTION = "In two sentences, what are these notes about?"


class TuneStrategy(Strategy):
    runs_every_variant = False
    most_in_a_round = 2

    @staticmethod
    def applies_to(plan: JobPlan) -> bool:
        return plan.HasField("tune")

    def complete_plan(self, metrics: list[str], lines: "Lines") -> None:
        plan, line = self.plan, self.plan.variants[0]
        if len(plan.variants) > 1 or not line.timed or "=" in line.name or plan.HasField("bisect"):
            cause = "it makes its own variants, so the job can have no others, sweeps or `bisect`"
            raise lines.error(("tune",), f"{cause}; to try values, write `tune.vary`")
        if not all(config.HasField("model") for config in line.configs):
            raise lines.error(("tune",), "a server that is already running cannot be tuned")
        if any(selector.is_reference for selector in plan.selectors):
            raise lines.error(("check", "reference"), "tuning holds each rig to its own line")
        if plan.rounds:
            raise lines.error(("rounds",), "tuning chooses its rounds; set `tune.budget`")
        if len(plan.deciding) != 1 or is_difference(plan.deciding[0]):
            raise lines.error(("compare", "metric"), "tuning needs one speed or time to go by")
        if any(not kind.once and not kind.uses_server for kind in map(kind_of, plan.probes)):
            raise lines.error(("measure",), "tuning tries the server's flags, so time with `serve`")
        if not plan.HasField("max_kld"):
            plan.max_kld = MAX_KLD
        line.name = line.control = "line"
        room = min(
            settings.context_of(config) // settings.slots_of(config) or _SURE_CONTEXT
            for config in line.configs
        )
        for probe in plan.probes:
            if probe.serve.prompt_tokens + probe.serve.max_tokens > room * 7 // 8:
                probe.serve.max_tokens = min(probe.serve.max_tokens, room // 4 or 1)
                probe.serve.prompt_tokens = min(probe.serve.prompt_tokens, room * 5 // 8)

    def variant(self, name: str) -> Variant:
        return settings.variant_of(self.plan.variants[0], name)

    def judge(
        self, trials: Iterable[EndedTrial], on_reference: SeriesByVariant | None = None
    ) -> SeriesByVariant:
        trials, line = list(trials), self.plan.variants[0]
        plan = JobPlan()
        plan.CopyFrom(self.plan)
        names = dict.fromkeys(trial.variant for trial in trials if trial.variant != line.name)
        plan.variants.extend(map(self.variant, names))
        # Unless the job varies the context, another one is only started, to see whether it fits.
        context = {settings.engine_of(config).context_flag for config in line.configs}
        context.difference_update(flag for varied in plan.tune.vary for flag in varied.flags)
        for variant in plan.variants:
            variant.timed &= context.isdisjoint(settings.changes_of(variant.name))
        by_variant = judge(plan, trials, self.controls, on_reference)
        for name, series in by_variant.items():
            if full := by_variant.get(name + FULL):
                series.quality = series.quality or full.quality
                series.checked_elsewhere = full.ok
        return by_variant

    def trials_left(
        self, by_variant: SeriesByVariant, rig_count: int, suspended: frozenset[str]
    ) -> dict[str, int]:
        return self._progress(by_variant, rig_count, suspended).next_round()

    def orders(
        self, names: Collection[str], by_variant: SeriesByVariant, rig_count: int
    ) -> dict[str, TrialOrder]:
        """Quality costs more than a timing, so only the line, lossy choices and leaders pay it."""
        progress, line = self._progress(by_variant, rig_count), self.plan.variants[0]
        timed = [probe for probe in self.plan.probes if not kind_of(probe).once]
        once = [probe for probe in self.plan.probes if kind_of(probe).once]
        has_control = progress.has_quality(line.name)
        opens_confirmation = len(names) > 1 and not progress.fresh_pairs()
        orders = {}
        for name in names:
            setting, variant = name.removesuffix(FULL), self.variant(name)
            is_larger = progress.is_larger(name)
            if name != setting:
                slots = settings.slots_of(by_variant[line.name].config())
                probes = [_fill(progress.fill(setting), min(slots, MAX_STREAMS))]
                is_judged = has_control and not is_larger and not progress.has_quality(setting)
            elif name == line.name:
                probes, is_judged = timed, name not in by_variant or not by_variant[name].ok
            else:
                probes = [] if is_larger else timed
                is_judged = has_control and not is_larger and progress.brings_a_loss(name)
            # Both sides of a round are checked alike, since the check warms the engine.
            under_load = opens_confirmation or (name != setting and not is_larger)
            orders[name] = TrialOrder(variant, [*probes, *once * is_judged], under_load)
        return orders

    def conclude(self, rigs: SeriesByRig, rig_count: int, done: bool) -> Conclusions:
        found = [self._progress(rigs[name], rig_count).conclude(name) for name in rigs]
        return Conclusions(
            [comparison for _, comparisons in found for comparison in comparisons],
            rankings=[_ranking(tuning) for tuning, _ in found if tuning.pick],
            tunings=[tuning for tuning, _ in found],
        )

    def _progress(
        self, by_variant: SeriesByVariant, rig_count: int, suspended: frozenset[str] = frozenset()
    ) -> TuningProgress:
        design = Design({}, self.plan.deciding, self.plan.margin, ALPHA / rig_count, rounds=0)
        return TuningProgress(self.plan, design, by_variant, suspended)


def _fill(tokens: int, slots: int) -> Probe:
    serve = ServeProbe(
        streams=[slots],
        max_tokens=32,
        repeats=1,
        prompts=[_LAST_QUESTION],
        prompt_tokens=tokens,
        sampling_json='{"temperature": 0}',
        untimed=True,
    )
    return Probe(name="full", serve=serve)


def _ranking(tuning: TuningResult) -> Ranking:
    """Only the fresh rounds speak of a gap."""
    found = tuning.confirmation
    if tuning.state == TuningState.FASTER and found and gain(found):
        return Ranking(tuning.rig, tuning.pick, tuning.line, {tuning.line: [found]}, [], [], [])
    close = [found.variant] if found and tuning.state == TuningState.UNCONFIRMED else []
    return Ranking(tuning.rig, tuning.pick, tuning.pick, {name: [] for name in close}, [], [], [])
