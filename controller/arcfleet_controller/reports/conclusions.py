"""What a strategy does and what it concluded, in sentences."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from arcfleet_controller.analysis.bound import Bound
from arcfleet_controller.analysis.comparisons import LOOKS, Design, Disagreement
from arcfleet_controller.analysis.looks import EARLY_LOOKS, EARLY_RIGS
from arcfleet_controller.analysis.splits import Split
from arcfleet_controller.analysis.statistics.change_point import Bisection, DeadEnd, SearchState
from arcfleet_controller.analysis.statistics.estimates import ALPHA, from_level
from arcfleet_controller.reports import tuning
from arcfleet_controller.reports.plain_words import DID, amount, noun, verb
from arcfleet_controller.reports.wording import counted, listed, percent, spoken
from arcfleet_controller.spec.addresses import link_of
from arcfleet_controller.strategies.base import Conclusions, Strategy
from arcfleet_controller.strategies.bisect import MOST_TRIALS, BisectStrategy
from arcfleet_controller.strategies.compare import CompareStrategy
from arcfleet_controller.strategies.fixed_rounds import FixedRoundsStrategy
from arcfleet_controller.strategies.tune import TuneStrategy
from arcfleet_proto.metrics import describe
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.probes import kind_of
from arcfleet_proto.text import one_line
from arcfleet_proto.units import figures, show
from arcfleet_proto.v1.plan_pb2 import JobPlan

_DEAD_ENDS = {
    None: "the search is not finished",
    DeadEnd.SAME_COMMIT: "both ends are the same commit",
    DeadEnd.UNTESTABLE_END: "{end} could not be tested",
    DeadEnd.ENDS_ALIKE: "the two ends do not differ",
    DeadEnd.BOTH_BROKEN: "start from an earlier commit that works",
    DeadEnd.ENDS_WITHIN_NOISE: "the two ends do not differ beyond noise and margin",
    DeadEnd.OUT_OF_TRIALS: f"{MOST_TRIALS} trials did not single out one commit",
    DeadEnd.SMALL_STEP: "beside its parent, the likeliest commit shows less than half "
    "of the change",
    DeadEnd.UNTESTABLE_BETWEEN: "the commits between could not be tested",
    DeadEnd.CANNOT_RUN_AGAIN: "the commits in doubt cannot be run again",
    DeadEnd.JOB_ENDED: "the job ended before the search did",
}
# A search without suspects is "not reproducible" only where both ends ran and look sound.
_NO_SEARCH: dict[DeadEnd | None, str] = {
    DeadEnd.BOTH_BROKEN: "Both ends are broken",
    DeadEnd.SAME_COMMIT: "Nothing could be searched",
    DeadEnd.UNTESTABLE_END: "Nothing could be searched",
    DeadEnd.OUT_OF_TRIALS: "The search gave up",
    DeadEnd.JOB_ENDED: "There is no result",
}
# What a reader suspects first, by its fact.
_FIRST_SUSPECTS = {"card": "the card", "commit": "the commit", "model hash": "the model"}
_USUAL_SUSPECTS = ("card", "commit", "release", "model hash", "compute_runtime", "compiler")
# What each strategy sets out to do, and how if no design of comparisons says it.
_AIMS: dict[type[Strategy], str] = {
    CompareStrategy: "Decided by: {deciding}\n",
    FixedRoundsStrategy: "Decided by: {deciding}\n",
    BisectStrategy: "Bisects {plan.bisect.old}..{plan.bisect.new} for {plan.bisect.watch}",
    TuneStrategy: "Tunes for {deciding}",
}
_METHODS: dict[type[Strategy], str] = {
    BisectStrategy: "The search confirms both ends, runs the commit that best splits its belief "
    "until one has a probability of 99%, then holds that one against its parent.",
    TuneStrategy: tuning.METHOD,
}


def aim(strategy: Strategy) -> str:
    deciding = ", ".join(strategy.plan.deciding) or "outcomes alone"
    return _AIMS[type(strategy)].format(plan=strategy.plan, deciding=deciding)


def method(strategy: Strategy, found: Conclusions) -> Iterator[str]:
    plan, design = strategy.plan, found.design
    is_pooled = any(len(kind.rigs) > 1 for kind in found.kinds)
    yield "A trial is one fresh start of the engine. A metric is the median over the ok trials."
    if plan.checks:
        yield (
            f"The output check asks {counted(len(plan.checks), 'prompt')} greedily and reads the "
            "timed replies too. Once for each variant and rig, it asks for known answers under "
            "the timed loads. It fails on two replies or more, never on wording alone."
        )
    if own := _METHODS.get(type(strategy)):
        yield own
    if design and design.deciding and any(design.baselines.values()):
        yield "A ratio is the geometric mean over pairs of trials from one round on one rig. " + (
            f"The job was extended after it had ended, last by {counted(design.rounds, 'round')}."
            if design.is_extended
            else f"The job has {counted(plan.rounds, 'round')}."
            if plan.rounds
            else _looks(design, is_pooled)
        )
        if is_pooled:
            yield (
                "Like rigs are pooled. Each counts alike, and the interval includes the spread "
                "between them. Of five or more, those that disagree are set aside, and the mean "
                "leaves out the highest and the lowest fifth. Raw speeds are never pooled."
            )
        yield (
            f"{_risk(design, is_pooled)} Equivalent "
            f"means within {percent(design.margin)}. Other metrics have plain 95% intervals."
        )
        yield (
            "The recommendation weighs generation, prompts and agent tasks alike. A timed metric "
            "that is not deciding counts in it only if it passes a stricter test."
        )
    if any(kind_of(probe).task_suite(probe) for probe in plan.probes):
        yield "Task times are paired by task. Time-outs count; tasks that never ran do not."


def _looks(design: Design, is_pooled: bool) -> str:
    looks = f"A variant may stop at looks after {listed(map(str, LOOKS))} pairs"
    if is_pooled:
        looks += f" on each rig; with {EARLY_RIGS} like rigs the first comes after {EARLY_LOOKS[0]}"
    if not design.is_wide:
        return f"{looks}."
    return (
        f"{looks}. One that is within the margin and too noisy for a verdict is dropped. The last "
        "look leaves out the first look's pairs, and takes the risk that those variants left."
    )


def _risk(design: Design, is_pooled: bool) -> str:
    if design.is_extended:
        return (
            "Deciding metrics have wider intervals, which hold however often a job is extended. "
            f"The risk of any false better or worse in all its extensions is {percent(ALPHA)}, and "
            f"with its first report at most {percent(2 * ALPHA)}."
        )
    if is_pooled or design.is_wide:
        return (
            "The intervals of deciding metrics keep the risk of any false better or worse in the "
            f"whole job at {percent(ALPHA)}."
        )
    return (
        f"Deciding metrics have {100 * (1 - design.alpha):.5g}% t intervals, which keeps the "
        f"risk of any false better or worse in the whole job at {percent(ALPHA)}."
    )


def bisection_summary(found: Bisection, plan: JobPlan) -> str:
    ends = {plan.variants[0].name: plan.bisect.old, plan.variants[-1].name: plan.bisect.new}
    untested = next((end for end in ends if end in found.stepped_over), "")
    dead_end = _DEAD_ENDS[found.dead_end].format(end=untested)
    watched = "a failure" if found.watch == Outcome.OK else spoken(found.watch)
    watched = noun(found.watch) if describe(found.watch) else watched
    if not found.suspects:
        seen = [
            f"{_level(found, end)} at {name}" for end, name in ends.items() if end in found.seen
        ]
        at_ends = f" ({watched}: {', '.join(seen)})" if seen else ""
        if found.state == SearchState.NOT_REPRODUCIBLE:
            opening = _NO_SEARCH.get(found.dead_end, "Not reproducible")
            return f"{opening} on {found.rig}: {dead_end}{at_ends}."
        return f"On {found.rig} the two ends are still being confirmed{at_ends}."
    sure = f"probability {math.floor(min(found.confidence, 0.999) * 1000) / 10:g}%"
    where = found.suspects[0] + (f' "{found.subject}"' if found.subject else "")
    if len(found.suspects) > 1:
        span = f"from {found.suspects[0]} to {found.suspects[-1]}"
        where = f"one of the {len(found.suspects)} commits {span}"
    if found.state == SearchState.FOUND:
        claim = f"came with {where} ({sure}): {watched} {_beside_parent(found)}"
    else:
        claim = f"may have come with {where} ({sure}), but {dead_end}"
    link = f"; see {found.link}" if found.link else ""
    return f"On {found.rig} the {found.change} {claim}{link}."


def search_span(searches: Sequence[Bisection], plan: JobPlan) -> str:
    skipped = dict.fromkeys(name for search in searches for name in search.stepped_over)
    over = f" and stepped over {listed(skipped)}, which could not be tested" if skipped else ""
    return f"The search ran from {plan.bisect.old} to {plan.bisect.new}{over}."


def with_culprit(found: Bisection, plan: JobPlan) -> Bisection:
    """Adds the subject and the address of a commit or release that was singled out."""
    if len(found.suspects) != 1:
        return found
    variant = next(each for each in plan.variants if each.name == found.suspects[0])
    link = link_of(variant.configs[0].engine)
    return replace(found, subject=one_line(variant.subject, 100), link=link)


def _beside_parent(found: Bisection) -> str:
    culprit, parent = found.suspects[0], found.parent
    levels = f"{_level(found, culprit)} there, and {_level(found, parent)} at its parent {parent}"
    if not describe(found.watch):
        return levels
    step = from_level(fmean(found.seen[culprit]) - fmean(found.seen[parent]), found.watch)
    return f"is {levels} ({amount(step, found.watch)}{_as_fast(found.watch)})"


def _as_fast(metric: str) -> str:
    return " as fast" if verb(metric) else ""


def _level(found: Bisection, commit: str) -> str:
    values = found.seen.get(commit, [])
    if row := describe(found.watch):
        return show(from_level(fmean(values), found.watch), row.unit)
    return f"in {sum(values):.0f} of {counted(len(values), 'trial')}"


def disagreement_summary(found: Disagreement, names: Mapping[str, str]) -> str:
    """`names` gives each kind in words, where it is kinds that disagree."""
    high, low = (
        f"{amount(found.ratios[r], found.metric)}{_as_fast(found.metric)} on {names.get(r, r)}"
        for r in found.highest_and_lowest
    )
    return (
        f"The {'kinds' if names else 'rigs'} disagree on {found.variant} against "
        f"{found.baseline} in {noun(found.metric)}: {high} but {low}, further apart than their "
        "noise explains."
    )


def split_headline(split: Split) -> str:
    """Says in one sentence what is to blame. The summary has the places and the other facts."""
    did, separating = f"{split.variant} {DID[split.outcome]}", split.separating
    if split.doubt or not separating:
        why = "which could be chance" if split.doubt else "and no recorded fact tells them apart"
        return f"{did} on {listed(split.failing, 3)} but not on {listed(split.passing, 3)}, {why}."
    if split.jointly:
        both = (f"{group[0]} {separating[group[0]][0][0]}" for group in split.jointly)
        return f"It takes more than one thing: {did} only with {' together with '.join(both)}."
    (name, (bad, good)), *others = separating.items()
    cleared = " or ".join(w for fact, w in _FIRST_SUSPECTS.items() if fact in split.ruled_out)
    seen = f"{did} with {listed(bad)} and not with {listed(good)}"
    leading = listed((_fact(n) for n, _ in others if n not in split.incidental), 4)
    minor = counted(len(split.incidental), "lesser fact") if split.incidental else ""
    rest = f", but the rigs also differ in {', and in '.join(filter(None, [leading, minor]))}"
    rest += f"; to tell, {_experiment(split)}" if split.experiment else ""
    claim = f"It {'may be' if others else 'is'} the {_fact(name)}"
    return f"{claim}{f', not {cleared}' if cleared else ''}: {seen}{rest if others else ''}."


def _fact(name: str) -> str:
    """A setting, as in `env GGML_VK_DISABLE_F16`, keeps the spelling that a job file needs."""
    return name if " " in name else spoken(name)


def _experiment(split: Split) -> str:
    assert split.experiment
    rig, facts = split.experiment.rig, split.experiment.facts
    having = listed(f"{_fact(name)} {value}" for name, value in facts.items())
    if rig:
        return f"run {split.variant} with {having} on {rig}"
    return f"add a rig with {having or 'another Arc card'}"


def split_summary(split: Split) -> str:
    fails = f"{split.variant}: {spoken(split.outcome)} on {listed(split.failing)}"
    sentences = [f"{fails}, and no place passes."]
    if split.passing:
        sentences = [f"{fails}, but not on {listed(split.passing)}.", _blame(split)]
        if split.experiment:
            sentences.append(f"To tell them apart, {_experiment(split)}.")
        if split.doubt:
            sentences.append("But {} of {} against 0 of {} could be chance.".format(*split.doubt))
        if cleared := [name for name in _USUAL_SUSPECTS if name in split.ruled_out]:
            sentences.append(f"Ruled out as the sole cause: {listed(cleared, 6)}.")
    sentences += [f"The garbage is the very same on {listed(g)}." for g in split.same_garbage[:2]]
    return " ".join(sentences)


def _blame(split: Split) -> str:
    separating, jointly = split.separating, split.jointly
    if jointly:
        parts = (
            f"{group[0]} {separating[group[0]][0][0]}"
            + (f" (or what goes with it: {listed(group[1:])})" if group[1:] else "")
            for group in jointly
        )
        return f"No one fact separates them: it fails only with {' together with '.join(parts)}."
    if not separating:
        return "No recorded fact separates them."
    if len(separating) > 1:
        leading = listed((name for name in separating if name not in split.incidental), 8)
        if split.incidental:
            return f"{len(separating)} recorded facts separate them. Suspect {leading} first."
        return (
            f"{len(separating)} recorded facts separate them, and any of them could be the cause: "
            f"{leading}."
        )
    [(name, (bad, good))] = separating.items()
    return (
        f"The only recorded fact that separates them is the {name}: "
        f"it fails with {listed(bad)} and passes with {listed(good)}."
    )


def assumptions(bound: Bound, plan: JobPlan) -> Iterator[str]:
    theory, tokens = plan.theory, bound.tokens_per_step
    which = "all weights" if bound.reads_all_weights else "the weights of the active experts"
    yield f"each step reads {which} once: {show(bound.bytes_read, 'B')}"
    yield f"a card reads {show(theory.bandwidth, 'B/s')}"
    yield f"{figures(tokens)} tokens a step, as measured" if tokens > 1 else "one token a step"
    yield "reading the KV cache, computing and drafting cost nothing"
    if bound.cards > 1:
        how = "at once" if bound.cards_read_together else "in turn"
        yield f"{bound.cards} cards read their parts {how}"
    if theory.all_reduces:
        each = show(theory.all_reduce_time, "s")
        yield f"{counted(theory.all_reduces, 'all-reduce')} a step, of {each} each"
    if bound.share > 1:
        yield "one of these is wrong, since the measured speed is above the bound"
