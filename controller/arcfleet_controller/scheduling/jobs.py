"""The life of jobs and their seats: opened, filled, reviewed, given up and ended."""

from collections.abc import Iterable
from functools import cache

from arcfleet_controller.scheduling import matching, seating
from arcfleet_controller.scheduling.board import Board
from arcfleet_controller.scheduling.rounds import Review, review
from arcfleet_controller.scheduling.state import Job, Ledger, Rig, Seat
from arcfleet_proto import units


class JobBook:
    def __init__(self, ledger: Ledger, rigs: dict[str, Rig]) -> None:
        self.open: dict[str, Job] = {}
        self.now = 0.0
        # For the caller to drain: seats whose trials need judging, and jobs that have ended.
        self.to_review: set[Seat] = set()
        self.ended: list[Job] = []
        # Rigs that may have something new to do.
        self.stirred: set[str] = set()
        self.board = Board()
        # Those of the seats to review for which a free rig is waiting, the longest first.
        self._awaited: dict[Seat, None] = {}
        self._ledger = ledger
        self._rigs = rigs

    def add(self, job: Job, enrolled_only: bool = False) -> None:
        self.open[job.id] = job
        self._lay_seats(job)
        if enrolled_only:
            for key, seats in list(job.vacant.items()):
                room = sum(1 for _ in seating.candidates(job, *key))
                for seat in seats[room:]:
                    self.close(seat, f"no rig for {matching.describe(seat.demand.selector)}")
        for selector, kind in job.vacant:
            self.stirred.update(job.pools[selector].names(kind))

    def rehearse(self, job: Job) -> None:
        """Lays out the seats of a job that has no id, and so is never stored or run."""
        self._lay_seats(job)

    def resume(self, job: Job) -> None:
        """Takes up a job that was open when the scheduler last stopped."""
        self.open[job.id] = job
        for seat in job.seats:
            self.board.post(seat)
        self.note_exposure(job, changed=True)

    def fill(self, seat: Seat, rig: Rig) -> None:
        self._move(seat, rig.name, rig.kind if seat.demand.selector.each_kind else "")
        self.reconsider(seat)

    def reconsider(self, seat: Seat) -> None:
        """Its trials, or the variants that it may run, have changed."""
        job = seat.job
        seat.review = None
        seat.revision += 1
        self._call_off_review(seat)
        if not (job.open and seat.open and seat.rig):
            return
        if job.ended[seat.rig]:
            self.to_review.add(seat)
        else:
            rigs, seed = job.rig_count, job.seed(seat.rig)
            self.reviewed(seat, review(job.plan, [], seed=seed, rigs=rigs, suspended=job.left_out))

    def hasten(self, seat: Seat) -> None:
        if seat in self.to_review:
            self._awaited[seat] = None

    def next_to_review(self) -> Seat:
        """After a restart every seat needs judging, and most of them in no hurry."""
        if not self._awaited:
            return self.to_review.pop()
        seat = next(iter(self._awaited))
        self._call_off_review(seat)
        return seat

    def reviewed(self, seat: Seat, verdict: Review) -> None:
        job = seat.job
        seat.review, seat.trials_left = verdict, verdict.trials_left
        self.stirred.add(seat.rig)
        if verdict.next_round or job.exposure.in_doubt():
            return
        measured = job.counted[seat.rig]
        if not measured and not seat.reserved and not job.left_out and self._has_stand_in(seat):
            job.spent.add(seat.rig)
            self.vacate(seat)
        else:
            self.close(seat, "" if measured else f"nothing could be run on {seat.rig}")

    def vacate(self, seat: Seat) -> None:
        self._move(seat, "", seat.kind)
        self.reconsider(seat)
        seat.trials_left = seat.job.opening.trials_left
        self.stirred.update(seat.pool.names(seat.kind))

    def close(self, seat: Seat, reason: str) -> None:
        job = seat.job
        self._lift(seat)
        seat.open, seat.reason, seat.review, seat.trials_left = False, reason, None, 0
        job.index(seat)
        self._record(seat)
        self.stirred.add(seat.rig)
        # Seats mostly close in order, so the search from the end is short.
        if any(other.open for other in reversed(job.seats)):
            return
        if not self.widen(job, self._rigs.values()):
            self._conclude(job)

    def end(self, job: Job, state: str, reason: str) -> None:
        job.state = state
        del self.open[job.id]
        for seat in job.seats:
            self.board.withdraw(seat)
            self._call_off_review(seat)
        self._ledger.save_job_state(job, reason)
        self.ended.append(job)
        self.stirred.update(job.seat_of)

    def call_up(self, job: Job) -> None:
        """The rigs that the two-rig rule has kept waiting, as far as there is room now."""
        self.stirred.update(job.exposure.call_up(self._asks))

    def note_exposure(self, job: Job, changed: bool = False) -> None:
        self.call_up(job)
        doubted = job.exposure.in_doubt()
        left_out = job.exposure.suspended() | doubted
        if not changed and left_out == job.left_out and bool(doubted) == job.doubting:
            return
        job.left_out, job.doubting = left_out, bool(doubted)
        for seat in list(job.seat_of.values()):
            if not self.is_out(seat):
                self.reconsider(seat)

    def is_out(self, seat: Seat) -> bool:
        rig = self._rigs.get(seat.rig)
        return bool(rig and rig.round and rig.round.seat is seat)

    def patrol(self, job: Job) -> list[tuple[Seat, str | None]]:
        """The seats that have waited in vain: each with why it closes, or None to pass it on."""

        @cache
        def someone_else(selector: int, kind: str) -> bool:
            return any(self._rigs[name].present for name in seating.candidates(job, selector, kind))

        overdue: list[tuple[Seat, str | None]] = []
        for seat in (seat for seat in job.seats if seat.open):
            rig = self._rigs.get(seat.rig)
            # A rig that no longer fits counts as absent: its owner may only have paused a card.
            if rig and (rig.working or (rig.present and seat.pool.has(rig.name))):
                seat.attended_at = self.now
            elif not (job.counted[seat.rig] or (rig and seat.reserved)) and someone_else(
                seat.selector, seat.kind
            ):
                seat.attended_at = self.now
                overdue += [(seat, None)] if rig else []
            elif self.now - seat.attended_at >= job.plan.wait_for_rigs:
                who = seat.rig or seat.kind or matching.describe(seat.demand.selector)
                waited = units.show(job.plan.wait_for_rigs, "s")
                overdue.append((seat, f"waited {waited} for an absent rig ({who})"))
        return overdue

    def widen(self, job: Job, rigs: Iterable[Rig]) -> bool:
        """Adds a seat for each rig, or kind of rig, that an open-ended selector lacks."""
        if not any(demand.open_ended for demand in job.demands):
            return False
        kinds = {seat.kind for seat in job.seats}
        before = len(job.seats)
        for rig in rigs:
            index = seating.wants(job, rig, kinds)
            if index is None or not job.open:
                continue
            blank = job.vacant.get((index, ""))
            seat = blank[0] if blank else job.add_seat(Seat(job, len(job.seats), index))
            seat.waiting_since = self.now
            if seat.reserved:
                self.fill(seat, rig)
            else:
                self._move(seat, "", rig.kind)
                kinds.add(rig.kind)
                self.stirred.add(rig.name)
        return len(job.seats) > before

    def _lay_seats(self, job: Job) -> None:
        for seat in seating.first_seats(job):
            seat.waiting_since = seat.attended_at = self.now
            self._record(seat)
        self.widen(job, self._rigs.values())

    def _call_off_review(self, seat: Seat) -> None:
        self.to_review.discard(seat)
        self._awaited.pop(seat, None)

    def _asks(self, name: str) -> bool:
        return name in self._rigs and self._rigs[name].ticket is not None

    def _lift(self, seat: Seat) -> None:
        """Before a seat changes, and `_record` after."""
        seat.job.unindex(seat)
        self.board.withdraw(seat)
        self._call_off_review(seat)

    def _record(self, seat: Seat) -> None:
        if seat.job.id:
            self.board.post(seat)
            self._ledger.save_seat(seat)

    def _has_stand_in(self, seat: Seat) -> bool:
        return seating.has_better(seat.job, seat.selector, seat.kind, self._rigs)

    def _move(self, seat: Seat, rig: str, kind: str) -> None:
        self._lift(seat)
        seat.rig, seat.kind, seat.attended_at = rig, kind, self.now
        seat.job.index(seat)
        self._record(seat)

    def _conclude(self, job: Job) -> None:
        if not job.open:
            return
        reasons = list(dict.fromkeys(seat.reason for seat in job.seats if seat.reason))
        if len(reasons) > 5:
            reasons[5:] = [f"and {len(reasons) - 5} more"]
        if suspended := job.exposure.suspended():
            reasons.append(f"suspended after two rigs went down: {', '.join(sorted(suspended))}")
        self.end(job, "done" if job.counted.total() else "failed", "; ".join(reasons))
