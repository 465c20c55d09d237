"""The five sentences that open a report. Whatever they leave out is in a table or a section."""

from collections.abc import Iterator, Sequence

from arcfleet_controller.analysis.output_check.output import CheckState
from arcfleet_controller.analysis.ranking import Ranking
from arcfleet_controller.analysis.repairs import RepairState
from arcfleet_controller.reports import advice, failures, tuning
from arcfleet_controller.reports.caveats import surprises_of, tasks_not_run
from arcfleet_controller.reports.comparisons import differences, likenesses, open_questions
from arcfleet_controller.reports.conclusions import search_span, split_headline
from arcfleet_controller.reports.ops import ops_sentences
from arcfleet_controller.reports.outliers import lone_failures, outlier_sentences, wide_splits
from arcfleet_controller.reports.plain_words import Speaker, noun
from arcfleet_controller.reports.quality import quality_sentences
from arcfleet_controller.reports.reference import reference_findings, reference_remarks
from arcfleet_controller.reports.report import Report
from arcfleet_controller.reports.results import low_acceptance
from arcfleet_controller.reports.wording import grouped, listed, percent
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.units import show
from arcfleet_proto.v1.plan_pb2 import JobPlan

_MOST_SENTENCES = 5
# A topic gets a third sentence only after every other has had its turn.
_FIRST_SHARE = 2


def answer(
    plan: JobPlan, report: Report, rankings: Sequence[Ranking], unlike_files: Sequence[str]
) -> list[str]:
    if not report.results:
        return [f"No trial has ended{f': {report.job.reason}' if report.job.reason else ''}."]
    if report.tunings:
        return tuning.sentences(report)
    if report.bisections:
        summaries = [search.summary for search in report.bisections[: _MOST_SENTENCES - 1]]
        started = any(search.suspects for search in report.bisections)
        return [*summaries, search_span(report.bisections, plan)] if started else summaries
    topics = _topics(plan, Speaker(report), rankings, unlike_files)
    places = [(topic, n) for topic, sentences in enumerate(topics) for n in range(len(sentences))]
    chosen = sorted(places, key=lambda place: place[1] >= _FIRST_SHARE)[:_MOST_SENTENCES]
    return [topics[topic][n] for topic, n in sorted(chosen)] or ["Nothing could be compared."]


def _topics(
    plan: JobPlan, say: Speaker, rankings: Sequence[Ranking], unlike_files: Sequence[str]
) -> list[list[str]]:
    """Gives every sentence that could be said, by topic, the most important topic first."""
    report = say.report
    decisive = [ranking for ranking in rankings if advice.gains(ranking)]
    level = [ranking for ranking in rankings if not advice.gains(ranking)]
    told = {(ranking.rig, frozenset(pair)) for ranking in decisive for pair in advice.told(ranking)}
    lone = lone_failures(report)
    by_engine = _broken_by_engine(report)
    splits = [
        say.of_kinds(split)
        for split in wide_splits(report)
        if split.passing and split.variant not in by_engine
    ]
    verdicts = [
        [*differences(say, told)],
        [*likenesses(say, plan.margin, told)],
        [*open_questions(say)],
    ]
    return [
        [*reference_findings(say)],
        [split_headline(split) for split in splits if split.outcome == Outcome.WRONG_OUTPUT],
        [*ops_sentences(say)],
        [*failures.fixes(say, lone)],
        _choices(say, decisive),
        [sentence for ranking in decisive for sentence in advice.trade_offs(say, ranking)],
        [*failures.breaks(say, lone)],
        [*surprises_of(say), *unlike_files],
        [*failures.never_measured(say)],
        [split_headline(split) for split in splits if split.outcome != Outcome.WRONG_OUTPUT],
        [*reference_remarks(say)],
        [*_clean_beside_garbage(say)],
        [*quality_sentences(say)],
        *verdicts,
        [] if any(verdicts) else _choices(say, level),
        outlier_sentences(report),
        [] if report.deciding else [*failures.never_failed(say)],
        [disagreement.summary for disagreement in say.by_kind.disagreements],
        [*tasks_not_run(report), *_warnings(plan, say)],
    ]


def _broken_by_engine(report: Report) -> set[str]:
    """Names the variants that fail where another build works, so that no card gets their blame."""
    engines = {(result.rig, result.variant): result.engine for result in report.results}
    return {
        each.variant
        for each in report.repairs
        if each.state == RepairState.NEWLY_BROKEN
        and engines[each.rig, each.variant] != engines[each.rig, each.baseline]
    }


def _choices(say: Speaker, rankings: Sequence[Ranking]) -> list[str]:
    return [advice.choice(say, same) for same in grouped(rankings, lambda r: (r.best, r.first))]


def _clean_beside_garbage(say: Speaker) -> Iterator[str]:
    """An untimed variant is there to answer just this."""
    clean = (r for r in say.report.results if not r.timed and r.check == CheckState.PASSED)
    by_variant = grouped(clean, lambda result: result.variant)
    for same in grouped(by_variant, say.ran_on):
        variants = listed(results[0].variant for results in same)
        yield f"{variants} passed the output check on {say.ran_on(same[0])}."


def _warnings(plan: JobPlan, say: Speaker) -> Iterator[str]:
    for result in say.by_kind.results:
        who = f"On {say.ran_on([result])}, {result.variant}"
        if missed := [
            f"{noun(name)} ({show(measured.median, measured.unit)}, not "
            f"{show(expected.low, measured.unit)} to {show(expected.high, measured.unit)})"
            for name, measured in result.metrics.items()
            if (expected := measured.expected) and not expected.hit
        ]:
            yield f"{who} missed what was expected in {listed(missed, 3)}."
        if (acceptance := low_acceptance(plan, result.metrics)) is not None:
            yield f"{who} had only {percent(acceptance)} of its drafted tokens accepted."
    if suspect := [r.rig for r in say.report.results if r.check == CheckState.CONTROL_SUSPECT]:
        yield f"The control's own output is in doubt on {say.where(suspect)}, so the check is weak."
