"""The scheduler: rigs ask for rounds, rounds go out, results and silences come back.

It keeps no clock and does no I/O. The caller gives it the time, commits what it tells the ledger,
and only then delivers its outbox.
"""

from collections import defaultdict, deque
from collections.abc import Callable

from arcfleet_controller.scheduling import fairness, seating
from arcfleet_controller.scheduling.jobs import JobBook
from arcfleet_controller.scheduling.pools import Pools
from arcfleet_controller.scheduling.specs import round_message
from arcfleet_controller.scheduling.state import Holding, Job, Ledger, Rig, Round, Seat, Send
from arcfleet_proto import units
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.v1.agent_pb2 import Cancel, State, ToAgent
from arcfleet_proto.v1.rig_pb2 import RigInfo
from arcfleet_proto.v1.trial_pb2 import TrialResult

# How long a free rig waits for the review of the job whose turn it is, before it takes another.
_REVIEW_PATIENCE = 10.0
# Free rigs that each tick looks at again, in turn, though nothing has happened to them.
_REVISITS = 200


class Fleet:
    def __init__(self, ledger: Ledger, lease: float, nonce: Callable[[], str]) -> None:
        self.rigs: dict[str, Rig] = {}
        self.pools = Pools()
        self.jobs = JobBook(ledger, self.rigs)
        self.outbox: list[Send | Holding] = []
        self._ledger = ledger
        self._lease = lease
        self._nonce = nonce
        self._machines: defaultdict[str, set[Rig]] = defaultdict(set)
        # Connected or changed since the last tick.
        self._arrived: dict[str, Rig] = {}
        self._to_revisit: deque[str] = deque()

    @property
    def now(self) -> float:
        return self.jobs.now

    def know(self, name: str, info: RigInfo) -> Rig:
        rig = self.rigs.setdefault(name, Rig(name, info, since=self.now))
        self._machines[rig.machine].discard(rig)
        rig.describe(info)
        self._machines[rig.machine].add(rig)
        self.pools.note(name, rig.kind, info)
        return rig

    def describe(self, name: str, info: RigInfo) -> None:
        """The first message of every stream, and again whenever the rig changes."""
        if name not in self.rigs or self.rigs[name].info != info:
            self._ledger.save_rig(self.know(name, info))
        self.rigs[name].connected = True
        self._arrived[name] = self.rigs[name]
        self.jobs.stirred.add(name)

    def disconnect(self, name: str) -> None:
        if (rig := self.rigs.get(name)) and rig.connected:
            rig.connected, rig.ticket, rig.since = False, None, self.now

    def forget(self, name: str) -> None:
        """The rig was revoked, or left."""
        if not (rig := self.rigs.get(name)):
            return
        self.disconnect(name)
        if rig.round:
            self._lapse(rig.round, "the rig left the fleet")
            self._close_round(rig.round)
        self._machines[rig.machine].discard(rig)
        del self.rigs[name]
        self.pools.forget(name)
        self._ledger.forget_rig(name)
        for job in list(self.jobs.open.values()):
            if (seat := job.seat_of.get(name)) and seat.open:
                movable = not job.counted[name] and not seat.reserved
                movable = movable and any(seating.candidates(job, seat.selector, seat.kind))
                self._give_up(seat, None if movable else f"{name} left the fleet")

    def hear(self, name: str, state: State) -> None:
        rig = self.rigs[name]
        rig.unavailable, rig.ticket = state.unavailable, None
        round = rig.round
        if not state.round_id:
            if round:
                self._close_round(round)
            if not state.unavailable:
                rig.ticket, rig.since = state.ticket, self.now
                self.jobs.stirred.add(name)
        elif round and round.id == state.round_id and round.seat.job.open:
            round.lapsed = False
            self._announce(round)
        else:
            self.outbox.append(Send(name, ToAgent(cancel=Cancel(round_id=state.round_id))))

    def accept(self, name: str, result: TrialResult) -> bool:
        """Whether this is the awaited result of one of the rig's own trials."""
        round = self.rigs[name].round
        if not round or result.trial_id not in round.pending:
            return False
        job = round.seat.job
        self._ledger.save_result(result, presumed=False)
        job.tally(name, round.pending.pop(result.trial_id), result.outcome)
        round.seat.trials_left = max(0, round.seat.trials_left - 1)
        if round.pending:
            self.jobs.note_exposure(job)
        else:
            self._close_round(round)
        return True

    def cancel(self, job: Job) -> None:
        self.jobs.end(job, "cancelled", "")
        for seat in job.seat_of.values():
            if (rig := self.rigs.get(seat.rig)) and rig.round and rig.round.seat is seat:
                self.outbox.append(Send(rig.name, ToAgent(cancel=Cancel(round_id=rig.round.id))))

    def tick(self) -> int:
        """Acts on whatever time alone has brought about, and returns how many leases ran out."""
        lapsed = 0
        for rig in self.rigs.values():
            silent = not rig.connected and self.now - rig.since >= self._lease
            if silent and rig.round and not rig.round.lapsed:
                lapsed += 1
                self._lapse(rig.round, f"no word from the rig for {units.show(self._lease, 's')}")
            if silent and rig.round and not rig.round.seat.job.open:
                self._close_round(rig.round)
        arrived, self._arrived = self._arrived, {}
        for job in list(self.jobs.open.values()):
            # A rig that was kept for a counted selector is free for `count: all` once that is full.
            mixed = not all(demand.open_ended for demand in job.demands)
            if looked_at := self.rigs if mixed else arrived:
                self.jobs.widen(job, looked_at.values())
            for seat, reason in self.jobs.patrol(job):
                self._give_up(seat, reason)
            self.jobs.call_up(job)
        self._revisit()
        return lapsed

    def dispatch(self) -> list[float]:
        """Gives a round to each rig that can have one, and returns how long each had been due."""
        delays = []
        while self.jobs.stirred:
            stirred = [self.rigs[name] for name in self.jobs.stirred if name in self.rigs]
            self.jobs.stirred.clear()
            ready = {
                mate for rig in stirred for mate in self._mates(rig) if mate.ticket is not None
            }
            # Rigs that share a machine take turns, the longest waiting first.
            for rig in sorted(ready, key=lambda rig: (rig.since, rig.name)):
                if not any(mate.working for mate in self._mates(rig)) and (seat := self._next(rig)):
                    delays.append(self.now - max(rig.since, seat.waiting_since))
                    self._open_round(rig, seat)
        return delays

    def queue(self, rig: Rig) -> list[Seat]:
        """The seats that the rig holds or could take, in the order of their turns."""
        jobs = self.jobs.board.jobs_for(rig.name)
        seats = (seating.seat_for(job, rig.name, self.rigs) for job in jobs)
        return fairness.in_turn(rig, filter(None, seats))

    def _revisit(self) -> None:
        if not self._to_revisit:
            self._to_revisit.extend(n for n, rig in self.rigs.items() if rig.ticket is not None)
        for _ in range(min(_REVISITS, len(self._to_revisit))):
            self.jobs.stirred.add(self._to_revisit.popleft())

    def _mates(self, rig: Rig) -> set[Rig]:
        return self._machines[rig.machine]

    def _next(self, rig: Rig) -> Seat | None:
        for seat in self.queue(rig):
            job = seat.job
            if not seat.rig and self._admitted(rig, job, job.opening.next_round):
                self.jobs.fill(seat, rig)
            if seat.rig != rig.name or not seat.open or not seat.pool.has(rig.name):
                continue
            if seat.review is None:
                self.jobs.hasten(seat)
                if self.now - rig.since < _REVIEW_PATIENCE:
                    return None
            elif seat.review.next_round and self._admitted(rig, job, seat.review.next_round):
                return seat
        return None

    def _admitted(self, rig: Rig, job: Job, variants: tuple[str, ...]) -> bool:
        return job.exposure.admits(rig.name, (v for v in variants if v not in job.left_out))

    def _open_round(self, rig: Rig, seat: Seat) -> None:
        job, review, ticket = seat.job, seat.review, rig.ticket
        assert review is not None and ticket is not None
        job.rounds[rig.name] += 1
        round_id = f"{job.id}-{self._nonce()}"
        pending = {f"{round_id}.{at}": name for at, name in enumerate(review.next_round, start=1)}
        round = Round(round_id, seat, rig.name, job.rounds[rig.name], pending, self.now)
        rig.round, rig.ticket, seat.review = round, None, None
        fairness.start_turn(rig, job)
        for variant in pending.values():
            job.exposure.start(rig.name, variant)
        if job.state == "queued":
            job.state = "running"
            self._ledger.save_job_state(job, "")
        self._ledger.open_round(round)
        self._announce(round)
        self.outbox.append(Send(rig.name, round_message(round, rig.info, ticket, review.unchecked)))

    def _announce(self, round: Round) -> None:
        job = round.seat.job
        self.outbox.append(Holding(round.rig, job.id, job.plan.name, dict(round.pending)))

    def _lapse(self, round: Round, cause: str) -> None:
        job = round.seat.job
        round.lapsed = True
        trial_id = round.presumed = next(iter(round.pending))
        lost = TrialResult(trial_id=trial_id, outcome=Outcome.LOST, cause=cause)
        self._ledger.save_result(lost, presumed=True)
        job.suspect(round)
        self.jobs.note_exposure(job)
        self.jobs.stirred.add(round.rig)

    def _close_round(self, round: Round) -> None:
        rig, job = self.rigs[round.rig], round.seat.job
        for trial_id, variant in round.pending.items():
            if trial_id == round.presumed:
                job.tally(rig.name, variant, Outcome.LOST)
            else:
                job.exposure.end(rig.name, variant, None)
        if round.pending:
            self._ledger.close_round(round)
        fairness.end_turn(rig, job, self.now - round.started_at)
        self.jobs.note_exposure(job)
        rig.round = None
        round.seat.waiting_since = self.now
        self.jobs.reconsider(round.seat)
        self.jobs.stirred.add(rig.name)

    def _give_up(self, seat: Seat, reason: str | None) -> None:
        """Closes a seat for the reason given, or with none passes it on."""
        if (rig := self.rigs.get(seat.rig)) and rig.round and rig.round.seat is seat:
            if reason is not None:
                seat.job.exposure.give_up(rig.name)
            self._close_round(rig.round)
        if not (seat.open and seat.job.open):
            return
        if reason is not None:
            self.jobs.close(seat, reason)
        elif seat.rig:
            self.jobs.vacate(seat)
