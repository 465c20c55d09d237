"""What tuning concluded, in sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from arcfleet_controller.analysis.comparisons import LOOKS
from arcfleet_controller.analysis.statistics.estimates import ALPHA
from arcfleet_controller.analysis.tuning import TuningResult, TuningState
from arcfleet_controller.reports.plain_words import DID, Speaker, noun
from arcfleet_controller.reports.report import Report, VariantResult
from arcfleet_controller.reports.wording import counted, listed, percent, spoken, times
from arcfleet_controller.strategies.tune.settings import FULL
from arcfleet_proto.metrics import describe
from arcfleet_proto.text import one_line
from arcfleet_proto.units import show

METHOD = (
    "The search gives each setting one start, chosen by a model of those before it. Its leader "
    "then runs with the context full, and meets the line in fresh rounds, with looks after "
    f"{listed(map(str, LOOKS))} pairs. Only those rounds decide, so the risk of any false gain "
    f"in the whole job is under {percent(ALPHA)}."
)
_RUNNERS_UP = 4
_MOST_RIGS = 4
# However small a context is, filling it leaves this many tokens for the reply.
_REPLY_ROOM = 64


def summary(say: Speaker, found: TuningResult) -> str:
    where = f"On {say.where([found.rig])}"
    if found.state == TuningState.UNFINISHED:
        tried = counted(found.tried, "setting")
        return f"{where}, tuning has tried {tried} and has confirmed nothing yet."
    if found.state == TuningState.NOTHING_RUNS:
        return f"{where}, no setting that was tried runs{_why_not(say, found, '; your line ')}."
    if found.state == TuningState.REPAIRED:
        return f"{where}, use {found.pick}, which runs{_why_not(say, found, ', while your line ')}."
    if found.state == TuningState.FASTER:
        return f"{where}, use {found.pick}: {_gain(found)}."
    if found.state == TuningState.UNCONFIRMED and found.confirmation:
        rival = f"{found.confirmation.variant} led the search, but was not shown to be better"
        return f"{where}, keep your line: {rival}; {_gain(found)}."
    if found.tried == 1 and found.settings > 1 and found.out_of_time:
        return f"{where}, the budget ran out before any other setting was tried: give a larger one."
    if found.tried == 1:
        return f"{where}, keep your line: no other setting was tried."
    if found.tried == 2:
        return f"{where}, your line is already as good as the one other setting that was tried."
    others = counted(found.tried - 1, "other setting")
    return f"{where}, your line is already as good as any of the {others} that were tried."


def _gain(found: TuningResult) -> str:
    c = found.confirmation
    if not c or not c.ratio or not c.low or not c.high:
        return "too few rounds had both"
    what = noun(c.metric)
    interval = f"{times(c.low)} to {times(c.high)}, over {counted(c.pairs, 'fresh round')}"
    return f"{what} is {times(c.ratio)}× your line's ({interval})"


def _why_not(say: Speaker, found: TuningResult, opening: str) -> str:
    for name, when in (found.line, ""), (found.line + FULL, " with its context full"):
        if (result := say.results.get((found.rig, name))) and result.failures:
            failure = result.failures[0]
            did = DID.get(failure.outcome, f"was not run ({spoken(failure.outcome)})")
            cause = one_line(failure.cause, 160).rstrip(".")
            return f"{opening}{did}{when}{f': {cause}' if cause else ''}"
    return ""


def sentences(report: Report) -> list[str]:
    """Several rigs get one sentence each. The details of each are among the caveats."""
    if len(report.tunings) > 1:
        more = len(report.tunings) - _MOST_RIGS
        rest = [f"The section on what to run has {counted(more, 'more rig')}."] * (more > 0)
        return [found.summary for found in report.tunings[:_MOST_RIGS]] + rest
    return [report.tunings[0].summary, *_details(report.tunings[0])]


def _details(found: TuningResult) -> Iterator[str]:
    if found.pick:
        held = [f"held a prompt of {found.filled:,} tokens"] if found.filled else []
        held.append("passed the output check" if found.checked else "had no output to check")
        if found.kld is not None and found.pick != found.line:
            held.append(f"is at a KL divergence of {found.kld:.2g} from your line")
        yield f"{'Your line' if found.pick == found.line else 'That setting'} {listed(held)}."
    if found.largest_context:
        yield _context(found, found.largest_context)
    ruled_out = [
        f"{count} {DID.get(outcome, f'could not be run ({spoken(outcome)})')}"
        for outcome, count in found.failed.items()
    ]
    yield (
        f"The search tried {found.tried} of {found.settings:,} settings "
        f"({', '.join(found.varied) or 'no flag could be varied'})"
        f"{f', of which {listed(ruled_out)}' if ruled_out else ''}; "
        f"all trials took {show(found.seconds, 's')}."
    )


def _context(found: TuningResult, largest: int) -> str:
    how = "it started, and was not filled"
    if found.largest_filled:
        how = f"it was filled to {found.largest_filled:,}"
    if found.too_large_context:
        return (
            f"The largest context that fits is {largest:,} tokens ({how}); "
            f"{found.too_large_context:,} does not."
        )
    if largest == found.model_context:
        return f"The model's whole context of {largest:,} tokens fits ({how})."
    return f"A context of {largest:,} tokens fits ({how}), and no larger one was tried."


def caveats(report: Report) -> Iterator[str]:
    for found in report.tunings:
        if len(report.tunings) > 1:
            yield f"On {found.rig}: {' '.join(_details(found))}"
        if found.out_of_time:
            yield f"On {found.rig} the budget ended the search, so a larger one may find more."
        if found.filled and found.context and found.filled < found.context * 0.75 - _REPLY_ROOM:
            yield (
                f"On {found.rig} only {found.filled:,} of {found.context:,} tokens of context were "
                "filled. To fill it, name the context in the line and give a larger budget."
            )
        if found.pick and found.kld is None:
            yield f"On {found.rig} quality could not be held against your line's."


def is_telling(result: VariantResult, tunings: Sequence[TuningResult]) -> bool:
    """A search expects some settings to fail, so only the line and the pick give findings."""
    own = [name for t in tunings if t.rig == result.rig for name in (t.line, t.pick)]
    return not tunings or result.variant.removesuffix(FULL) in own


def picks_only(report: Report) -> Report:
    """The limits of a setting that nobody is told to run need no words."""
    if not report.tunings:
        return report
    told = {(found.rig, name) for found in report.tunings for name in (found.line, found.pick)}
    return replace(report, results=[r for r in report.results if (r.rig, r.variant) in told])


def abridged(report: Report) -> Report:
    """Keeps for a terminal the line, the pick and the best few. Other formats list them all."""
    if not report.tunings:
        return report
    metric, row = report.deciding[0], describe(report.deciding[0])
    timed = [result for result in report.results if metric in result.metrics]
    timed.sort(key=lambda r: r.metrics[metric].median, reverse=not row or row.higher_is_better)
    kept = {(c.rig, c.variant) for c in report.comparisons}
    for found in report.tunings:
        best = [result.variant for result in timed if result.rig == found.rig][:_RUNNERS_UP]
        kept |= {(found.rig, name) for name in (found.line, found.pick, *best)}
    results = [
        result
        for result in report.results
        if (result.rig, result.variant) in kept
        or (result.failures and is_telling(result, report.tunings))
    ]
    note = "Only the best settings are shown. The other formats have every one that was tried."
    hides_one = any((result.rig, result.variant) not in kept for result in timed)
    return replace(report, results=results, caveats=report.caveats + [note] * hides_one)
