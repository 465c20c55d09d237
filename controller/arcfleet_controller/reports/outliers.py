"""The rigs that stand out from their kind, in sentences."""

from collections.abc import Iterator

from arcfleet_controller.analysis.outliers import Outlier
from arcfleet_controller.analysis.splits import Split
from arcfleet_controller.reports.blocks import Block, FindingBlock
from arcfleet_controller.reports.plain_words import DID, amount, noun, verb
from arcfleet_controller.reports.report import Report
from arcfleet_controller.reports.tables import value_text
from arcfleet_controller.reports.wording import counted, grouped, listed, spoken
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.text import one_line

_IN_THE_ANSWER, _IN_THE_FINDINGS = 3, 5
_MOST_LINES = _MOST_FACTS = 3

# Rigs that stand out in the same way, each with all that was seen on it.
_Group = list[list[Outlier]]


def outlier_summary(found: Outlier) -> str:
    return _sentence([[found]])


def outlier_sentences(report: Report) -> list[str]:
    groups = _groups(report)
    if len(groups) <= _IN_THE_ANSWER:
        return list(map(_sentence, groups))
    kinds = grouped((rig for group in groups for rig in group), lambda own: own[0].kind)
    return [f"{_title(like)}: see the findings." for like in kinds]


def outlier_findings(report: Report) -> Iterator[Block]:
    groups = _groups(report)
    for group in groups[:_IN_THE_FINDINGS]:
        own, facts = group[0], _facts(group)
        seen = f"On {own[0].rig}, {'; '.join(map(_seen, own[:_MOST_LINES]))}."
        why = f"{facts[0].upper()}{facts[1:]}." if facts else "No recorded fact explains it."
        if any(each.set_aside for each in own):
            why += " The verdict for the kind does not rest on this."
        elif any(each.baseline for each in own):
            why += " With under five rigs none is left out, so this widens the interval."
        yield FindingBlock(_title(group), [seen, why])
    if more := [own[0].rig for group in groups[_IN_THE_FINDINGS:] for own in group]:
        yield f"These stand out too, as the JSON report tells: {listed(more, 10)}."


def lone_failures(report: Report) -> set[tuple[str, str]]:
    """Gives each rig and variant that fails where its kind works. It is told as an outlier."""
    return {(each.rig, each.variant) for each in report.outliers if each.kind_outcome == Outcome.OK}


def wide_splits(report: Report) -> list[Split]:
    lone = lone_failures(report)
    return [split for split in report.splits if not lone or not lone >= set(split.failing_results)]


def _groups(report: Report) -> list[_Group]:
    """A failure matters most, and then a ratio."""

    def way(own: list[Outlier]) -> object:
        o = own[0]
        is_lower = (o.change or o.value or 0) < (o.kind_change or o.kind_value or 0)
        likeliest = next(iter(o.facts.items()), None)
        return o.kind, o.variant, o.outcome, o.baseline, o.metric, is_lower, likeliest

    ordered = sorted(report.outliers, key=lambda each: (not each.outcome, not each.baseline))
    return grouped(grouped(ordered, lambda each: each.rig), way)


def _sentence(group: _Group) -> str:
    first, facts = group[0][0], _facts(group)
    where = f"on {first.rig}, " if group[1:] else "there "
    return f"{_title(group)}: {where}{_seen(first)}{f'; {facts}' if facts else ''}."


def _title(group: _Group) -> str:
    rigs = listed((own[0].rig for own in group), 3)
    return f"{rigs} {'stand' if group[1:] else 'stands'} out from the other {group[0][0].kind} rigs"


def _seen(found: Outlier) -> str:
    variant, metric = found.variant, found.metric
    if found.outcome == Outcome.OK:
        return f"{variant} works, while on the others it {DID[found.kind_outcome]}"
    if found.outcome:
        return f"{variant} {DID[found.outcome]}"
    if not found.baseline:
        ours, theirs = (value_text(each or 0, metric) for each in (found.value, found.kind_value))
        return f"the {noun(metric)} of {variant} is {ours}, against their {theirs}"
    ours, theirs = (amount(change or 0, metric) for change in (found.change, found.kind_change))
    if doing := verb(metric):
        return f"{variant} {doing} {ours} as fast as {found.baseline}, against their {theirs}"
    return f"{variant} over {found.baseline} is {ours} in {noun(metric)}, against their {theirs}"


def _facts(group: _Group) -> str:
    """Gives those in which all these rigs differ from the rest."""
    facts = [
        f"{name if ' ' in name else spoken(name)} {one_line(ours, 60)} (not {one_line(usual, 60)})"
        for name, (ours, usual) in group[0][0].facts.items()
        if all(own[0].facts.get(name) == (ours, usual) for own in group)
    ]
    if facts[_MOST_FACTS:]:
        facts[_MOST_FACTS:] = [counted(len(facts) - _MOST_FACTS, "other difference")]
    return f"{'each' if group[1:] else 'it'} has {listed(facts)}" if facts else ""
