"""What the output check covered, in words."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from arcfleet_controller.analysis.output_check.coverage import Coverage
from arcfleet_controller.analysis.output_check.output import CheckState
from arcfleet_controller.reports.report import VariantResult
from arcfleet_controller.reports.wording import counted, listed
from arcfleet_proto.v1.trial_pb2 import Reply

_MOST = 6


def shortfall(results: Iterable[VariantResult]) -> str:
    """Qualifies "passed the check", where the check went less far than what was timed."""
    short = (r.checked for r in results if r.checked and not r.checked.covers_timed)
    return next((f" {_extent(checked)}" for checked in short), "")


def _extent(checked: Coverage) -> str:
    if not checked.streams:
        return "on short prompts only, one at a time"
    return f"up to {_load(checked.prompt_tokens, checked.streams)}"


def what_was_checked(results: Iterable[VariantResult], name_control: bool) -> Iterator[str]:
    """Variants that were checked alike share a sentence, which gives the least of their lengths."""
    groups: dict[Coverage, list[VariantResult]] = defaultdict(list)
    rigs = set()
    for result in results:
        rigs.add(result.rig)
        if result.checked and result.check != CheckState.FAILED:
            control = result.checked.control if name_control else None
            groups[replace(result.checked, prompt_tokens=0, control=control)].append(result)
    # Shortfalls come first, so that a long list never loses them.
    for alike in sorted(groups, key=lambda each: each.covers_timed)[:_MOST]:
        members = groups[alike]
        least = min(each.checked.prompt_tokens for each in members if each.checked)
        who = listed(dict.fromkeys(each.variant for each in members))
        if (own := dict.fromkeys(each.rig for each in members)).keys() != rigs:
            who += f" on {listed(own, 3)}"
        yield _sentence(who, replace(alike, prompt_tokens=least), name_control)


def _sentence(who: str, checked: Coverage, name_control: bool) -> str:
    sentence = f"The output of {who} was checked {_extent(checked)}"
    sentence += ", over a second turn too" if checked.second_turn else ""
    if checked.control:
        fully = checked.control_covers or not checked.streams
        sentence += f", against {checked.control}{'' if fully else ' on the shorter prompts'}"
    elif name_control:
        sentence += ", with no control on the same weights"
    # A job that times one stream of short prompts asks no more than the short questions do.
    if checked.covers_timed or (checked.timed_prompt_tokens, checked.timed_streams) == (0, 1):
        return f"{sentence}."
    if checked.streams and not checked.prompt_tokens:
        return f"{sentence}. The server does not count tokens, so the length is unknown."
    if checked.streams:
        why = "no longer prompt fitted in the server's context"
    else:
        why = "the rig's agent is too old to check more, or no more fitted in the context"
    timed = _load(checked.timed_prompt_tokens, checked.timed_streams)
    return f"{sentence}. The job times up to {timed}, but {why}."


def _load(tokens: int, streams: int) -> str:
    return listed([*([f"{tokens:,} tokens"] if tokens else []), counted(streams, "stream")])


def load_of(reply: Reply) -> str:
    """Gives the load under which a reply came, to follow its prompt, if it was a check's."""
    if not reply.expected:
        return ""
    return f" (at {_load(reply.prompt_tokens, reply.streams)})"
