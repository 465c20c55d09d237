"""Sums up one variant on one rig."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from statistics import median

from arcfleet_controller.analysis.bound import bound_of
from arcfleet_controller.analysis.facts import facts_measured_once, hardware_of
from arcfleet_controller.analysis.ops import OpsSummary, summarise_ops
from arcfleet_controller.analysis.output_check.coverage import coverage, timed_loads
from arcfleet_controller.analysis.output_check.divergence import full_text
from arcfleet_controller.analysis.output_check.loops import shared_length
from arcfleet_controller.analysis.output_check.output import (
    CheckState,
    JudgedTrial,
    Series,
    SeriesByVariant,
    agreeing,
    agreement,
    values_by_metric,
)
from arcfleet_controller.analysis.output_check.replies import Flaw
from arcfleet_controller.analysis.output_check.text import FaultKind
from arcfleet_controller.analysis.output_check.tool_calls import failed_calls
from arcfleet_controller.analysis.pairs import task_time
from arcfleet_controller.analysis.statistics.estimates import wilson
from arcfleet_controller.reports.conclusions import assumptions
from arcfleet_controller.reports.coverage import load_of
from arcfleet_controller.reports.faults import cause_of, reason_of
from arcfleet_controller.reports.launch import launch_command
from arcfleet_controller.reports.ops import ops_evidence
from arcfleet_controller.reports.quality import quality_warning
from arcfleet_controller.reports.report import (
    Expected,
    Failure,
    Measured,
    Quote,
    Rate,
    TaskRow,
    VariantResult,
)
from arcfleet_controller.reports.wording import counted, listed, percent, spoken
from arcfleet_proto import artifacts, flags
from arcfleet_proto.metrics import TOTALS, describe
from arcfleet_proto.outcomes import FINDINGS, Outcome
from arcfleet_proto.probes.tasks import TaskStatus
from arcfleet_proto.text import one_line
from arcfleet_proto.units import show
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.trial_pb2 import TaskResult, TrialResult

VOID = (Outcome.WRONG_OUTPUT, Outcome.NOT_AS_ASKED)
_DRAFTING = ("draft_acceptance", "tokens_per_step")
_PEAKS = {
    "vram_peak": "video memory peaked at",
    "pinned_ram_peak": "pinned RAM peaked at",
    "rss_peak": "resident memory peaked at",
    "mem_available_min": "the least available RAM was",
    "swap_peak": "swap reached",
}
RUNNING = "running"
_BEFORE_A_FLAG = re.compile(r" (?=--?[a-z])")
_QUOTES = 3
_BEFORE, _LENGTH = 60, 240


def result_of(
    plan: JobPlan, rig_name: str, by_variant: SeriesByVariant, series: Series
) -> VariantResult:
    variant, config = series.variant, series.config()
    metrics = _measured(series.values | _agreements(series) | _totals(series))
    for name in variant.expect.keys() & metrics.keys():
        low, high = variant.expect[name].low, variant.expect[name].high
        hit = low <= metrics[name].median <= high
        metrics[name] = replace(metrics[name], expected=Expected(low, high, hit))
    voided = _measured(values_by_metric([j.metrics for j in series.trials if j.outcome in VOID]))
    latest = (series.ok or series.counted or series.trials)[-1].trial.result
    bound = bound_of(plan, series, {name: value.median for name, value in metrics.items()})
    return VariantResult(
        rig=rig_name,
        variant=variant.name,
        cell=dict(sorted(variant.cell.items())),
        outcomes=dict(Counter(judged.outcome for judged in series.trials)),
        check=series.check,
        hashes=dict(sorted(latest.hashes.items())),
        failures=_failures(series),
        metrics=metrics,
        voided={
            name: value
            for name, value in voided.items()
            if is_speed(name) or name.endswith(_DRAFTING)
        },
        engine=artifacts.label(config.engine),
        model=artifacts.label(config.model),
        args=" ".join(flags.argv(config)),
        env=dict(sorted(config.env.items())),
        facts=dict(sorted(latest.facts.items()))
        | facts_measured_once(plan, series)
        | _starts(series),
        timed=variant.timed,
        rates=_rates(series),
        quotes=[_quote(flaw) for flaw in series.flaws[:_QUOTES]],
        agreement=agreement(
            series, by_variant.get(series.reference.trial.variant) if series.reference else None
        ),
        bound=bound and replace(bound, assumptions=list(assumptions(bound, plan))),
        tasks=_tasks(series),
        warnings=_warnings(plan, series, metrics),
        hardware=hardware_of([series]),
        ops=_ops(series, by_variant),
        cards=list(latest.gpus),
        draft_model=artifacts.label(config.draft_model),
        cmake=dict(sorted(config.engine.cmake.items())),
        command=launch_command(config, latest.recipe.launch),
        quality=series.quality,
        checked=coverage(timed_loads(plan), series),
    )


def _ops(series: Series, by_variant: SeriesByVariant) -> OpsSummary | None:
    baseline = next(iter(series.variant.baselines), "")
    theirs = by_variant[baseline].ops if baseline in by_variant else None
    return summarise_ops(series.ops, baseline, theirs) if series.ops else None


def flags_of(result: VariantResult) -> list[str]:
    """Gives each flag with its value, and each variable."""
    return [*_BEFORE_A_FLAG.split(result.args), *map("=".join, sorted(result.env.items()))]


def is_speed(metric: str) -> bool:
    row = describe(metric)
    return row is not None and row.is_speed


def low_acceptance(plan: JobPlan, metrics: Mapping[str, Measured]) -> float | None:
    shares = [value.median for name, value in metrics.items() if name.endswith(_DRAFTING[0])]
    return min(shares) if shares and min(shares) < plan.min_draft_acceptance else None


def _agreements(series: Series) -> dict[str, list[float]]:
    if not series.reference:
        return {}
    alike = {judged.inspection: judged for judged in series.ok}
    counts = {each: agreeing(judged, series.reference) for each, judged in alike.items()}
    shares = [same / of for same, of in (counts[j.inspection] for j in series.ok) if of]
    return {"agreement": shares} if shares else {}


def _totals(series: Series) -> dict[str, list[float]]:
    totals = defaultdict(list)
    for peak, total in TOTALS.items():
        cards = sorted(name for name in series.values if name.startswith(f"{peak}@"))
        for judged in series.ok if len(cards) > 1 else ():
            if len(peaks := [judged.metrics[name] for name in cards if name in judged.metrics]) > 1:
                totals[total].append(sum(peaks))
    return totals


def _measured(by_metric: Mapping[str, list[float]]) -> dict[str, Measured]:
    return {
        name: Measured(median(values), values, row.unit if (row := describe(name)) else "")
        for name, values in sorted(by_metric.items())
    }


def _failures(series: Series) -> list[Failure]:
    """Findings come first, and then what was not the variant's fault."""
    alike: dict[tuple[str, str], list[JudgedTrial]] = defaultdict(list)
    for judged in series.trials:
        if judged.outcome != Outcome.OK:
            alike[judged.outcome, cause_of(judged)].append(judged)
    failures = [
        Failure(
            outcome,
            cause,
            _evidence(group[0]),
            len(group),
            [judged.trial.id for judged in group],
            _memory(group) if outcome == Outcome.OUT_OF_MEMORY else "",
        )
        for (outcome, cause), group in alike.items()
    ]
    return sorted(failures, key=lambda failure: (failure.outcome not in FINDINGS, -failure.count))


def _evidence(judged: JudgedTrial) -> str:
    if judged.failed_ops:
        return ops_evidence(judged.failed_ops)
    if not judged.flaws:
        return judged.trial.result.evidence
    flaw = judged.flaws[0]
    return f"{one_line(flaw.reply.prompt, 60)!r}{load_of(flaw.reply)}: {reason_of(flaw.fault)}"


def _memory(trials: list[JudgedTrial]) -> str:
    peaks = []
    trials = [judged for judged in trials if _was_sampled(judged.trial.result)]
    for name, words in _PEAKS.items():
        values = [judged.metrics[name] for judged in trials if name in judged.metrics]
        worst = (min if name.endswith("_min") else max)(values, default=None)
        if worst is not None and (worst or name.endswith("_min")):
            peaks.append(f"{words} {show(worst, 'B')}")
    return ", ".join(peaks) or "no memory sample was taken while it ran"


def _was_sampled(result: TrialResult) -> bool:
    """Samples from before the load, or from after the engine's end, say nothing of it."""
    spans = [(phase.start, phase.end) for phase in result.phases]
    return not spans or any(a <= each.time <= b for each in result.series for a, b in spans)


def _rates(series: Series) -> list[Rate]:
    of = len(series.counted)
    counts = Counter(judged.outcome for judged in series.counted if judged.outcome in FINDINGS)
    return [Rate(outcome, n, of, *wilson(n, of)) for outcome, n in counts.most_common()]


def _starts(series: Series) -> dict[str, str]:
    starts = Counter(judged.trial.result.facts.get("start") or "" for judged in series.ok)
    del starts[""]
    if len(starts) < 2:
        return {"start": min(starts)} if starts else {}
    return {"start": ", ".join(f"{count} {kind}" for kind, count in sorted(starts.items()))}


def _tasks(series: Series) -> list[TaskRow]:
    by_name: dict[str, list[TaskResult]] = defaultdict(list)
    for judged in series.ok:
        for task in judged.trial.result.tasks:
            by_name[task.name].append(task)
    rows = []
    for name, tasks in sorted(by_name.items()):
        ran = [task for task in tasks if task.status != TaskStatus.NOT_RUN]
        columns = (
            [time for task in ran if (time := task_time(task, "agent_time"))],
            [time for task in ran if (time := task_time(task, "wall_time"))],
            [float(task.output_tokens) for task in ran if task.HasField("output_tokens")],
        )
        statuses = dict(Counter(task.status for task in tasks))
        agent_time, wall_time, tokens = (median(each) if each else None for each in columns)
        why = next((task.detail for task in tasks if task.status == TaskStatus.NOT_RUN), "")
        rows.append(TaskRow(name, statuses, agent_time, wall_time, tokens, one_line(why, 200)))
    return rows


def _warnings(plan: JobPlan, series: Series, metrics: Mapping[str, Measured]) -> list[str]:
    warnings = []
    if series.check == CheckState.CONTROL_SUSPECT:
        warnings.append(
            "Its control fails the check, loops, misses known answers or strays from itself, "
            "so a subtle fault would go unseen."
        )
    if series.quality and series.quality.is_doubtful:
        warnings.append(quality_warning(series.quality))
    acceptance = low_acceptance(plan, metrics)
    if acceptance is not None and series.check != CheckState.FAILED:
        warnings.append(
            f"Only {percent(acceptance)} of drafted tokens were accepted, under the "
            f"{percent(plan.min_draft_acceptance)} asked for, though the text is sound."
        )
    distinct = [judged for judged in series.distinct if judged.outcome == Outcome.OK]
    odd = [
        f
        for j in distinct
        if j.inspection
        for f in j.inspection.flaws
        if f.fault.kind != FaultKind.LATE_LOOP
    ]
    if odd:
        warnings.append(
            f"Replies to {counted(len({flaw.reply.prompt for flaw in odd}), 'prompt')} look faulty "
            f"({reason_of(odd[0].fault)}), which was not enough to fail a trial."
        )
    if uncalled := {r.prompt for j in distinct for r in failed_calls(j.trial.result.replies)}:
        warnings.append(
            f"Replies to {counted(len(uncalled), 'prompt')} should call a tool and do not parse as "
            "a call. That fails a trial only where a control does better."
        )
    disturbed = [j.trial.result.disturbances for j in series.ok if j.trial.result.disturbances]
    if disturbed:
        # Each is "kind: details", and one of each kind is enough.
        notes = {note.partition(":")[0]: note for notes in disturbed for note in notes}
        kinds = listed(notes.values(), 3)
        warnings.append(
            f"Disturbed in {len(disturbed)} of {len(series.ok)} measured trials: {kinds}."
        )
    if _starts(series).get("start") == RUNNING:
        warnings.append("A server that was already running: it was not restarted between trials.")
    if series.ok and (missing := sorted(series.variant.expect.keys() - metrics.keys())):
        warnings.append(f"Expected but not measured: {listed(missing)}.")
    for part in ("engine", "model", "draft_model"):
        if len({judged.trial.result.hashes.get(part) for judged in distinct} - {None, ""}) > 1:
            warnings.append(f"The files of its {spoken(part)} changed between trials.")
    return warnings


def _quote(flaw: Flaw) -> Quote:
    text = flaw.text
    theirs = full_text(flaw.control) if flaw.control else None
    start = max(0, shared_length(text, theirs or "") - _BEFORE)
    return Quote(
        _excerpt(flaw.reply.prompt, 0),
        reason_of(flaw.fault),
        _excerpt(text, start),
        None if theirs is None else _excerpt(theirs, start),
    )


def _excerpt(text: str, start: int) -> str:
    end = start + _LENGTH
    return f"{'…' if start else ''}{text[start:end]}{'…' if len(text) > end else ''}"
