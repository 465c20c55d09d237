"""What a report's figures cannot say, and where a trial ran otherwise than its job suggests."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

from arcfleet_controller.analysis.facts import (
    BUFFERS,
    UNFINISHED,
    UNREAD,
    UNUSED,
    names_in,
    short_hash,
    with_prefix,
)
from arcfleet_controller.analysis.output_check.output import CheckState, SeriesByRig
from arcfleet_controller.reports.coverage import what_was_checked
from arcfleet_controller.reports.plain_words import Speaker
from arcfleet_controller.reports.report import Report
from arcfleet_controller.reports.results import RUNNING
from arcfleet_controller.reports.wording import counted, grouped, listed, spoken
from arcfleet_controller.spec.twins import identity, twin_note
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.probes.tasks import TaskStatus
from arcfleet_proto.states import JobState
from arcfleet_proto.text import one_line

_MOST_TWINS = 5


def unlike_files(rigs: SeriesByRig) -> dict[tuple[str, str], dict[str, list[str]]]:
    """Where a variant's `local:` name stands for different files, gives the rigs by hash."""
    found: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for rig_name, by_variant in rigs.items():
        for name, series in by_variant.items():
            config = series.config()
            for part in ("model", "draft_model", "engine"):
                local = getattr(config, part).local
                hashes = (judged.trial.result.hashes.get(part) for judged in series.trials)
                if local and (digest := next(filter(None, hashes), None)):
                    file = f"{spoken(part)} local:{local}"
                    found[name, file][short_hash(digest)].append(rig_name)
    return {key: by_hash for key, by_hash in found.items() if len(by_hash) > 1}


def not_comparable(file: str, by_hash: Mapping[str, list[str]]) -> str:
    versions = listed(f"{digest} on {listed(names, 3)}" for digest, names in by_hash.items())
    return f"Not comparable across rigs: the {file} is not the same file on each ({versions})."


def surprises(facts: Mapping[str, str]) -> Iterator[str]:
    """Says where a trial ran otherwise than its job would lead a reader to think."""
    if names := names_in(facts, UNREAD):
        yield f"The build does not read {listed(names)} as set, so that setting changed nothing."
    if names := names_in(facts, UNUSED):
        yield f"The build has no CMake option {listed(names)}, so that setting changed nothing."
    for probe, cause in with_prefix(facts, UNFINISHED).items():
        yield one_line(f"The probe {probe} was not finished: {cause}", 300) + "."
    if layers := facts.get("overflowing_layers"):
        held = "; ".join(f"{name}: {sizes}" for name, sizes in with_prefix(facts, BUFFERS).items())
        moved = f"To fit the card, --fit moved part of {one_line(layers, 9)} layers off it"
        yield f"{moved} ({one_line(held, 300)})." if held else f"{moved}."
    if facts.get("level_zero") == "off":
        yield "SYCL did not run on Level Zero, so these are not the speeds of the usual driver."


def surprises_of(say: Speaker) -> Iterator[str]:
    """Gives each once, with the variants and the rigs that it concerns."""
    found = [(text, result) for result in say.report.results for text in surprises(result.facts)]
    for same in grouped(found, lambda pair: pair[0]):
        variants = listed(dict.fromkeys(result.variant for _, result in same))
        yield f"{variants} on {say.where(result.rig for _, result in same)}: {same[0][0]}"


def tasks_not_run(report: Report) -> Iterator[str]:
    tasks = [task for result in report.results for task in result.tasks]
    missed = {task.name: task.not_run for task in tasks if TaskStatus.NOT_RUN in task.statuses}
    ran = {task.name for task in tasks if task.statuses.keys() - {TaskStatus.NOT_RUN}}
    if missed:
        how = "never ran" if ran.isdisjoint(missed) else "did not always run"
        why = listed((f"{name}: {why or 'no cause was given'}" for name, why in missed.items()), 3)
        yield (
            f"{len(missed)} of {counted(len({task.name for task in tasks}), 'task')} {how} "
            f"({why}), and the times and the pass rate leave that out."
        )


def _twins(rigs: SeriesByRig) -> Iterator[str]:
    """Names the variants that turned out, once pinned or run, to be their own baselines."""
    known: dict[Hashable, Hashable] = {}
    found: dict[tuple[str, str], list[str]] = defaultdict(list)
    for rig_name, by_variant in rigs.items():
        ran = {}
        for name, series in by_variant.items():
            trial = (series.ok or series.trials)[0].trial
            key = name, trial.selector, frozenset(trial.result.hashes.items())
            if key not in known:
                known[key] = identity(series.config(), trial.result.hashes)
            ran[name] = known[key]
        for name, series in by_variant.items():
            for baseline in series.variant.baselines:
                if ran[name] == ran.get(baseline):
                    found[name, baseline].append(rig_name)
    for pair, names in list(found.items())[:_MOST_TWINS]:
        where = "" if len(names) == len(rigs) else f"On {listed(names)}, "
        yield f"{where}{twin_note(*pair)}."


def caveats(report: Report, rigs: SeriesByRig, runs_every_variant: bool) -> Iterator[str]:
    results = [result for result in report.results if Outcome.OK in result.outcomes]
    if report.simulated:
        names = listed(rig.name for rig in report.rigs if rig.simulated)
        yield f"Simulated: the figures of {names} say nothing of real hardware."
    if report.job.state != JobState.DONE and report.results:
        yield f"The job is {report.job.state}: these are the trials that have ended so far."
    if report.job.rigs > len(rigs) > 0:
        yield f"Only {len(rigs)} of the job's {report.job.rigs} rigs have ended a trial."
    yield from _twins(rigs)
    if running := dict.fromkeys(r.variant for r in results if r.facts.get("start") == RUNNING):
        yield (
            f"{listed(running)} used a server that was already running. Its trials share one "
            "start, so intervals leave out the noise between starts, and others may have used it."
        )
    if unchecked := dict.fromkeys(
        r.variant for r in results if r.check == CheckState.UNCHECKED and (r.model or not r.ops)
    ):
        yield f"The output of {listed(unchecked)} was not checked."
    yield from what_was_checked(results, name_control=runs_every_variant)
    if disturbed := sum(bool(t.disturbances) for t in report.trials if t.outcome == Outcome.OK):
        yield f"The figures include {counted(disturbed, 'disturbed trial')}: see the notes."
    yield from (text for text in tasks_not_run(report) if text not in report.answer)
    statuses = {status for r in results for task in r.tasks for status in task.statuses}
    if statuses - {TaskStatus.NOT_RUN} == {TaskStatus.PASSED}:
        which = "task that ran" if TaskStatus.NOT_RUN in statuses else "task"
        yield f"Every {which} passed in every variant, so these tasks say nothing of quality."
