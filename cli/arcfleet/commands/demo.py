"""`arcfleet demo`."""

import json
import os
import shlex
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import click

from arcfleet.demo_model import demo_model
from arcfleet.following import Bars, exit_for
from arcfleet.one_machine import require_controller, run_job, show_report, temporary_fleet
from arcfleet.options import REPORT_FORMATS
from arcfleet.output import format_option, note
from arcfleet_agent.hardware.gpus.registry import has_vulkan
from arcfleet_agent.policy.rules import Policy
from arcfleet_agent.survey.inventory import inventory
from arcfleet_proto.engines import DEFAULT_ENGINE
from arcfleet_proto.home import cache_dir, home
from arcfleet_proto.shipped import shipped

# Rig name -> (its policy, and what its selector adds).
_Rigs = dict[str, tuple[dict[str, object], dict[str, object]]]
_CPU_RIGS: _Rigs = {
    "one-core": ({"gpus": [], "cpus": 1}, {}),
    "all-cores": ({"gpus": []}, {}),
}
_GPU_RIGS: _Rigs = {
    "gpu": ({}, {"gpus": 1, "engine": {"backend": "vulkan"}, "args": {"ngl": 99}}),
    "cpu": ({"gpus": []}, {}),
}


@click.command(
    help=f"Run a real job on real {DEFAULT_ENGINE}, "
    "with this machine as two unlike rigs that take turns."
)
@click.option("--keep", is_flag=True, help="Go on serving the pages until Ctrl-C.")
@format_option(*REPORT_FORMATS)
def demo(keep: bool, format: str) -> None:
    require_controller()
    with Bars() as bars:
        model = demo_model(cache_dir(), lambda *step: bars.show_step("SmolLM2-135M", *step))
    folder = home() / "demo"
    folder.mkdir(parents=True, exist_ok=True)
    job = Path(shutil.copy(shipped("jobs") / "demo.yaml", folder))
    shared: dict[str, object] = {"model_dirs": [str(model.parent)], "keep_free_ram": "512 MiB"}
    _write_policy(folder / "policy.yaml", shared)
    rigs = _GPU_RIGS if _has_vulkan_card() else _CPU_RIGS
    with temporary_fleet() as fleet:
        for name, (policy, _) in rigs.items():
            fleet.add_rig(name, _write_policy(fleet.home / f"{name}.yaml", shared | policy))
        selectors = [{"name": name, **more} for name, (_, more) in rigs.items()]
        kept = run_job(fleet, f"{job.read_text()}\nrigs: {json.dumps(selectors)}\n", job.name)
        # Wrong output is what the demo is there to show.
        exit_for(show_report(kept, format, [folder / "report.html"]), fail_on=())
        note(_what_next(folder))
        if keep:
            note(f"\nStill serving {fleet.http} until Ctrl-C.")
            with suppress(KeyboardInterrupt):
                while True:
                    fleet.check_alive()
                    time.sleep(1)


def _has_vulkan_card() -> bool:
    rig = inventory(Policy(), own_use=True)
    return any(has_vulkan(card, rig) and not card.problem for card in rig.gpus)


def _write_policy(path: Path, policy: dict[str, object]) -> Path:
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in policy.items())
    path.write_text("".join(lines), encoding="utf-8")
    return path


def _what_next(folder: Path) -> str:
    # Under `make demo` the command is not on the PATH.
    command = "arcfleet" if shutil.which("arcfleet") else os.path.relpath(sys.argv[0])
    job, policy = (shlex.quote(str(folder / name)) for name in ("demo.yaml", "policy.yaml"))
    return (
        "\nThe variant bad-rope writes garbage on purpose, so that you see a speed being voided.\n"
        "Try next:\n"
        f"  open the report   {(folder / 'report.html').as_uri()}\n"
        f"  edit and run it   {command} run {job} --policy {policy}\n"
        f"  prove your cards  {command} agent selftest\n"
        f"  start a fleet     {command} serve"
    )
