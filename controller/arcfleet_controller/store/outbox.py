"""The notices that wait to be delivered, and how each target has fared."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select, update

from arcfleet_controller.store import tracks
from arcfleet_controller.store.tables import notices
from arcfleet_controller.tracking.history import Finding
from arcfleet_proto.v1.notices_pb2 import TargetStatus

_WAITING = notices.c.due_at.is_not(None)


@dataclass(frozen=True)
class DueNotice:
    track: str
    finding: Finding
    target: str
    attempts: int


def due(connection: Connection, now: float, busy: frozenset[str]) -> list[DueNotice]:
    """Gives one for each target that is not busy. A track's notices leave in their order."""
    query = select(notices).where(_WAITING, notices.c.target.not_in(busy))
    rows = connection.execute(query.order_by(notices.c.finding.desc()))
    oldest = {(row.track, row.target): row for row in rows}
    latest_first = sorted(oldest.values(), key=lambda row: row.due_at, reverse=True)
    chosen = {row.target: row for row in latest_first if row.due_at <= now}
    return [
        DueNotice(
            row.track, tracks.finding(connection, row.track, row.finding), target, row.attempts
        )
        for target, row in chosen.items()
    ]


def record(
    connection: Connection, notice: DueNotice, now: float, error: str, again_at: float | None
) -> None:
    """Records one attempt. One with an error and no `again_at` was the last."""
    row = update(notices).where(
        notices.c.track == notice.track,
        notices.c.finding == notice.finding.number,
        notices.c.target == notice.target,
    )
    outcome = {"error": error or None, "delivered_at": None if error else now, "due_at": again_at}
    connection.execute(row.values(attempts=notice.attempts + 1, **outcome))


def make_due(connection: Connection, target: str) -> None:
    connection.execute(update(notices).where(_WAITING, notices.c.target == target).values(due_at=0))


def target_statuses(connection: Connection, track: str = "") -> list[TargetStatus]:
    """Counts the notices of one track, or of all. A target that has had none is not listed."""
    counts = select(
        notices.c.target.label("name"),
        func.count(notices.c.due_at).label("waiting"),
        func.count(notices.c.delivered_at).label("delivered"),
        func.count(notices.c.error).filter(~_WAITING).label("given_up"),
        func.max(notices.c.delivered_at).label("last_delivered_at"),
        func.max(notices.c.error).filter(_WAITING).label("error"),
    )
    if track:
        counts = counts.where(notices.c.track == track)
    rows = connection.execute(counts.group_by(notices.c.target).order_by(notices.c.target))
    return [TargetStatus(**row._asdict()) for row in rows]
