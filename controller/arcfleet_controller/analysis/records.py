"""What the analysis is given."""

from dataclasses import dataclass

from arcfleet_proto.v1.trial_pb2 import TrialResult


@dataclass(frozen=True)
class JobRecord:
    id: str
    name: str
    state: str
    reason: str = ""
    submitter: str = ""
    submitted_at: float = 0.0
    ended_at: float | None = None
    # As told to `review`: the risk of a false verdict is shared among them, also if one never ran.
    rigs: int = 0


@dataclass(frozen=True, slots=True)
class EndedTrial:
    """Its result is as the rig sent it, less the log, and has not been through the output check."""

    id: str
    rig: str
    selector: int
    variant: str
    # Rises on each rig within a job, perhaps with gaps.
    round: int
    result: TrialResult
    # The id of a later trial of the rig and variant that differs only in what it measured.
    like: str = ""
