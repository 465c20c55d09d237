"""What a track has found, in the words that notices, pages, the feed and the command share."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from arcfleet_controller.analysis.statistics.estimates import is_difference
from arcfleet_controller.reports.blocks import SIMULATED, some
from arcfleet_controller.reports.plain_words import DID, noun
from arcfleet_controller.reports.wording import counted, grouped, listed, signed, spoken
from arcfleet_controller.tracking.history import Cause, Effect, Finding, News, Version
from arcfleet_proto.metrics import describe
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.text import one_line

_MOST_EFFECTS = 6
_MOST_SUSPECTS = 4
_MOST_KINDS = 8
_TONES = {
    News.SLOWER: "warning",
    News.FAILING: "failure",
    News.MENDED: "success",
    News.FASTER: "info",
}
_FAULTS: dict[str, str] = {
    Outcome.WRONG_OUTPUT: "gives wrong output",
    Outcome.NOT_AS_ASKED: "does not run as asked",
    Outcome.CRASHED: "crashes",
    Outcome.HUNG: "hangs",
    Outcome.OUT_OF_MEMORY: "runs out of memory",
    Outcome.BUILD_FAILED: "does not build",
    Outcome.HOST_DOWN: "takes the machine down",
}
# Chats render markup even in plain text, each in its own way, and share no way to escape it.
_LOOK_ALIKES = str.maketrans("<>*`~|", "‹›∗'∼¦")
# A word joiner after these stops a mention, a link, an entity or an emphasis.
_ACTIVE = re.compile(r"@|\](?=[(\[:])|:(?=//)|(?<=www)\.|&(?=#?\w+;)", re.IGNORECASE)
_EMPHASIS = re.compile(r"(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Sentence:
    text: str
    # These follow the text. The link is a web address, and the command one of ours.
    link: str = ""
    command: str = ""


@dataclass(frozen=True)
class Notice:
    title: str
    sentences: Sequence[Sentence]
    # How a target colours it: info, success, warning or failure.
    tone: str


TEST_NOTICE = Notice(
    "arcfleet: a test", [Sentence("The notices of tracks will reach this target.")], "info"
)


def notice_of(track: str, finding: Finding) -> Notice:
    sentences = [
        *([Sentence(SIMULATED)] if finding.simulated else []),
        *map(Sentence, _what(finding)),
        *map(Sentence, _elsewhere(finding)),
        *_why(finding),
        *_next_steps(track, finding),
    ]
    return Notice(f"{track}: {headline(finding)}", sentences, _TONES[finding.change])


def for_chat(notice: Notice) -> tuple[str, str]:
    """Gives a title and a body in which other people's words neither format nor ping."""
    lines = (_line(_inert(each.text), each) for each in notice.sentences)
    return _inert(notice.title), "\n".join(lines)


def as_lines(notice: Notice) -> list[str]:
    return [_line(one_line(each.text, 1000), each) for each in notice.sentences]


def _line(text: str, sentence: Sentence) -> str:
    return " ".join(filter(None, [text, sentence.link, sentence.command]))


def _inert(text: str) -> str:
    text = _EMPHASIS.sub("ˍ", one_line(text, 1000).translate(_LOOK_ALIKES))
    return _ACTIVE.sub("\\g<0>\u2060", text)


def link_of(version: Version) -> str:
    """A submitter chose the repository, so only a plain web address counts."""
    return quote(version.link, ":/%") if re.match("https?://", version.link) else ""


def headline(finding: Finding) -> str:
    where, version = some(finding.kinds), (finding.commit or finding.after).name
    if finding.cause == Cause.RIG:
        rigs = some(rig for effect in finding.effects for rig in effect.rigs)
        news = "is back to normal" if finding.change == News.MENDED else _news(finding)
        since = f"after a change of {some(finding.drivers)}" if finding.drivers else "by itself"
        return f"{rigs} ({where}) {news} {since}"
    if finding.change == News.MENDED:
        return f"mended on {where} {'by' if finding.commit else 'in'} {version}"
    if finding.cause == Cause.GRADUAL:
        return f"small losses have added up: {version} {_news(finding)} on {where}"
    return f"{version} {_news(finding)} on {where}"


def _news(finding: Finding) -> str:
    """Names the failures, or else the largest change."""
    if outcomes := [effect.outcome for effect in finding.effects if effect.outcome]:
        return some(_FAULTS.get(outcome, spoken(outcome)) for outcome in outcomes)
    better = finding.change == News.FASTER
    ratios = {e.size: e.metric for e in finding.effects if e.size and not is_difference(e.metric)}
    if not ratios:
        metrics = some(noun(effect.metric) for effect in finding.effects)
        return f"is {'better' if better else 'worse'} in {metrics}"
    size = max(ratios, key=lambda ratio: abs(ratio - 1))
    amount = f"{'up to ' if len(ratios) > 1 else ''}{_share(abs(size - 1))}"
    if (row := describe(ratios[size])) and row.unit in ("tok/s", "s"):
        return f"is {amount} {'faster' if better else 'slower'}"
    return f"is {amount} {'better' if better else 'worse'} in {noun(ratios[size])}"


def _share(share: float) -> str:
    return f"{share:.1%}"


def _what(finding: Finding) -> Iterator[str]:
    """Kinds of card that fail in the same way share a sentence."""
    groups = grouped(finding.effects, lambda effect: effect.outcome or effect)
    for group in groups[:_MOST_EFFECTS]:
        first, where = group[0], some((effect.kind for effect in group), _MOST_KINDS)
        if finding.change == News.MENDED and first.outcome:
            yield f"On {where} it {_mended(first.outcome)}."
        elif first.outcome:
            yield _failure(where, group)
        elif finding.change == News.MENDED and finding.cause != Cause.RIG:
            left = f": {_change(first)} against the last good version" if first.size else ""
            yield f"On {where}, {noun(first.metric)} is back{left}."
        else:
            yield f"On {where} ({some(first.rigs)}), {noun(first.metric)} {_movement(first)}."
    if more := len(groups[_MOST_EFFECTS:]):
        yield f"The track's page has {counted(more, 'more change')}."


def _mended(outcome: str) -> str:
    again = {Outcome.BUILD_FAILED: "builds again", Outcome.NOT_AS_ASKED: "runs as asked again"}
    return again.get(Outcome(outcome)) or f"no longer {_FAULTS.get(outcome, spoken(outcome))}"


def _failure(where: str, group: Sequence[Effect]) -> str:
    first, rigs = group[0], some(rig for effect in group for rig in effect.rigs)
    failed, trials = sum(e.failed for e in group), sum(e.trials for e in group)
    count = f" in {failed} of {counted(trials, 'trial')}" if trials else ""
    detail = f": {one_line(first.detail, 200).rstrip('.')}" if first.detail else ""
    return f"On {where} ({rigs}) it {DID.get(first.outcome, spoken(first.outcome))}{count}{detail}."


def _movement(effect: Effect) -> str:
    if effect.size is None:
        return "changed"
    level = 0 if is_difference(effect.metric) else 1
    sign = 1 if effect.size > level else -1
    ends = [end for end in (effect.size, effect.low, effect.high) if end is not None]
    size, *interval = (sign * (end - level) for end in ends)
    show = _share if level else "{:.3g}".format
    between = f" ({' to '.join(map(show, sorted(interval)))})" if len(interval) == 2 else ""
    return f"{'rose' if sign > 0 else 'fell'} by {show(size)}{between}"


def _change(effect: Effect) -> str:
    size = effect.size or 0
    return signed(size) if is_difference(effect.metric) else f"{size - 1:+.1%}"


def _elsewhere(finding: Finding) -> Iterator[str]:
    if finding.change != News.MENDED:
        if finding.unaffected:
            yield f"Not affected: {listed(finding.unaffected, _MOST_KINDS)}."
        if finding.untested:
            yield f"No verdict: {listed(finding.untested, _MOST_KINDS)}."


def _why(finding: Finding) -> Iterator[Sentence]:
    before, after, mended = finding.before, finding.after, finding.change == News.MENDED
    if finding.cause == Cause.RIG and "engine hash" in finding.drivers:
        yield Sentence(f"The rig has another build of the engine. {_step(finding)}")
    elif finding.cause == Cause.RIG:
        yield Sentence(f"Upstream is not the cause: the same version ran before. {_step(finding)}")
    elif finding.cause == Cause.GRADUAL and before:
        text = f"No single commit did it: the losses of each run from {before.name} to {after.name}"
        yield Sentence(f"{text} add up to this.", link_of(after))
    elif finding.commit:
        yield _commit("The fix is" if mended else "The cause is", finding.commit)
    elif finding.suspects:
        among = f"one of {len(finding.suspects)} commits, which could not be tested apart"
        yield Sentence(f"The {'fix' if mended else 'cause'} is {among}:")
        yield from (_commit("Commit", suspect) for suspect in finding.suspects[:_MOST_SUSPECTS])
    elif before:
        text = f"It changed between {before.name} and {after.name}, and no commit is named."
        yield Sentence(text, link_of(after))
    else:
        yield Sentence(f"No version before {after.name} has worked there.", link_of(after))
    if finding.suspects and before and not mended:
        yield Sentence(f"It was found by comparing {after.name} with {before.name}.")


def _commit(lead: str, commit: Version) -> Sentence:
    subject = f', "{one_line(commit.subject, 160)}"' if commit.subject else ""
    return Sentence(f"{lead} {commit.name}{subject}.", link_of(commit))


def _step(finding: Finding) -> str:
    steps = [
        f"{name} went from {one_line(old, 80) or 'nothing'} to {one_line(new, 80) or 'nothing'}"
        for name, (old, new) in finding.drivers.items()
    ]
    return f"On the rig, {listed(steps)}." if steps else "Nothing that the rig reports has changed."


def _next_steps(track: str, finding: Finding) -> Iterator[Sentence]:
    if finding.change in (News.SLOWER, News.FAILING):
        for job in finding.jobs[:1]:
            yield Sentence("To reproduce it on the fleet:", command=f"arcfleet rerun {job}")
            yield Sentence("For the commands alone:", command=f"arcfleet report {job} --repro")
    if finding.is_told:
        ended = f"notice{'s' * (len(finding.mends) > 1)} {listed(map(str, sorted(finding.mends)))}"
        ends = f", and ends {ended}" if finding.mends else ""
        yield Sentence(f"This is notice {finding.number} of {track}{ends}.")
