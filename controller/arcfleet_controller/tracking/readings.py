"""Reads off an ended job what its track needs. The verdicts are those of the job's own report."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import median

from arcfleet_controller.analysis.facts import hardware_of, rig_facts, short_hash
from arcfleet_controller.analysis.output_check.output import JudgedTrial, Series, SeriesByVariant
from arcfleet_controller.analysis.records import EndedTrial, JobRecord
from arcfleet_controller.analysis.reference import reference_rig
from arcfleet_controller.analysis.statistics.change_point import DeadEnd, SearchState
from arcfleet_controller.analysis.statistics.estimates import Estimate
from arcfleet_controller.strategies import strategy_of
from arcfleet_controller.strategies.base import Conclusions
from arcfleet_controller.tracking.files import version_of
from arcfleet_controller.tracking.runs import JobOrder, Reading, RigReading, Tally
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.trial_pb2 import Config, Engine, TrialSpec

Explain = Callable[[JudgedTrial], str]
# These say which kind a rig is.
_NO_DRIVERS = ("card", "number of cards")
# A rig says what it likes, and each point keeps this.
_MOST_DRIVERS = 40


def read_job(
    job: JobRecord,
    plan: JobPlan,
    trials: Sequence[EndedTrial],
    order: JobOrder,
    suffixes: Sequence[str],
    explain: Explain,
) -> Reading:
    """`suffixes` has one for the kinds of each selector of the track's file."""
    by_rig: dict[str, list[EndedTrial]] = defaultdict(list)
    for trial in trials:
        by_rig[trial.rig].append(trial)
    strategy = strategy_of(plan)
    judged = strategy.judge_rigs(by_rig, reference_rig(plan, trials))
    found = strategy.conclude(judged, max(job.rigs, len(judged), 1), True)
    if order.watch:
        return _search(job.id, plan, found)
    rigs = {}
    for name, by_variant in judged.items():
        place = dict(order.rigs).get(name) if order.rigs else by_rig[name][0].selector
        if place is not None and any(series.counted for series in by_variant.values()):
            rigs[name] = RigReading(
                one_line(hardware_of(by_variant.values())) + suffixes[place],
                place,
                _drivers(plan, by_variant),
                any(trial.result.rig.simulated for trial in by_rig[name]),
                {version: _tally(plan, series, explain) for version, series in by_variant.items()},
            )
    steps: dict[str, dict[str, Estimate]] = defaultdict(dict)
    # Where two kinds of the job are one kind of the track, the one with more rigs comes last.
    for each in sorted(found.kind_comparisons, key=lambda each: len(each.rigs)):
        rig = next((rigs[name] for name in each.rigs if name in rigs), None)
        if rig and each.deciding and (step := each.basis.estimate):
            plain = Estimate(step.metric, step.mean, step.noise, step.error, step.degrees)
            steps[rig.kind][each.metric] = plain
    return Reading(job.id, rigs, dict(steps))


def _search(job_id: str, plan: JobPlan, found: Conclusions) -> Reading:
    variants = {variant.name: variant for variant in plan.variants}
    for search in found.bisections:
        if search.state == SearchState.FOUND or search.dead_end == DeadEnd.UNTESTABLE_BETWEEN:
            named = (variants[name] for name in search.suspects)
            suspects = tuple(version_of(each.configs[0].engine, each.subject) for each in named)
            return Reading(job_id, suspects=suspects, is_fix=search.change == "fix")
    return Reading(job_id)


def _tally(plan: JobPlan, series: Series, explain: Explain) -> Tally:
    values = {m: [j.metrics[m] for j in series.ok if m in j.metrics] for m in plan.deciding}
    return Tally(
        dict(Counter(str(judged.outcome) for judged in series.counted)),
        {metric: median(each) for metric, each in values.items() if each},
        {str(judged.outcome): one_line(explain(judged)) for judged in series.counted},
    )


def _drivers(plan: JobPlan, by_variant: SeriesByVariant) -> dict[str, str]:
    trials = (judged.trial for series in by_variant.values() for judged in series.counted)
    # A trial that failed early knows less.
    last = max(trials, key=lambda trial: (len(trial.result.hashes), trial.round)).result
    series = next(iter(by_variant.values()))
    facts = {name: value for name, value in rig_facts(last.rig).items() if name not in _NO_DRIVERS}
    drivers = {one_line(n, 60): one_line(v, 100) for n, v in list(facts.items())[:_MOST_DRIVERS]}
    for part in ("model", "draft_model", *(["engine"] if series.config().engine.local else [])):
        if digest := last.hashes.get(part):
            drivers[f"{part.replace('_', ' ')} hash"] = one_line(short_hash(digest))
    return drivers | {"job file": _settings_hash(plan, series)}


def _settings_hash(plan: JobPlan, series: Series) -> str:
    """It covers what the file sets beside the version and the weights."""
    config = series.config()
    engine = Engine(backend=config.engine.backend, cmake=config.engine.cmake)
    settings = Config(engine=engine, args=config.args, env=config.env)
    data = TrialSpec(config=settings, probes=plan.probes).SerializeToString(deterministic=True)
    return hashlib.sha256(data).hexdigest()[:12]
