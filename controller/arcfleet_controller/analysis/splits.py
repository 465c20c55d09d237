"""A variant that fails here and passes there: what tells the places apart, and what does not."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from arcfleet_controller.analysis.facts import NOT_RECORDED, absent, config_facts, trial_facts
from arcfleet_controller.analysis.output_check.output import Series, SeriesByRig
from arcfleet_controller.analysis.output_check.replies import CHECK_PHASE
from arcfleet_controller.analysis.reference import ran_on_reference_card
from arcfleet_controller.analysis.statistics.estimates import ALPHA, fisher
from arcfleet_proto.outcomes import FINDINGS, Outcome
from arcfleet_proto.plain import INTERNAL
from arcfleet_proto.states import Backend
from arcfleet_proto.v1.plan_pb2 import Variant
from arcfleet_proto.vendors import VENDOR_OF_BACKEND

# Fact -> its value in each place.
_Table = Mapping[str, Sequence[str]]
# These can make an engine fail, the likeliest first. One that ends in a space starts many names.
_SUSPECTS = (
    *("card", "backend", "driver", "commit", "release", "pull requests", "image", "repository"),
    *("engine", "engine hash", "model", "model hash", "draft model", "draft model hash"),
    *("flag ", "env ", "cmake ", "number of cards"),
    *("compute_runtime", "level_zero", "mesa", "nvidia_driver", "oneapi", "compiler"),
    *("kernel", "firmware"),
)


@dataclass(frozen=True)
class Experiment:
    """One more variant, or one more rig, that would tell the separating facts apart."""

    # The rig on which to run the variant; empty where it takes another rig.
    rig: str
    # What the variant sets, or what the other rig has. Without any, it has another Arc card.
    facts: dict[str, str]


@dataclass(frozen=True)
class Split:
    """A variant fails in some places (a rig, or a rig and a cell) and passes in others."""

    variant: str
    outcome: str
    failing: list[str]
    passing: list[str]
    # Fact -> (its values where it fails, its values where it passes).
    separating: dict[str, tuple[list[str], list[str]]]
    ruled_out: list[str]
    # Groups of places that produced the very same garbage.
    same_garbage: list[list[str]]
    summary: str
    # Groups of facts that separate the places only together.
    jointly: Sequence[list[str]] = field(default=(), metadata=INTERNAL)
    # Where it could be chance: the failures, the trials where it fails, and those where it passes.
    doubt: tuple[int, int, int] | None = field(default=None, metadata=INTERNAL)
    # The separating facts that can hardly matter, such as the RAM. They come last.
    incidental: list[str] = field(default_factory=list)
    experiment: Experiment | None = None
    # The rig and the variant of each failing place.
    failing_results: Sequence[tuple[str, str]] = field(default=(), metadata=INTERNAL)


@dataclass
class _Place:
    name: str
    rig: str
    series: Series

    def count(self, outcome: str) -> int:
        return sum(judged.outcome == outcome for judged in self.series.counted)

    def value(self, fact: str) -> str:
        return self.facts.get(fact) or absent(fact)

    @cached_property
    def facts(self) -> dict[str, str]:
        """They come from the trial that got furthest, since one that died early recorded less."""
        results = (judged.trial.result for judged in self.series.counted)
        return trial_facts(
            self.series.config(), max(results, key=lambda r: len(r.facts) + len(r.hashes))
        )


def find_splits(rigs: SeriesByRig) -> Iterator[Split]:
    families: dict[str, list[_Place]] = defaultdict(list)
    for rig_name, by_variant in rigs.items():
        for series in by_variant.values():
            if series.counted:
                family, cell = _family_and_cell(series.variant)
                families[family].append(_Place(f"{rig_name} {cell}".strip(), rig_name, series))
    for family, places in families.items():
        outcomes = {judged.outcome for place in places for judged in place.series.counted}
        for outcome in sorted(outcomes & FINDINGS):
            failing = [place for place in places if place.count(outcome)]
            passing = [place for place in places if place.series.ok and not place.count(outcome)]
            same = _same_garbage(failing) if outcome == Outcome.WRONG_OUTPUT else []
            if passing or same:
                yield _split(family, outcome, failing, passing, same)


def _family_and_cell(variant: Variant) -> tuple[str, str]:
    """`mtp ref=b10423` is the variant `mtp` in the cell `ref=b10423`."""
    words = variant.name.split(" ")
    settings = [at for at, word in enumerate(words) if "=" in word]
    if not variant.cell or not settings:
        return variant.name, ""
    start = settings[-min(len(variant.cell), len(settings))]
    return " ".join(words[:start]) or "base", " ".join(words[start:])


def _same_garbage(failing: list[_Place]) -> list[list[str]]:
    groups = defaultdict(list)
    for place in failing:
        checked = (flaw for flaw in place.series.flaws if flaw.reply.phase == CHECK_PHASE)
        # Silence is the same everywhere, so it is left out.
        if texts := frozenset((f.reply.prompt, f.text) for f in checked if f.text.strip()):
            groups[texts].append(place.name)
    return [names for names in groups.values() if len(names) > 1]


def _split(
    family: str, outcome: str, failing: list[_Place], passing: list[_Place], same: list[list[str]]
) -> Split:
    names = dict.fromkeys(name for place in failing + passing for name in place.facts)
    bad, good = (
        {name: [place.value(name) for place in side] for name in names}
        for side in (failing, passing)
    )
    # What one side never recorded can be neither blamed nor cleared.
    known = [n for n in names if set(bad[n]) != {NOT_RECORDED} and set(good[n]) != {NOT_RECORDED}]
    alone = [n for n in known if passing and set(bad[n]).isdisjoint(good[n])]
    alone.sort(key=suspect_rank)
    jointly = [] if alone or not passing else _jointly(known, bad, good)
    separating = {
        name: (sorted(set(bad[name])), sorted(set(good[name])))
        for name in alone + [name for group in jointly for name in group]
    }
    ruled_out = [n for n in known if n not in separating and (passing or len(set(bad[n])) > 1)]
    fails, passes = [place.name for place in failing], [place.name for place in passing]
    doubt = _doubt(outcome, failing, passing)
    split = Split(family, outcome, fails, passes, separating, ruled_out, same, "", jointly, doubt)
    split = replace(split, failing_results=[(p.rig, p.series.variant.name) for p in failing])
    if len(alone) < 2:
        return split
    leading = [name for name in alone if suspect_rank(name) < len(_SUSPECTS)] or alone
    experiment = _experiment(leading, failing, passing)
    return replace(split, incidental=alone[len(leading) :], experiment=experiment)


def suspect_rank(fact: str) -> int:
    fits = (fact == each or (each[-1] == " " and fact.startswith(each)) for each in _SUSPECTS)
    return next((rank for rank, found in enumerate(fits) if found), len(_SUSPECTS))


def _experiment(
    leading: list[str], failing: list[_Place], passing: list[_Place]
) -> Experiment | None:
    """Changes one fact of a failing place. A variant is cheaper than a rig, so it comes first."""
    bad, good = failing[0], passing[0]
    across_makers = ran_on_reference_card(bad.series) != ran_on_reference_card(good.series)
    settings = config_facts(bad.series.config()) | config_facts(good.series.config())
    if fact := next((name for name in leading if name in settings), None):
        ours, theirs = bad.value(fact), good.value(fact)
        if fact != "backend" or not across_makers or theirs not in VENDOR_OF_BACKEND:
            return Experiment(bad.rig, {fact: theirs})
        # The passing backend cannot run on the failing card, but Vulkan runs on both.
        rig = good.rig if ours == Backend.VULKAN else bad.rig
        return Experiment(rig, {fact: Backend.VULKAN.value})
    if across_makers:
        # No rig has one maker's card with the other's driver.
        one_card = len({place.value("card") for place in failing}) == 1
        return Experiment("", {}) if one_card and ran_on_reference_card(good.series) else None
    first, *others = leading
    return Experiment("", {first: bad.value(first)} | {n: good.value(n) for n in others[:1]})


def _jointly(known: list[str], bad: _Table, good: _Table) -> list[list[str]]:
    """Groups the facts that all failing places share, if each passing one lacks some of them."""
    groups = defaultdict(list)
    for name in known:
        differs = tuple(value != bad[name][0] for value in good[name])
        if len(set(bad[name])) == 1 and any(differs):
            groups[differs].append(name)
    return list(groups.values()) if all(map(any, zip(*groups, strict=True))) else []


def _doubt(outcome: str, bad: list[_Place], good: list[_Place]) -> tuple[int, int, int] | None:
    """A fault that comes now and then may only not have come yet where it passes."""
    count = sum(place.count(outcome) for place in bad)
    of, clean = (sum(len(place.series.counted) for place in side) for side in (bad, good))
    return None if count == of or fisher(count, of, 0, clean) < ALPHA else (count, of, clean)
