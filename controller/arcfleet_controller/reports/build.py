"""Makes the report of a job from its trials."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from arcfleet_controller.analysis.comparisons import Disagreement
from arcfleet_controller.analysis.facts import hardware_of, rig_facts
from arcfleet_controller.analysis.lengths import length_sweeps
from arcfleet_controller.analysis.outliers import Outlier, speed_outliers
from arcfleet_controller.analysis.output_check.output import (
    JudgedTrial,
    SeriesByRig,
    SeriesByVariant,
)
from arcfleet_controller.analysis.records import EndedTrial, JobRecord
from arcfleet_controller.analysis.reference import reference_checks, reference_rig
from arcfleet_controller.analysis.repairs import RepairState
from arcfleet_controller.reports import tuning
from arcfleet_controller.reports.advice import for_each_rig, recommendation
from arcfleet_controller.reports.answer import answer
from arcfleet_controller.reports.caveats import (
    caveats,
    not_comparable,
    surprises,
    unlike_files,
)
from arcfleet_controller.reports.comparisons import note_of
from arcfleet_controller.reports.conclusions import (
    bisection_summary,
    disagreement_summary,
    method,
    split_summary,
    with_culprit,
)
from arcfleet_controller.reports.faults import cause_of
from arcfleet_controller.reports.kinds import by_kind, kind_result, merged_result
from arcfleet_controller.reports.outliers import outlier_summary
from arcfleet_controller.reports.plain_words import Speaker
from arcfleet_controller.reports.pull_request import with_verdicts
from arcfleet_controller.reports.reference import reference_summary
from arcfleet_controller.reports.report import (
    KindSummary,
    Report,
    RigSummary,
    TrialRow,
    VariantResult,
)
from arcfleet_controller.reports.results import is_speed, result_of
from arcfleet_controller.reports.setup import probe_settings
from arcfleet_controller.strategies import strategy_of
from arcfleet_controller.strategies.base import Conclusions, Strategy
from arcfleet_proto.outcomes import FINDINGS, Outcome
from arcfleet_proto.states import JobState, Verdict
from arcfleet_proto.v1.plan_pb2 import JobPlan


def build_report(job: JobRecord, plan: JobPlan, trials: Sequence[EndedTrial]) -> Report:
    by_rig: dict[str, list[EndedTrial]] = defaultdict(list)
    for trial in trials:
        by_rig[trial.rig].append(trial)
    # A rig that passed its seat on has measured nothing, and takes no share of the risk.
    measuring = {trial.rig for trial in trials if trial.result.outcome == Outcome.OK}
    strategy = strategy_of(plan)
    reference = reference_rig(plan, trials)
    rigs = strategy.judge_rigs(by_rig, reference)
    found = strategy.conclude(rigs, max(job.rigs, len(measuring), 1), job.state == JobState.DONE)
    if plan.HasField("pull_request"):
        # Nobody chooses between its variants, so none is recommended.
        found = replace(found, rankings=(), kind_rankings=())
    unlike = unlike_files(rigs)
    results = _results(plan, rigs, unlike)
    outliers = [*found.outliers, *(o for k in found.kinds for o in speed_outliers(k, rigs, plan))]
    kinds = _kinds(plan, found, results, outliers)
    comparisons = [replace(c, note=note_of(c, plan.margin)) for c in found.comparisons]
    apart = {variant for variant, _ in unlike}
    summaries = [_summary(name, by_rig[name], rigs[name]) for name in rigs]
    searches = [with_culprit(search, plan) for search in found.bisections]
    report = Report(
        job=job,
        description=plan.description,
        answer=[],
        findings=[],
        deciding=list(plan.deciding),
        rigs=summaries,
        results=results,
        comparisons=comparisons,
        disagreements=_disagreements(found.disagreements, apart, {}),
        splits=list(found.splits),
        bisections=[replace(b, summary=bisection_summary(b, plan)) for b in searches],
        trials=_trial_rows(rigs),
        method=list(method(strategy, found)),
        caveats=[],
        length_sweeps=list(length_sweeps(plan)),
        references=list(reference_checks(plan, rigs, reference)),
        simulated=any(summary.simulated for summary in summaries),
        repairs=list(found.repairs),
        kinds=kinds,
        kind_disagreements=_disagreements(found.kind_disagreements, apart, _in_words(kinds)),
        outliers=[replace(each, summary=outlier_summary(each)) for each in outliers],
        probes=probe_settings(plan),
    )
    marks = list(dict.fromkeys(not_comparable(file, h) for (_, file), h in unlike.items()))
    tunings = [replace(t, summary=tuning.summary(Speaker(report), t)) for t in found.tunings]
    report = _with_findings(replace(report, tunings=tunings), _has_gap(job, strategy, rigs, kinds))
    say = Speaker(report)
    splits = [replace(each, summary=split_summary(say.of_kinds(each))) for each in found.splits]
    rankings = found.kind_rankings if kinds else found.rankings
    report = replace(report, answer=answer(plan, report, rankings, marks))
    if plan.HasField("pull_request"):
        report = with_verdicts(report, plan, {trial.selector for trial in trials})
    best = {ranking.rig: recommendation(say, ranking) for ranking in rankings}
    return replace(
        report,
        splits=splits,
        references=[replace(c, summary=reference_summary(say, [c])) for c in report.references],
        kinds=[replace(kind, recommendation=best.get(kind.name)) for kind in kinds],
        recommendations=for_each_rig(say, best, found.rankings),
        caveats=[
            *marks,
            *tuning.caveats(report),
            *caveats(tuning.picks_only(report), rigs, strategy.runs_every_variant),
        ],
    )


def _results(
    plan: JobPlan,
    rigs: SeriesByRig,
    unlike: Mapping[tuple[str, str], Mapping[str, list[str]]],
) -> list[VariantResult]:
    places = {variant.name: place for place, variant in enumerate(plan.variants)}
    marks = defaultdict(list)
    for (variant, file), by_hash in unlike.items():
        marks[variant].append(not_comparable(file, by_hash))
    results = [
        result_of(plan, name, by_variant, by_variant[variant])
        for name, by_variant in rigs.items()
        for variant in sorted(by_variant, key=lambda name: (places.get(name, len(places)), name))
    ]
    for result in results:
        result.warnings.extend([*surprises(result.facts), *marks[result.variant]])
    return results


def _kinds(
    plan: JobPlan, found: Conclusions, results: list[VariantResult], outliers: list[Outlier]
) -> list[KindSummary]:
    by_place = {(result.rig, result.variant): result for result in results}
    left_out = {each.rig for each in outliers if each.metric and (each.set_aside or each.value)}
    comparisons, repairs = defaultdict(list), defaultdict(list)
    for c in found.kind_comparisons:
        comparisons[c.rig].append(replace(c, note=note_of(c, plan.margin)))
    for repair in found.kind_repairs:
        repairs[repair.rig].append(repair)
    kinds = []
    for kind in found.kinds:
        members = (
            [by_place[rig, variant.name] for rig in kind.rigs if (rig, variant.name) in by_place]
            for variant in plan.variants
        )
        merged = [
            merged_result(kind.name, own, left_out) if kind.rigs[1:] else own[0]
            for own in members
            if own
        ]
        own = list(map(kind_result, merged)), comparisons[kind.name], repairs[kind.name]
        kinds.append(KindSummary(kind.name, kind.hardware, kind.rigs, *own, merged=merged))
    return kinds


def _in_words(kinds: list[KindSummary]) -> dict[str, str]:
    """Where every rig is alone of its kind, their names are enough."""
    words = {k.name: k.name if k.rigs[1:] else f"{k.hardware} ({k.name})" for k in kinds}
    return words if any(kind.rigs[1:] for kind in kinds) else {}


def _disagreements(
    found: Sequence[Disagreement], apart: set[str], names: Mapping[str, str]
) -> list[Disagreement]:
    return [
        replace(each, summary=disagreement_summary(each, names))
        for each in found
        if apart.isdisjoint((each.variant, each.baseline))
    ]


def _summary(name: str, trials: list[EndedTrial], by_variant: SeriesByVariant) -> RigSummary:
    """The facts are as the rig last described itself."""
    described = [trial for trial in trials if trial.result.HasField("rig")]
    if not described:
        return RigSummary(name, "", {}, simulated=False)
    info = max(described, key=lambda trial: trial.round).result.rig
    simulated = any(trial.result.rig.simulated for trial in described)
    return RigSummary(name, hardware_of(by_variant.values()), rig_facts(info), simulated)


def _has_gap(
    job: JobRecord, strategy: Strategy, rigs: SeriesByRig, kinds: list[KindSummary]
) -> bool:
    """Says whether the job has ended with a variant that a kind which took part never measured."""
    if job.state in (JobState.QUEUED, JobState.RUNNING) or not strategy.runs_every_variant:
        return False
    return any(
        len({name for rig in kind.rigs for name, series in rigs[rig].items() if series.counted})
        < len(strategy.plan.variants)
        for kind in kinds
        if any(_took_part(rigs[rig]) for rig in kind.rigs)
    )


def _took_part(by_variant: SeriesByVariant) -> bool:
    """A rig that only went down may have passed its seat on."""
    return any(
        j.outcome != Outcome.HOST_DOWN for series in by_variant.values() for j in series.counted
    )


def _with_findings(report: Report, has_gap: bool) -> Report:
    """A failure counts on any rig, and a verdict only on a kind."""
    kinds = by_kind(report)
    results = [result for result in kinds.results if tuning.is_telling(result, report.tunings)]
    comparisons = [] if report.tunings else kinds.comparisons
    words = {outcome for result in results for outcome in result.outcomes if outcome in FINDINGS}
    if any(c.verdict == Verdict.WORSE and not c.is_negligible for c in comparisons):
        words.add(Verdict.WORSE.value)
    if any(
        m.expected and not m.expected.hit for result in results for m in result.metrics.values()
    ):
        words.add("missed")
    if has_gap:
        words.add("unmeasured")
    if report.outliers:
        words.add("outlier")
    regression = not {Verdict.WORSE, "unmeasured"}.isdisjoint(words) or any(
        repair.state == RepairState.NEWLY_BROKEN for repair in kinds.repairs
    )
    return replace(report, findings=sorted(words), regression=regression)


def _trial_rows(rigs: SeriesByRig) -> list[TrialRow]:
    trials = [j for by_variant in rigs.values() for s in by_variant.values() for j in s.trials]
    notes = {j.trial.id: list(surprises(j.trial.result.facts)) for j in trials if not j.trial.like}
    rows = [_trial_row(judged, notes[judged.trial.like or judged.trial.id]) for judged in trials]
    return sorted(rows, key=lambda row: (row.rig, row.round, row.started_at))


def _trial_row(judged: JudgedTrial, notes: list[str]) -> TrialRow:
    trial, result, metrics = judged.trial, judged.trial.result, judged.metrics
    ok = judged.outcome == Outcome.OK
    return TrialRow(
        id=trial.id,
        rig=trial.rig,
        variant=trial.variant,
        round=trial.round,
        outcome=judged.outcome,
        cause=cause_of(judged),
        metrics=metrics if ok else {name: v for name, v in metrics.items() if not is_speed(name)},
        started_at=_seconds(result.started_at),
        duration=_seconds(result.duration),
        disturbances=list(result.disturbances),
        notes=notes,
    )


def _seconds(value: float) -> float:
    return value if math.isfinite(value) and 0 <= value < 1e11 else 0.0
