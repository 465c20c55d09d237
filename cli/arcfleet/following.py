"""Follows a job to its end with progress bars, prints its report, and sets the exit status."""

import time
from collections.abc import Callable, Collection
from typing import Self

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn

from arcfleet.client import Client
from arcfleet.output import note
from arcfleet_proto import units
from arcfleet_proto.errors import ArcfleetError
from arcfleet_proto.states import BYSTANDING, HASHING, JobState, PlacementState, Stage
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.control_pb2 import Document, JobStatus, Placement

_MOST_RIGS = 12


class Bars:
    """Bars on a terminal. Elsewhere, a line whenever a row's milestone changes."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        self._plain = not console.is_terminal
        self._progress = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[text]}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=self._plain,
        )
        self._rows: dict[str, TaskID] = {}
        self._milestones: dict[str, str] = {}

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._plain:
            self._progress.stop()

    def show(self, row: str, text: str, done: float, total: float, milestone: str) -> None:
        row = one_line(row, 40)
        if row not in self._rows:
            self._rows[row] = self._progress.add_task(row, total=None, text="")
        self._progress.update(
            self._rows[row], completed=done, total=total or 1, text=one_line(text, 90)
        )
        if self._plain and milestone and self._milestones.get(row) != milestone:
            self._milestones[row] = milestone
            note(f"{row}: {one_line(milestone)}")

    def show_step(self, row: str, phase: str, detail: str, done: int, total: int) -> None:
        sizes = f" {units.show(done, 'B')} of {units.show(total, 'B')}"
        amount = sizes if phase == Stage.DOWNLOAD and total > 1 << 16 else ""
        step = detail if detail.startswith(HASHING) else f"{phase} {detail}"
        self.show(row, step + amount, done, total, step)


class _TimeLeft:
    """Goes by the pace since the first result, which leaves out queueing and downloads."""

    def __init__(self) -> None:
        self._first: tuple[float, int] | None = None
        self._done, self._seconds = 0, 0.0

    def update(self, status: JobStatus) -> float:
        if status.trials_done > self._done:
            now, self._done = time.monotonic(), status.trials_done
            then, done_then = self._first = self._first or (now, self._done)
            self._seconds = (now - then) / max(1, self._done - done_then)
        return self._seconds * status.trials_left


def follow(
    client: Client, job_id: str, each_time: Callable[[JobStatus], None] = lambda _: None
) -> JobStatus:
    estimate = _TimeLeft()
    with Bars() as bars:
        for status in client.watch(job_id):
            each_time(status)
            total = status.trials_done + status.trials_left
            count = f"{status.trials_done} of {total} trials"
            left = estimate.update(status)
            count += f", {units.show(round(left), 's')} or more to go" if left >= 1 else ""
            bars.show(status.name, count, status.trials_done, total, count)
            active = [row for row in status.rigs if row.state not in BYSTANDING]
            for placement in active[:_MOST_RIGS]:
                _show_rig(bars, placement)
    return status


def print_document(document: Document) -> None:
    click.echo(document.text, nl=not document.text.endswith("\n"))


def exit_for(document: Document, fail_on: Collection[str]) -> None:
    words = [*document.findings, *(["regression"] if document.regression else [])]
    if found := [word for word in words if word in fail_on]:
        note(f"arcfleet: found {', '.join(found)} (see --fail-on)")
        raise click.exceptions.Exit(1)
    if document.state in (JobState.FAILED, JobState.CANCELLED) and not document.ran:
        raise ArcfleetError(f"nothing could be measured: the job's state is {document.state}")


def _show_rig(bars: Bars, placement: Placement) -> None:
    row, step = f"  {placement.rig or 'waiting'}", placement.activity.progress
    if step.phase in (Stage.DOWNLOAD, Stage.BUILD):
        bars.show_step(row, step.phase, step.detail, step.done, step.total)
    elif step.phase == Stage.WAIT:
        bars.show(row, step.detail, 0, 0, step.detail)
    elif step.phase:
        bars.show(row, f"{placement.activity.variant}: {step.phase}", step.done, step.total, "")
    elif placement.state == PlacementState.FINISHED:
        bars.show(row, placement.reason or "finished", 1, 1, placement.reason)
    else:
        ahead = placement.jobs_ahead and f"behind {placement.jobs_ahead} in the queue"
        held_up = placement.reason if placement.held_up else ahead or ""
        running = placement.state == PlacementState.RUNNING
        waiting = "starting" if running else "waiting for its turn"
        bars.show(row, held_up or waiting, 0, 0, held_up)
