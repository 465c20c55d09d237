"""`arcfleet validate`: checks a job file, with no controller and no network."""

import shlex
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import islice, starmap
from pathlib import Path

import click

from arcfleet.job_files import read_job
from arcfleet.output import format_option, note, print_json, print_table, print_text
from arcfleet_controller.reports.conclusions import aim
from arcfleet_controller.reports.track_standing import track_schedule
from arcfleet_controller.spec.model import Job
from arcfleet_controller.spec.pitfalls import pitfalls
from arcfleet_controller.spec.plan import read_plan
from arcfleet_controller.spec.schema import job_schema
from arcfleet_controller.spec.tracks import follows
from arcfleet_controller.strategies import strategy_of
from arcfleet_proto import artifacts, flags
from arcfleet_proto.documents import load
from arcfleet_proto.flag_values import decoded
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.plan_pb2 import JobPlan, Variant
from arcfleet_proto.v1.tracks_pb2 import TrackStatus
from arcfleet_proto.v1.trial_pb2 import Config, Engine, Flag

_MOST_NOTES = 20


@click.command()
@click.argument("job", type=click.Path(path_type=Path), required=False)
@click.option("--schema", is_flag=True, help="Print the JSON Schema of job files, for editors.")
@format_option()
def validate(job: Path | None, schema: bool, format: str) -> None:
    """Check a job file and list its variants."""
    if schema:
        print_json(job_schema())
        return
    if job is None:
        raise click.UsageError("Missing argument 'JOB'.")
    text = read_job(job)
    plan, track = read_plan(text, str(job)), load(text, str(job), Job).track
    if format == "json":
        variants = [_variant(each) for each in plan.variants]
        schedule = {"track": track.model_dump()} if track else {}
        print_json({"name": plan.name, "variants": variants} | schedule)
    else:
        _print_plan(plan)
        if track:
            when = track_schedule(TrackStatus(every=track.every, at=track.at))
            source = follows(plan.variants[0].configs[0].engine)
            print_text(f"Tracks {source} {when}, once `arcfleet track add` has taken it.")
    for problem in islice(_refusals(plan), _MOST_NOTES):
        note(f"note: a rig with the default policy skips this: {one_line(problem, 400)}")
    for pitfall in pitfalls(plan)[:_MOST_NOTES]:
        note(f"note: {one_line(pitfall, 400)}")


def _refusals(plan: JobPlan) -> Iterator[str]:
    configs = [config for variant in plan.variants for config in variant.configs]
    args = {(f.SerializeToString(), c.engine.type): f for c in configs for f in c.args}
    for (_, engine_type), flag in args.items():
        if problem := flags.flag_problem(flag, engine_type):
            close = get_close_matches(flag.name, flags.spellings(engine_type), n=1, cutoff=0.8)
            misspelt = close and flags.canonical(close[0]) != flags.canonical(flag.name)
            yield f"{problem}; did you mean {close[0]!r}?" if misspelt else problem
    env = {pair for config in configs for pair in config.env.items()}
    cmake = {pair for config in configs for pair in config.engine.cmake.items()}
    yield from filter(None, starmap(flags.env_problem, sorted(env)))
    yield from filter(None, starmap(flags.cmake_problem, sorted(cmake)))


def _variant(variant: Variant) -> dict[str, object]:
    """Its settings are those for the first selector; `by_selector` has all where they differ."""
    configs = [_config(config) for config in variant.configs]
    return {
        "name": variant.name,
        **configs[0],
        "cell": dict(sorted(variant.cell.items())),
        "timed": variant.timed,
        "control": variant.control,
        "baselines": list(variant.baselines),
        **({"by_selector": configs} if any(each != configs[0] for each in configs) else {}),
    }


def _config(config: Config) -> dict[str, object]:
    return {
        "engine": _engine(config.engine),
        "model": config.model.written or None,
        "draft_model": config.draft_model.written or None,
        "args": {flag.name: _value(flag) for flag in config.args},
        "env": dict(sorted(config.env.items())),
    }


def _engine(engine: Engine) -> dict[str, object]:
    keys = ("type", "release", "git", "ref", "commit", "backend", "image", "image_digest", "local")
    shown = {key: getattr(engine, key) for key in keys}
    shown["pr"] = [pull.number for pull in engine.pull_requests]
    shown["cmake"] = dict(sorted(engine.cmake.items()))
    return {key: value for key, value in shown.items() if value}


def _value(flag: Flag) -> object:
    if not flag.HasField("value"):
        return True
    structure = decoded(flag.value)
    return structure if isinstance(structure, dict | list) else flag.value


def _print_plan(plan: JobPlan) -> None:
    count = len(plan.variants)
    print_text(f"{one_line(plan.name)} is valid: {count} variant{'s' * (count != 1)}")
    settings = [_settings(variant.configs[0]) for variant in plan.variants]
    shared = [each for each in settings[0] if all(each in others for others in settings)]
    if shared:
        print_text(f"Settings: {one_line('  '.join(shared), 2000)}")
    if any(config != v.configs[0] for v in plan.variants for config in v.configs):
        print_text("Shown for the first selector under `rigs`; --format json has the others.")
    strategy = strategy_of(plan)
    print_text(aim(strategy))
    if not strategy.runs_every_variant:
        return
    rows = [
        (
            variant.name,
            ", ".join(variant.baselines) or ("-" if variant.timed else "(untimed)"),
            "  ".join(each for each in own if each not in shared),
        )
        for variant, own in zip(plan.variants, settings, strict=True)
    ]
    print_table(("variant", "compared with", "own settings"), rows)


def _settings(config: Config) -> dict[str, None]:
    words = [artifacts.label(config.engine), config.model.written]
    words += [f"-D{name}={value}" for name, value in sorted(config.engine.cmake.items())]
    words += [f"draft {config.draft_model.written}"] * config.HasField("draft_model")
    words += [f"{name}={value}" for name, value in sorted(config.env.items())]
    words += [shlex.join(flags.argv(Config(args=[f]), config.engine.type)) for f in config.args]
    return dict.fromkeys(filter(None, words))
