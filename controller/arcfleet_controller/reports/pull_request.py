"""Says what a pull request does on each kind of card."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from arcfleet_controller.analysis.comparisons import Comparison
from arcfleet_controller.analysis.output_check.output import CheckState
from arcfleet_controller.analysis.ranking import work_of
from arcfleet_controller.analysis.repairs import RepairState
from arcfleet_controller.analysis.statistics.pooling import tolerated_failures
from arcfleet_controller.reports.blocks import Cell, Section, Table
from arcfleet_controller.reports.kinds import by_kind, failing_rigs
from arcfleet_controller.reports.plain_words import DID, amount, noun, verb
from arcfleet_controller.reports.report import (
    Impact,
    KindImpact,
    KindSummary,
    PullRequestResult,
    Report,
    VariantImpact,
    VariantResult,
)
from arcfleet_controller.reports.results import is_speed
from arcfleet_controller.reports.wording import counted, grouped, listed, spoken
from arcfleet_proto.outcomes import COUNTED, FINDINGS
from arcfleet_proto.states import JobState, Verdict
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.plan_pb2 import JobPlan, Selector, Variant
from arcfleet_proto.v1.trial_pb2 import Engine

_REGRESSIONS = (Impact.NEWLY_BROKEN, Impact.SLOWER, Impact.WORSE)
_MOST_ROWS, _MOST_VARIANTS = 12, 3
_Found = tuple[Impact, str]


def with_verdicts(report: Report, plan: JobPlan, measured_selectors: set[int]) -> Report:
    """Adds `pull_request`, whose summary then opens the answer and decides `regression`."""
    test, folded = plan.pull_request, by_kind(report)
    variants = [variant for variant in plan.variants if variant.name in test.variants]
    judge = _Judge(folded, plan)
    ran = Counter(kind.hardware for kind in report.kinds if _has_run(kind))
    kinds = [
        _kind(_label(kind, ran), kind.rigs, [judge(kind.name, variant) for variant in variants])
        # A rig that could run nothing is no gap, if a like one has measured in its place.
        for kind in report.kinds
        if _has_run(kind) or not ran[kind.hardware]
    ]
    kinds += _left_out(plan, {kind.hardware for kind in report.kinds}, measured_selectors, report)
    kinds.sort(key=lambda kind: _rank(kind.verdict))
    bases = (_base(config.engine) for variant in variants for config in variant.configs)
    result = PullRequestResult(
        git=test.git,
        number=test.number,
        head=test.head,
        subject=test.subject,
        bases=list(dict.fromkeys(bases)),
        carried=test.carried,
        kinds=kinds,
        refused_by={each.rig: each.hardware for each in test.refusers},
        summary=_summary(test.number, kinds, report.job.state),
    )
    regression = "unmeasured" in report.findings or any(k.verdict in _REGRESSIONS for k in kinds)
    answer = [result.summary, *report.answer[:4]]
    return replace(report, pull_request=result, regression=regression, answer=answer)


def _base(engine: Engine) -> str:
    commit = engine.commit[:9]
    is_by_commit = engine.ref and engine.commit.startswith(engine.ref)
    return commit if is_by_commit else f"{engine.ref or 'the default branch'} ({commit})"


def _has_run(kind: KindSummary) -> bool:
    return any(not COUNTED.isdisjoint(result.outcomes) for result in kind.results)


def _label(kind: KindSummary, uses: Counter[str]) -> str:
    """Like cards are two kinds where the job gives them different settings."""
    if uses[kind.hardware] > 1:
        return kind.name if kind.rigs[1:] else f"{kind.hardware} ({kind.name})"
    return kind.hardware or kind.name


def _rank(impact: Impact) -> int:
    return list(Impact).index(impact)


def _kind(hardware: str, rigs: Sequence[str], variants: list[VariantImpact]) -> KindImpact:
    variants.sort(key=lambda each: _rank(each.verdict))
    return KindImpact(hardware, variants[0].verdict, list(rigs), variants)


def _left_out(
    plan: JobPlan, measured: set[str], selectors: set[int], report: Report
) -> Iterator[KindImpact]:
    """Gives the kinds whose rigs all refuse, and what the job asked for and no rig has run."""
    refusers = plan.pull_request.refusers
    for same in grouped(refusers, lambda each: each.hardware):
        if same[0].hardware not in measured:
            why = f"{listed(each.rig for each in same)} {'refuse' if same[1:] else 'refuses'}"
            yield _not_measured(same[0].hardware, f"{why} pull requests")
    accounted_for = selectors | {each.selector for each in refusers}
    for index, selector in enumerate(plan.selectors):
        if index not in accounted_for:
            yet = " yet" if report.job.ended_at is None else ""
            yield _not_measured(_asked_for(selector), f"no such rig has run it{yet}")


def _not_measured(hardware: str, why: str) -> KindImpact:
    return _kind(hardware, [], [VariantImpact("", Impact.NOT_MEASURED, why)])


def _asked_for(selector: Selector) -> str:
    cards = selector.gpu or " or ".join(" + ".join(each.names) for each in selector.card_sets)
    return cards or selector.name or selector.vendor or ", ".join(selector.labels) or "any card"


class _Judge:
    """It is given a report in which each kind of card reads as one rig."""

    def __init__(self, report: Report, plan: JobPlan) -> None:
        self._plan, self._is_done = plan, report.job.state == JobState.DONE
        self._results = {(each.rig, each.variant): each for each in report.results}
        self._repairs = {(each.rig, each.variant): each.state for each in report.repairs}
        groups = grouped(report.comparisons, lambda c: (c.rig, c.variant))
        self._comparisons = {(same[0].rig, same[0].variant): same for same in groups}

    def __call__(self, place: str, variant: Variant) -> VariantImpact:
        found = sorted(self._impacts(place, variant), key=lambda pair: _rank(pair[0]))
        detail = "; ".join(dict.fromkeys(text for _, text in found if text))
        return VariantImpact(self._plan.pull_request.variants[variant.name], found[0][0], detail)

    def _impacts(self, place: str, variant: Variant) -> Iterator[_Found]:
        after, before = (self._results.get((place, n)) for n in (variant.name, *variant.baselines))
        for side, result in (("the pull request", after), ("the base", before)):
            if result is None or COUNTED.isdisjoint(result.outcomes):
                yield Impact.NOT_MEASURED, _why_not(side, result)
                return
        assert after and before
        comparisons = self._comparisons.get((place, variant.name), [])
        speeds = [_change(c) for c in comparisons if c.deciding]
        if state := self._repairs.get((place, variant.name)):
            told = f"the base {_failure(before)}" if state == RepairState.FIXED else _failure(after)
            yield Impact(state), told
            yield from (found for found in speeds if found[0] in _REGRESSIONS)
            return
        for side, result in (("the pull request", after), ("the base", before)):
            if result.rates:
                # A failure on a few of a kind's rigs is told, and does not turn its verdict.
                failing = {rig for rigs in failing_rigs(result).values() for rig in rigs}
                is_rare = len(failing) <= tolerated_failures(len(result.of_each_rig))
                impact = Impact.UNCHANGED if is_rare else Impact.INCONCLUSIVE
                yield impact, f"{side} {_failure(result)}"
        if variant.timed and self._plan.deciding:
            yield from speeds or [(Impact.NOT_MEASURED, "no two trials make a pair")]
        elif self._is_done or after.ops or not variant.timed:
            yield Impact.UNCHANGED, _sound(after)
        else:
            yield Impact.INCONCLUSIVE, "no failure so far"
        if after.check == CheckState.CONTROL_SUSPECT:
            yield Impact.UNCHANGED, "the base's own output is in doubt"


def _why_not(side: str, result: VariantResult | None) -> str:
    if result is None or not result.failures:
        return f"{side} has not run"
    failure = result.failures[0]
    return f"{side}: {one_line(failure.cause, 120).rstrip('.') or spoken(failure.outcome)}"


def _failure(result: VariantResult) -> str:
    if result.ops and (new := sum(case.new is True for case in result.ops.failing)):
        return f"breaks {counted(new, 'kernel test')}"
    failure = next(each for each in result.failures if each.outcome in FINDINGS)
    rate = next(each for each in result.rates if each.outcome == failure.outcome)
    rigs, failing = len(result.of_each_rig), failing_rigs(result)[failure.outcome]
    how_often = f" in {rate.count} of {rate.of} trials" if rate.count < rate.of else ""
    how_often = f" on {len(failing)} of {rigs} rigs" if len(failing) < rigs else how_often
    cause = one_line(failure.cause, 100).rstrip(".")
    return f"{DID[failure.outcome]}{how_often}" + (f" ({cause})" if cause else "")


def _sound(result: VariantResult) -> str:
    return f"passes {counted(result.ops.passed, 'kernel test')}" if result.ops else "no failure"


def _change(c: Comparison) -> _Found:
    change = c.difference
    value, *ends = (change.value, change.low, change.high) if change else (c.ratio, c.low, c.high)
    if value is None or c.verdict == Verdict.INVALID:
        return Impact.NOT_MEASURED, c.note
    size = amount(value, c.metric)
    text = f"{verb(c.metric)} {size} as fast" if work_of(c.metric) else f"{noun(c.metric)} {size}"
    if interval := [amount(end, c.metric) for end in ends if end is not None]:
        text += f" ({' to '.join(sorted(interval, key=lambda end: float(end.rstrip('×'))))})"
    if c.verdict == Verdict.EQUIVALENT or c.is_negligible:
        return Impact.UNCHANGED, text
    if c.verdict == Verdict.BETTER:
        return Impact.FASTER if is_speed(c.metric) else Impact.BETTER, text
    if c.verdict == Verdict.WORSE:
        return Impact.SLOWER if is_speed(c.metric) else Impact.WORSE, text
    return Impact.INCONCLUSIVE, text if interval else f"{text}, but {c.note}"


def _summary(number: int, kinds: Sequence[KindImpact], state: str) -> str:
    parts = [
        f"{spoken(same[0].verdict)} on {listed((one_line(k.hardware, 60) for k in same), 4)}"
        for same in grouped(kinds, lambda kind: kind.verdict)
    ]
    so_far = "" if state == JobState.DONE else f" (so far; the job is {state})"
    return f"Pull request {number}{so_far}: {'; '.join(parts) or 'not measured'}."


def pull_request_section(report: Report) -> Section:
    """Gives the table that follows the summary, and says what was compared."""
    if not (result := report.pull_request):
        return Section("", [])
    rows = [_row(kind) for kind in result.kinds[:_MOST_ROWS]]
    lines = [f"Commit {result.head[:9]} of {result.git} was merged onto {listed(result.bases, 3)}."]
    if rest := result.kinds[_MOST_ROWS:]:
        lines.append(f"The JSON report has {counted(len(rest), 'more kind')} of card.")
    if result.carried:
        lines.append(
            f"The merge also brings {counted(result.carried, 'commit')} of other branches, which "
            "may be the cause of a change: is this the right base?"
        )
    if result.refused_by:
        names = listed((f"{rig} ({kind})" for rig, kind in result.refused_by.items()), 8)
        lines.append(f"Rigs that refuse pull requests: {names}.")
    table = Table([Cell("card"), Cell("verdict"), Cell("against the base")], rows)
    return Section("The pull request", [table, " ".join(lines)])


def _row(kind: KindImpact) -> list[Cell]:
    told = [each for each in kind.variants if each.verdict != Impact.UNCHANGED] or kind.variants
    parts = [_told(each, kind.verdict) for each in told[:_MOST_VARIANTS]]
    if rest := told[_MOST_VARIANTS:]:
        parts.append(counted(len(rest), "more variant"))
    verdict = spoken(kind.verdict)
    return [
        Cell(kind.hardware, counted(len(kind.rigs), "rig") if kind.rigs[1:] else ""),
        Cell(trouble=verdict) if kind.verdict in _REGRESSIONS else Cell(verdict),
        Cell(one_line(". ".join(parts), 280)),
    ]


def _told(impact: VariantImpact, of_kind: Impact) -> str:
    own = "" if impact.verdict == of_kind else f" is {spoken(impact.verdict)}"
    return f"{impact.variant}{own}: {impact.detail}" if impact.variant else impact.detail
