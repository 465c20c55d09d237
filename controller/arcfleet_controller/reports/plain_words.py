"""Rigs, metrics and changes as a stranger would say them. Metric ids belong in tables."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from arcfleet_controller.analysis.comparisons import Comparison
from arcfleet_controller.analysis.ranking import Work, work_of
from arcfleet_controller.analysis.statistics.estimates import is_difference
from arcfleet_controller.reports.report import Measured, Report, VariantResult
from arcfleet_controller.reports.wording import grouped, listed, signed, spoken, times
from arcfleet_proto.metrics import describe, name_parts
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.states import Verdict
from arcfleet_proto.units import show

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
    work, row = work_of(metric), describe(metric)
    words = _NOUNS.get(name_parts(metric).base) or (row.meaning if row else spoken(metric))
    return (_SPEEDS[work] if work else words) + _setting(metric)


def verb(metric: str) -> str:
    """Says what a timed metric times. Any other metric has no verb."""
    work, size = work_of(metric), name_parts(metric).size
    verbs = {
        Work.GENERATION: "generates",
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


def against(ours: Measured, theirs: Measured) -> str:
    """Gives two medians, with the unit once if it is the same."""
    a, b = show(ours.median, ours.unit), show(theirs.median, theirs.unit)
    number, _, unit = a.partition(" ")
    return f"{number if b.endswith(f' {unit}') else a} against {b}"


class Speaker:
    """It words the parts of one report."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self._rigs = {rig.name: rig for rig in report.rigs}
        self.results: dict[tuple[str, str], VariantResult] = {
            (result.rig, result.variant): result for result in report.results
        }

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
        return listed(self._places.get(rig) or rig for rig in dict.fromkeys(rigs))

    def ran_on(self, results: Iterable[VariantResult]) -> str:
        """A variant that left some of its rig's cards unused is not said to have run on them."""
        parts = []
        for same in grouped(results, self._own_hardware):
            rigs, own = [result.rig for result in same], self._own_hardware(same[0])
            parts.append(f"{own} of {listed(dict.fromkeys(rigs))}" if own else self.where(rigs))
        return listed(parts)

    def _own_hardware(self, result: VariantResult) -> str:
        rig = self._rigs[result.rig]
        if result.hardware in ("", rig.hardware):
            return ""
        return "the CPU" if rig.facts.get("cpu", "CPU") in result.hardware else result.hardware

    def on(self, rig: str, among: int) -> str:
        """Places a figure, if its sentence is about more than one rig."""
        return f" on {self.where([rig])}" if among > 1 else ""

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
