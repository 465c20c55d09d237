"""The small vocabularies of the protocol. On the wire and in the store, each is its plain value."""

from enum import StrEnum


class Role(StrEnum):
    RIG = "rig"
    SUBMITTER = "submitter"
    ADMIN = "admin"


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    # No trial gave a measurement or a finding.
    FAILED = "failed"
    CANCELLED = "cancelled"
    # The answer to `submit --dry-run`. No such job is stored.
    DRY_RUN = "dry_run"


OPEN_STATES = (JobState.QUEUED, JobState.RUNNING)


class RigState(StrEnum):
    IDLE = "idle"
    BUSY = "busy"
    # Connected, but its owner wants no work done now.
    UNAVAILABLE = "unavailable"
    QUARANTINED = "quarantined"
    OFFLINE = "offline"


class Absence(StrEnum):
    """Why a rig is offline."""

    STOPPED = "stopped"
    SILENT = "silent"
    DISCONNECTED = "disconnected"
    # It has connected before, but not since the controller started.
    NOT_BACK = "not_back"
    NEVER_CONNECTED = "never_connected"
    REVOKED = "revoked"


class PlacementState(StrEnum):
    CHOSEN = "chosen"
    RUNNING = "running"
    FINISHED = "finished"
    # It fits, but the job has rigs enough.
    SPARE = "spare"
    UNFIT = "unfit"
    # No rig fits the selector.
    ABSENT = "absent"


# A rig in one of these states has no part in the job.
BYSTANDING = (PlacementState.SPARE, PlacementState.UNFIT)


class Verdict(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    EQUIVALENT = "equivalent"
    INCONCLUSIVE = "inconclusive"
    # The two cannot be compared, as when one gave wrong output.
    INVALID = "invalid"


class Backend(StrEnum):
    CPU = "cpu"
    VULKAN = "vulkan"
    SYCL = "sycl"
    CUDA = "cuda"


# Hashing a file that is already on the rig counts as a download, whose detail then begins so.
HASHING = "checking "


class Stage(StrEnum):
    """The phases that any trial has. Each probe adds its own, such as `serve@4`."""

    WAIT = "wait"
    PREPARE = "prepare"
    DOWNLOAD = "download"
    BUILD = "build"
    START = "start"
    LOAD = "load"
    CHECK = "check"
    WARM_UP = "warm-up"
