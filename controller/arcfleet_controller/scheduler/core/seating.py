"""Which rig takes which seat of a job."""

from collections import defaultdict
from collections.abc import Iterator

from arcfleet_controller.scheduler.core.pools import Pool, Presence
from arcfleet_controller.scheduler.core.state import KnownRig, ScheduledJob, Seat


class JobIndex:
    """Finds the open jobs in which a rig holds a seat or could take one, without a search."""

    def __init__(self) -> None:
        self._held: defaultdict[str, set[ScheduledJob]] = defaultdict(set)
        # By pool and kind of hardware: the jobs, each with the selector that has room.
        self._vacant: dict[tuple[Pool, str], set[tuple[ScheduledJob, int]]] = defaultdict(set)

    def jobs_for(self, rig: str) -> set[ScheduledJob]:
        fitting = (room for (pool, kind), room in self._vacant.items() if pool.has(rig, kind))
        return {job for room in fitting for job, _ in room}.union(self._held.get(rig, ()))

    def seats_held_by(self, rig: str) -> list[Seat]:
        return [job.seat_of[rig] for job in self._held.get(rig, ())]

    def add(self, seat: Seat) -> None:
        if seat.open and seat.rig:
            self._held[seat.rig].add(seat.job)
        elif seat.open:
            self._vacant[seat.pool, seat.kind].add((seat.job, seat.selector))

    def remove(self, seat: Seat) -> None:
        """Call it after `unindex`, since a job stays listed while it has another such vacancy."""
        job = seat.job
        if seat.rig:
            self._held[seat.rig].discard(job)
            if not self._held[seat.rig]:
                del self._held[seat.rig]
        elif not job.open or (seat.selector, seat.kind) not in job.vacant:
            self._vacant[seat.pool, seat.kind].discard((job, seat.selector))
            if not self._vacant[seat.pool, seat.kind]:
                del self._vacant[seat.pool, seat.kind]


def selector_lacking(job: ScheduledJob, rig: KnownRig) -> int | None:
    """Returns the open-ended selector, if any, that should have a seat for this rig's sake."""
    if rig.kind in job.kinds or not rig.connected or not _is_free(job, rig.name):
        return None
    if any(not job.demands[at].open_ended and job.pools[at].has(rig.name) for at, _ in job.vacant):
        return None
    for index, demand in enumerate(job.demands):
        if demand.open_ended and job.pools[index].is_willing(rig.name):
            return index
    return None


def candidates(job: ScheduledJob, selector: int, kind: str) -> Iterator[str]:
    """Returns the rigs that could take a vacant seat, now or when they come back."""
    return (name for name in job.pools[selector].names(kind) if _is_free(job, name))


def has_willing_rig(job: ScheduledJob, selector: int, kind: str) -> bool:
    """Some connected rig could take the seat, and its policy gives no cause for doubt."""
    willing = job.pools[selector].names(kind, Presence.CONNECTED, willing_only=True)
    return any(_is_free(job, name) for name in willing)


def has_present_rig(job: ScheduledJob, selector: int, kind: str) -> bool:
    """Says whether a rig that is present would take the seat if it were vacant."""
    willing_only = has_willing_rig(job, selector, kind)
    present = job.pools[selector].names(kind, Presence.PRESENT, willing_only=willing_only)
    return any(_is_free(job, name) for name in present)


def seat_for(job: ScheduledJob, name: str) -> Seat | None:
    """Returns the open seat that the rig holds, or the vacant one that fewest others could take."""
    if seat := job.seat_of.get(name):
        return seat if seat.open else None
    keys = [
        (at, kind)
        for at, kind in (job.vacant if name not in job.spent else ())
        if job.pools[at].has(name, kind)
        and (job.pools[at].is_willing(name) or not has_willing_rig(job, at, kind))
    ]
    if len(keys) > 1:
        # A seat for one kind of hardware is always scarcer than one for any.
        keys.sort(key=lambda key: (not key[1], _count_free_rigs(job, key[0])))
    return job.vacant[keys[0]][0] if keys else None


def _is_free(job: ScheduledJob, name: str) -> bool:
    return name not in job.seat_of and name not in job.spent


def _count_free_rigs(job: ScheduledJob, selector: int) -> int:
    pool = job.pools[selector]
    return len(pool) - sum(map(pool.has, job.seat_of.keys() | job.spent))
