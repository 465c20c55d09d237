"""Finds the variants that are compared with themselves: the same build, model and settings."""

from collections.abc import Hashable, Mapping

from arcfleet_proto import artifacts, flags
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.trial_pb2 import Config


def identity(config: Config, hashes: Mapping[str, str] | None = None) -> Hashable:
    """Is equal for two configurations that surely run the same, whether pinned yet or not.

    A trial's `hashes` show where two `local:` names stand for the same files.
    """
    engine, parts = config.engine, list[Hashable]()
    for name in ("engine", "model", "draft_model"):
        part = getattr(config, name)
        parts.append((part.local and (hashes or {}).get(name)) or artifacts.key(part))
    unpinned = (
        "" if engine.commit else engine.ref,
        *(pull.number for pull in engine.pull_requests),
        *(m.written for m in (config.model, config.draft_model) if m.repo and not m.files),
    )
    args = {(flags.canonical(flag.name, engine.type), flag.value) for flag in config.args}
    return *parts, unpinned, frozenset(args), frozenset(config.env.items())


def twins(plan: JobPlan) -> list[tuple[str, str]]:
    """Gives each variant and baseline that are the same under some selector."""
    identities = {variant.name: list(map(identity, variant.configs)) for variant in plan.variants}
    return [
        (variant.name, baseline)
        for variant in plan.variants
        for baseline in variant.baselines
        if any(a == b for a, b in zip(identities[variant.name], identities[baseline], strict=True))
    ]


def twin_note(variant: str, baseline: str) -> str:
    return (
        f"{variant} and {baseline} are the same build with the same settings, so it is compared "
        "with itself and any difference is noise"
    )
