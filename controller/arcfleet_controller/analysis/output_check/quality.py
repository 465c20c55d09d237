"""Judges how far a variant's token probabilities are from its control's."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from arcfleet_proto.metrics import prefixed
from arcfleet_proto.probes import kind_of
from arcfleet_proto.probes.quality import ESTIMATE, KIND, METHOD
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.trial_pb2 import TrialResult

# On the control's own weights, harmless settings stay under 0.003.
WARNING_KLD, WRONG_KLD = 0.01, 0.1


@dataclass(frozen=True)
class Quality:
    """It holds the worst that a variant measured against its control on one rig."""

    control: str
    # These three are None where the probabilities were not numbers.
    kld: float | None
    same_top: float | None
    ppl_ratio: float | None
    same_weights: bool
    # It was made from the likeliest few tokens only, and so errs on the low side.
    estimate: bool
    # A larger divergence is wrong output. None where it is only measured.
    limit: float | None

    @property
    def is_wrong(self) -> bool:
        return self.kld is None or (self.limit is not None and self.kld > self.limit)

    @property
    def is_doubtful(self) -> bool:
        return self.same_weights and not self.is_wrong and (self.kld or 0) > WARNING_KLD


def quality_of(
    plan: JobPlan,
    results: Iterable[TrialResult],
    control: str,
    same_weights: bool,
    control_failed: bool,
) -> Quality | None:
    """Distance from a control whose own output is wrong says nothing against a variant."""
    probes = [probe for probe in plan.probes if kind_of(probe) is KIND]
    found = [(r, p) for r in results for p in probes if prefixed(p, "kld") in r.metrics]
    measured = []
    limit = plan.max_kld if plan.HasField("max_kld") else WRONG_KLD if same_weights else None
    for result, probe in found:
        values = (result.metrics.get(prefixed(probe, name), math.nan) for name in KIND.metrics)
        kld, same_top, ppl_ratio = (v if 0 <= v < math.inf else None for v in values)
        estimate = result.facts.get(METHOD) == ESTIMATE
        if kld is None or not control_failed:
            measured.append(
                Quality(control, kld, same_top, ppl_ratio, same_weights, estimate, limit)
            )
    return max(measured, key=_badness, default=None)


def worst_divergence(plan: JobPlan, result: TrialResult) -> float:
    """It is below 0 where quality was not measured."""
    found = quality_of(plan, [result], "", same_weights=True, control_failed=False)
    return _badness(found) if found else -1.0


def _badness(quality: Quality) -> float:
    return math.inf if quality.kld is None else quality.kld
