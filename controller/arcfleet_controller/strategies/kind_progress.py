"""What a job's rigs have measured so far, by kind, and how many pairs each kind still asks for.

A review sees one rig, and hands the Scheduler that rig's evidence. The Scheduler keeps it here.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from arcfleet_controller.analysis.comparisons import Design
from arcfleet_controller.analysis.kinds import KindKey, kind_design, shares_of_risk
from arcfleet_controller.analysis.looks import FirstPairs, Quota, quota_of

# A kind is pooled anew once one in so many of its rigs has news, so a review's cost is bounded.
_NEWS_ONE_IN = 8


@dataclass(frozen=True)
class RigEvidence:
    kind: KindKey | None
    pairs: FirstPairs
    # What its review was told: how many share the risk, and its kind's quota if that has one.
    shares: int
    quota: Quota | None


class KindProgress:
    def __init__(self, design_for: Callable[[int], Design | None]) -> None:
        self._design_for = design_for
        design = design_for(1)
        self.is_needed = design is not None
        self._is_wide = design is not None and design.is_wide
        # These are for the kinds with several rigs.
        self.quotas: dict[KindKey, Quota] = {}
        # The Scheduler drains these rigs, whose kind's quota or share of the risk has changed.
        self.with_new_terms: set[str] = set()
        self._evidence: dict[str, RigEvidence] = {}
        self._kinds: defaultdict[KindKey, dict[str, FirstPairs]] = defaultdict(dict)
        self._news: Counter[KindKey] = Counter()
        self._shares = 0

    def shares(self, seats: int) -> int:
        return shares_of_risk([len(rigs) for rigs in self._kinds.values()], seats)

    def record(self, rig: str, evidence: RigEvidence) -> None:
        old, self._evidence[rig] = self._evidence.get(rig), evidence
        if old and (old.kind, old.pairs) == (evidence.kind, evidence.pairs):
            return
        if old and old.kind:
            del self._kinds[old.kind][rig]
            self._news[old.kind] += old.kind != evidence.kind
            if not self._kinds[old.kind]:
                del self._kinds[old.kind]
        if evidence.kind:
            self._kinds[evidence.kind][rig] = evidence.pairs
            self._news[evidence.kind] += 1

    def update(self, seats: int, exactly: bool = False) -> None:
        """Pools the kinds that have enough news, or else all that have any."""
        shares = self.shares(seats)
        if shares != self._shares:
            self._shares = shares
            self._news.update(self._kinds.keys())
        for kind, news in list(self._news.items()):
            rigs = self._kinds.get(kind, {})
            if not exactly and news * _NEWS_ONE_IN < len(rigs):
                continue
            del self._news[kind]
            before = self.quotas.pop(kind, None)
            if len(rigs) > 1 and (design := self._design_for(shares)):
                self.quotas[kind] = quota_of(kind_design(design), rigs)
            if before is None or before != self.quotas.get(kind):
                self.with_new_terms.update(rigs)

    def is_outdated(self, rig: str) -> bool:
        """Says whether the rig's last review was told another quota than its kind now has."""
        evidence = self._evidence.get(rig)
        if not evidence or not evidence.kind:
            return False
        quota = self.quotas.get(evidence.kind)
        # Alone in a wide sweep, it may have dropped what a larger share of the risk would keep.
        has_new_share = quota is None and self._is_wide and evidence.shares != self._shares
        return quota != evidence.quota or has_new_share

    def may_owe_pairs(self, rig: str) -> bool:
        """Says whether a rig that had finished may have more to run."""
        if not self.is_outdated(rig):
            return False
        evidence = self._evidence[rig]
        quota = self.quotas.get(evidence.kind) if evidence.kind else None
        return quota is None or any(
            pairs is not None and len(pairs) < quota[contrast]
            for contrast, pairs in evidence.pairs.items()
        )
