"""Works out a run afresh from the jobs that have ended: what it still needs, or what it found."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from arcfleet_controller.tracking.findings import with_findings
from arcfleet_controller.tracking.history import Finding, History, Point, Version
from arcfleet_controller.tracking.rig_steps import rig_findings
from arcfleet_controller.tracking.runs import (
    JobOrder,
    Purpose,
    Reading,
    RigReading,
    StillRunning,
    TrackRun,
)
from arcfleet_controller.tracking.upstream import MOST_RIGS, KindCheck, NoAnswer
from arcfleet_proto.outcomes import Outcome


def decide(history: History, run: TrackRun) -> History | None:
    """Gives the history with the run in it, or None after adding the jobs it waits for to `run`.

    The kinds of card are judged apart, so their jobs run side by side.
    """
    known = history.versions
    versions = known if run.version in known else (*known, run.version)
    history = replace(history, versions=versions, newest=run.version)
    try:
        first = run.require(JobOrder(Purpose.MEASURE, _first_base(history), run.version))
    except StillRunning:
        return None
    points: list[Point] = []
    findings: list[Finding] = []
    records, judged = dict(history.kinds), set()
    is_waiting = False
    for kind, rigs in sorted(_by_kind(history, first).items()):
        try:
            check = _check_of(history, run, kind, first, rigs)
            with suppress(NoAnswer):
                records[kind] = check.judge()
                findings += check.findings
                judged.add(kind)
            own = list(_points(check))
            all_failed = own and all(point.outcome != Outcome.OK for point in own)
            if all_failed and kind in records.keys() - judged:
                records[kind] = replace(records[kind], in_doubt=True)
            findings += rig_findings(history, run, check.rigs, own) if own else []
            points += own
        except StillRunning:
            is_waiting = True
    if is_waiting:
        return None
    history = replace(history, points=(*history.points, *points), kinds=records)
    return with_findings(history, findings, judged)


def _first_base(history: History) -> Version | None:
    """The first job takes the last working version of most kinds. The others get their own job."""
    counts = Counter(record.working for record in history.kinds.values() if record.working)
    base = max(counts, key=lambda v: (counts[v], history.versions.index(v)), default=None)
    return None if base == history.newest else base


def _by_kind(history: History, reading: Reading) -> dict[str, dict[str, RigReading]]:
    """A rig on which nothing worked cannot say which of its cards it used, so it keeps its kind."""
    earlier = {point.rig: point.kind for point in history.points}
    kinds: dict[str, dict[str, RigReading]] = defaultdict(dict)
    for name, rig in sorted(reading.rigs.items()):
        works = any(tally.works for tally in rig.tallies.values())
        if kind := rig.kind if works else earlier.get(name, rig.kind):
            kinds[kind][name] = rig
    return kinds


def _check_of(
    history: History, run: TrackRun, kind: str, reading: Reading, rigs: dict[str, RigReading]
) -> KindCheck:
    first = base = _first_base(history)
    if record := history.kinds.get(kind):
        base = None if record.working == run.version else record.working
    elif not any(rig.of(first).works for rig in rigs.values()):
        base = None
    if base and base != first:
        names = _in_doubt_first(history, kind, rigs)[:MOST_RIGS]
        seats = tuple((name, rigs[name].selector) for name in names)
        reading = run.require(JobOrder(Purpose.MEASURE, base, run.version, seats))
        rigs = {name: reading.rigs[name] for name in names if name in reading.rigs}
    return KindCheck(history, run, kind, base, reading, rigs)


def _in_doubt_first(history: History, kind: str, names: Iterable[str]) -> list[str]:
    affected = {
        name
        for finding in history.findings
        for effect in finding.effects
        if finding.is_open and effect.kind == kind
        for name in effect.rigs
    }
    return sorted(names, key=lambda name: name not in affected)


def _points(check: KindCheck) -> Iterator[Point]:
    run = check.run
    for version in filter(None, (check.base, run.version)):
        order = check.history.versions.index(version) + 1
        for name, rig in check.rigs.items():
            tally = rig.of(version)
            # A job that times nothing still has its outcomes.
            for metric in (run.metrics or ("",)) if tally.trials else ():
                yield Point(
                    run.number,
                    check.reading.job,
                    run.time,
                    name,
                    check.kind,
                    version.id,
                    order,
                    metric,
                    tally.values.get(metric) if tally.works else None,
                    tally.outcome,
                    rig.drivers,
                    rig.simulated,
                )
