"""Writes the scheduler's changes, inside the transaction that its caller holds."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict

from sqlalchemy import Connection, Table, bindparam, delete, insert, select, update

from arcfleet_controller.scheduler.core import fairness
from arcfleet_controller.scheduler.core.state import KnownRig, OpenRound, ScheduledJob, Seat
from arcfleet_controller.store import job_queries
from arcfleet_controller.store.briefs import brief_of
from arcfleet_controller.store.database import Database
from arcfleet_controller.store.tables import (
    jobs,
    late_results,
    results,
    rigs,
    seats,
    trial_briefs,
    trials,
)
from arcfleet_controller.view import ResultRow
from arcfleet_proto.text import NAME, one_line, printable
from arcfleet_proto.v1.trial_pb2 import TrialResult

# PostgreSQL refuses to index over 2,700 bytes, and a character may take four.
_LONGEST_INDEXED = 600
_SAVE_RESULT = update(trials).where(trials.c.id == bindparam("trial_id"))
_OUTCOMES = select(trials.c.id, trials.c.outcome).where(trials.c.job_id == bindparam("job"))
_OUTCOMES_OF_SEAT = _OUTCOMES.where(
    trials.c.rig == bindparam("rig"), trials.c.round > bindparam("round")
)
_SAVE_RIG = update(rigs).where(rigs.c.name == bindparam("rig"))
_ADD_TRIALS = insert(trials)
_ADD_BRIEF = insert(trial_briefs)
_DELETE_SEAT = delete(seats).filter_by(job_id=bindparam("job_id"), number=bindparam("number"))
_ADD_SEATS = insert(seats)


class SqlLedger:
    connection: Connection

    def __init__(self) -> None:
        self._changed_seats: dict[Seat, None] = {}

    @contextmanager
    def writing(self, database: Database) -> Iterator[None]:
        """Seats are written last and together, since one job may change thousands."""
        self._changed_seats = {}
        with database.writing() as self.connection:
            yield
            self._write_seats()

    def next_job_id(self) -> str:
        return str(job_queries.next_job_id(self.connection))

    def add_job(self, job: ScheduledJob, source: str, submission: str) -> None:
        row = {
            "id": int(job.id),
            "submission": submission,
            "name": printable(job.plan.name),
            "description": printable(job.plan.description),
            "state": job.state.value,
            "reason": "",
            "submitter": job.submitter,
            "submitted_at": time.time(),
            "summarised": False,
            "pruned": False,
            "source": source.encode(),
            "plan": job.plan.SerializeToString(),
        }
        self.connection.execute(insert(jobs), row)

    def save_job_state(self, job: ScheduledJob, reason: str) -> None:
        ended_at = None if job.open else time.time()
        self._update_job(job.id, state=job.state.value, reason=printable(reason), ended_at=ended_at)

    def save_spent(self, job: ScheduledJob) -> None:
        self._update_job(job.id, spent=sorted(job.spent))

    def save_rig(self, rig: KnownRig) -> None:
        values = {"info": rig.info.SerializeToString(), "last_seen": time.time()}
        self._put(rigs, {"name": rig.name}, values)

    def save_shares(self, rig: KnownRig) -> None:
        self.connection.execute(_SAVE_RIG, {"rig": rig.name, "shares": fairness.leads(rig)})

    def remove_rig(self, name: str) -> None:
        self.connection.execute(delete(rigs).where(rigs.c.name == name))

    def mark_seen(self, names: Iterable[str]) -> None:
        if rows := [{"rig": name, "last_seen": time.time()} for name in names]:
            self.connection.execute(_SAVE_RIG, rows)

    def save_seat(self, seat: Seat) -> None:
        self._changed_seats[seat] = None

    def open_round(self, round: OpenRound) -> None:
        shared = {"job_id": int(round.seat.job.id), "rig": round.rig, "round": round.number}
        shared |= {"selector": round.seat.selector, "awaited": True, "cause": ""}
        rows = [
            {**shared, "id": trial_id, "position": position, "variant": variant}
            for position, (trial_id, variant) in enumerate(round.pending.items())
        ]
        self.connection.execute(_ADD_TRIALS, rows)

    def save_result(self, result: TrialResult, presumed: bool) -> None:
        row = {
            "trial_id": result.trial_id,
            "awaited": presumed,
            "presumed": presumed,
            "outcome": result.outcome,
            "cause": one_line(result.cause),
            "ended_at": time.time(),
            "result": _without_log(result).SerializeToString(),
            "log": result.log.encode(),
        }
        self.connection.execute(_SAVE_RESULT, row)
        if brief := brief_of(result):
            self.connection.execute(_ADD_BRIEF, {"trial_id": result.trial_id, **brief._asdict()})

    def confirm_lost(self, trial_id: str) -> None:
        self.connection.execute(_SAVE_RESULT, {"trial_id": trial_id, "presumed": False})

    def withdraw_lost(self, trial_id: str) -> None:
        blank = dict.fromkeys(("presumed", "outcome", "ended_at", "result", "log"))
        self.connection.execute(_SAVE_RESULT, {"trial_id": trial_id, "cause": "", **blank})

    def outdate_summary(self, job_id: str) -> None:
        self._update_job(job_id, summarised=False)

    def unreported_trial(self, rig: str, trial_id: str) -> tuple[str, str] | None:
        """Returns the job and the variant of a trial that the rig has had and not reported."""
        unreported = trials.c.outcome.is_(None) | trials.c.presumed
        query = select(trials.c.job_id, trials.c.variant).where(
            trials.c.id == trial_id, trials.c.rig == rig, unreported
        )
        row = self.connection.execute(query).first() if NAME.fullmatch(trial_id) else None
        return (str(row.job_id), row.variant) if row else None

    def close_round(self, round: OpenRound) -> None:
        rows = [{"trial_id": trial_id, "awaited": False} for trial_id in round.pending]
        self.connection.execute(_SAVE_RESULT, rows)

    def keep_as_evidence(self, rig: str, result: TrialResult) -> str:
        """Keeps a result that is not awaited, or returns why it is refused."""
        own = (trials.c.id == result.trial_id) & (trials.c.rig == rig)
        query = select(trials.c.result).where(own)
        row = self.connection.execute(query).first() if NAME.fullmatch(result.trial_id) else None
        if row is None:
            return "this rig was given no such trial"
        if row.result is None or TrialResult.FromString(row.result) != _without_log(result):
            values = {"received_at": time.time(), "result": result.SerializeToString()}
            self._put(late_results, {"trial_id": result.trial_id}, values)
        return ""

    def save_outcomes(
        self, job_id: str, outcomes: Mapping[str, str], rig: str | None, after_round: int = 0
    ) -> None:
        """Stores the outcomes after the output check, which may change as the control runs."""
        query = _OUTCOMES if rig is None else _OUTCOMES_OF_SEAT
        stored = self.connection.execute(
            query, {"job": int(job_id), "rig": rig, "round": after_round}
        )
        changed = [
            {"trial_id": row.id, "outcome": outcomes[row.id]}
            for row in stored
            if outcomes.get(row.id, row.outcome) != row.outcome
        ]
        if changed:
            self.connection.execute(_SAVE_RESULT, changed)

    def save_summary(self, job_id: str, rows: Sequence[ResultRow]) -> None:
        number = int(job_id)
        self.connection.execute(delete(results).where(results.c.job_id == number))
        if rows:
            self.connection.execute(
                insert(results), [_storable(row) | {"job_id": number} for row in rows]
            )
        self._update_job(job_id, summarised=True)

    def _write_seats(self) -> None:
        rows = [
            {"job_id": int(seat.job.id), "number": seat.number, "selector": seat.selector}
            | {"kind": seat.kind, "rig": seat.rig, "open": seat.open, "cards": seat.cards}
            | {"reason": printable(seat.reason)}
            for seat in self._changed_seats
        ]
        if rows:
            self.connection.execute(_DELETE_SEAT, rows)
            self.connection.execute(_ADD_SEATS, rows)

    def _update_job(self, job_id: str, **values: object) -> None:
        self.connection.execute(update(jobs).where(jobs.c.id == int(job_id)), values)

    def _put(self, table: Table, key: Mapping[str, object], values: Mapping[str, object]) -> None:
        if not self.connection.execute(update(table).filter_by(**key), values).rowcount:
            self.connection.execute(insert(table), {**key, **values})


def _storable(row: ResultRow) -> dict[str, object]:
    values = {
        name: printable(it) if isinstance(it, str) else it for name, it in asdict(row).items()
    }
    indexed = {name: values[name][:_LONGEST_INDEXED] for name in ("model", "engine", "hardware")}
    return values | indexed


def _without_log(result: TrialResult) -> TrialResult:
    copy = TrialResult()
    copy.CopyFrom(result)
    copy.ClearField("log")
    return copy
