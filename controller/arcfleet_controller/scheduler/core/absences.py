"""Which of a job's seats lack a rig that attends to them, and when they have waited enough.

They are kept in the order in which they began to wait, so a tick looks only at those that are due.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from itertools import takewhile

from arcfleet_controller.scheduler.core import seating
from arcfleet_controller.scheduler.core.state import KnownRig, ScheduledJob, Seat

# A selector and a kind of hardware. The same rigs can take all seats of one place.
_Place = tuple[int, str]


class Absences:
    def __init__(self, job: ScheduledJob) -> None:
        self._job = job
        # The seats of absent rigs, by place, or under None if no other rig may stand in.
        self._seats: defaultdict[_Place | None, OrderedDict[Seat, None]] = defaultdict(OrderedDict)
        self._listed_under: dict[Seat, _Place | None] = {}
        # When a rig that would take a vacant seat of each place was last present.
        self._taker_seen_at: dict[_Place, float] = {}

    def update(self, seat: Seat, rig: KnownRig | None, last_tick: float) -> None:
        """Call it when the seat or its rig has changed since the last tick."""
        # A rig that no longer fits counts as absent: its owner may only have paused a card.
        attended = rig is not None and (rig.working or (rig.present and seat.fits(rig)))
        if attended or not (seat.open and seat.rig):
            self.forget(seat)
            return
        place = (seat.selector, seat.kind) if seat.transferable else None
        if seat not in self._listed_under:
            seat.attended_at = max(seat.attended_at, last_tick)
        elif self._listed_under[seat] != place:
            self.forget(seat)
        self._listed_under[seat] = place
        self._seats[place][seat] = None

    def forget(self, seat: Seat) -> None:
        if seat in self._listed_under:
            place = self._listed_under.pop(seat)
            del self._seats[place][seat]
            if not self._seats[place]:
                del self._seats[place]

    def due(self, now: float) -> tuple[list[Seat], list[Seat]]:
        """Returns the seats to pass on to a present rig, and those that have waited in vain."""
        job = self._job
        to_pass_on: list[Seat] = []
        in_vain: list[Seat] = []
        for place, seats in self._seats.items():
            if place and seating.has_present_rig(job, *place):
                to_pass_on += seats
            else:
                in_vain += self._overdue(seats, now)
        for place, vacant in job.vacant.items():
            if seating.has_present_rig(job, *place):
                self._taker_seen_at[place] = now
            elif place not in self._taker_seen_at or self._is_over(self._taker_seen_at[place], now):
                in_vain += self._overdue(vacant, now)
        return to_pass_on, in_vain

    def _overdue(self, seats: Iterable[Seat], now: float) -> Iterator[Seat]:
        return takewhile(lambda seat: self._is_over(seat.attended_at, now), seats)

    def _is_over(self, since: float, now: float) -> bool:
        return now - since >= self._job.plan.wait_for_rigs
