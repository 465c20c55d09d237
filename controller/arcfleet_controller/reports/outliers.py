"""The rigs that stand out from their kind, in sentences."""

from collections.abc import Iterator, Sequence

from arcfleet_controller.analysis.outliers import Outlier
from arcfleet_controller.analysis.splits import Split
from arcfleet_controller.reports.blocks import Block, FindingBlock
from arcfleet_controller.reports.plain_words import DID, amount, noun, verb
from arcfleet_controller.reports.report import Report
from arcfleet_controller.reports.tables import value_text
from arcfleet_controller.reports.wording import counted, grouped, listed, spoken
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.text import one_line

_RIGS_IN_THE_ANSWER, _RIGS_IN_THE_FINDINGS = 3, 5
_MOST_LINES = _MOST_FACTS = 3


def outlier_summary(found: Outlier) -> str:
    facts = f"; it has {_facts(found)}" if found.facts else ""
    return f"{_title(found)}: {_seen(found)}{facts}."


def _title(found: Outlier) -> str:
    return f"{found.rig} stands out from the other {found.kind} rigs"


def _seen(found: Outlier) -> str:
    variant, metric = found.variant, found.metric
    if found.outcome == Outcome.OK:
        return f"{variant} works there, while on the others it {DID[found.kind_outcome]}"
    if found.outcome:
        return f"{variant} {DID[found.outcome]} there"
    if not found.baseline:
        ours, theirs = (value_text(each or 0, metric) for each in (found.value, found.kind_value))
        return f"the {noun(metric)} of {variant} is {ours} there, against {theirs}"
    ours, theirs = (amount(change or 0, metric) for change in (found.change, found.kind_change))
    if doing := verb(metric):
        return f"{variant} {doing} {ours} as fast as {found.baseline} there, against {theirs}"
    return f"{variant} over {found.baseline} is {ours} there in {noun(metric)}, against {theirs}"


def _facts(found: Outlier) -> str:
    facts = [
        f"{name if ' ' in name else spoken(name)} {one_line(ours, 60)} (not {one_line(theirs, 60)})"
        for name, (ours, theirs) in found.facts.items()
    ]
    if facts[_MOST_FACTS:]:
        facts[_MOST_FACTS:] = [counted(len(facts) - _MOST_FACTS, "other difference")]
    return listed(facts)


def _by_rig(outliers: Sequence[Outlier]) -> list[list[Outlier]]:
    """A failure matters most, and then a ratio."""
    ordered = sorted(outliers, key=lambda each: (not each.outcome, not each.baseline))
    return grouped(ordered, lambda each: each.rig)


def lone_failures(report: Report) -> set[tuple[str, str]]:
    """Gives each rig and variant that fails where its kind works. It is told as an outlier."""
    return {(each.rig, each.variant) for each in report.outliers if each.kind_outcome == Outcome.OK}


def wide_splits(report: Report) -> list[Split]:
    lone = lone_failures(report)
    return [split for split in report.splits if not lone or not lone >= set(split.failing_results)]


def outlier_sentences(report: Report) -> list[str]:
    """A few rigs get a sentence each, and many one for each kind."""
    firsts = [own[0] for own in _by_rig(report.outliers)]
    if len(firsts) <= _RIGS_IN_THE_ANSWER:
        return [each.summary for each in firsts]
    return [
        f"{listed((each.rig for each in like), 4)} stand out from the other {like[0].kind} rigs: "
        "see the findings."
        if like[1:]
        else like[0].summary
        for like in grouped(firsts, lambda each: each.kind)
    ]


def outlier_findings(report: Report) -> Iterator[Block]:
    rigs = _by_rig(report.outliers)
    for own in rigs[:_RIGS_IN_THE_FINDINGS]:
        facts = _facts(max(own, key=lambda each: len(each.facts)))
        lines = [
            f"Seen: {'; '.join(map(_seen, own[:_MOST_LINES]))}.",
            f"It has {facts}." if facts else "No recorded fact sets it apart.",
        ]
        if any(each.set_aside for each in own):
            lines[-1] += " The verdict for its kind does not rest on this."
        elif any(each.baseline for each in own):
            lines[-1] += " With under five rigs none is left out, so it widens the interval."
        yield FindingBlock(_title(own[0]), lines)
    if more := [own[0].rig for own in rigs[_RIGS_IN_THE_FINDINGS:]]:
        yield f"These stand out too, as the JSON report tells: {listed(more, 10)}."
