"""`arcfleet compare` and `arcfleet tune`, which start from the launch lines that a user has."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import click
import yaml

from arcfleet.following import exit_for
from arcfleet.lines.job import Candidate, LocalSetup, as_measured, program_of, variant_names
from arcfleet.lines.parsing import LaunchLine
from arcfleet.one_machine import (
    KeptJob,
    check_destinations,
    require_controller,
    rig_name,
    run_job,
    show_report,
    temporary_fleet,
)
from arcfleet.options import REPORT_FORMATS, Duration, fail_on_option, save_option
from arcfleet.output import format_option, note, print_text
from arcfleet_agent.policy.rules import Policy
from arcfleet_agent.survey.inventory import inventory
from arcfleet_controller.spec.pitfalls import pitfalls
from arcfleet_controller.spec.plan import read_plan
from arcfleet_proto import engines, flags
from arcfleet_proto.bounds import MAX_CARDS, MAX_STREAMS, MAX_TOKENS
from arcfleet_proto.errors import BadInput
from arcfleet_proto.home import cache_dir
from arcfleet_proto.states import Backend
from arcfleet_proto.v1.trial_pb2 import Engine

_Command = TypeVar("_Command", bound=Callable[..., Any])
_PROMPT_TOKENS = 512
_REPLY_TOKENS = 128
_JOB_FILE, _POLICY_FILE, _SCRIPT_FILE = "job.yaml", "policy.yaml", "environment.sh"


@dataclass(frozen=True)
class _Delivery:
    """The options that say what to do with the job and its report."""

    print_job: Path | None
    save: tuple[Path, ...]
    fail_on: set[str]
    format: str


class _TakesLines(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        programs = {engine.programs[0] for engine in engines.descriptions()}
        bare = [word for word in args if Path(word).name in programs and " " not in word]
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption:
            if not bare:
                raise
        example = f'arcfleet {self.name} "{bare[0]} ..."'
        raise BadInput(f"put each whole line in quotes, as in: {example}")


def _budget(ctx: click.Context, param: click.Parameter, text: str) -> float:
    """A bare number would be seconds, which nobody means."""
    if text.strip()[-1:].isdigit():
        raise click.BadParameter(f"{text!r} needs a unit, as in 30min or 2h")
    return Duration().convert(text, param, ctx)


def _varied(_ctx: click.Context, _param: click.Parameter, texts: Sequence[str]) -> dict[str, Any]:
    varied = {}
    for text in texts:
        name, _, values = text.lstrip("-").partition("=")
        if not flags.FLAG_NAME.fullmatch(name) or "" in values.split(","):
            raise click.BadParameter(f"{text!r} is not NAME=VALUE,VALUE, as in ub=512,2048")
        varied[name] = list(dict.fromkeys(values.split(",")))
    return varied


def _shared_options(command: _Command) -> _Command:
    options = (
        click.option(
            "--vary",
            multiple=True,
            callback=_varied,
            metavar="NAME=A,B",
            help="Try these values of a flag. true is a bare flag, and false leaves it out.",
        ),
        click.option(
            "--gpus",
            type=click.IntRange(0, MAX_CARDS),
            help="Cards to use. By default, the largest card and all that are like it.",
        ),
        click.option(
            "--print-job",
            type=click.Path(file_okay=False, path_type=Path),
            is_flag=False,
            flag_value=".",
            metavar="[FOLDER]",
            help="Run nothing: write the job and its policy here, and print the job.",
        ),
        save_option,
        fail_on_option("wrong_output"),
        format_option(*REPORT_FORMATS),
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command(cls=_TakesLines)
@click.argument("lines", nargs=-1, required=True, metavar="LINE...")
@click.option("--quality", is_flag=True, help="Also measure how far each strays from the first.")
@click.option("--rounds", type=click.IntRange(1, 10_000), help="By default, until it is settled.")
@click.option("--streams", default="1", show_default=True, help="Requests at once, as in 1,4.")
@click.option("--prompt-tokens", type=click.IntRange(0, MAX_TOKENS), help="By default, 512.")
@_shared_options
def compare(
    lines: tuple[str, ...],
    quality: bool,
    rounds: int | None,
    streams: str,
    prompt_tokens: int | None,
    vary: dict[str, list[str]],
    gpus: int | None,
    **delivery: Any,
) -> None:
    """Find the fastest of some launch lines or running servers, and check its output.

    Each LINE is a server's whole command in quotes, or the address of one that is running.
    The first is the baseline.
    """
    counts = _stream_counts(streams)
    selector, setup = _this_machine(gpus)
    found = setup.candidates(lines, vary)
    candidates = dict(zip(variant_names(found), found, strict=True))
    if prompt_tokens is None:
        prompt_tokens = min(_prompt_that_fits(each, counts[-1]) for each in found)
    serve = {"streams": counts, "prompt_tokens": prompt_tokens, "max_tokens": _REPLY_TOKENS}
    job = {
        "name": "compare",
        "rigs": [selector],
        "variants": {name: _without_blanks(each.settings) for name, each in candidates.items()},
        "measure": [{"serve": serve}, *(["quality"] if quality else [])],
        "compare": {"metric": [f"{m}@{n}" for m in ("decode_tps", "prefill_tps") for n in counts]},
        "rounds": rounds or "auto",
    }
    _deliver(job, setup, _Delivery(**delivery), lambda variant: candidates[variant].line)


@click.command(cls=_TakesLines)
@click.argument("line")
@click.option(
    "--budget",
    callback=_budget,
    default="30 min",
    show_default=True,
    metavar="TIME",
    help="The time for all trials.",
)
@click.option(
    "--goal",
    type=click.Choice(["generation", "prompt", "chat"], case_sensitive=False),
    default="generation",
    show_default=True,
    help="What to make fast. A chat is a long prompt and its reply together.",
)
@click.option("--keep", multiple=True, metavar="FLAG", help="Leave this flag as the line has it.")
@_shared_options
def tune(
    line: str,
    budget: float,
    goal: str,
    keep: tuple[str, ...],
    vary: dict[str, list[str]],
    gpus: int | None,
    **delivery: Any,
) -> None:
    """Find the best settings for the model of a launch line, on this machine."""
    selector, setup = _this_machine(gpus)
    (own,) = setup.candidates([line], {})
    if isinstance(own.line, str):
        raise BadInput("a running server cannot be tuned: give the line that starts it")
    kept = [name.lstrip("-") for names in keep for name in names.split(",")]
    setup.admit_flags(own.line, vary, kept)
    search = {
        "budget": f"{budget:g} s",
        "goal": goal,
        "vary": {name: [_as_yaml(each) for each in values] for name, values in vary.items()},
        "keep": kept,
    }
    job = {"name": "tune", "rigs": [selector], **own.settings, "tune": _without_blanks(search)}
    _deliver(_without_blanks(job), setup, _Delivery(**delivery), lambda _: own.line)


def _this_machine(gpus: int | None) -> tuple[dict[str, Any], LocalSetup]:
    """Returns the selector for the cards to use, since a server takes all that it finds."""
    cards = [card for card in inventory(Policy(), own_use=True).gpus if not card.problem]
    largest = max(cards, key=lambda card: card.vram, default=None)
    alike = [card for card in cards if largest and card.name == largest.name]
    if gpus is not None and gpus > len(cards):
        raise BadInput(f"--gpus {gpus}: this machine has {len(cards)} that can be used")
    count = len(alike) if gpus is None else gpus
    setup = LocalSetup(Backend.VULKAN if count else Backend.CPU)
    if not cards:
        setup.notes.append("No usable card was found (see `arcfleet agent doctor`): using the CPU.")
    return {"gpus": count}, setup


def _deliver(
    job: dict[str, Any],
    setup: LocalSetup,
    delivery: _Delivery,
    line_of: Callable[[str], LaunchLine | str],
) -> None:
    text = yaml.safe_dump(job, sort_keys=False, allow_unicode=True, width=1 << 20)
    plan = read_plan(text, "the job that --print-job writes")
    check_destinations(delivery.save)
    for remark in [*setup.notes, *(f"note: {each}" for each in pitfalls(plan))]:
        note(remark)
    if delivery.print_job:
        _write_job(text, setup, delivery.print_job)
        return
    require_controller()
    with temporary_fleet() as fleet:
        fleet.add_rig(rig_name(), _write_policy(setup, fleet.home))
        kept = run_job(fleet, text, _JOB_FILE)
    document = show_report(kept, delivery.format, delivery.save)
    try:
        exit_for(document, delivery.fail_on)
    finally:
        if winner := _winner(kept, line_of):
            (print_text if delivery.format == "text" else note)(f"\n{winner}")


def _write_job(text: str, setup: LocalSetup, folder: Path) -> None:
    for name in (_JOB_FILE, _POLICY_FILE, _SCRIPT_FILE):
        if (folder / name).exists():
            raise BadInput(f"--print-job: {folder / name} exists; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _JOB_FILE).write_text(text, encoding="utf-8")
    policy = _write_policy(setup, folder)
    print_text(text.rstrip("\n"))
    note(f"Carry on with: arcfleet run {folder / _JOB_FILE} --policy {policy}")


def _write_policy(setup: LocalSetup, folder: Path) -> Path:
    policy = setup.policy(Path(_SCRIPT_FILE))
    if "toolchains" in policy:
        (folder / _SCRIPT_FILE).write_text(setup.toolchain_script(), encoding="utf-8")
    text = yaml.safe_dump(policy, sort_keys=False, allow_unicode=True)
    (folder / _POLICY_FILE).write_text(text, encoding="utf-8")
    return folder / _POLICY_FILE


def _winner(job: KeptJob, line_of: Callable[[str], LaunchLine | str]) -> str:
    """Returns the recommended variant as the user would type it, or "" if there is none."""
    from arcfleet_controller.strategies import strategy_of

    if not job.report.recommendations:
        return ""
    name = job.report.recommendations[0].variant
    if isinstance(line := line_of(name), str):
        return line
    config = strategy_of(job.plan).variant(name).configs[0]
    if not program_of(line):
        line = replace(line, program=str(_fetched(config.engine) / line.program))
    return str(as_measured(line, config))


def _fetched(engine: Engine) -> Path:
    from arcfleet_agent.engines.base import StartedEngine
    from arcfleet_agent.engines.choose import runner
    from arcfleet_agent.fetch.fetcher import Fetcher

    started = runner(engine.type)
    assert issubclass(started, StartedEngine)
    with Fetcher(Policy(), cache_dir(), lambda *_: None, lambda _: None) as fetcher:
        return fetcher.engine(engine, started.installer).bin


def _stream_counts(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(re.fullmatch("[1-9][0-9]{0,3}", w) for w in words):
        raise BadInput(f"--streams {text}: write numbers from 1 to {MAX_STREAMS}, as in 1,4")
    return sorted(set(map(int, words)))


def _prompt_that_fits(candidate: Candidate, streams: int) -> int:
    line = candidate.line
    context = "" if isinstance(line, str) else line.value(line.engine.context_flag)
    if not re.fullmatch("[1-9][0-9]{0,9}", context):
        return _PROMPT_TOKENS
    return max(0, min(_PROMPT_TOKENS, (int(context) // streams - _REPLY_TOKENS) // 2))


def _as_yaml(value: str) -> str | bool:
    return {"true": True, "false": False}.get(value, value)


def _without_blanks(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value not in ({}, [])}
