"""What ran, on what and how, so that a report stands alone."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

from arcfleet_controller.analysis.facts import BUFFERS, short_hash
from arcfleet_controller.reports.blocks import Section, Table, bullets, plain_table, some
from arcfleet_controller.reports.report import Report, VariantResult
from arcfleet_controller.reports.results import flags_of
from arcfleet_controller.reports.wording import counted, spoken
from arcfleet_proto.plain import plain
from arcfleet_proto.probes import kind_name, kind_of
from arcfleet_proto.v1.plan_pb2 import JobPlan

_ENGINE_FACTS = ("commit", "version", "served_model", "compiler", "level_zero", "level_zero_memory")


def probe_settings(plan: JobPlan) -> dict[str, str]:
    settings = {}
    for probe in plan.probes:
        kind = kind_name(probe)
        generic = probe.HasField("generic")
        values = kind_of(probe).values(probe) if generic else plain(getattr(probe, kind))
        words = (_setting(name, value) for name, value in values.items() if value)
        settings[f"{probe.name} ({kind})" if probe.name else kind] = "; ".join(words)
    return settings


def _setting(name: str, value: object) -> str:
    if isinstance(value, list):
        if name == "prompts":
            return counted(len(value), "prompt")
        value = ", ".join(map(str, value))
    return f"{name.removesuffix('_json')} {value if isinstance(value, str) else json.dumps(value)}"


def setup(report: Report) -> Section:
    """What all have in common is said once; tables hold only what differs."""
    results = (each for result in report.results for each in result.of_each_rig)
    ran = [result for result in results if result.engine or result.model or result.args]
    cards: dict[str, set[str]] = defaultdict(set)
    for result in report.results:
        cards[result.rig].update(result.cards)
    rigs = {
        rig.name: {"ran on": _ran_on(rig.hardware, cards[rig.name]), **rig.facts}
        for rig in report.rigs
    }
    shared, variants = _factored("variant", _configurations(ran))
    everywhere, by_rig = _factored("rig", rigs)
    lines = [f"{name[0].upper()}{name[1:]}: {value}" for name, value in shared.items()]
    if flags := " ".join(_shared_flags(ran)):
        lines.append(f"Flags of every variant: {flags}")
    lines += [f"Probe {name}: {settings}" for name, settings in report.probes.items()]
    if everywhere:
        facts = "; ".join(f"{name} {value}" for name, value in everywhere.items())
        lines.append(f"{'Every rig' if len(rigs) > 1 else some(rigs)}: {facts}")
    if by_rig and len(rigs) < len(by_rig[0].header):
        by_rig = [by_rig[0].transposed("")]
    return Section("Setup", [*bullets(lines), *variants, *by_rig])


def _ran_on(hardware: str, cards: set[str]) -> str:
    return f"{hardware} at {some(sorted(cards), 8)}" if cards else hardware


def _shared_flags(results: Sequence[VariantResult]) -> list[str]:
    each = [flags_of(result) for result in results]
    return [flag for flag in each[0] if all(flag in flags for flags in each)] if each else []


def _configurations(results: Sequence[VariantResult]) -> dict[str, dict[str, str]]:
    """They go by variant, and by rig too where a variant is not the same everywhere."""
    shared = _shared_flags(results)
    rigs: dict[str, dict[tuple[str, str, str], list[VariantResult]]] = defaultdict(dict)
    for result in results:
        own = " ".join(flag for flag in flags_of(result) if flag not in shared)
        rigs[result.variant].setdefault((result.engine, result.model, own), []).append(result)
    found = {}
    for variant, groups in rigs.items():
        for (engine, model, own), group in groups.items():
            name = f"{variant} on {some(r.rig for r in group)}" if len(groups) > 1 else variant
            hashes = some(short_hash(r.hashes["model"]) for r in group if "model" in r.hashes)
            found[name] = {
                "engine": engine,
                "CMake options": some(" ".join(map("=".join, r.cmake.items())) for r in group),
                "model": model,
                "model hash": hashes,
                "draft model": some(r.draft_model for r in group),
                "flags": own,
            }
            buffers = sorted({fact for r in group for fact in r.facts if fact.startswith(BUFFERS)})
            for fact in (*_ENGINE_FACTS, *buffers):
                found[name][spoken(fact)] = some(r.facts[fact] for r in group if fact in r.facts)
            if found[name]["commit"][:9] in engine:
                found[name]["commit"] = ""
    return found


def _factored(
    corner: str, things: Mapping[str, Mapping[str, str]]
) -> tuple[dict[str, str], list[Table]]:
    """Gives the facts that all share, and a table of the rest if there are any."""
    names = dict.fromkeys(name for facts in things.values() for name in facts)
    values = {name: {facts.get(name, "") for facts in things.values()} for name in names}
    shared = {name: min(seen) for name, seen in values.items() if len(seen) == 1 and min(seen)}
    varied = [name for name, seen in values.items() if len(seen) > 1]
    rows = [
        [thing, *(facts.get(name) or "–" for name in varied)] for thing, facts in things.items()
    ]
    return shared, [plain_table([corner, *varied], rows)] if varied else []
