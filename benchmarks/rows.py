"""One line of the benchmark table."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    what: str
    target: str
    measured: str
    met: bool


def print_rows(rows: Iterable[Row]) -> None:
    for row in rows:
        verdict = "met" if row.met else "**missed**"
        print(f"| {row.what} | {row.target} | {row.measured} | {verdict} |", flush=True)
