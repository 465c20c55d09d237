"""The analysis that runs apart from the two actors, perhaps on another machine."""

import gc
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from arcfleet_controller.analysis.kinds import KindKey
from arcfleet_controller.analysis.looks import Quota
from arcfleet_controller.reports.build import build_report
from arcfleet_controller.reports.diff import diff_jobs, diff_rigs
from arcfleet_controller.reports.faults import cause_of
from arcfleet_controller.reports.formats import render, render_difference
from arcfleet_controller.reports.imported import MARK, imported_results
from arcfleet_controller.reports.rows import result_rows
from arcfleet_controller.store.stored import StoredJob, StoredTrial
from arcfleet_controller.strategies.recap import NO_RECAP, Recap, RecapOutdated
from arcfleet_controller.strategies.rounds import Review, review
from arcfleet_controller.tracking.runs import JobOrder, Reading
from arcfleet_controller.view import ResultRow
from arcfleet_proto.errors import BadInput
from arcfleet_proto.hardware import with_paused_cards
from arcfleet_proto.v1.control_pb2 import Document, RigStatus
from arcfleet_proto.v1.plan_pb2 import JobPlan

_Answer = TypeVar("_Answer")


class Runner(Protocol):
    def __call__(self, task: Callable[..., _Answer], *args: Any) -> Awaitable[_Answer]: ...


def warm_up() -> None:
    """Starts a worker and makes it import this module before a round waits on it."""


def review_seat(
    stored: list[StoredTrial],
    plan: JobPlan,
    seed: str,
    rigs: int,
    suspended: frozenset[str],
    reference: str = "",
    quotas: Mapping[KindKey, Quota] | None = None,
    recap: Recap = NO_RECAP,
) -> Review | None:
    """`stored` holds the seat's trials, and those of the reference rig if one is named.

    There is no review if the recap no longer stands for the trials that it left out.
    """
    own = [trial.open() for trial in stored if trial.rig != reference]
    theirs = [trial.open() for trial in stored if trial.rig == reference]
    try:
        return review(
            plan,
            own,
            seed=seed,
            rigs=rigs,
            suspended=suspended,
            of_reference=theirs,
            quotas=quotas,
            recap=recap,
        )
    except RecapOutdated:
        return None


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A report keeps nearly all that it makes, so looking for garbage only costs time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_no_garbage_collection()
def summarise(stored: StoredJob) -> tuple[dict[str, str], list[ResultRow]]:
    """Gives each trial's final outcome, and the rows that outlive the job's trials."""
    job, plan, trials = stored.open()
    if plan.imported:
        return {}, imported_results(job, plan.imported)
    report = build_report(job, plan, trials)
    return {trial.id: trial.outcome for trial in report.trials}, result_rows(report, plan)


@_no_garbage_collection()
def read_for_track(stored: StoredJob, order: JobOrder, suffixes: list[str]) -> Reading:
    # Here, so that a worker starts without the job language.
    from arcfleet_controller.tracking.readings import read_job

    return read_job(*stored.open(), order, suffixes, cause_of)


@_no_garbage_collection()
def document(stored: StoredJob, format: str, trial_id: str) -> Document:
    return render(*stored.open(), format, trial_id)


def causes(stored: StoredJob) -> Document:
    """Gives each trial's cause as JSON. The store lacks those that the output check found."""
    trials = build_report(*stored.open()).trials
    return Document(text=json.dumps({trial.id: trial.cause for trial in trials if trial.cause}))


def jobs_apart(a: StoredJob, b: StoredJob, format: str) -> str:
    for stored in (a, b):
        if JobPlan.FromString(stored.plan).imported:
            raise BadInput(f"job {stored.job.id} is {MARK}, so nothing is compared with it")
    return render_difference(diff_jobs(build_report(*a.open()), build_report(*b.open())), format)


def rigs_apart(a: RigStatus, b: RigStatus, format: str) -> str:
    first, second = with_paused_cards(a.info), with_paused_cards(b.info)
    return render_difference(diff_rigs(a.name, first, b.name, second), format)
