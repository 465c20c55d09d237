"""Measures work by counting, which does not depend on the machine's speed."""

import cProfile
import pstats
from collections import Counter


def calls_of(action):
    """Counts the calls of each function, by its name."""
    with cProfile.Profile() as profile:
        action()
    found = Counter()
    for (_, _, name), (_, count, *_) in pstats.Stats(profile).stats.items():
        found[name] += count
    return found
