"""How a track or a target stands just now, in the words that the pages and the commands share."""

from datetime import UTC, datetime

from arcfleet_controller.reports.wording import counted, listed
from arcfleet_controller.tracking.history import Safety
from arcfleet_proto.v1.notices_pb2 import TargetStatus
from arcfleet_proto.v1.tracks_pb2 import TrackStatus

_WORST_FIRST = (Safety.BROKEN, Safety.SLOWER, Safety.SAFE, Safety.UNTESTED)


def track_verdict(track: TrackStatus) -> str:
    """Says whether the newest version is safe on each kind of card."""
    if not track.safety:
        return "Nothing has been measured yet."
    kinds = sorted(track.safety)
    places = {word: [k for k in kinds if track.safety[k] == word] for word in _WORST_FIRST}
    clauses = (f"{word} on {listed(own, 8)}" for word, own in places.items() if own)
    return f"{track.version} is {'; '.join(clauses)}."


def track_state(track: TrackStatus) -> str:
    return "running" if track.running else "paused" if track.paused else "waiting"


def track_schedule(track: TrackStatus) -> str:
    if track.at:
        return f"at {track.at} (UTC)"
    units = ("day", 86_400), ("hour", 3_600), ("minute", 60)
    unit, size = next((each for each in units if not track.every % each[1]), ("second", 1))
    count = round(track.every / size)
    return f"every {unit if count == 1 else counted(count, unit)}"


def track_timing(track: TrackStatus) -> str:
    told = f", and tells {listed(track.notify)}" if track.notify else ""
    sentences = [f"It checks {track.follows} {track_schedule(track)}{told}."]
    if track.runs:
        reason = f": {track.reason.rstrip('.')}" if track.reason else ""
        began = "has been open since" if track.running else "began at"
        jobs = f", with job{'s' * (len(track.jobs) > 1)} {listed(track.jobs)}" if track.jobs else ""
        sentences.append(f"Run {track.runs} {began} {_utc(track.last_run_at)}{jobs}{reason}.")
    if track.HasField("next_run_at"):
        is_now = not track.runs and not track.at
        due = f"The next run is due at {_utc(track.next_run_at)}."
        sentences.append("The first run starts now." if is_now else due)
    return " ".join(sentences)


def target_trouble(target: TargetStatus) -> str:
    waiting = counted(target.waiting, "notice")
    return f"The target {target.name} fails, with {waiting} waiting: {target.error}."


def _utc(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M} UTC"
