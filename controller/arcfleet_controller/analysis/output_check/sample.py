"""A few trials that stand for all of a rig's earlier ones in the output check.

The check asks only whether some trial of a type exists, and which are the first two. So while the
sample's trials keep their types, and each series its controls, checking the sample with the newer
trials gives what checking them all would, and no trial that was left out has changed its outcome.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field

from arcfleet_controller.analysis.ops import ops_outcome, severity
from arcfleet_controller.analysis.output_check.output import JudgedTrial, SeriesByVariant
from arcfleet_controller.analysis.output_check.quality import worst_divergence
from arcfleet_proto.outcomes import COUNTED
from arcfleet_proto.v1.plan_pb2 import JobPlan

_OF_EACH_TYPE = 2


@dataclass(frozen=True)
class Sample:
    # It stands for the rounds up to this one.
    last_round: int = 0
    # By trial id: all that the check of the other trials can tell of it.
    types: Mapping[str, Hashable] = field(default_factory=dict)
    # By variant, as in `Series.held_against`.
    controls: Mapping[str, Hashable] = field(default_factory=dict)

    def holds_for(self, by_variant: SeriesByVariant) -> bool:
        """`by_variant` is the check of the sample's trials and of all later rounds."""
        if not self.last_round:
            return True
        trials = (judged for series in by_variant.values() for judged in series.trials)
        types = {j.trial.id: _type_of(j) for j in trials if j.trial.round <= self.last_round}
        return types == self.types and all(
            by_variant[name].held_against == controls for name, controls in self.controls.items()
        )


def sample_of(plan: JobPlan, by_variant: SeriesByVariant, last_round: int) -> Sample:
    types: dict[str, Hashable] = {}
    controls = {}
    for name, series in by_variant.items():
        if earlier := [judged for judged in series.trials if judged.trial.round <= last_round]:
            types |= {judged.trial.id: _type_of(judged) for judged in _chosen(plan, earlier)}
            controls[name] = series.held_against
    return Sample(last_round, types, controls)


def _chosen(plan: JobPlan, trials: list[JudgedTrial]) -> Iterator[JudgedTrial]:
    by_type = defaultdict(list)
    for judged in trials:
        by_type[_type_of(judged)].append(judged)
    for alike in by_type.values():
        yield from alike[:_OF_EACH_TYPE]
        # A variant stands or falls with its worst quality, and with the worst test of its kernels.
        yield max(alike, key=lambda judged: worst_divergence(plan, judged.trial.result))
        yield max(alike, key=lambda judged: severity(judged.trial.result.ops))
    # The mishaps since the last trial that counted say whether the variant may run again.
    counted = [at for at, judged in enumerate(trials) if judged.outcome in COUNTED]
    yield from trials[max(counted, default=0) :]


def _type_of(judged: JudgedTrial) -> Hashable:
    result, own = judged.trial.result, judged.own_inspection
    return (
        result.outcome,
        judged.outcome,
        judged.failed_checks,
        own and (bool(own.checks), bool(own.under_load)),
        result.hashes.get("model"),
        bool(result.ops.operations),
        ops_outcome(result.ops),
    )
