"""The work of the Scheduler actor: it takes events, keeps time, and has rounds judged.

A session is the Gateway's link to one rebuilt scheduler. When either is replaced the session ends,
the Gateway drops every stream, and the agents say again how they stand.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Collection, Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from arcfleet_controller import analysis_tasks
from arcfleet_controller.scheduler.core import explain
from arcfleet_controller.scheduler.core.messages import Delivery, HeldTrials, RigGone, RigMessage
from arcfleet_controller.scheduler.core.scheduler import Scheduler
from arcfleet_controller.scheduler.core.state import ScheduledJob, Seat
from arcfleet_controller.scheduler.ledger import SqlLedger
from arcfleet_controller.scheduler.recovery import recover, recover_reopened_job
from arcfleet_controller.scheduler.transaction import Transaction
from arcfleet_controller.settings import ControllerSettings
from arcfleet_controller.store import history, job_queries, result_queries, retention
from arcfleet_controller.store.database import Database, StoreFailed
from arcfleet_controller.store.trial_queries import trials_of_rigs
from arcfleet_controller.strategies import check_extension
from arcfleet_controller.strategies.recap import NO_RECAP, Recap
from arcfleet_controller.strategies.rounds import Review
from arcfleet_controller.view import Health
from arcfleet_proto.connection import LONGEST_REDIAL_PAUSE
from arcfleet_proto.errors import ArcfleetError, BadInput, NotFound, Refused, Unreachable
from arcfleet_proto.states import OPEN_STATES, Role
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.control_pb2 import JobStatus, Member, SubmitRequest
from arcfleet_proto.v1.plan_pb2 import JobPlan

_log = logging.getLogger(__name__)
_Answer = TypeVar("_Answer")
_TICK = 1.0
_HOUSEKEEPING = 300.0
_REVIEWS_AT_ONCE = 16
_ROWS_AT_ONCE = 100
# The seconds that each try of an analysis may take. They rise, in case the job is merely large.
ANALYSIS_DEADLINES = (60, 120, 240)


class SessionOver(Unreachable):
    def __init__(self, message: str = "the scheduler is restarting") -> None:
        super().__init__(message)


class SchedulerService:
    def __init__(
        self,
        settings: ControllerSettings,
        run: analysis_tasks.Runner,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings = settings
        self._run = run
        self._clock = clock
        self._database = Database(settings.database)
        self._ledger = SqlLedger()
        self._health = Health(scheduler_up=True, scheduler_started_at=time.time())
        self._unjudged: set[str] = set()
        self._session = ""
        self._scheduler: Scheduler | None = None
        self._work: set[asyncio.Task[None]] = set()
        self._news = asyncio.Event()
        self._reviews_out = 0
        self._summarising = False
        self._summaries = 0

    @property
    def scheduler(self) -> Scheduler:
        if self._scheduler is None:
            raise SessionOver
        return self._scheduler

    async def attach(self) -> str:
        """Rebuilds the scheduler from the store, with no rig connected, and begins a session."""
        self._end_session()
        scheduler = Scheduler(self._ledger, self._settings.lease)
        with self._ledger.writing(self._database):
            scheduler.now = self._clock()
            recover(self._ledger.connection, scheduler, scheduler.now + LONGEST_REDIAL_PAUSE)
        self._queue_missing_summaries(scheduler)
        self._scheduler, self._session = scheduler, secrets.token_hex(8)
        self._spawn(self._tick_forever())
        self._spawn(self._keep_house())
        self._start_analyses()
        return self._session

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Every change happens in here. One that fails ends the session, and its messages."""
        scheduler = self.scheduler
        try:
            with self._ledger.writing(self._database):
                scheduler.now = self._clock()
                yield Transaction(scheduler, self._ledger, self._health, self._unjudged)
                delays = scheduler.dispatch()
        except Exception as error:
            self._health.store_failures += 1
            expected = isinstance(error, StoreFailed)
            _log.error("starting again from the store: %s", error, exc_info=not expected)
            self._end_session()
            raise
        self._health.dispatches += len(delays)
        self._health.dispatch_seconds += sum(delays) + len(delays) * (self._clock() - scheduler.now)
        self._start_analyses()
        if scheduler.outbox:
            self._news.set()

    async def apply_events(self, session: str, events: list[RigMessage | RigGone]) -> None:
        self._require(session)
        with self.transaction() as transaction:
            for event in events:
                transaction.apply_event(event)

    async def take_outbox(self, session: str) -> tuple[list[Delivery | HeldTrials], Health, int]:
        """Returns what is for the rigs, the health, and a count that rises when results change."""
        self._require(session)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._news.wait(), _TICK)
        self._require(session)
        self._news.clear()
        outbox, self.scheduler.outbox = self.scheduler.outbox, []
        states = [job.state for job in self.scheduler.open_jobs.values()]
        jobs = {state.value: states.count(state) for state in OPEN_STATES}
        return outbox, replace(self._health, jobs=jobs), self._summaries

    async def submit(
        self, request: SubmitRequest, plan: JobPlan, submitter: str, enrolled: Collection[str]
    ) -> JobStatus:
        scheduler, session = self.scheduler, self._session
        job = ScheduledJob("", plan, submitter, scheduler.pools)
        undescribed = explain.undescribed_rigs(scheduler, enrolled)
        if undescribed and explain.refusal(scheduler, job, enrolled):
            # The description of a rig that has just connected may still be on its way.
            await asyncio.sleep(_TICK)
            self._require(session)
        with self._database.reading() as connection:
            earlier = job_queries.job_of_submission(connection, request.submission)
        if earlier:
            return await self.status(earlier)
        if refusal := explain.refusal(scheduler, job, enrolled):
            raise refusal
        if request.dry_run:
            scheduler.create_seats(job)
            return await self._with_placements(explain.dry_run_status(job), job)
        with self.transaction() as transaction:
            transaction.add_job(job, request)
        # Lets the first round leave before the status is worked out.
        await asyncio.sleep(0)
        return await self.status(job.id)

    async def cancel(self, job_id: str, member: Member) -> JobStatus:
        if job := self.scheduler.open_jobs.get(job_id):
            _require_owner(member, job_id, job.submitter, "cancel")
            with self.transaction():
                self.scheduler.cancel_job(job)
        return await self.status(job_id)

    async def extend(self, job_id: str, rounds: int, member: Member) -> JobStatus:
        scheduler = self.scheduler
        with self._database.reading() as connection:
            job = history.ended_job(connection, job_id)
            _require_owner(member, job_id, job.submitter, "extend")
            check_extension(job_queries.source_and_plan(connection, job_id)[1], rounds)
            rig_names = history.rigs_to_extend(connection, job_id)
        if not rig_names:
            raise BadInput(f"no enrolled rig has measured anything in job {job_id}: rerun it")
        if refusal := explain.too_many_open_jobs(scheduler, job.submitter):
            raise refusal
        with self.transaction():
            history.reopen_job(self._ledger.connection, job_id, rounds, rig_names)
            scheduler.to_summarise.pop(job_id, None)
            recover_reopened_job(self._ledger.connection, scheduler, job_id)
        return await self.status(job_id)

    async def delete(self, job_id: str, member: Member) -> JobStatus:
        """Returns the job's last status."""
        with self._database.reading() as connection:
            job = history.ended_job(connection, job_id)
        _require_owner(member, job_id, job.submitter, "delete")
        with self.transaction():
            history.delete_job(self._ledger.connection, job_id)
            self.scheduler.forget_job(job_id)
        return job

    async def rename_rig(self, old: str, new: str) -> None:
        """Ends the session, so that everything in memory is rebuilt with the new name."""
        with self._database.writing() as connection:
            history.check_renaming(connection, old, new)
            history.rename_rig(connection, old, new)
        self._end_session()

    async def status(self, job_id: str) -> JobStatus:
        scheduler = self.scheduler
        with self._database.reading() as connection:
            status = job_queries.job_status(connection, job_id)
            if not (job := scheduler.open_jobs.get(job_id)):
                status.rigs.extend(job_queries.past_placements(connection, job_id))
                return status
        status.MergeFrom(explain.standings(scheduler, [job])[job_id])
        return await self._with_placements(status, job)

    async def _with_placements(self, status: JobStatus, job: ScheduledJob) -> JobStatus:
        """The rigs' events come in between, so that a large job does not hold them up."""
        rows = explain.placements(self.scheduler, job)
        status.rigs.extend(islice(rows, _ROWS_AT_ONCE))
        while more := list(islice(rows, _ROWS_AT_ONCE)):
            status.rigs.extend(more)
            await asyncio.sleep(0)
        return status

    async def standings(self) -> dict[str, JobStatus]:
        return explain.standings(self.scheduler, self.scheduler.open_jobs.values())

    async def check_store(self) -> None:
        """Returns once this process has written to the store."""
        await self._database.check_writable()

    def _require(self, session: str) -> None:
        if self._scheduler is None or session != self._session:
            raise SessionOver

    def _end_session(self) -> None:
        self._scheduler, self._session, self._reviews_out = None, "", 0
        self._summarising = False
        self._unjudged.clear()
        self._news.set()
        for task in self._work:
            task.cancel()

    def _start_analyses(self) -> None:
        scheduler = self.scheduler
        while scheduler.to_review and self._reviews_out < _REVIEWS_AT_ONCE:
            seat = scheduler.take_seat_to_review()
            self._reviews_out += 1
            self._spawn(self._review(seat, seat.revision))
        # Rigs wait for reviews, so summaries never take more than one worker from them.
        if scheduler.to_summarise and not self._summarising:
            job_id = next(iter(scheduler.to_summarise))
            del scheduler.to_summarise[job_id]
            self._summarising = True
            self._spawn(self._summarise(job_id))

    def _queue_missing_summaries(self, scheduler: Scheduler) -> None:
        with self._database.reading() as connection:
            scheduler.to_summarise |= dict.fromkeys(result_queries.unsummarised(connection))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._work.add(task)
        task.add_done_callback(self._check_task)

    def _check_task(self, task: asyncio.Task[None]) -> None:
        self._work.discard(task)
        if not task.cancelled() and (error := task.exception()):
            _log.error("starting again from the store: %s", error)
            self._end_session()

    async def _tick_forever(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            with self.transaction():
                self._health.lease_losses += self.scheduler.tick()
            self._health.trials_waiting, self._health.longest_wait = explain.backlog(self.scheduler)

    async def _keep_house(self) -> None:
        while True:
            more = True
            while more:
                with self._database.writing() as connection:
                    more = retention.prune(connection, time.time() - self._settings.retention)
                await asyncio.sleep(0.1)
            await asyncio.sleep(_HOUSEKEEPING)
            with self.transaction() as transaction:
                rigs = self.scheduler.rigs.values()
                transaction.ledger.mark_seen(rig.name for rig in rigs if rig.connected)
            if not self._summarising:
                self._queue_missing_summaries(self.scheduler)

    async def _review(self, seat: Seat, revision: int) -> None:
        job, rig = seat.job, seat.rig
        reference = "" if seat.is_reference else job.reference_rig()
        quotas = dict(job.progress.quotas)
        terms = job.plan, job.seed(rig), job.rig_count, job.left_out(rig), reference, quotas
        known = rig, reference, job.late_crashes

        async def review_after(recap: Recap) -> Review | None:
            samples = {rig: recap.own} | ({reference: recap.of_reference} if reference else {})
            read = partial(trials_of_rigs, job_id=job.id, samples=samples)
            return await self._analyse(read, analysis_tasks.review_seat, *terms, recap)

        failure, review, recap = "", None, seat.recaps.get(known, NO_RECAP)
        try:
            if not (review := await review_after(recap)):
                review = await review_after(recap := NO_RECAP)
        except _AnalysisFailed as error:
            failure = f"the trials on {rig} could not be judged: {error}"
        self._reviews_out -= 1
        with self.transaction() as transaction:
            if seat.revision != revision:
                return
            if review is None:
                self.scheduler.fail_review(seat, failure)
            else:
                transaction.save_outcomes(job.id, review.outcomes, rig, recap.own.last_round)
                seat.recaps = {known: review.recap}
                self.scheduler.apply_review(seat, review)

    async def _summarise(self, job_id: str) -> None:
        summary = None
        # The job may be deleted at any moment.
        with suppress(_AnalysisFailed, NotFound):
            read = partial(job_queries.stored_job, job_id=job_id)
            summary = await self._analyse(read, analysis_tasks.summarise)
        self._summarising = False
        with self.transaction() as transaction:
            if not job_queries.has_ended(transaction.ledger.connection, job_id):
                return
            # A result that came meanwhile has queued the job again.
            if summary is None or job_id in self.scheduler.to_summarise:
                return
            outcomes, rows = summary
            transaction.save_outcomes(job_id, outcomes, None)
            transaction.ledger.save_summary(job_id, rows)
        self._summaries += 1
        self._news.set()

    async def _analyse(
        self, read: partial[Any], task: Callable[..., _Answer], *args: object
    ) -> _Answer:
        stored = await self._database.read(read)
        for attempt, deadline in enumerate(ANALYSIS_DEADLINES, start=1):
            started = time.monotonic()
            try:
                async with asyncio.timeout(deadline):
                    answer = await self._run(task, stored, *args)
            except TimeoutError:
                cause = f"the analysis gave no answer within {deadline} s"
                _log.error("job %s: %s", read.keywords["job_id"], cause)
            except Exception as error:
                cause = one_line(f"{type(error).__name__}: {error}")
                _log.exception("analysis of job %s failed", read.keywords["job_id"])
            else:
                self._health.analyses += 1
                self._health.analysis_seconds += time.monotonic() - started
                return answer
            self._health.analysis_failures += 1
            await asyncio.sleep(attempt)
        raise _AnalysisFailed(cause)


def _require_owner(member: Member, job_id: str, submitter: str, verb: str) -> None:
    if member.role != Role.ADMIN and member.name != submitter:
        raise Refused(f"job {job_id} is {submitter}'s: they or an admin can {verb} it")


class _AnalysisFailed(ArcfleetError):
    pass
