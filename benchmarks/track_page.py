"""What it costs to draw three years of a track. Its numbers are simulated."""

import tempfile
import time
from contextlib import closing
from pathlib import Path

from arcfleet_controller.store.database import Database, sqlite_url
from benchmarks.rows import Row, print_rows
from tests.notices.histories import nights, store_track, view_of
from tests.support.http import fetch
from tests.web.view import served

_NIGHTS = 3 * 365
_SPEEDS = {f"{kind}-{n}": 50 + n for kind in ("b70", "b580", "b390") for n in range(5)}


def run() -> list[Row]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Database(sqlite_url(Path(scratch, "store.db")))) as database,
    ):
        database.upgrade()
        store_track(database, "years", nights(_NIGHTS, _SPEEDS))
        with served(view_of(database)) as address:
            rows = []
            for what, query, most in (
                ("A track's page, the last 90 runs", "", 1),
                ("The same with all 1,095 runs", "?runs=all", 2),
                ("The same again, unchanged", "?runs=all", 0.1),
            ):
                began = time.process_time()
                page = fetch(f"{address}/tracks/years{query}")
                seconds = time.process_time() - began
                measured = f"{seconds:.2f} s, {len(page.text) / 1024:.0f} KiB"
                rows.append(
                    Row(what, f"under {most} s", measured, page.status == 200 and seconds < most)
                )
    return rows


if __name__ == "__main__":
    print_rows(run())
