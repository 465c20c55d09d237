"""A job as it leaves the store for an analysis task: still in bytes, which travel cheaply."""

from typing import NamedTuple

from arcfleet_controller.analysis.records import Job, Trial
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.trial_pb2 import TrialResult


class StoredTrial(NamedTuple):
    id: str
    rig: str
    selector: int
    variant: str
    round: int
    result: bytes

    def open(self) -> Trial:
        return Trial(*self[:5], TrialResult.FromString(self.result))


class StoredJob(NamedTuple):
    job: Job
    plan: bytes
    trials: list[StoredTrial]

    def open(self) -> tuple[Job, JobPlan, list[Trial]]:
        return self.job, JobPlan.FromString(self.plan), [trial.open() for trial in self.trials]
