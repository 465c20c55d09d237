"""Prints the rows of docs/figures.md. Run it on a quiet machine; it takes about 20 minutes."""

import importlib
import sys

from benchmarks.rows import print_rows

ALL = ("overhead", "probe_accuracy", "sampling", "large_fleet", "responsiveness")
ALL += ("statistics_simulation", "check_cost", "one_machine", "tuning")
ALL += ("judging", "scheduler_cost", "tracking", "track_page")

print("| What | Target | Measured | |\n|---|---|---|---|")
for name in sys.argv[1:] or ALL:
    print_rows(importlib.import_module(f"benchmarks.{name}").run())
