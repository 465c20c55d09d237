"""A job as it leaves the store for an analysis task: still in bytes, which travel cheaply."""

from typing import NamedTuple

from arcfleet_controller.analysis.records import EndedTrial, JobRecord
from arcfleet_controller.store.briefs import WholeResult
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.trial_pb2 import TrialResult


class StoredTrial(NamedTuple):
    id: str
    rig: str
    selector: int
    variant: str
    round: int
    # A TrialResult. With `like`, it and `metrics` are only a brief, and that trial has the rest.
    result: bytes
    like: str = ""
    metrics: bytes = b""

    def open(self) -> EndedTrial:
        assert not self.like
        return EndedTrial(*self[:5], TrialResult.FromString(self.result))


class StoredJob(NamedTuple):
    job: JobRecord
    plan: bytes
    trials: list[StoredTrial]

    def open(self) -> tuple[JobRecord, JobPlan, list[EndedTrial]]:
        opened = {trial.id: trial.open() for trial in self.trials if not trial.like}
        liked = {id: WholeResult(opened[id].result) for id in {t.like for t in self.trials} if id}

        def completed(trial: StoredTrial) -> EndedTrial:
            result = liked[trial.like].completed(trial.id, trial.metrics, trial.result)
            return EndedTrial(*trial[:5], result, trial.like)

        trials = [completed(trial) if trial.like else opened[trial.id] for trial in self.trials]
        return self.job, JobPlan.FromString(self.plan), trials
