"""Rigs, metrics and changes as a stranger would say them. Metric ids belong in tables."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from arcfleet_controller.analysis.comparisons import Comparison
from arcfleet_controller.analysis.ranking import Work, is_whole_reply, work_of
from arcfleet_controller.analysis.splits import Split
from arcfleet_controller.analysis.statistics.estimates import is_difference
from arcfleet_controller.reports.kinds import by_kind
from arcfleet_controller.reports.report import Measured, Report, VariantResult
from arcfleet_controller.reports.wording import (
    grouped,
    listed,
    ranged,
    signed,
    spoken,
    times,
    without_unit,
)
from arcfleet_proto.metrics import describe, name_parts
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.states import Verdict

DID: dict[str, str] = {
    Outcome.WRONG_OUTPUT: "gave wrong output",
    Outcome.NOT_AS_ASKED: "did not run as asked",
    Outcome.CRASHED: "crashed",
    Outcome.HUNG: "hung",
    Outcome.OUT_OF_MEMORY: "ran out of memory",
    Outcome.BUILD_FAILED: "failed to build",
    Outcome.HOST_DOWN: "took the machine down",
}
_SPEEDS = {
    Work.GENERATION: "generation speed",
    Work.PROMPTS: "prompt speed",
    Work.TASKS: "agent time",
}
_NOUNS = {
    "start_time": "start time",
    "vram_peak": "video memory per card",
    "pinned_ram_peak": "pinned host RAM per card",
    "rss_peak": "RAM",
}
_MOST_RIGS = 4


def noun(metric: str) -> str:
    if is_whole_reply(metric):
        return "the speed of a whole reply" + _setting(metric)
    work, row = work_of(metric), describe(metric)
    words = _NOUNS.get(name_parts(metric).base) or (row.meaning if row else spoken(metric))
    return (_SPEEDS[work] if work else words) + _setting(metric)


def verb(metric: str) -> str:
    """Says what a timed metric times. Any other metric has no verb."""
    work, size = work_of(metric), name_parts(metric).size
    verbs = {
        Work.GENERATION: "gives whole replies" if is_whole_reply(metric) else "generates",
        Work.PROMPTS: f"reads {size}-token prompts" if size else "reads prompts",
        Work.TASKS: "finishes agent tasks",
    }
    return verbs[work] + _setting(metric) if work else ""


def _setting(metric: str) -> str:
    probe, base, _, qualifier = name_parts(metric)
    words = ""
    if qualifier.isdigit() and qualifier != "1":
        words = f" for {'all' if base == 'total_tps' else 'each'} of {qualifier} streams"
    elif qualifier.startswith("d"):
        words = f" at a depth of {qualifier[1:]} tokens"
    return words + (f' in the "{probe}" test' if probe else "")


def shown(measured: Measured) -> str:
    return ranged(measured.ends, measured.unit)


def against(ours: Measured, theirs: Measured) -> str:
    return f"{without_unit(shown(ours), shown(theirs))} against {shown(theirs)}"


class Speaker:
    """It words the parts of one report. A kind's name is taken wherever a rig's is."""

    def __init__(self, report: Report) -> None:
        self.report, self.by_kind = report, by_kind(report)
        self._rigs = {rig.name: rig for rig in report.rigs}
        self.results: dict[tuple[str, str], VariantResult] = {
            (r.rig, r.variant): r for r in (*report.results, *self.by_kind.results)
        }
        self._pooled = {name: kind for kind in report.pooled for name in (kind.name, *kind.rigs)}

    @cached_property
    def _places(self) -> dict[str, str]:
        """A rig goes by its cards, unless it has none or another rig has the same."""
        kinds = Counter(rig.hardware for rig in self.report.rigs)
        return {
            rig.name: rig.hardware
            for rig in self.report.rigs
            if kinds[rig.hardware] == 1 and rig.facts.get("cpu", "") not in rig.hardware
        }

    def where(self, rigs: Iterable[str]) -> str:
        return listed(self._places.get(name) or name for name in self._gathered(rigs))

    def named(self, rigs: Iterable[str], most: int = 4) -> str:
        """It is like `where`, but a rig that is alone of its kind keeps its name."""
        return listed(self._gathered(rigs), most)

    def of_kinds(self, split: Split) -> Split:
        """Gathers the like rigs among a split's places, each of which is a rig and its cell."""

        def places(names: Sequence[str]) -> list[str]:
            parts = [name.partition(" ") for name in names]
            return [
                f"{self.named(rig for rig, _, _ in like)} {like[0][2]}".strip()
                for like in grouped(parts, lambda part: (self.kind_of(part[0]), part[2]))
            ]

        failing, passing, *same = map(places, (split.failing, split.passing, *split.same_garbage))
        return replace(split, failing=failing, passing=passing, same_garbage=same)

    def kind_of(self, rig: str) -> str:
        return self._pooled[rig].name if rig in self._pooled else rig

    def _gathered(self, rigs: Iterable[str]) -> Iterator[str]:
        for names in grouped(dict.fromkeys(rigs), self.kind_of):
            if not (kind := self._pooled.get(names[0])):
                yield names[0]
            elif kind.name in names or len(names) == len(kind.rigs):
                yield f"{kind.name} ({len(kind.rigs):,} rigs)"
            else:
                yield f"{listed(names, 3)} ({kind.name}, {len(names):,} of {len(kind.rigs):,} rigs)"

    def ran_on(self, results: Iterable[VariantResult]) -> str:
        """A variant that left some of its rig's cards unused is not said to have run on them."""
        parts = []
        for same in grouped(results, self._own_hardware):
            rigs, own = [result.rig for result in same], self._own_hardware(same[0])
            parts.append(f"{own} of {self.named(rigs)}" if own else self.where(rigs))
        return listed(parts)

    def _own_hardware(self, result: VariantResult) -> str:
        rig = self._rigs[result.of_each_rig[0].rig]
        if result.hardware in ("", rig.hardware):
            return ""
        return "the CPU" if rig.facts.get("cpu", "CPU") in result.hardware else result.hardware

    def on(self, rig: str, among: int) -> str:
        """Places a figure, if its sentence is about more than one rig."""
        return f" on {rig if rig in self._pooled else self.where([rig])}" if among > 1 else ""

    def changes(self, comparisons: Sequence[Comparison], rigs: int) -> str:
        """Says what one variant does, in a sentence about this many rigs."""
        groups = grouped(comparisons, lambda c: (c.baseline, c.metric))
        before = [None, *(group[0] for group in groups)]
        clauses = (self._clause(*pair, rigs) for pair in zip(groups, before, strict=False))
        return listed(clauses, 4)

    def _clause(self, group: list[Comparison], before: Comparison | None, rigs: int) -> str:
        """It leaves out the verb or the baseline, where the clause before has the same."""
        first, *rest = group
        if doing := verb(first.metric):
            doing = "" if before and before.metric == first.metric else f"{doing} "
            other = "" if before and before.baseline == first.baseline else f" as {first.baseline}"
            start = f"{doing}{_amount(first)} as fast{other}"
        else:
            clear = {c.verdict for c in group} in ({Verdict.BETTER}, {Verdict.WORSE})
            how = f"is {first.verdict} than" if clear else "differs from"
            start = f"{how} {first.baseline} in {noun(first.metric)}, at {_amount(first)}"
        ends = [self.on(c.rig, rigs) + self._medians(c) for c in group]
        others = (_amount(c) + end for c, end in zip(rest, ends[1:], strict=True))
        return listed([start + ends[0], *others], _MOST_RIGS)

    def _medians(self, c: Comparison) -> str:
        ours, theirs = (
            self.results[c.rig, name].metrics.get(c.metric) for name in (c.variant, c.baseline)
        )
        return f" ({against(ours, theirs)})" if ours and theirs else ""


def amount(change: float, metric: str) -> str:
    """Gives a ratio or a difference. The ratio of a task's time is turned into one of speed."""
    if is_difference(metric):
        return signed(change)
    ratio = 1 / change if work_of(metric) == Work.TASKS else change
    return f"{ratio:.1f}×" if 2 <= round(ratio, 2) < 100 else f"{times(ratio)}×"


def _amount(c: Comparison) -> str:
    return amount(c.difference.value if c.difference else c.ratio or 1, c.metric)
