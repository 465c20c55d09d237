"""Small pieces of the report's sentences."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from arcfleet_proto.units import figures, show

_Item = TypeVar("_Item")


def grouped(items: Iterable[_Item], key: Callable[[_Item], object]) -> list[list[_Item]]:
    """Gathers the items of which the same can be said, in the order in which they first come."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def listed(items: Iterable[str], most: int = 5) -> str:
    words = list(items)
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    return f"{share:.0%}" if abs(share) >= 0.095 else f"{share:.1%}".replace(".0%", "%")


def times(ratio: float) -> str:
    """Gives a figure more near 1, where an interval that excludes 1 must be seen to."""
    # A few noisy pairs can give an interval whose ends have dozens of digits.
    if not 0.001 <= ratio <= 1000:
        return "over 1000" if ratio > 1 else "under 0.001"
    if abs(ratio - 1) < 0.01:
        return f"{ratio:.3f}"
    return f"{ratio:.2f}" if 0.1 <= ratio < 10 else figures(ratio)


def ranged(ends: tuple[float, float], unit: str) -> str:
    """Gives the unit once if it is the same, and one figure if both ends read alike."""
    low, high = (show(end, unit) for end in ends)
    return high if low == high else f"{without_unit(low, high)}–{high}"


def without_unit(first: str, second: str) -> str:
    """Drops the first figure's unit, if the second has the same."""
    number, _, unit = first.rpartition(" ")
    return number if number and "–" not in unit and second.endswith(f" {unit}") else first


def signed(difference: float) -> str:
    return f"{difference:+.3g}"


def spoken(word: str) -> str:
    """Gives an outcome, a state or a field's name as it reads in a sentence."""
    return word.replace("_", " ")
