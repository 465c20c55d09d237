"""`arcfleet agent doctor` and `arcfleet agent selftest`."""

import json
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path

import click

from arcfleet.options import policy_option
from arcfleet.output import format_option, note, print_json, print_text
from arcfleet_agent import files
from arcfleet_proto.errors import BadInput
from arcfleet_proto.home import cache_dir
from arcfleet_proto.states import Backend
from arcfleet_proto.text import one_line

_BACKENDS = (Backend.VULKAN.value, Backend.SYCL.value, Backend.CUDA.value)


@click.command()
@policy_option()
@click.option(
    "--capture",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also save the scrubbed raw readings here.",
)
@format_option()
def doctor(policy: Path | None, capture: Path | None, format: str) -> None:
    """Check this machine, and say how to mend it."""
    # The other commands of `arcfleet agent` should not wait for these imports.
    from arcfleet_agent.setup.doctor import capture_json, diagnose

    policy = policy or files.path(files.POLICY)
    if capture:
        readings = capture_json(policy)
        try:
            capture.write_text(readings + "\n")
        except OSError as error:
            raise BadInput(f"cannot write {capture}: {error.strerror}") from error
        note(f"Saved the readings to {capture}. Nothing was sent.")
    findings = diagnose(policy)
    if format == "json":
        print_json([finding._asdict() for finding in findings])
        return
    width = max(len(finding.subject) for finding in findings)
    for finding in findings:
        lines = [*finding.found.splitlines(), *([f"$ {finding.mend}"] if finding.mend else [])]
        label = f"{finding.status:7}  {finding.subject:{width}}  "
        print_text(label + f"\n{' ' * len(label)}".join(lines))


@click.command()
@policy_option()
@click.option(
    "--backend",
    "backends",
    multiple=True,
    type=click.Choice(_BACKENDS, case_sensitive=False),
    help="Only this one. By default, each that is ready.",
)
@click.option("--model", help="Another model than the demo's, as a job file would name it.")
@click.option(
    "--save",
    default="arcfleet-selftest.json",
    show_default=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where the scrubbed record goes.",
)
@format_option()
def selftest(
    policy: Path | None, backends: tuple[str, ...], model: str | None, save: Path, format: str
) -> None:
    """Prove this machine's cards with a small model. It needs no fleet.

    It exits with status 1 if a step fails.
    """
    # The other commands of `arcfleet agent` should not wait for these imports.
    from arcfleet.demo_model import demo_model
    from arcfleet.following import Bars
    from arcfleet.selftest.steps import Grade, steps
    from arcfleet.selftest.trials import Selftest
    from arcfleet_agent.policy.file import read_policy
    from arcfleet_agent.setup.doctor import capture_json

    if policy and not policy.exists():
        raise BadInput(f"--policy {policy}: there is no such file")
    if not save.parent.is_dir():
        raise BadInput(f"--save {save}: there is no folder {save.parent}")
    policy = policy or files.path(files.POLICY)
    rules = read_policy(policy)
    record = json.loads(capture_json(policy))
    with Bars() as bars:
        if not model:
            path = demo_model(cache_dir(), lambda *step: bars.show_step("SmolLM2-135M", *step))
            model, rules = f"local:{path.name}", replace(rules, model_dirs=(path.parent,))
        record |= Selftest(rules, model, backends or _BACKENDS).run(
            lambda target, step: bars.show_step(
                f"{target.backend} {target.address}", step.phase, step.detail, step.done, step.total
            )
        )
    found = steps(record)
    record["steps"] = [asdict(step) for step in found]
    if format == "json":
        print_json(record["steps"])
    else:
        for subject, group in groupby(found, key=lambda step: step.subject):
            rows = (f"  {step.status:7} {step.name:12} {one_line(step.detail)}" for step in group)
            print_text("\n".join([subject, *rows]))
    try:
        save.write_text(json.dumps(record, indent=1) + "\n")
    except OSError as error:
        raise BadInput(f"--save {save}: {error.strerror}") from error
    note(f"\nSaved {save}, scrubbed and fit to attach to a bug report. Nothing was sent.")
    if any(step.status == Grade.FAILED for step in found):
        raise click.exceptions.Exit(1)
