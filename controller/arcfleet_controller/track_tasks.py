"""The analysis that a track's run has done apart from the two actors."""

from arcfleet_controller.reports.faults import cause_of
from arcfleet_controller.store.stored import StoredJob
from arcfleet_controller.tracking.readings import read_job
from arcfleet_controller.tracking.runs import JobOrder, Reading


def read_for_track(stored: StoredJob, order: JobOrder, suffixes: list[str]) -> Reading:
    return read_job(*stored.open(), order, suffixes, cause_of)
