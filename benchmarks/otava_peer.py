"""Asks Apache Otava after each night, as a nightly job would. It runs in an environment apart."""

import json
import sys

from otava.analysis import compute_change_points

# Otava's own window and p-value, and a track's margin.
_WINDOW, _P_VALUE, _MARGIN = 50, 0.001, 0.02
# A change point that moves by no more than this is the same one.
_NEAR = 3


def alerts(series: list[float]) -> list[tuple[int, int]]:
    """Gives each slowdown once, as the night on which it was raised and the night that it names."""
    raised = []
    for night in range(4, len(series)):
        first = max(0, night + 1 - _WINDOW)
        points, _ = compute_change_points(series[first : night + 1], _WINDOW, _P_VALUE, _MARGIN)
        for point in points:
            named = first + int(point.index)
            is_new = all(abs(named - earlier) > _NEAR for _, earlier in raised)
            if is_new and point.stats.mean_2 < point.stats.mean_1:
                raised.append((night, named))
    return raised


if __name__ == "__main__":
    histories = json.load(sys.stdin)
    print(
        json.dumps([{kind: alerts(values) for kind, values in each.items()} for each in histories])
    )
