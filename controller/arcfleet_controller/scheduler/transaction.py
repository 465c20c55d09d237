"""One change to the scheduler and the store. It is committed before any rig hears of it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from heapq import nsmallest

from arcfleet_controller.scheduler.core.messages import Delivery, RigGone, RigMessage
from arcfleet_controller.scheduler.core.refusers import record_refusers
from arcfleet_controller.scheduler.core.scheduler import Scheduler
from arcfleet_controller.scheduler.core.state import ScheduledJob
from arcfleet_controller.scheduler.ledger import SqlLedger
from arcfleet_controller.view import Health
from arcfleet_proto.metrics import EVERY_TRIAL, probe_metrics
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.v1.agent_pb2 import Receipt, ToAgent
from arcfleet_proto.v1.control_pb2 import SubmitRequest
from arcfleet_proto.v1.trial_pb2 import Probe, TrialResult

# A result may have so many metrics beside those of its job's probes, with names so long.
MAX_OTHER_METRICS = 256
MAX_METRIC_NAME = 100


@dataclass(frozen=True)
class Transaction:
    """`SchedulerService.transaction` begins and commits it."""

    scheduler: Scheduler
    ledger: SqlLedger
    health: Health
    # These trials are `ok` by their rig's word. The health counts them after the output check.
    unjudged: set[str]

    def add_job(self, job: ScheduledJob, request: SubmitRequest) -> None:
        job.id = self.ledger.next_job_id()
        record_refusers(job, self.scheduler.rigs.values())
        self.ledger.add_job(job, request.source, request.submission)
        self.scheduler.add_job(job, request.enrolled_only)

    def apply_event(self, event: RigMessage | RigGone) -> None:
        scheduler = self.scheduler
        if isinstance(event, RigGone):
            (scheduler.remove_rig if event.for_good else scheduler.disconnect_rig)(event.rig)
            self.ledger.mark_seen([event.rig])
        elif event.message.HasField("rig"):
            scheduler.receive_description(event.rig, event.message.rig)
        elif event.message.HasField("state"):
            scheduler.receive_state(event.rig, event.message.state)
        else:
            self._receive_result(event.rig, event.message.result)

    def save_outcomes(
        self, job_id: str, outcomes: Mapping[str, str], rig: str | None, after_round: int = 0
    ) -> None:
        self.ledger.save_outcomes(job_id, outcomes, rig, after_round)
        self.health.outcomes.update(outcomes[id] for id in outcomes if id in self.unjudged)
        self.unjudged.difference_update(outcomes)

    def _receive_result(self, rig: str, result: TrialResult) -> None:
        round = self.scheduler.rigs[rig].round
        _bound_metrics(result, round.seat.job.plan.probes if round else ())
        refusal, crashed = "", result.outcome == Outcome.HOST_DOWN
        if round and result.trial_id in round.pending:
            self.scheduler.accept_result(round, result)
            self._count_outcome(result)
        elif crashed and (trial := self.ledger.unreported_trial(rig, result.trial_id)):
            self.scheduler.accept_late_crash(rig, *trial, result)
            self._count_outcome(result)
        else:
            refusal = self.ledger.keep_as_evidence(rig, result)
            self.scheduler.note_late_result(rig, result.trial_id)
        receipt = Receipt(trial_id=result.trial_id, refusal=refusal)
        self.scheduler.outbox.append(Delivery(rig, ToAgent(receipt=receipt)))

    def _count_outcome(self, result: TrialResult) -> None:
        if result.outcome == Outcome.OK:
            self.unjudged.add(result.trial_id)
        else:
            self.health.outcomes[result.outcome] += 1


def _bound_metrics(result: TrialResult, probes: Iterable[Probe]) -> None:
    """Each name becomes rows and series, so a rig may add only so many to the job's own."""
    metrics = result.metrics
    if len(metrics) <= MAX_OTHER_METRICS and all(len(name) <= MAX_METRIC_NAME for name in metrics):
        return
    names = set(metrics)
    planned = names & {*EVERY_TRIAL, *(name for probe in probes for name in probe_metrics(probe))}
    others = (name for name in names - planned if len(name) <= MAX_METRIC_NAME)
    kept = {name: metrics[name] for name in (*planned, *nsmallest(MAX_OTHER_METRICS, others))}
    if len(kept) < len(names):
        metrics.clear()
        metrics.update(kept)
        result.facts["metrics_left_out"] = str(len(names) - len(kept))
