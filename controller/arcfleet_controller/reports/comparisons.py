"""The verdicts of a report, in sentences."""

import math
from collections.abc import Collection, Iterator

from arcfleet_controller.analysis.comparisons import MOST_ROUNDS_FORECAST, Comparison, Reason
from arcfleet_controller.analysis.ranking import gain, work_of
from arcfleet_controller.reports.plain_words import Speaker, noun
from arcfleet_controller.reports.wording import counted, grouped, listed, percent, spoken
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.states import JobState, Verdict
from arcfleet_proto.units import figures

_NOTES = {
    None: "",
    Reason.WRONG_OUTPUT: "{role}{culprit} gave wrong output",
    Reason.NO_MEASUREMENT: "{culprit} has no measurement ({outcome})",
    Reason.NEVER_RAN: "{culprit} never ran",
    Reason.EQUAL_RUNS: "these are two equal runs, since the build ignores {ignored}",
    Reason.NO_VALUE: "no pair has a value above zero on both sides",
    Reason.NO_PAIR: "no two trials make a pair",
    Reason.ONE_PAIR: "one pair gives no interval",
    Reason.BEFORE_LOOK: "the next planned look has not been reached",
    Reason.NOISY: "the {scale} varies by {noise} between rounds; {rounds} rounds would settle it",
    Reason.RIGS_DIFFER: "the rigs differ too much for more rounds to settle it",
    Reason.AGAINST_KIND: "its kind shows no such change, and here it may be within the margin",
    Reason.DROPPED: "it was dropped early: its change is within the margin of {margin}, and the "
    "{scale} varies by {noise} between rounds",
    Reason.NEGLIGIBLE: "negligible: within the margin of {margin}",
}
_CLOSE = 0.1
_BLOCKS = (Reason.NEVER_RAN, Reason.EQUAL_RUNS, Reason.NO_VALUE, Reason.NO_PAIR)


def note_of(c: Comparison, margin: float) -> str:
    basis, rounds = c.basis, c.basis.rounds_to_settle
    size = figures if c.difference else percent
    note = _NOTES[basis.reason].format(
        role={c.baseline: "the baseline ", c.variant: ""}.get(basis.culprit, "the control "),
        culprit=basis.culprit,
        outcome=spoken(basis.outcome),
        ignored=listed(basis.ignored_settings),
        scale="difference" if c.difference else "ratio",
        noise=basis.estimate and size(basis.estimate.noise),
        rounds=f"about {rounds}" if rounds else f"over {MOST_ROUNDS_FORECAST}",
        margin=size(margin),
    )
    spoiled = f"leaves out {counted(basis.spoiled_rounds, 'round')} with a failure"
    return "; ".join(filter(None, [note, spoiled if basis.spoiled_rounds else ""]))


def differences(say: Speaker, told: Collection[tuple[str, frozenset[str]]]) -> Iterator[str]:
    """Gains come before losses, and the largest first. `told` holds rigs with pairs of variants."""
    decided = (
        c
        for c in say.by_kind.comparisons
        if gain(c) and (c.rig, frozenset((c.variant, c.baseline))) not in told
    )
    groups = grouped(decided, lambda c: (c.variant, c.baseline))
    groups.sort(key=lambda group: (max(map(gain, group)) < 0, -max(abs(gain(c)) for c in group)))
    for group in groups:
        yield f"On {_rigs(say, group)}, {group[0].variant} {_changes(say, group)}."


def likenesses(
    say: Speaker, margin: float, told: Collection[tuple[str, frozenset[str]]]
) -> Iterator[str]:
    """A variant is alike only if no timed metric, deciding or not, shows a difference."""
    alike = [
        group
        for group in grouped(say.by_kind.comparisons, lambda c: (c.rig, c.variant, c.baseline))
        if (group[0].rig, frozenset((group[0].variant, group[0].baseline))) not in told
        and any(c.deciding for c in group)
        and not any(_may_differ(c, margin) for c in group)
    ]
    by_variant = grouped(alike, lambda group: (group[0].variant, group[0].baseline))
    for same in grouped(by_variant, lambda on: (on[0][0].baseline, tuple(g[0].rig for g in on))):
        deciding = [c for group in same[0] for c in group if c.deciding]
        limits = dict.fromkeys(
            figures(margin) if c.difference else percent(margin) for c in deciding
        )
        variants = [on[0][0].variant for on in same]
        yield (
            f"On {_rigs(say, deciding)}, {listed(variants, 10)} {'make' if same[1:] else 'makes'} "
            f"no difference to {listed(dict.fromkeys(noun(c.metric) for c in deciding))} "
            f"(within {' or '.join(limits)} of {deciding[0].baseline})."
        )


def _may_differ(c: Comparison, margin: float) -> bool:
    if c.deciding:
        return not (c.verdict == Verdict.EQUIVALENT or c.is_negligible)
    if not (work_of(c.metric) and c.ratio and c.low and c.high):
        return False
    return abs(c.ratio - 1) > margin and not c.low <= 1 <= c.high


def open_questions(say: Speaker) -> dict[str, list[Comparison]]:
    """Gives each sentence, the largest change first, with the comparisons whose note it tells."""
    comparisons, state = say.by_kind.comparisons, say.report.job.state
    undecided = (
        c
        for c in comparisons
        if c.verdict == Verdict.INCONCLUSIVE and (c.ratio or c.difference)
        if c.basis.reason != Reason.DROPPED
    )
    groups = grouped(undecided, lambda c: (c.variant, c.baseline, c.basis.reason))
    sentences = {}
    for group in sorted(groups, key=lambda g: -max(abs(math.log(c.ratio or 1)) for c in g)):
        first, where = group[0], _rigs(say, group)
        seen = f"{first.variant} {_changes(say, group)}"
        if state == JobState.RUNNING:
            sentence = f"There is no verdict yet on {where}: so far {seen}."
        elif state != JobState.DONE:
            sentence = f"The job was {state} before a verdict on {where}: until then {seen}."
        elif first.basis.reason == Reason.ONE_PAIR:
            sentence = f"On {where}, {seen}, but one pair of trials is too few for a verdict."
        else:
            doubt = "too close to call" if all(map(_is_close, group)) else "too noisy to tell"
            sentence = f"On {where} it is {doubt}: {seen}, but {first.note}."
        sentences[sentence] = [c for c in group if state != JobState.DONE or c.note == first.note]
    dropped = (c for c in comparisons if c.basis.reason == Reason.DROPPED)
    for group in grouped(dropped, lambda c: c.rig):
        gone = list(dict.fromkeys(c.variant for c in group))
        start = f"On {_rigs(say, group)}, {listed(gone, 10)} {'were' if gone[1:] else 'was'}"
        sentences[f"{start} dropped early, with a change too small to tell from the noise."] = group
    # A failure is told by itself.
    blocked = (
        c
        for c in comparisons
        if c.basis.reason in _BLOCKS and Outcome.OK in say.results[c.rig, c.variant].outcomes
    )
    for group in grouped(blocked, lambda c: (c.baseline, c.note)):
        names, first = listed(dict.fromkeys(c.variant for c in group)), group[0]
        yet = " yet" if state == JobState.RUNNING else ""
        start = f"On {_rigs(say, group)}, {names} cannot{yet} be compared with {first.baseline}"
        sentences[f"{start}: {first.note}."] = group
    return sentences


def _is_close(c: Comparison) -> bool:
    """A wide interval leaves room for a large change, wherever its middle is."""
    ends, same = (
        ((c.difference.low, c.difference.high), 0) if c.difference else ((c.low, c.high), 1)
    )
    return all(end is not None and abs(end - same) <= _CLOSE for end in ends)


def _rigs(say: Speaker, group: list[Comparison]) -> str:
    return say.where(c.rig for c in group)


def _changes(say: Speaker, group: list[Comparison]) -> str:
    return say.changes(group, len({c.rig for c in group}))
