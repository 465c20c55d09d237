"""`arcfleet run`."""

from pathlib import Path

import click

from arcfleet import one_machine
from arcfleet.following import exit_for
from arcfleet.job_files import note_track, read_job
from arcfleet.options import REPORT_FORMATS, fail_on_option, policy_option, save_option
from arcfleet.output import format_option
from arcfleet_agent import files
from arcfleet_agent.policy.file import read_policy
from arcfleet_controller.spec.plan import read_plan


@click.command()
@click.argument("job", type=click.Path(path_type=Path))
@policy_option("Your own engines, model folders and limits; by default the agent's policy, if any.")
@save_option
@fail_on_option("wrong_output")
@format_option(*REPORT_FORMATS)
def run(
    job: Path, policy: Path | None, save: tuple[Path, ...], fail_on: set[str], format: str
) -> None:
    """Run one job on this machine alone, and print its report."""
    text = read_job(job)
    read_plan(text, str(job))
    note_track(text)
    if policy is None and files.path(files.POLICY).exists():
        policy = files.path(files.POLICY)
    if policy:
        read_policy(policy)
    one_machine.check_destinations(save, job, policy)
    one_machine.require_controller()
    with one_machine.temporary_fleet() as fleet:
        fleet.add_rig(one_machine.rig_name(), policy)
        kept = one_machine.run_job(fleet, text, str(job))
    exit_for(one_machine.show_report(kept, format, save), fail_on)
