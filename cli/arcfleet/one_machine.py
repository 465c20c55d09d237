"""Runs a job on a fleet of this machine alone, keeps it, and prints its report."""

import importlib.util
import signal
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from arcfleet import kept_policies
from arcfleet.following import follow, print_document
from arcfleet.local import LocalFleet
from arcfleet.output import INTERRUPTED, note
from arcfleet_agent.survey.inventory import OWN_USE
from arcfleet_agent.upgrades import NEEDS_RESTART
from arcfleet_controller.reports.endings import KIND_OF_ENDING
from arcfleet_proto.errors import ArcfleetError, BadInput
from arcfleet_proto.home import ENGINE_HOMES, database_file, home
from arcfleet_proto.v1.control_pb2 import Document, JobStatus
from arcfleet_proto.v1.plan_pb2 import JobPlan

if TYPE_CHECKING:
    from arcfleet_controller.analysis.records import EndedTrial
    from arcfleet_controller.reports.report import Report

# A dropped ssh connection sends SIGHUP.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_RIG_NAME_FILE = "rig-name"


@dataclass(frozen=True)
class KeptJob:
    id: str
    plan: JobPlan
    trials: "Sequence[EndedTrial]"
    report: "Report"
    # What to raise after the report, if the job was cut short.
    stopped_by: Exception | None

    def document(self, format: str) -> Document:
        from arcfleet_controller.reports.formats import render_report

        return render_report(self.report, self.plan, self.trials, format)


def rig_name() -> str:
    """Returns the name under which this machine runs its own jobs."""
    path = home() / _RIG_NAME_FILE
    return path.read_text(encoding="utf-8").strip() if path.exists() else "local"


def set_rig_name(name: str) -> None:
    (home() / _RIG_NAME_FILE).write_text(f"{name}\n", encoding="utf-8")


def require_controller() -> None:
    """Fails here, before any download, as the controller's own process would later."""
    if importlib.util.find_spec("ray") is None:
        raise ModuleNotFoundError(name="ray")


def check_destinations(paths: Sequence[Path], *inputs: Path | None) -> None:
    """Call it before the job, so that hours of trials are not lost to a slip."""
    for path in paths:
        if path.suffix.lower() not in KIND_OF_ENDING:
            raise BadInput(f"--save {path}: the ending must be one of {', '.join(KIND_OF_ENDING)}")
        if not path.parent.is_dir():
            raise BadInput(f"--save {path}: there is no folder {path.parent}")
        if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
            raise BadInput(f"--save {path}: that would overwrite the job or the policy")


class _OwnFleet(LocalFleet):
    """Its rigs share the kernels that earlier commands compiled, and so start sooner."""

    def add_rig(self, name: str, *terms: Any, **options: Any) -> None:
        link, kept = self.rig_home(name) / "agent" / ENGINE_HOMES, home() / ENGINE_HOMES
        for folder in link.parent, kept:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        link.symlink_to(kept)
        super().add_rig(name, *terms, **options)


@contextmanager
def temporary_fleet() -> Iterator[LocalFleet]:
    """Only downloads, builds, compiled kernels and what `run_job` keeps outlive it."""
    for number in _STOP_SIGNALS[1:]:
        # Under nohup the job goes on without its terminal.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    note("Starting a controller on this machine's loopback.")
    with (
        tempfile.TemporaryDirectory(prefix="arcfleet-") as folder,
        # The operator's own database must not get this job.
        _OwnFleet(Path(folder), env={"ARCFLEET_DATABASE": "", OWN_USE: "1"}) as fleet,
    ):
        yield fleet


def run_job(fleet: LocalFleet, text: str, file_name: str) -> KeptJob:
    policies = {
        name: kept_policies.describe(policy, fleet.home) for name, policy in fleet.policies.items()
    }
    job_id = fleet.client.submit_text(text, file_name, enrolled_only=True, any_card=True).id
    return _follow_and_keep(fleet, job_id, policies)


def run_again(kept_id: str, added_rounds: int = 0) -> KeptJob:
    """Reruns a kept job as a new one, or with `added_rounds` extends it."""
    from arcfleet.kept_jobs import KeptJobs

    with KeptJobs() as kept, tempfile.TemporaryDirectory(prefix="arcfleet-") as folder:
        policies = kept.policies(kept_id)
        paths = {name: kept_policies.restore(each, Path(folder)) for name, each in policies.items()}
        with temporary_fleet() as fleet:
            for name, path in paths.items():
                fleet.add_rig(name, path)
            lent_id = kept.lend(database_file(fleet.home / "controller"), kept_id)
            if added_rounds:
                fleet.client.extend(lent_id, added_rounds)
                return _follow_and_keep(fleet, lent_id, policies, extends=kept_id)
            job_id = fleet.client.rerun(lent_id, enrolled_only=True).id
            return _follow_and_keep(fleet, job_id, policies)


def _follow_and_keep(
    fleet: LocalFleet, job_id: str, policies: Mapping[str, object], extends: str = ""
) -> KeptJob:
    """Follows the job to its end. What it has measured is kept however it ends."""

    def check(status: JobStatus) -> None:
        fleet.check_alive()
        # Nobody else can restart this agent, and the controller is of the old version too.
        if any(row.reason == NEEDS_RESTART for row in status.rigs):
            raise ArcfleetError("arcfleet was upgraded while the job ran: start the command again")

    stopped_by: Exception | None = None
    try:
        note(f"Watch it at {fleet.http}/jobs/{job_id}")
        follow(fleet.client, job_id, check)
    # An OSError is a terminal that has gone.
    except (KeyboardInterrupt, OSError):
        stopped_by = click.exceptions.Exit(INTERRUPTED)
    except ArcfleetError as error:
        stopped_by = error
    finally:
        kept_id = _keep(fleet, job_id, policies, extends)
    return _opened(kept_id, stopped_by)


def _opened(kept_id: str, stopped_by: Exception | None) -> KeptJob:
    from arcfleet.kept_jobs import KeptJobs
    from arcfleet_controller.reports.build import build_report

    with KeptJobs() as kept:
        job, plan, trials = kept.stored(kept_id).open()
    return KeptJob(kept_id, plan, trials, build_report(job, plan, trials), stopped_by)


def show_report(job: KeptJob, format: str, save: Sequence[Path]) -> Document:
    """Returns what it printed, or raises what cut the job short."""
    # Saving comes first, since there may be no terminal left to print on.
    for path in save:
        saved = job.document(KIND_OF_ENDING[path.suffix.lower()].format)
        path.write_text(saved.text, encoding="utf-8")
    document = job.document(format)
    with suppress(OSError):
        print_document(document)
        for path in save:
            note(f"Saved {path}")
        note(f"Kept as job {job.id}: `arcfleet report {job.id}` prints it again.")
    if job.stopped_by:
        raise job.stopped_by
    return document


def _keep(fleet: LocalFleet, job_id: str, policies: Mapping[str, object], extends: str) -> str:
    # A second Ctrl-C must not lose the job.
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in _STOP_SIGNALS}
    try:
        from arcfleet.kept_jobs import KeptJobs

        if fleet.controller and fleet.controller.poll() is None:
            with suppress(ArcfleetError):
                fleet.client.cancel(job_id)
        with KeptJobs() as kept:
            return kept.keep(database_file(fleet.home / "controller"), job_id, policies, extends)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
