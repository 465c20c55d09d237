"""The rigs that disagree with their kind, and the facts in which they differ from it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import median

from arcfleet_controller.analysis.facts import NOT_RECORDED, absent, trial_facts
from arcfleet_controller.analysis.kinds import Kind
from arcfleet_controller.analysis.output_check.output import Series, SeriesByRig
from arcfleet_controller.analysis.splits import suspect_rank
from arcfleet_controller.analysis.statistics.estimates import from_level
from arcfleet_controller.analysis.statistics.pooling import tolerated_failures
from arcfleet_proto.metrics import describe
from arcfleet_proto.outcomes import FINDINGS, Outcome
from arcfleet_proto.v1.plan_pb2 import JobPlan

# These change a speed more often than they make an engine fail, so here they come first.
_SLOWING = ("link", "resizable BAR")
# A raw speed stands out when it is 15% from the middle, and this many times the usual gap.
_LEAST_GAP, _USUAL_GAPS = math.log(1.15), 7
_LEAST_RIGS = 5


@dataclass(frozen=True)
class Outlier:
    """A rig disagrees with its kind, in a comparison, in raw speed or in how trials end."""

    rig: str
    kind: str
    variant: str
    # Where it is a comparison: the rig's ratio, or difference, and that of the other rigs.
    baseline: str = ""
    metric: str = ""
    change: float | None = None
    kind_change: float | None = None
    # Otherwise: the rig's outcome, and that of most others. One of the two is `ok`.
    outcome: str = ""
    kind_outcome: str = ""
    # The kind's verdict leaves it out. That takes five rigs or more.
    set_aside: bool = False
    # Fact -> (its value, the usual one), where no agreeing rig has its value. Likeliest first.
    facts: dict[str, tuple[str, str]] = field(default_factory=dict)
    summary: str = ""
    # Where it is a raw speed, which has no baseline: the rig's median, and the middle rig's.
    value: float | None = None
    kind_value: float | None = None


def failure_outliers(kind: Kind, rigs: SeriesByRig) -> Iterator[Outlier]:
    """Finds the few rigs on which a variant fails, or the few on which it does not."""
    endings: dict[str, dict[str, str]] = defaultdict(dict)
    for rig in kind.rigs:
        for name, series in rigs[rig].items():
            if series.counted:
                found = (j.outcome for j in series.counted if j.outcome in FINDINGS)
                endings[name][rig] = next(found, Outcome.OK.value)
    for name, by_rig in endings.items():
        passing = [rig for rig, outcome in by_rig.items() if outcome == Outcome.OK]
        failing = [rig for rig, outcome in by_rig.items() if outcome != Outcome.OK]
        few, most = sorted((failing, passing), key=len)
        # Where they are more than a few, the report has a split instead.
        if few and len(few) <= tolerated_failures(len(by_rig)):
            [(usual, _)] = Counter(by_rig[rig] for rig in most).most_common(1)
            for rig, facts in differing_facts(rigs, name, few, most).items():
                yield Outlier(
                    rig,
                    kind.name,
                    name,
                    outcome=by_rig[rig],
                    kind_outcome=usual,
                    set_aside=True,
                    facts=facts,
                )


def speed_outliers(kind: Kind, rigs: SeriesByRig, plan: JobPlan) -> Iterator[Outlier]:
    """Finds the rigs that are far slower or faster than the rest, which no ratio would show."""
    for metric in plan.deciding:
        if not (row := describe(metric)) or not row.is_speed:
            continue
        # The first variant with enough rigs stands for all: the ratios tell of the others.
        for variant in plan.variants:
            levels = _levels(rigs, kind, variant.name, metric)
            if len(levels) >= _LEAST_RIGS:
                yield from _far_from_the_middle(kind, rigs, variant.name, metric, levels)
                break


def _levels(rigs: SeriesByRig, kind: Kind, variant: str, metric: str) -> dict[str, float]:
    trials = {rig: rigs[rig][variant].ok for rig in kind.rigs if variant in rigs[rig]}
    found = {
        rig: [v for j in ok if (v := j.level(metric)) is not None] for rig, ok in trials.items()
    }
    return {rig: median(own) for rig, own in found.items() if own}


def _far_from_the_middle(
    kind: Kind, rigs: SeriesByRig, variant: str, metric: str, levels: Mapping[str, float]
) -> Iterator[Outlier]:
    middle = median(levels.values())
    gaps = {rig: abs(level - middle) for rig, level in levels.items()}
    reach = max(_LEAST_GAP, _USUAL_GAPS * median(gaps.values()))
    far = [rig for rig, gap in gaps.items() if gap > reach]
    others = [rig for rig, gap in gaps.items() if gap <= reach]
    for rig, facts in differing_facts(rigs, variant, far, others).items() if far else ():
        ours, theirs = from_level(levels[rig], metric), from_level(middle, metric)
        yield Outlier(
            rig, kind.name, variant, metric=metric, facts=facts, value=ours, kind_value=theirs
        )


def differing_facts(
    rigs: SeriesByRig, variant: str, outliers: Sequence[str], others: Sequence[str]
) -> dict[str, dict[str, tuple[str, str]]]:
    theirs = [_facts(rigs[rig][variant]) for rig in others]
    names = dict.fromkeys(name for facts in theirs for name in facts)

    @cache
    def values(name: str) -> Counter[str]:
        return Counter(facts.get(name) or absent(name) for facts in theirs)

    def differences(ours: Mapping[str, str]) -> Iterator[tuple[str, tuple[str, str]]]:
        for name in sorted({**ours, **names}, key=lambda n: (n not in _SLOWING, suspect_rank(n))):
            value, [(usual, count)] = ours.get(name) or absent(name), values(name).most_common(1)
            # A fact such as the processor may differ on every rig, and then explains nothing.
            is_telling = value not in values(name) and 2 * count > len(theirs)
            if is_telling and NOT_RECORDED not in (value, usual):
                yield name, (value, usual)

    return {rig: dict(differences(_facts(rigs[rig][variant]))) for rig in outliers}


def _facts(series: Series) -> dict[str, str]:
    return trial_facts(series.config(), (series.ok or series.counted)[-1].trial.result)
