"""The sections that every readable format shares: findings, predictions, setup and notes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeVar

from arcfleet_controller.analysis.splits import Split
from arcfleet_controller.reports.blocks import (
    Block,
    Cell,
    Exhibit,
    FindingBlock,
    Section,
    Table,
    bullets,
    plain_table,
    some,
)
from arcfleet_controller.reports.comparisons import open_questions
from arcfleet_controller.reports.diff import is_unchanged
from arcfleet_controller.reports.failures import never_measured
from arcfleet_controller.reports.outliers import outlier_findings, wide_splits
from arcfleet_controller.reports.plain_words import Speaker, shown
from arcfleet_controller.reports.report import Difference, Failure, Quote, Report, VariantResult
from arcfleet_controller.reports.tables import change_text, outcomes_text
from arcfleet_controller.reports.wording import counted, grouped, percent, spoken
from arcfleet_proto import units
from arcfleet_proto.outcomes import FINDINGS, Outcome

_CAUSES_SHOWN = 3
_MOST_NOTES = 10
_Subject = TypeVar("_Subject")
_Case = tuple[VariantResult, Failure]


def findings(report: Report, quotes: int) -> Section:
    """Gives one entry for each way in which a variant failed, however many rigs saw it."""
    say = Speaker(report)
    blocks: list[Block] = []
    first_seen: dict[tuple[Exhibit, ...], str] = {}
    for (variant, outcome), cases in _cases(report).items():
        finding = _finding(say, variant, outcome, cases, quotes)
        first = first_seen.setdefault(tuple(finding.exhibits), variant)
        if finding.exhibits and first != variant:
            finding = FindingBlock(
                finding.title, [*finding.lines, f"The evidence is that of {first}."]
            )
        blocks.append(finding)
    return Section("Findings", [*blocks, *outlier_findings(report)])


def _cases(report: Report) -> dict[tuple[str, str], list[_Case]]:
    cases = defaultdict(list)
    for result in report.results:
        for failure in result.failures:
            if failure.outcome in FINDINGS:
                cases[result.variant, failure.outcome].append((result, failure))
    return cases


def _finding(
    say: Speaker, variant: str, outcome: str, cases: Sequence[_Case], quotes: int
) -> FindingBlock:
    results = list({result.rig: result for result, _ in cases}.values())
    places = some(
        say.named(result.rig for result in like) + _rate(say, like[0], outcome)
        for like in grouped(results, lambda result: say.kind_of(result.rig))
    )
    causes = list(dict.fromkeys(failure.cause for _, failure in cases if failure.cause))
    lines = causes[:_CAUSES_SHOWN]
    if len(causes) > _CAUSES_SHOWN:
        lines.append(f"The JSON report has {counted(len(causes) - _CAUSES_SHOWN, 'more cause')}.")

    lines += [failure.memory for _, failure in cases if failure.memory][:1]

    quoted = [quote for result in results for quote in result.quotes]
    if outcome == Outcome.WRONG_OUTPUT and quoted:
        by_prompt = {quote.prompt: quote for quote in reversed(quoted)}
        prompts = list(dict.fromkeys(quote.prompt for quote in quoted))[:quotes]
        exhibits = [exhibit for prompt in prompts for exhibit in _quoted(by_prompt[prompt])]
    else:
        evidence = dict.fromkeys(failure.evidence for _, failure in cases if failure.evidence)
        exhibits = [Exhibit("evidence", text) for text in list(evidence)[:quotes]]
    return FindingBlock(f"{variant}: {spoken(outcome)} on {places}", lines, exhibits)


def _rate(say: Speaker, result: VariantResult, outcome: str) -> str:
    """Like rigs are counted instead."""
    for rate in result.rates if say.kind_of(result.rig) == result.rig else ():
        if rate.outcome == outcome:
            interval = f"; {percent(rate.low)}–{percent(rate.high)}" if rate.count < rate.of else ""
            return f" ({rate.count} of {rate.of}{interval})"
    return ""


def _quoted(quote: Quote) -> Iterator[Exhibit]:
    yield Exhibit("prompt", quote.prompt)
    yield Exhibit("reply", quote.reply or "(empty)")
    if quote.control_reply is not None:
        yield Exhibit("control", quote.control_reply or "(empty)")
    yield Exhibit("fault", quote.reason)


def causes(report: Report) -> Section:
    """A summary that the answer already gives is not said again."""
    say = Speaker(report)
    summaries = [found.summary for found in report.bisections]
    summaries += [found.summary for found in say.by_kind.disagreements]
    summaries += [found.summary for found in report.references]
    blocks = bullets(text for text in summaries if text not in report.answer)
    for split in wide_splits(report):
        blocks += _split(say.of_kinds(split))
    return Section("Across rigs and settings", blocks)


def _split(split: Split) -> list[Block]:
    blocks: list[Block] = [split.summary]
    if split.separating:
        header = ["fact", f"fails: {some(split.failing)}", f"passes: {some(split.passing)}"]
        rows = [
            (fact, some(bad), some(good))
            for fact, (bad, good) in split.separating.items()
            if fact not in split.incidental
        ]
        blocks.append(plain_table(header, rows, f"{split.variant}: {spoken(split.outcome)}"))
    if split.incidental:
        blocks.append(f"These differ too, but can hardly matter: {', '.join(split.incidental)}.")
    if split.ruled_out and split.passing:
        facts = ", ".join(split.ruled_out)
        blocks.append(f"For {split.variant}, none of these can be the sole cause: {facts}.")
    return blocks


def notes(report: Report) -> Section:
    """What holds for several variants, or on several rigs, is said once."""
    say = Speaker(report)
    rigs: dict[tuple[str, str], list[str]] = defaultdict(list)
    for note, subject, rig in _remarks(say):
        rigs[note, subject].append(rig)
    # Each of many like rigs may have a note of its own.
    minor = [key for key, names in rigs.items() if all(say.kind_of(n) != n for n in names)]
    for key in (left_out := minor[_MOST_NOTES:]):
        del rigs[key]
    subjects: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (note, subject), names in rigs.items():
        subjects[note, say.named(names)].append(subject)
    lines = [f"{some(names, 8)} on {where}: {note}" for (note, where), names in subjects.items()]
    if left_out:
        lines.append(f"The JSON report has {counted(len(left_out), 'more note')} on like rigs.")
    return Section("Notes", bullets(lines))


def _remarks(say: Speaker) -> Iterator[tuple[str, str, str]]:
    """Gives warnings, trials not counted and notes on verdicts, less what the answer has told."""
    report = say.report
    missing = {(r.rig, r.variant) for r in _told(report, never_measured(say))}
    noted = {(c.rig, c.variant, c.metric) for c in _told(report, open_questions(say))}
    for result in report.results:
        for warning in result.warnings:
            yield warning, result.variant, result.rig
        for failure in result.failures[1 if (result.rig, result.variant) in missing else 0 :]:
            if failure.outcome not in FINDINGS:
                why = ": ".join(filter(None, [spoken(failure.outcome), failure.cause]))
                note = f"{counted(failure.count, 'trial')} not counted ({why})"
                yield note, result.variant, result.rig
    sound = {(r.rig, r.variant) for r in say.by_kind.results if r.metrics and not r.voided}
    for found in say.by_kind.comparisons:
        is_new = found.note and (found.rig, found.variant, found.metric) not in noted
        if is_new and not found.is_negligible and (found.rig, found.variant) in sound:
            metric = f" ({found.metric})" if len(report.deciding) > 1 else ""
            yield found.note, found.variant + metric, found.rig


def _told(report: Report, subjects: dict[str, list[_Subject]]) -> list[_Subject]:
    return [subject for sentence in report.answer for subject in subjects.get(sentence, [])]


def _header(*names: str) -> list[Cell]:
    return [Cell(name) for name in names]


def _one_rig(result: VariantResult) -> str:
    """Figures that are not pooled are those of a kind's typical rig."""
    return f"{result.rig}, as on {result.members[0].rig}" if result.members else result.rig


def expectations(report: Report) -> Section:
    rows = []
    for result in report.results:
        for name, measured in result.metrics.items():
            if expected := measured.expected:
                low, high = (
                    units.show(end, measured.unit) for end in (expected.low, expected.high)
                )
                verdict = "hit" if expected.hit else "missed"
                median = Cell(shown(measured), verdict=verdict)
                rows.append(
                    [*_header(result.rig, result.variant, name, f"{low} to {high}"), median]
                )
    header = _header("rig", "variant", "metric", "expected", "measured")
    return Section("Expected against measured", [Table(header, rows, labels=3)] if rows else [])


def bounds(report: Report) -> Section:
    found = [(result, result.bound) for result in report.results if result.bound]
    rows = [
        (
            _one_rig(r),
            r.variant,
            b.metric,
            units.show(b.tokens_per_second, "tok/s"),
            f"{b.share:.0%}",
        )
        for r, b in found
    ]
    table = plain_table(("rig", "variant", "metric", "bound", "reached"), rows, labels=3)
    assumptions = bullets(text for _, bound in found for text in bound.assumptions)
    return Section("What memory bandwidth allows", [table, *assumptions] if found else [])


def tasks(report: Report) -> Section:
    def figure(value: float | None, unit: str) -> str:
        return "–" if value is None else units.show(value, unit)

    rows = sorted(
        (
            (
                _one_rig(result),
                task.name,
                result.variant,
                outcomes_text(task.statuses),
                figure(task.agent_time, "s"),
                figure(task.wall_time, "s"),
                figure(task.output_tokens, ""),
            )
            for result in report.results
            for task in result.tasks
        ),
        key=lambda row: row[:2],
    )
    header = ("rig", "task", "variant", "runs", "agent time", "wall time", "output tokens")
    return Section("By task", [plain_table(header, rows, labels=3)] if rows else [])


def agreement(report: Report) -> Section:
    rows = [
        (
            _one_rig(result),
            result.variant,
            f"{seen.same} of {seen.of}",
            f"{seen.control_same} of {seen.control_of}" if seen.control_of else "–",
            "yes" if seen.differs else "none shown",
        )
        for result in report.results
        if (seen := result.agreement) and seen.of
    ]
    header = (
        "rig",
        "variant",
        "replies equal to the control's",
        "control with itself",
        "difference",
    )
    table = plain_table(header, rows, labels=2)
    return Section("Agreement with the control", [table] if rows else [])


def method(report: Report) -> Section:
    return Section("Method", bullets(report.method))


def caveats(report: Report) -> Section:
    return Section("What this data cannot say", bullets(report.caveats))


def side_by_side(difference: Difference) -> list[Section]:
    compared = difference.kinds or difference.comparisons
    ratios = [
        [
            *_header(found.rig, found.variant, found.metric),
            Cell(change_text(found) or "–", verdict=found.verdict or ""),
        ]
        for found in compared
        if not is_unchanged(found)
    ]
    a, b = (
        f"job {side}" if difference.kind == "jobs" else side
        for side in (difference.a, difference.b)
    )
    header = _header("rig", "variant", "metric", f"{b} over {a}")
    measured: list[Block] = [Table(header, ratios, labels=3)] if ratios else []
    if same_count := len(compared) - len(ratios):
        measured.append(f"Left out: {counted(same_count, 'measurement')} that changed by under 2%.")
    measured += bullets(
        f"{found.variant} on {found.rig}, {found.metric}: {found.note}"
        for found in compared
        if found.deciding
        and found.low is None
        and not (found.difference and found.difference.low is not None)
    )
    facts = [(name, *values) for name, values in difference.differing.items()]
    same = "; ".join(f"{name} {value}" for name, value in difference.same.items())
    return [
        Section("Measurements (unpaired)", measured),
        Section("Different", [plain_table(("", a, b), facts)] if facts else []),
        Section("The same", [same] if same else []),
    ]
