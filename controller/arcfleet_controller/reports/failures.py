"""What broke, what was mended and what never ran, in sentences."""

from collections.abc import Collection, Iterator, Sequence

from arcfleet_controller.analysis.repairs import Repair, RepairState
from arcfleet_controller.analysis.statistics.estimates import wilson
from arcfleet_controller.reports.plain_words import DID, Speaker
from arcfleet_controller.reports.report import Rate, VariantResult
from arcfleet_controller.reports.results import VOID
from arcfleet_controller.reports.wording import counted, grouped, listed, percent, spoken
from arcfleet_proto.outcomes import COUNTED, Outcome
from arcfleet_proto.text import one_line

_Case = tuple[VariantResult, Rate]


def fixes(say: Speaker, told: Collection[tuple[str, str]]) -> Iterator[str]:
    repairs = (each for each in say.report.repairs if (each.rig, each.baseline) not in told)
    fixed = (each for each in repairs if each.state == RepairState.FIXED)
    for group in grouped(fixed, lambda each: (each.variant, each.baseline)):
        yield _fix(say, group)


def _fix(say: Speaker, group: Sequence[Repair]) -> str:
    variant, baseline = group[0].variant, group[0].baseline
    before = [say.results[each.rig, baseline] for each in group]
    did = listed(dict.fromkeys(DID[rate.outcome] for result in before for rate in result.rates))
    failed = sum(rate.count for result in before for rate in result.rates)
    tried = sum(result.rates[0].of for result in before)
    sound = sum(say.results[each.rig, variant].outcomes[Outcome.OK] for each in group)
    return (
        f"It is fixed on {say.where(each.rig for each in group)}: {baseline} {did} in {failed} of "
        f"{counted(tried, 'trial')}, and {variant} in none of {sound}."
    )


def breaks(say: Speaker, told: Collection[tuple[str, str]]) -> Iterator[str]:
    """Variants that always fail in the same way on the same rigs share a sentence."""
    states = {(each.rig, each.variant): each.state for each in say.report.repairs}
    untold = (result for result in say.report.results if (result.rig, result.variant) not in told)
    cases = [(result, rate) for result in untold for rate in result.rates]

    def state(case: _Case) -> RepairState | None:
        return states.get((case[0].rig, case[0].variant))

    def likeness(group: list[_Case]) -> object:
        always = all(rate.count == rate.of for _, rate in group)
        rigs = tuple((result.rig, result.hardware) for result, _ in group)
        return group[0][1].outcome, state(group[0]), rigs, always or group[0][0].variant

    by_variant = grouped(cases, lambda case: (case[0].variant, case[1].outcome, state(case)))
    by_variant.sort(key=lambda group: list(DID).index(group[0][1].outcome))
    for groups in grouped(by_variant, likeness):
        yield _break(say, [case for group in groups for case in group], state(groups[0][0]))


def _break(say: Speaker, cases: Sequence[_Case], state: RepairState | None) -> str:
    outcome, results = cases[0][1].outcome, [result for result, _ in cases]
    variants = list(dict.fromkeys(result.variant for result in results))
    where = say.ran_on(results)
    sentence = f"{listed(variants)} {DID[outcome]} on {where}"
    if state:
        are, they = ("are", "they") if variants[1:] else ("is", "it")
        sentence = f"{listed(variants)} {are} {spoken(state)} on {where}: {they} {DID[outcome]}"
    sentence += f" in {_how_often(say, cases)}"
    causes = [_cause(result, outcome) for result in results]
    if causes[0]:
        whose = f"{variants[0]}: " if variants[1:] else "for example, "
        sentence += f" ({whose if len(set(causes)) > 1 else ''}{causes[0]})"
    if outcome in VOID and any(result.voided for result in results):
        sentence += ", so those speeds are void"
    return f"{sentence}."


def _how_often(say: Speaker, cases: Sequence[_Case]) -> str:
    count, total = sum(rate.count for _, rate in cases), sum(rate.of for _, rate in cases)
    if count == total or any(say.kind_of(result.rig) != result.rig for result, _ in cases):
        return f"{count} of {counted(total, 'trial')}"
    seen = listed(
        f"{rate.count} of {counted(rate.of, 'trial')}{say.on(result.rig, len(cases))}"
        for result, rate in cases
    )
    rate = cases[0][1]
    return seen if cases[1:] else f"{seen}, a rate of {percent(rate.low)} to {percent(rate.high)}"


def _cause(result: VariantResult, outcome: str) -> str:
    """Where memory ran out, the engine's own line names the allocation that failed."""
    failure = next(each for each in result.failures if each.outcome == outcome)
    is_told = outcome == Outcome.OUT_OF_MEMORY and failure.evidence
    text = failure.evidence.lstrip("0123456789.").removeprefix(" E ") if is_told else failure.cause
    return one_line(text, 160).rstrip(".")


def never_measured(say: Speaker) -> dict[str, list[VariantResult]]:
    """Gives each sentence with the results that it tells of. A like rig may fill a gap."""
    missing = (
        r
        for r in say.report.results
        if r.failures and COUNTED.isdisjoint(say.results[say.kind_of(r.rig), r.variant].outcomes)
    )
    by_variant = grouped(missing, lambda r: (r.variant, r.failures[0].outcome, r.failures[0].cause))
    sentences = {}
    for groups in grouped(by_variant, lambda g: (_why(g[0]), tuple(r.rig for r in g))):
        who = f"{listed(group[0].variant for group in groups)} {'were' if groups[1:] else 'was'}"
        where = say.where(result.rig for result in groups[0])
        told = [result for group in groups for result in group]
        sentences[f"{who} not measured on {where} ({_why(told[0])})."] = told
    return sentences


def _why(result: VariantResult) -> str:
    failure = result.failures[0]
    cause = one_line(failure.cause, 160).rstrip(".")
    return ": ".join(filter(None, [spoken(failure.outcome), cause]))


def never_failed(say: Speaker) -> Iterator[str]:
    """A job that times nothing is there to answer just this."""
    sound = (r for r in say.by_kind.results if Outcome.OK in r.outcomes and not r.rates)
    soaked = (result for result in sound if result.timed and not (result.quality or result.ops))
    for group in grouped(soaked, lambda r: (r.rig, r.hardware, r.outcomes[Outcome.OK])):
        trials, who = group[0].outcomes[Outcome.OK], listed((r.variant for r in group), 8)
        yield (
            f"{who} failed in none of {counted(trials, 'trial')}{' each' if group[1:] else ''} on "
            f"{say.ran_on(group[:1])}, which puts the rate of failure under "
            f"{percent(wilson(0, trials)[1])}."
        )
