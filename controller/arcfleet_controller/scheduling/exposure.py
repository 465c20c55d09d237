"""The two-rig rule: a variant that freezes machines must not reach the whole fleet."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from arcfleet_proto.outcomes import COUNTED, Outcome

_LIMIT = 2
_SURVIVED = COUNTED - {Outcome.HOST_DOWN, Outcome.BUILD_FAILED}


@dataclass
class _Rigs:
    survived: set[str] = field(default_factory=set)
    down: set[str] = field(default_factory=set)
    # Given the variant for the first time, and not yet through it.
    trying: set[str] = field(default_factory=set)
    # Fell silent under it: perhaps frozen, perhaps only cut off.
    unheard: set[str] = field(default_factory=set)
    # Kept waiting for their turn to try it, the first to ask first.
    waiting: OrderedDict[str, None] = field(default_factory=OrderedDict)

    @property
    def room(self) -> int:
        """Two rigs may try a new variant at once, and twice as many as have come through it."""
        at_risk = len(self.trying) + len(self.down - self.trying)
        return _LIMIT * (len(self.survived) or 1) - at_risk


class Exposure:
    """Which rigs each variant of one job has reached, and how they fared."""

    def __init__(self) -> None:
        self._variants: defaultdict[str, _Rigs] = defaultdict(_Rigs)

    def admits(self, rig: str, variants: Iterable[str]) -> bool:
        """A rig that is turned away joins the wait."""
        for name in variants:
            rigs = self._variants[name]
            if rig not in rigs.survived and rigs.room <= 0:
                rigs.waiting[rig] = None
                return False
        return True

    def keeps_waiting(self, rig: str) -> bool:
        return any(rig in rigs.waiting and rigs.room <= 0 for rigs in self._variants.values())

    def call_up(self, is_free: Callable[[str], bool]) -> Iterator[str]:
        """As many of the waiting rigs as there is room for. One that is not free asks again."""
        for rigs in self._variants.values():
            room = rigs.room if rigs.waiting else 0
            while room > 0 and rigs.waiting:
                rig, _ = rigs.waiting.popitem(last=False)
                if is_free(rig):
                    room -= 1
                    yield rig

    def start(self, rig: str, variant: str) -> None:
        self._variants[variant].waiting.pop(rig, None)
        if rig not in self._variants[variant].survived:
            self._variants[variant].trying.add(rig)

    def end(self, rig: str, variant: str, outcome: str | None) -> None:
        """No outcome: the trial never began."""
        rigs = self._variants[variant]
        rigs.trying.discard(rig)
        rigs.unheard.discard(rig)
        if outcome == Outcome.HOST_DOWN:
            rigs.down.add(rig)
        elif outcome in _SURVIVED:
            rigs.survived.add(rig)

    def fall_silent(self, rig: str, variant: str) -> None:
        if rig in self._variants[variant].trying:
            self._variants[variant].unheard.add(rig)

    def give_up(self, rig: str) -> None:
        """A silent rig that never came back counts as down."""
        for rigs in self._variants.values():
            if rig in rigs.unheard:
                rigs.unheard.remove(rig)
                rigs.down.add(rig)

    def suspended(self) -> frozenset[str]:
        return frozenset(name for name, rigs in self._variants.items() if len(rigs.down) >= _LIMIT)

    def in_doubt(self) -> frozenset[str]:
        """Held back until the silent rigs say what happened, so that the other variants go on."""
        return frozenset(
            name
            for name, rigs in self._variants.items()
            if len(rigs.down) < _LIMIT <= len(rigs.down | rigs.unheard) and not rigs.survived
        )
