"""When a track is due. Times are Unix times, and cron lines are in UTC."""

from datetime import UTC, datetime
from itertools import islice, pairwise

from cronsim import CronSim, CronSimError

from arcfleet_proto.text import one_line

SHORTEST_PERIOD = 15 * 60
TOO_OFTEN = f"a track runs at most once in {SHORTEST_PERIOD // 60} minutes"
# More than a day's worth of the closest times that are allowed, so every gap is among them.
_TIMES_CHECKED = 100


def cron_line(text: str) -> str:
    line = " ".join(text.split())
    form = "write minute, hour, day, month and weekday, like `30 2 * * *`"
    if len(line) > 200 or line.count(" ") != 4:
        raise ValueError(f"{one_line(text, 60)!r} is not a cron line: {form}")
    try:
        times = list(islice(CronSim(line, datetime(2024, 1, 1, tzinfo=UTC)), _TIMES_CHECKED))
    except CronSimError as error:
        raise ValueError(f"{str(error).lower()} in {one_line(text, 60)!r}: {form}") from None
    if len(times) < 2:
        raise ValueError(f"{one_line(text, 60)!r} never comes")
    if min((b - a).total_seconds() for a, b in pairwise(times)) < SHORTEST_PERIOD:
        raise ValueError(TOO_OFTEN)
    return line


def next_due(every: float, at: str, last_due: float, now: float) -> float:
    """Gives the first time after `now`, so the times that were missed make no runs."""
    if at:
        return next(CronSim(at, datetime.fromtimestamp(now, UTC))).timestamp()
    return last_due + every * ((now - last_due) // every + 1)
