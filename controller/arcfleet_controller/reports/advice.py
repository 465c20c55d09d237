"""What to run on each kind of hardware, what that gains and what it costs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from arcfleet_controller.analysis.comparisons import Comparison
from arcfleet_controller.analysis.output_check.output import CheckState
from arcfleet_controller.analysis.ranking import Ranking, Work, gain, work_of
from arcfleet_controller.reports.blocks import Block, Section, ShellLine, bullets
from arcfleet_controller.reports.coverage import shortfall
from arcfleet_controller.reports.plain_words import Speaker, against, noun, shown, verb
from arcfleet_controller.reports.quality import top_tokens
from arcfleet_controller.reports.report import Recommendation, Report, VariantResult
from arcfleet_controller.reports.results import flags_of
from arcfleet_controller.reports.wording import counted, grouped, listed
from arcfleet_proto.outcomes import Outcome

# Of each kind of memory, the first that was measured is given.
_MEMORY = (
    {"vram_total": "video memory on all cards", "vram_peak": "video memory"},
    {
        "pinned_ram_total": "pinned host RAM for all cards",
        "pinned_ram_peak": "pinned host RAM",
        "rss_peak": "RAM",
    },
    {"model_size": "weights"},
)
_CHECKS = {
    CheckState.PASSED: "its output passed the check",
    CheckState.UNCHECKED: "its output was not checked",
    CheckState.CONTROL_SUSPECT: "its output was checked against a doubtful control",
}
# A sentence leaves out a smaller rise in memory.
_NOTABLE_SHARE, _NOTABLE_BYTES = 1.05, 256 * 2**20
_SLOWER_NAMED = 2


def recommendation(say: Speaker, ranking: Ranking) -> Recommendation:
    best, first = (say.results[ranking.rig, name] for name in (ranking.best, ranking.first))
    reason = " ".join([choice(say, [ranking]), *trade_offs(say, ranking)])
    reason = next((t.summary for t in say.report.tunings if t.rig == ranking.rig), reason)
    return Recommendation(
        ranking.rig,
        ranking.best,
        best.command,
        reason,
        ties=ranking.ties,
        too_close=[n for n, gaps in ranking.gaps.items() if not gaps and n not in ranking.ties],
        memory=[_figure(name, words, best, first) for name, words in _memory(best)],
        quality=list(_quality(best, first)),
    )


def for_each_rig(
    say: Speaker, of_kinds: Mapping[str, Recommendation], rankings: Sequence[Ranking]
) -> list[Recommendation]:
    """A rig takes the recommendation of its kind, unless it is an exception."""
    apart = {rig for each in of_kinds.values() for rig in _exceptions(say, each)}
    return [
        replace(of_kinds[kind], rig=ranking.rig)
        if (kind := say.kind_of(ranking.rig)) in of_kinds and ranking.rig not in apart
        else recommendation(say, ranking)
        for ranking in rankings
    ]


def gains(ranking: Ranking) -> list[Comparison]:
    """Gives the best variant's leads over the first, and its main one over each of the slowest."""
    leads = {name: [c for c in gaps if gain(c) > 0] for name, gaps in ranking.gaps.items()}
    slowest = [leads[name][0] for name in ranking.slower[:_SLOWER_NAMED] if leads[name]]
    return _one_for_each_work(leads.get(ranking.first, [])) + slowest[::-1]


def told(ranking: Ranking) -> Iterator[tuple[str, str]]:
    """Gives the pairs of variants of which the recommendation leaves nothing to say."""
    yield from ((ranking.best, name) for name in ranking.ties)
    for lead in gains(ranking):
        yield from ((ranking.best, lead.baseline), (ranking.first, lead.baseline))


def _one_for_each_work(gaps: Sequence[Comparison]) -> list[Comparison]:
    return [
        max(group, key=lambda c: (c.deciding, abs(gain(c))))
        for group in grouped(gaps, lambda c: work_of(c.metric) or c.metric)
    ]


def choice(say: Speaker, rankings: Sequence[Ranking]) -> str:
    """Makes one sentence for rigs that have the same best and the same first variant."""
    ranking, where = rankings[0], say.where(each.rig for each in rankings)
    if 1 < len(rankings) == len(say.by_kind.rigs):
        where = "every kind of hardware" if say.report.pooled else "every rig"
    leads = [c for each in rankings for c in gains(each)]
    ties = [name for name in ranking.ties if all(name in each.ties for each in rankings)]
    tied = f"; {listed(ties, 8)} {'tie' if ties[1:] else 'ties'} with it" if ties else ""
    if not leads:
        speeds = _speeds(say, rankings)
        if any(each.gaps for each in rankings):
            return f"On {where}, nothing was shown to beat {ranking.best}, which {speeds}{tied}."
        if all(each.broken for each in rankings):
            return f"On {where}, use {ranking.best}, the only variant that worked: it {speeds}."
        return f"On {where}, {ranking.best} {speeds}."
    changes = say.changes(leads, len(rankings))
    if ranking.best == ranking.first:
        return f"On {where}, keep {ranking.best}{_own_flags(say, leads)}: it {changes}{tied}."
    return f"On {where}, use {ranking.best}: it {changes}{_cost(say, rankings)}{tied}."


def _speeds(say: Speaker, rankings: Sequence[Ranking]) -> str:
    results = [say.results[each.rig, each.best] for each in rankings]
    clauses = []
    for metric in say.report.deciding:
        values = [
            shown(measured) + say.on(r.rig, len(results))
            for r in results
            if (measured := r.metrics.get(metric))
        ]
        if values and verb(metric):
            word = "in" if work_of(metric) == Work.TASKS else "at"
            clauses.append(f"{verb(metric)} {word} {listed(values)}")
        elif values:
            clauses.append(f"measures {listed(values)} in {noun(metric)}")
    trials = counted(sum(r.outcomes[Outcome.OK] for r in results), "trial")
    passed = all(result.check == CheckState.PASSED for result in results)
    checked = f"; the output passed the check{shortfall(results)}" if passed else ""
    return f"{listed(clauses) or 'ran'} ({trials}{checked})"


def _own_flags(say: Speaker, leads: Sequence[Comparison]) -> str:
    """A baseline's name seldom says how it differs from the variants that it beats."""
    ours = flags_of(say.results[leads[0].rig, leads[0].variant])
    theirs = [flags_of(say.results[c.rig, c.baseline]) for c in leads]
    own = [flag for flag in ours if flag and any(flag not in flags for flags in theirs)]
    return f" ({listed(own, 3)})" if own else ""


def _cost(say: Speaker, rankings: Sequence[Ranking]) -> str:
    """Gives that of the first rig on which there is one."""
    for ranking in rankings:
        best, first = (say.results[ranking.rig, name] for name in (ranking.best, ranking.first))
        costs = [
            f"more {words} ({against(best.metrics[name], first.metrics[name])})"
            for name, words in _memory(best)
            if name in first.metrics
            and best.metrics[name].median - first.metrics[name].median > _NOTABLE_BYTES
            and best.metrics[name].median > first.metrics[name].median * _NOTABLE_SHARE
        ]
        parts = [f"it takes {listed(costs)}"] if costs else []
        if (quality := best.quality) and (quality.is_doubtful or not quality.same_weights):
            parts.append(f"it {top_tokens(quality)}")
        if parts:
            return f";{say.on(ranking.rig, len(rankings))} {listed(parts)}"
    return ""


def _memory(result: VariantResult) -> list[tuple[str, str]]:
    kinds = ([item for item in kind.items() if item[0] in result.metrics] for kind in _MEMORY)
    return [found[0] for found in kinds if found]


def _quality(best: VariantResult, first: VariantResult) -> Iterator[str]:
    yield _CHECKS[best.check] + shortfall([best])
    if best.quality and best.quality.control != best.variant:
        yield f"against {best.quality.control} it {top_tokens(best.quality)}"
    if "pass_rate" in best.metrics:
        yield _figure("pass_rate", "pass rate of the tasks that ran", best, first)


def _figure(metric: str, words: str, best: VariantResult, first: VariantResult) -> str:
    ours, theirs = best.metrics[metric], first.metrics.get(metric)
    other = f" ({first.variant}: {shown(theirs)})" if theirs else ""
    return f"{words} {shown(ours)}{'' if best is first else other}"


def trade_offs(say: Speaker, ranking: Ranking) -> Iterator[str]:
    """Names, for each kind of work, the variant that beats the best in it by the most."""
    losses = [c for gaps in ranking.gaps.values() for c in gaps if gain(c) < 0]
    for c in _one_for_each_work(losses):
        yield (
            f"If {noun(c.metric)} matters most on {say.where([c.rig])}, use {c.baseline} instead: "
            f"{c.variant} {say.changes([c], 1)}."
        )


def what_to_run(report: Report) -> Section:
    """Kinds that get the same engine and command share one entry."""
    say = Speaker(report)

    def heading(found: Recommendation) -> str:
        return f"{found.variant}, with {say.results[found.rig, found.variant].engine}"

    blocks: list[Block] = []
    for group in grouped(say.by_kind.recommendations, lambda each: (heading(each), each.command)):
        blocks.append(f"On {say.where(each.rig for each in group)}: {heading(group[0])}")
        blocks += [ShellLine(group[0].command)] if group[0].command else []
        blocks += bullets(_details(say, group))
    return Section("What to run", blocks)


def _exceptions(say: Speaker, found: Recommendation) -> list[str]:
    """Names the rigs of a kind for which its recommendation may not hold."""
    kind, variant = found.rig, found.variant
    members = say.results[kind, variant].members
    outliers = (o for o in say.report.outliers if o.kind == kind and o.baseline)
    differing = [o.rig for o in outliers if variant in (o.variant, o.baseline)]
    return list(dict.fromkeys([*differing, *(each.rig for each in members if each.rates)]))


def _details(say: Speaker, group: Sequence[Recommendation]) -> Iterator[str]:
    """What holds on every kind of the group is said once, without their names."""
    topics = {
        "Memory": [listed(each.memory) for each in group],
        "Quality": ["; ".join(each.quality) for each in group],
        "Tied with it": [listed(each.ties, 10) for each in group],
        "Too close or too noisy to rank": [listed(each.too_close, 10) for each in group],
        "Exceptions (see the findings)": [listed(_exceptions(say, each), 5) for each in group],
    }
    for topic, texts in topics.items():
        for same in grouped(zip(texts, group, strict=True), lambda pair: pair[0]):
            where = f" on {say.where(each.rig for _, each in same)}"
            if text := same[0][0]:
                yield f"{topic}{where if len(same) < len(group) else ''}: {text}."
