"""Prints the rows of docs/figures.md. Run it on a quiet machine; it takes about half an hour."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

_TIMED = (
    "overhead",
    "one_machine",
    "judging",
    "scheduler_cost",
    "large_fleet",
    "responsiveness",
    "probe_accuracy",
    "sampling",
    "track_page",
)
# This takes as long as the demo, so it runs only when it is named.
_LONG = ("check_cost",)
# Their figures follow from their seeds, so they run side by side once the others have ended.
_SEEDED = ("statistics_simulation", "tracking", "tuning")
_LIMIT = 900
_TIME_TO_STOP = 60


def _succeeds(name: str, live: bool) -> bool:
    """Runs a section in a process of its own. Unless `live`, its rows come together at its end."""
    heading, began = f"| **`{name}`** | | | |\n", time.monotonic()
    print(heading if live else "", end="", flush=True)
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    with subprocess.Popen(command, stdout=None if live else subprocess.PIPE, text=True) as section:
        # An interrupt lets it stop its servers.
        for limit, ending in (_LIMIT, signal.SIGINT), (_TIME_TO_STOP, signal.SIGKILL):
            try:
                section.wait(limit)
            except subprocess.TimeoutExpired:
                section.send_signal(ending)
        rows = "" if live else heading + section.stdout.read()
    if section.returncode:
        rows += f"| `{name}` | runs to its end | status {section.returncode} | **failed** |\n"
    print(rows, end="", flush=True)
    print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return not section.returncode


def main(names: list[str]) -> None:
    known = _TIMED + _LONG + _SEEDED
    if unknown := [name for name in names if name not in known]:
        sys.exit(f"There is no section {unknown[0]}. There are: {', '.join(known)}.")
    print("| What | Target | Measured | |\n|---|---|---|---|", flush=True)
    succeeded = {name: _succeeds(name, live=True) for name in names if name not in _SEEDED}
    seeded = [name for name in names if name in _SEEDED]
    with ThreadPoolExecutor(len(_SEEDED)) as threads:
        ended = threads.map(lambda name: _succeeds(name, live=False), seeded)
        succeeded.update(zip(seeded, ended, strict=True))
    if failed := [name for name in names if not succeeded[name]]:
        sys.exit(f"These sections failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main(sys.argv[1:] or [*_TIMED, *_SEEDED])
