"""The scheduler: jobs get seats, rigs ask for rounds, and results and silences come back.

It keeps no clock and does no I/O. The caller sets `now`, commits what the ledger is told, and only
then delivers the outbox.
"""

import secrets
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from arcfleet_controller.scheduler.core import fairness, matching, seating
from arcfleet_controller.scheduler.core.absences import Absences
from arcfleet_controller.scheduler.core.messages import Delivery, HeldTrials, round_message
from arcfleet_controller.scheduler.core.pools import Pools, Presence
from arcfleet_controller.scheduler.core.seat_states import ROUND_IS_OUT, SeatEvent, SeatState
from arcfleet_controller.scheduler.core.state import (
    KnownRig,
    Ledger,
    OpenRound,
    PresumedLost,
    ScheduledJob,
    Seat,
)
from arcfleet_controller.strategies.rounds import Review, first_order
from arcfleet_proto import units
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.states import JobState
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.agent_pb2 import Cancel, State, ToAgent
from arcfleet_proto.v1.rig_pb2 import RigInfo
from arcfleet_proto.v1.trial_pb2 import TrialResult

# A free rig waits this long for the review of the job whose turn it is, and then takes another.
_REVIEW_PATIENCE = 10.0
# Each tick checks some free rigs, in turn, though nothing has happened to them. It takes at most
# so many, and at most so many pairs of a rig and an open job.
_RECHECKS = 200
_RECHECKED_PAIRS = 2000
# A rig that drops so many of a job's rounds in a row loses its seat.
MOST_DROPPED_ROUNDS = 10
_LONGEST_REST = 300.0


class Scheduler:
    def __init__(self, ledger: Ledger, lease: float) -> None:
        self.now = 0.0
        self.rigs: dict[str, KnownRig] = {}
        self.open_jobs: dict[str, ScheduledJob] = {}
        self.pools = Pools()
        self.job_index = seating.JobIndex()
        # The caller drains these: messages for rigs, seats whose trials need judging, and the ids
        # of ended jobs whose summary is missing or out of date.
        self.outbox: list[Delivery | HeldTrials] = []
        self.to_review: set[Seat] = set()
        self.to_summarise: dict[str, None] = {}
        self._ledger = ledger
        self._lease = lease
        self._machines: defaultdict[str, set[KnownRig]] = defaultdict(set)
        # A free rig waits for each of these reviews. The longest wait is first.
        self._urgent_reviews: dict[Seat, None] = {}
        # These may have something new to do. `dispatch` looks at no others.
        self._rigs_to_check: set[str] = set()
        self._rigs_to_recheck: deque[str] = deque()
        # A tick looks only at the seats that these concern, and at those whose time has come.
        self._described_since_tick: dict[str, KnownRig] = {}
        self._changed_rigs: set[KnownRig] = set()
        self._changed_seats: dict[Seat, None] = {}
        self._absences: dict[str, Absences] = {}
        self._last_tick = 0.0

    # Rigs come and go.

    def register_rig(self, name: str, info: RigInfo) -> KnownRig:
        rig = self.rigs.setdefault(name, KnownRig(name, info, since=self.now))
        self._machines[rig.machine].discard(rig)
        rig.set_info(info)
        self._machines[rig.machine].add(rig)
        self.pools.update_rig(name, rig.kind, info)
        return rig

    def receive_description(self, name: str, info: RigInfo) -> None:
        """Takes the first message of a stream, which comes again whenever the rig changes."""
        if name not in self.rigs or self.rigs[name].info != info:
            self._ledger.save_rig(self.register_rig(name, info))
        self.rigs[name].connected = True
        self._note_change(self.rigs[name])
        self._described_since_tick[name] = self.rigs[name]
        self._rigs_to_check.add(name)

    def receive_state(self, name: str, state: State) -> None:
        rig = self.rigs[name]
        rig.unavailable, rig.ticket = state.unavailable, None
        self._note_change(rig)
        round = rig.round
        if not state.round_id:
            self._withdraw_lost(rig)
            if round:
                self._close_abandoned_round(round)
            if not state.unavailable:
                rig.ticket, rig.since = state.ticket, self.now
                self._rigs_to_check.add(name)
        elif round and round.id == state.round_id and round.seat.job.open:
            if round.lapsed:
                self._resume_round(round)
            self._announce_trials(round)
        else:
            self.outbox.append(Delivery(name, ToAgent(cancel=Cancel(round_id=state.round_id))))

    def disconnect_rig(self, name: str) -> None:
        if (rig := self.rigs.get(name)) and rig.connected:
            rig.connected, rig.ticket, rig.since = False, None, self.now
            self._note_change(rig)

    def remove_rig(self, name: str) -> None:
        """Forgets a rig that was revoked or has left, and frees its seats."""
        if not (rig := self.rigs.get(name)):
            return
        self.disconnect_rig(name)
        if round := rig.round:
            if not round.lapsed:
                self._mark_lost(round, "the rig left the fleet")
            self._close_round(round)
        self._machines[rig.machine].discard(rig)
        del self.rigs[name]
        self.pools.remove_rig(name)
        self._ledger.remove_rig(name)
        if rig.presumed and (job := self.open_jobs.get(rig.presumed.job_id)):
            job.two_rig_rule.stop_awaiting(name)
            self._apply_two_rig_rule(job)
        for job in list(self.open_jobs.values()):
            if (seat := job.seat_of.get(name)) and seat.open:
                has_stand_in = any(seating.candidates(job, seat.selector, seat.kind))
                passed_on = seat.transferable and has_stand_in
                self._release_seat(seat, None if passed_on else f"{name} left the fleet")

    def _note_change(self, rig: KnownRig) -> None:
        self.pools.set_presence(rig.name, rig.presence)
        self._changed_rigs.add(rig)

    # Jobs begin and end.

    def add_job(self, job: ScheduledJob, enrolled_only: bool = False) -> None:
        self.open_jobs[job.id], self._absences[job.id] = job, Absences(job)
        self.create_seats(job)
        if enrolled_only:
            for key, seats in list(job.vacant.items()):
                room = sum(1 for _ in seating.candidates(job, *key))
                for seat in seats[room:]:
                    self.close_seat(seat, f"no rig for {seat.demand.description}")
        for selector, kind in job.vacant:
            self._rigs_to_check.update(job.pools[selector].names(kind, Presence.PRESENT))

    def create_seats(self, job: ScheduledJob) -> None:
        """Lays out a job's seats. Those of a dry run, which has no id, are never stored or run."""
        for index, demand in enumerate(job.demands):
            for _ in range(1 if demand.open_ended else demand.selector.count):
                seat = job.add_seat(Seat(job, len(job.seats), index))
                seat.begin_waiting(self.now)
                seat.attended_at = self.now
                self._save_seat(seat)
        self._add_seats_for(job, self.rigs.values())

    def resume_job(self, job: ScheduledJob) -> None:
        """Takes up a job that was open when the scheduler last stopped."""
        self.open_jobs[job.id], self._absences[job.id] = job, Absences(job)
        for seat in job.seats:
            self.job_index.add(seat)
            self._changed_seats[seat] = None
            if not seat.open:
                self._request_evidence(seat)
        self._apply_two_rig_rule(job, review_all=True)

    def cancel_job(self, job: ScheduledJob) -> None:
        self._end_job(job, JobState.CANCELLED, "")
        for seat in job.seat_of.values():
            if (rig := self.rigs.get(seat.rig)) and rig.round and rig.round.seat is seat:
                cancel = ToAgent(cancel=Cancel(round_id=rig.round.id))
                self.outbox.append(Delivery(rig.name, cancel))

    def forget_job(self, job_id: str) -> None:
        """Drops the last traces of an ended job that is being deleted."""
        self.to_summarise.pop(job_id, None)
        for rig in self.rigs.values():
            if rig.presumed and rig.presumed.job_id == job_id:
                rig.presumed = None

    def _end_job(self, job: ScheduledJob, state: JobState, reason: str) -> None:
        job.state = state
        del self.open_jobs[job.id], self._absences[job.id]
        for seat in job.seats:
            if seat.open:
                seat.move(SeatEvent.CANCEL)
            self.job_index.remove(seat)
            self._cancel_review(seat)
        self._ledger.save_job_state(job, reason)
        self.to_summarise[job.id] = None
        self._rigs_to_check.update(job.seat_of)

    def _outdate_summary(self, job_id: str) -> None:
        """No seat of an ended job is reviewed, so its summary must judge whatever comes later."""
        if job_id not in self.open_jobs:
            self._ledger.outdate_summary(job_id)
            self.to_summarise[job_id] = None

    # Rounds go out.

    def dispatch(self) -> list[float]:
        """Gives a round to each rig that can have one, and returns how long each had been due."""
        delays = []
        while self._rigs_to_check:
            names, self._rigs_to_check = self._rigs_to_check, set()
            machines = {self.rigs[name].machine for name in names if name in self.rigs}
            rigs = (rig for machine in machines for rig in self._machines[machine])
            ready = [rig for rig in rigs if rig.ticket is not None and rig.rests_until is None]
            # Rigs that share a machine take turns, the longest waiting first.
            for rig in sorted(ready, key=lambda rig: (rig.since, rig.name)):
                machine_is_busy = any(mate.working for mate in self._machines[rig.machine])
                if not machine_is_busy and (seat := self._claim_seat(rig)):
                    delays.append(self.now - max(rig.since, seat.waiting_since))
                    self._open_round(rig, seat)
        return delays

    def seats_in_turn(self, rig: KnownRig) -> list[Seat]:
        """Returns the seats that the rig holds or could take, in the order of their turns."""
        jobs = self.job_index.jobs_for(rig.name)
        seats = (seating.seat_for(job, rig.name) for job in jobs)
        return fairness.in_turn(rig, filter(None, seats))

    def _claim_seat(self, rig: KnownRig) -> Seat | None:
        """Finds the seat whose round the rig runs next, and fills vacant seats on the way."""
        for seat in self.seats_in_turn(rig):
            job = seat.job
            if seat.state is SeatState.VACANT and _admit_or_queue(rig, job, job.opening):
                self._fill_seat(seat, rig)
                self._request_review(seat)
            if seat.rig != rig.name or not seat.fits(rig):
                continue
            if seat.state is SeatState.JUDGING:
                self.prioritise_review(seat)
                if self.now - rig.since < _REVIEW_PATIENCE:
                    return None
            elif seat.review and _admit_or_queue(rig, job, seat.review):
                return seat
        return None

    def _open_round(self, rig: KnownRig, seat: Seat) -> None:
        job, review, ticket = seat.job, seat.review, rig.ticket
        assert review is not None and ticket is not None
        if (earlier := job.plan.extension.after_round) >= job.rounds[rig.name]:
            job.rounds[rig.name] = job.answered[rig.name] = earlier
        job.rounds[rig.name] += 1
        round_id = f"{job.id}-{secrets.token_hex(5)}"
        order = review.next_round
        if not job.ended[rig.name]:
            order = first_order(job.plan, review, job.seed(rig.name))
        pending = {f"{round_id}.{at}": name for at, name in enumerate(order, start=1)}
        round = OpenRound(round_id, seat, rig.name, job.rounds[rig.name], pending, self.now)
        rig.round, rig.ticket = round, None
        self._changed_rigs.add(rig)
        seat.move(SeatEvent.SEND_ROUND)
        fairness.start_turn(rig, job)
        for variant in pending.values():
            job.two_rig_rule.start(rig.name, variant)
        if job.state is JobState.QUEUED:
            job.state = JobState.RUNNING
            self._ledger.save_job_state(job, "")
        self._ledger.open_round(round)
        self._announce_trials(round)
        message = round_message(round, rig.info, ticket, review)
        self.outbox.append(Delivery(rig.name, message))

    def _announce_trials(self, round: OpenRound) -> None:
        job = round.seat.job
        self.outbox.append(HeldTrials(round.rig, job.id, job.plan.name, dict(round.pending)))

    # Results come back.

    def accept_result(self, round: OpenRound, result: TrialResult) -> None:
        """Counts the result of a pending trial. The round closes with its last."""
        rig, job = self.rigs[round.rig], round.seat.job
        self._ledger.save_result(result, presumed=False)
        self._clear_suspicion(rig, result.trial_id)
        job.count_result(rig.name, round.pending.pop(result.trial_id), result.outcome)
        job.answered[rig.name] = round.number
        round.interrupted |= result.outcome == Outcome.INTERRUPTED
        round.seat.expect_trials(max(0, round.seat.trials_left - 1))
        self._changed_rigs.add(rig)
        self._outdate_summary(job.id)
        if round.pending:
            self._apply_two_rig_rule(job)
        else:
            self._update_back_off(round, setback=round.interrupted)
            self._close_round(round)

    def accept_late_crash(self, name: str, job_id: str, variant: str, result: TrialResult) -> None:
        """Counts a `host_down` that is no longer awaited, since other rigs' safety rests on it."""
        self._ledger.save_result(result, presumed=False)
        self._changed_rigs.add(self.rigs[name])
        stood_as_lost = self._clear_suspicion(self.rigs[name], result.trial_id)
        self._outdate_summary(job_id)
        if job := self.open_jobs.get(job_id):
            job.ended[name] -= stood_as_lost
            job.late_crashes += 1
            job.count_result(name, variant, result.outcome)
            if name not in job.seat_of:
                self._mark_spent(job, name)
            self._apply_two_rig_rule(job)

    def note_late_result(self, name: str, trial_id: str) -> None:
        """Any other late result does not count, but it shows that the machine did not go down."""
        rig = self.rigs[name]
        job = self.open_jobs.get(rig.presumed.job_id) if rig.presumed else None
        if self._clear_suspicion(rig, trial_id):
            self._ledger.confirm_lost(trial_id)
            if job:
                self._apply_two_rig_rule(job)

    def _close_round(self, round: OpenRound) -> None:
        rig, seat, job = self.rigs[round.rig], round.seat, round.seat.job
        for variant in round.pending.values():
            job.two_rig_rule.end(rig.name, variant, None)
        if rig.presumed and rig.presumed.trial_id in round.pending:
            job.ended[rig.name] += 1
        if round.pending:
            self._ledger.close_round(round)
        fairness.end_turn(rig, job, self.now - round.started_at)
        self._ledger.save_shares(rig)
        self._apply_two_rig_rule(job)
        rig.round = None
        self._changed_rigs.add(rig)
        if job.open:
            seat.begin_waiting(self.now)
            seat.move(SeatEvent.END_ROUND)
            if seat.is_reference:
                self._review_against_reference(job)
            self._request_review(seat)
        self._rigs_to_check.add(rig.name)

    def _close_abandoned_round(self, round: OpenRound) -> None:
        """Closes a round that the rig has stopped early, or has dropped without any result."""
        seat = round.seat
        dropped = seat.job.dropped_rounds(round.rig) if seat.job.open else 0
        self._update_back_off(round, setback=round.interrupted or dropped > 0)
        self._close_round(round)
        if dropped >= MOST_DROPPED_ROUNDS and seat.open and seat.rig:
            why = one_line(self.rigs[round.rig].unavailable)
            reason = f"{round.rig} dropped {dropped} rounds in a row"
            self._dismiss_rig(seat, f"{reason} ({why})" if why else reason)

    def _update_back_off(self, round: OpenRound, setback: bool) -> None:
        """From a rig's second setback in a row, its rounds start 2, 4, 8 and more seconds apart."""
        rig = self.rigs[round.rig]
        rig.setbacks = rig.setbacks + 1 if setback else 0
        due = round.started_at + min(_LONGEST_REST, 2.0 ** min(rig.setbacks - 1, 16))
        rig.rests_until = due if rig.setbacks > 1 and due > self.now else None

    # A review says what a seat runs next.

    def prioritise_review(self, seat: Seat) -> None:
        if seat in self.to_review:
            self._urgent_reviews[seat] = None

    def take_seat_to_review(self) -> Seat:
        """Takes the urgent ones first, since after a restart every seat needs judging."""
        seat = next(iter(self._urgent_reviews), None) or self.to_review.pop()
        self._cancel_review(seat)
        return seat

    def apply_review(self, seat: Seat, review: Review) -> None:
        job = seat.job
        job.awaited_evidence.discard(seat)
        if review.evidence and job.ended[seat.rig]:
            job.progress.record(seat.rig, review.evidence)
            job.progress.update(len(job.seats))
        if seat.open:
            self._follow_review(seat, review)
            self._reopen_unsettled(job)
        elif job.open:
            seat.settled_up_to = 0 if review.next_round else review.settled_up_to
            job.progress.with_new_terms.add(seat.rig)
            self._reopen_unsettled(job)
            self._end_if_over(job)

    def fail_review(self, seat: Seat, reason: str) -> None:
        seat.job.awaited_evidence.discard(seat)
        if seat.open:
            self._end_seat(seat, SeatEvent.GIVE_UP, reason)
        elif seat.job.open:
            self._end_if_over(seat.job)

    def _follow_review(self, seat: Seat, review: Review) -> None:
        job = seat.job
        seat.expect_trials(review.trials_left)
        self._rigs_to_check.add(seat.rig)
        if job.ended[seat.rig] and job.progress.is_outdated(seat.rig):
            self._review_again(seat)
        elif review.next_round:
            seat.move(SeatEvent.NEED_MORE)
            seat.review = review
        elif job.in_doubt(seat.rig):
            seat.move(SeatEvent.HOLD)
        elif review.settled_up_to < job.rig_count:
            # Rigs joined while the review was out.
            self._review_again(seat)
        elif job.counted[seat.rig]:
            seat.settled_up_to = review.settled_up_to
            self._end_seat(seat, SeatEvent.FINISH, "")
        elif job.left_out(seat.rig):
            self.close_seat(seat, f"nothing could be run on {seat.rig}")
        else:
            self._dismiss_rig(seat, f"nothing could be run on {seat.rig}")

    def _request_review(self, seat: Seat) -> None:
        """A seat with no trials is reviewed on the spot, since that needs no analysis."""
        job = seat.job
        self._cancel_review(seat)
        if job.ended[seat.rig]:
            self.to_review.add(seat)
        else:
            self.apply_review(seat, job.opening_for(seat.rig))

    def _review_again(self, seat: Seat) -> None:
        """Has the seat judged again, since the terms of its last review have changed."""
        if seat.open:
            seat.move(SeatEvent.RECONSIDER)
        else:
            with self._changing(seat):
                seat.move(SeatEvent.RECONSIDER)
        self._request_review(seat)

    def _request_evidence(self, seat: Seat) -> None:
        """What an ended seat's rig has measured still counts for its kind."""
        if seat.job.progress.is_needed and seat.job.counted[seat.rig]:
            seat.job.awaited_evidence.add(seat)
            self.to_review.add(seat)

    def _reopen_unsettled(self, job: ScheduledJob) -> None:
        """Finished rigs run on if other rigs' results have unsettled their verdicts."""
        if job.awaited_evidence:
            return
        names, job.progress.with_new_terms = job.progress.with_new_terms, set()
        seats = (job.seat_of.get(name) for name in sorted(names))
        self._reopen_seats(
            seat
            for seat in seats
            if seat and seat.state is SeatState.FINISHED
            if job.progress.may_owe_pairs(seat.rig) or seat.settled_up_to < job.rig_count
        )

    def _review_against_reference(self, job: ScheduledJob) -> None:
        """The reference has new replies, which may void what other rigs have already measured."""
        judged = SeatState.JUDGING, SeatState.READY, SeatState.HELD, SeatState.FINISHED
        others = (seat for seat in job.seats if not seat.is_reference and job.ended[seat.rig])
        self._reopen_seats(seat for seat in others if seat.state in judged)

    def _cancel_review(self, seat: Seat) -> None:
        self.to_review.discard(seat)
        self._urgent_reviews.pop(seat, None)

    # Seats are added, filled, passed on and closed.

    def close_seat(self, seat: Seat, reason: str) -> None:
        self._end_seat(seat, SeatEvent.GIVE_UP, reason, is_reviewed=False)

    def _add_seats_for(self, job: ScheduledJob, rigs: Iterable[KnownRig]) -> bool:
        """Adds a seat for each rig or kind that an open-ended selector lacks. Says if it did."""
        if not any(demand.open_ended for demand in job.demands):
            return False
        before, filled = len(job.seats), []
        for rig in rigs:
            index = seating.selector_lacking(job, rig)
            if index is None or not job.open:
                continue
            blank = job.vacant.get((index, ""))
            seat = blank[0] if blank else job.add_seat(Seat(job, len(job.seats), index))
            seat.begin_waiting(self.now)
            if seat.reserved:
                self._fill_seat(seat, rig)
                filled.append(seat)
            else:
                with self._changing(seat):
                    seat.kind = rig.kind
                self._rigs_to_check.add(rig.name)
        # They are reviewed last, when the number of rigs is known.
        for seat in filled:
            self._request_review(seat)
        if len(job.seats) == before:
            return False
        # Each rig now has less of the job's risk, and the report will judge every rig by that.
        finished = (seat for seat in job.seats if seat.state is SeatState.FINISHED)
        self._reopen_seats(seat for seat in finished if seat.settled_up_to < job.rig_count)
        return True

    def _fill_seat(self, seat: Seat, rig: KnownRig) -> None:
        selector = seat.demand.selector
        with self._changing(seat):
            seat.move(SeatEvent.FILL)
            seat.rig, seat.kind = rig.name, rig.kind if selector.each_kind else ""
            seat.cards = matching.choose_cards(selector, rig.info)

    def _dismiss_rig(self, seat: Seat, reason: str) -> None:
        """Passes the seat to another rig if one can stand in, and otherwise closes it."""
        job = seat.job
        if seat.transferable and seating.has_willing_rig(job, seat.selector, seat.kind):
            self._mark_spent(job, seat.rig)
            self._vacate_seat(seat)
        else:
            self.close_seat(seat, reason)

    def _mark_spent(self, job: ScheduledJob, name: str) -> None:
        job.spent.add(name)
        self._ledger.save_spent(job)

    def _release_seat(self, seat: Seat, reason: str | None) -> None:
        """Ends the seat's round. Then it closes the seat, or with no reason passes it on."""
        if seat.state in ROUND_IS_OUT and (round := self.rigs[seat.rig].round):
            self._close_round(round)
        if seat.open and reason is not None:
            self.close_seat(seat, reason)
        elif seat.open and seat.rig:
            self._vacate_seat(seat)

    def _vacate_seat(self, seat: Seat) -> None:
        with self._changing(seat):
            seat.move(SeatEvent.PASS_ON)
            seat.rig, seat.cards = "", ()
            seat.expect_trials(seat.job.opening.trials_left)
        self._rigs_to_check.update(seat.pool.names(seat.kind, Presence.PRESENT))

    def _reopen_seats(self, seats: Iterable[Seat]) -> None:
        for seat in seats:
            if seat.job.open and seat.rig in self.rigs:
                self._review_again(seat)

    def _end_seat(
        self, seat: Seat, event: SeatEvent, reason: str, is_reviewed: bool = True
    ) -> None:
        with self._changing(seat):
            seat.move(event)
            seat.reason = reason
            seat.expect_trials(0)
        self._rigs_to_check.add(seat.rig)
        if not is_reviewed:
            self._request_evidence(seat)
        self._end_if_over(seat.job)

    def _end_if_over(self, job: ScheduledJob) -> None:
        """The job ends with its last seat, unless a kind is unsettled or a new rig has room."""
        if job.awaited_evidence or job.has_open_seat:
            return
        job.progress.update(len(job.seats), exactly=True)
        self._reopen_unsettled(job)
        if job.has_open_seat:
            return
        if not self._add_seats_for(job, self.rigs.values()) and job.open:
            state = JobState.DONE if job.counted.total() else JobState.FAILED
            self._end_job(job, state, job.closing_reason())

    @contextmanager
    def _changing(self, seat: Seat) -> Iterator[None]:
        """Keeps the indexes and the store right while a seat changes hands, opens or closes."""
        seat.job.unindex(seat)
        self.job_index.remove(seat)
        self._cancel_review(seat)
        yield
        seat.attended_at = self.now
        seat.job.index(seat)
        self._save_seat(seat)

    def _save_seat(self, seat: Seat) -> None:
        if seat.job.id:
            self.job_index.add(seat)
            self._absences[seat.job.id].forget(seat)
            self._changed_seats[seat] = None
            self._ledger.save_seat(seat)

    # Time passes.

    def tick(self) -> int:
        """Acts on whatever time alone has brought about, and returns how many leases ran out."""
        lapsed = 0
        for rig in self.rigs.values():
            if rig.rests_until is not None and rig.rests_until <= self.now:
                rig.rests_until = None
                self._rigs_to_check.add(rig.name)
            silent = not rig.connected and self.now - rig.since >= self._lease
            if silent and rig.round and not rig.round.lapsed:
                lapsed += 1
                cause = f"no word from the rig for {units.show(self._lease, 's')}"
                self._mark_lost(rig.round, cause)
            if silent and rig.round and not rig.round.seat.job.open:
                self._close_round(rig.round)
        self._seat_newcomers()
        self._update_absences()
        for job in list(self.open_jobs.values()):
            self._stop_awaiting_overdue_rigs(job)
            if job.open:
                self._expire_seats(job)
            self._admit_waiting_rigs(job)
        self._recheck_free_rigs()
        return lapsed

    def _seat_newcomers(self) -> None:
        described, self._described_since_tick = self._described_since_tick, {}
        # A rig that was kept for a counted selector is free for `count: all` once that is full.
        refilled = {seat.job for seat in self._changed_seats if not seat.demand.open_ended}
        for job in list(self.open_jobs.values()):
            if looked_at := self.rigs if job in refilled else described:
                self._add_seats_for(job, looked_at.values())

    def _update_absences(self) -> None:
        seats, self._changed_seats = self._changed_seats, {}
        rigs, self._changed_rigs = self._changed_rigs, set()
        for name in (rig.name for rig in rigs if not self._may_be_dialling(rig)):
            seats |= dict.fromkeys(self.job_index.seats_held_by(name))
        self._changed_rigs.update(filter(self._may_be_dialling, rigs))
        for seat in (seat for seat in seats if seat.job.open):
            rig = self.rigs.get(seat.rig)
            if rig and self._may_be_dialling(rig):
                self._changed_rigs.add(rig)
            else:
                self._absences[seat.job.id].update(seat, rig, self._last_tick)
        self._last_tick = self.now

    def _may_be_dialling(self, rig: KnownRig) -> bool:
        """After a restart, a rig is not absent until it has had the time to come back."""
        return not rig.connected and self.now < rig.since

    def _expire_seats(self, job: ScheduledJob) -> None:
        """Passes on the seats of absent rigs, and closes those that have waited in vain."""
        to_pass_on, in_vain = self._absences[job.id].due(self.now)
        for seat in to_pass_on:
            self._release_seat(seat, None)
        for seat in in_vain:
            self._release_seat(seat, seat.expiry_reason(self.rigs.get(seat.rig)))

    def _recheck_free_rigs(self) -> None:
        queue = self._rigs_to_recheck
        if not queue:
            queue.extend(name for name, rig in self.rigs.items() if rig.ticket is not None)
        count = min(_RECHECKS, len(queue), 1 + _RECHECKED_PAIRS // (1 + len(self.open_jobs)))
        self._rigs_to_check.update(queue.popleft() for _ in range(count))

    # Rigs fall silent, and the two-rig rule keeps the others safe.

    def _mark_lost(self, round: OpenRound, cause: str) -> None:
        """Presumes the running trial lost, and suspects its variant alone of freezing the rig."""
        rig, job = self.rigs[round.rig], round.seat.job
        round.lapsed = True
        self._changed_rigs.add(rig)
        if job.open:
            round.seat.move(SeatEvent.LEASE_EXPIRES)
        trial_id, running = next(iter(round.pending.items()))
        rig.presumed = PresumedLost(trial_id, job.id, running)
        lost = TrialResult(trial_id=trial_id, outcome=Outcome.LOST, cause=cause)
        self._ledger.save_result(lost, presumed=True)
        for variant in round.pending.values():
            job.two_rig_rule.end(rig.name, variant, None)
        job.two_rig_rule.suspect(rig.name, running, self.now)
        self._outdate_summary(job.id)
        self._apply_two_rig_rule(job)
        self._rigs_to_check.add(rig.name)

    def _resume_round(self, round: OpenRound) -> None:
        """The rig is back and still has the round, so nothing in it has frozen the rig."""
        job = round.seat.job
        round.lapsed = False
        round.seat.move(SeatEvent.RIG_RETURNS)
        for variant in round.pending.values():
            job.two_rig_rule.clear(round.rig, variant)
            job.two_rig_rule.start(round.rig, variant)
        self._apply_two_rig_rule(job)

    def _clear_suspicion(self, rig: KnownRig, trial_id: str) -> bool:
        """Clears the trial's variant if the trial stood as lost, and says whether it did."""
        if not rig.presumed or rig.presumed.trial_id != trial_id:
            return False
        if job := self.open_jobs.get(rig.presumed.job_id):
            job.two_rig_rule.clear(rig.name, rig.presumed.variant)
        rig.presumed = None
        return True

    def _withdraw_lost(self, rig: KnownRig) -> None:
        """The rig has sent all that it did, so a trial that it has not spoken of never began."""
        if not (presumed := rig.presumed):
            return
        self._clear_suspicion(rig, presumed.trial_id)
        self._ledger.withdraw_lost(presumed.trial_id)
        self._outdate_summary(presumed.job_id)
        if job := self.open_jobs.get(presumed.job_id):
            if not rig.round:
                job.ended[rig.name] -= 1
            self._apply_two_rig_rule(job)

    def _stop_awaiting_overdue_rigs(self, job: ScheduledJob) -> None:
        if overdue := job.two_rig_rule.silent_since(self.now - job.plan.wait_for_rigs):
            for name in overdue:
                job.two_rig_rule.stop_awaiting(name)
            self._apply_two_rig_rule(job)

    def _apply_two_rig_rule(self, job: ScheduledJob, review_all: bool = False) -> None:
        """Has the seats judged again if the rule now allows more variants, or fewer."""
        if not job.open:
            return
        self._admit_waiting_rigs(job)
        before, after = job.restrictions, job.two_rig_rule.restrictions()
        if not review_all and after == before:
            return
        job.restrictions = after
        if before.withheld - after.withheld - after.suspended:
            self._reopen_seats(seat for seat in job.seats if seat.state is SeatState.FINISHED)
        for seat in list(job.seat_of.values()):
            if seat.open and seat.state not in (SeatState.VACANT, *ROUND_IS_OUT):
                self._review_again(seat)

    def _admit_waiting_rigs(self, job: ScheduledJob) -> None:
        self._rigs_to_check.update(job.two_rig_rule.take_waiting_rigs(self._asks_for_round))

    def _asks_for_round(self, name: str) -> bool:
        return name in self.rigs and self.rigs[name].ticket is not None


def _admit_or_queue(rig: KnownRig, job: ScheduledJob, review: Review) -> bool:
    """Queues the rig if the two-rig rule has no room for its round, and says if it may go on."""
    left_out = job.left_out(rig.name)
    wanted = [name for name in review.next_round if name not in left_out]
    if job.two_rig_rule.admits(rig.name, wanted):
        return True
    job.two_rig_rule.add_waiting_rig(rig.name, wanted)
    return False
