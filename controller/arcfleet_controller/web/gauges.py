"""Gauges in Prometheus's text format.

The library escapes every label of every series anew, which for a large fleet takes long enough to
hold up the rigs' streams.
"""

from collections import defaultdict
from functools import lru_cache
from itertools import starmap
from typing import NamedTuple

from arcfleet_proto.text import one_line

_LONGEST_LABEL = 200

# As written between the braces, each label with a comma after it, so that they can be added up.
Labels = str


class Gauge(NamedTuple):
    name: str
    meaning: str


def labels(**texts: str) -> Labels:
    return "".join(starmap(_label, texts.items()))


def marked(simulated: bool) -> Labels:
    return 'simulated="true",' if simulated else 'simulated="false",'


def braced(labels: Labels) -> str:
    return labels and f"{{{labels[:-1]}}}"


class Gauges:
    def __init__(self) -> None:
        # Each series by its braced labels, so that none can come twice.
        self.series: defaultdict[Gauge, dict[str, float]] = defaultdict(dict)

    def set(self, name: str, meaning: str, value: float | None, labels: Labels = "") -> None:
        """An absent reading has no series, and a series that comes twice keeps its first value."""
        if value is not None:
            self.series[Gauge(name, meaning)].setdefault(braced(labels), value)

    def text(self) -> str:
        lines = []
        for gauge, series in self.series.items():
            name = f"arcfleet_{gauge.name}"
            lines += [f"# HELP {name} {gauge.meaning}\n", f"# TYPE {name} gauge\n"]
            # The sign makes a number of a boolean.
            lines += [f"{name}{labels} {+value}\n" for labels, value in series.items()]
        return "".join(lines)


@lru_cache(maxsize=1 << 14)
def _label(name: str, text: str) -> Labels:
    value = one_line(text, _LONGEST_LABEL).replace("\\", "\\\\").replace('"', '\\"')
    return f'{name}="{value}",'
