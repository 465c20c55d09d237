"""What is recorded about where and what a trial ran, as names and values that can be compared."""

from collections.abc import Collection, Iterable, Mapping

from arcfleet_controller.analysis.output_check.output import Series
from arcfleet_proto import artifacts, flags
from arcfleet_proto.hardware import kind
from arcfleet_proto.metrics import probe_metrics
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.probes import kind_name, kind_of
from arcfleet_proto.probes.quality import METHOD
from arcfleet_proto.text import one_line
from arcfleet_proto.units import show
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.rig_pb2 import Card, RigInfo
from arcfleet_proto.v1.trial_pb2 import Config, TrialResult

NOT_RECORDED, NOT_SET = "not recorded", "not set"
_NO_CIRCUMSTANCE = ("start", "placement", "replies_left_out", "kv_cache_tokens", "package")
# Each of these is followed by the name of a device or of a probe.
BUFFERS, UNFINISHED = "buffers ", "unfinished "
UNREAD, UNUSED = "unread_variables", "unused_cmake_options"
_OPTIONAL = ("flag ", "env ", "cmake ", "pull requests", "draft model")


def rig_facts(rig: RigInfo) -> dict[str, str]:
    return _machine_facts(rig, rig.gpus)


def trial_facts(config: Config, result: TrialResult) -> dict[str, str]:
    """Each thing comes once: a commit stands for the hash of what was built from it."""
    given = [card for card in result.rig.gpus if card.address in result.gpus]
    facts = _machine_facts(result.rig, given) if result.HasField("rig") else {}
    facts |= {name: value for name, value in sorted(result.facts.items()) if is_circumstance(name)}
    if given:
        facts.pop("device", None)  # the card, as the engine names it
    facts |= config_facts(config)
    for part in ("model", "draft model", *(["engine"] if config.engine.local else [])):
        if digest := result.hashes.get(part.replace(" ", "_")):
            facts.pop(part, None)
            facts[f"{part} hash"] = short_hash(digest)
    return facts


def config_facts(config: Config) -> dict[str, str]:
    engine = config.engine
    commit = engine.commit[:9]
    if not commit or commit.startswith(engine.ref):
        commit = engine.ref or commit
    elif not engine.commit.startswith(engine.ref):
        commit = f"{engine.ref} ({commit})"
    facts = {
        "engine": f"local:{engine.local}" if engine.local else engine.type,
        "repository": engine.git,
        "commit": commit,
        "release": engine.release,
        "pull requests": ", ".join(f"#{pull.number}" for pull in engine.pull_requests),
        "image": engine.image,
        "backend": engine.backend,
        "model": artifacts.label(config.model),
        "draft model": artifacts.label(config.draft_model),
    }
    facts = {name: value for name, value in facts.items() if value}
    facts |= {f"cmake {name}": value for name, value in sorted(engine.cmake.items())}
    facts |= {f"flag {flags.canonical(f.name, engine.type)}": f.value or "set" for f in config.args}
    return facts | {f"env {name}": value for name, value in sorted(config.env.items())}


def is_circumstance(fact: str) -> bool:
    """Of what a trial records, some is a result, and some repeats its configuration."""
    return fact not in _NO_CIRCUMSTANCE and not fact.startswith(
        (METHOD, "pr ", BUFFERS, UNFINISHED)
    )


def with_prefix(facts: Mapping[str, str], prefix: str) -> dict[str, str]:
    named = sorted(name for name in facts if name.startswith(prefix))
    return {name.removeprefix(prefix): facts[name] for name in named}


def facts_measured_once(plan: JobPlan, series: Series) -> dict[str, str]:
    """Gives what the probes that run once recorded, which the latest trial does not hold."""
    results = [judged.trial.result for judged in series.distinct]
    names = [METHOD]
    for probe in plan.probes:
        measured = any(name in r.metrics for r in results for name in probe_metrics(probe))
        if kind_of(probe).once and not measured:
            names.append(UNFINISHED + (probe.name or kind_name(probe)))
    return {name: r.facts[name] for r in results for name in names if name in r.facts}


def absent(fact: str) -> str:
    """Says what it means that a fact has no value."""
    return NOT_SET if fact.startswith(_OPTIONAL) else NOT_RECORDED


def short_hash(digest: str) -> str:
    return digest.rpartition(":")[2][:12]


def _machine_facts(rig: RigInfo, cards: Collection[Card]) -> dict[str, str]:
    bars = {True: "on", False: "off"}
    facts = {
        "card": _distinct(map(_card, cards)) or "none",
        "number of cards": str(len(cards)),
        "driver": _distinct(card.driver for card in cards),
        "link": _distinct(card.link for card in cards),
        "resizable BAR": _distinct(
            bars[c.resizable_bar] for c in cards if c.HasField("resizable_bar")
        ),
        "cpu": rig.cpu,
        "cores": str(rig.cpus or ""),
        # Machines of one size differ by what their firmware keeps.
        "ram": f"{round(rig.ram / 2**30)} GiB" if rig.ram else "",
        "agent": rig.agent_version,
    }
    for name, value in [*sorted(rig.versions.items()), *sorted(rig.settings.items())]:
        facts.setdefault(name, value)
    return {name: value for name, value in facts.items() if value}


def _card(card: Card) -> str:
    details = ", ".join(filter(None, [card.pci_id, show(card.vram, "B") if card.vram else ""]))
    return f"{card.name} ({details})" if details else card.name


def _distinct(values: Iterable[str]) -> str:
    return " + ".join(sorted(set(values) - {""}))


def hardware_of(variants: Iterable[Series]) -> str:
    """Names the cards that were used, or else the processor, whose speed is never a card's."""
    measured: list[tuple[TrialResult, bool]] = []
    failed: list[tuple[TrialResult, bool]] = []
    for series in variants:
        asks_for_cpu = flags.asks_for_cpu(series.config())
        for result in (judged.trial.result for judged in series.distinct):
            if not result.HasField("rig"):
                continue
            if result.outcome == Outcome.OK:
                measured.append((result, not asks_for_cpu and _used_cards(result)))
            else:
                failed.append((result, not asks_for_cpu))
    trials = measured or failed
    if not trials:
        return ""
    if unlisted := _distinct(_unlisted_gpu(result) for result, _ in trials):
        return unlisted
    if on_cards := [result for result, on_card in trials if on_card]:
        return _cards(max(on_cards, key=lambda result: len(result.gpus)))
    rig = trials[-1][0].rig
    return kind(RigInfo(cpu=rig.cpu, cpus=rig.cpus))


def _unlisted_gpu(result: TrialResult) -> str:
    """Names a GPU that the rig did not give, as the engine does, if layers went to it."""
    is_offloaded = not result.facts.get("offloaded_layers", "0/").startswith("0/")
    return one_line(result.facts.get("device", ""), 100) if is_offloaded and not result.gpus else ""


def _used_cards(result: TrialResult) -> bool:
    return bool(result.gpus) and not result.facts.get("offloaded_layers", "").startswith("0/")


def _cards(result: TrialResult) -> str:
    """A trial that failed early names no cards, so those of its rig stand in."""
    given = [card for card in result.rig.gpus if card.address in result.gpus]
    return kind(RigInfo(gpus=given) if given else result.rig)


def ignored_differences(series: Series, baseline: Series) -> list[str]:
    """Names the settings in which the two differ, if their builds ignore all of them."""
    ours, theirs = series.config(), baseline.config()
    names = sorted(
        name
        for a, b in ((ours.env, theirs.env), (ours.engine.cmake, theirs.engine.cmake))
        for name in {*a, *b}
        if a.get(name) != b.get(name)
    )
    return names if names and _in_effect(series) == _in_effect(baseline) else []


def _in_effect(series: Series) -> tuple[Config, dict[str, str]]:
    """Returns its settings less those that its build ignores, and its flags by their names."""
    config = Config()
    config.CopyFrom(series.config())
    facts = series.ok[-1].trial.result.facts if series.ok else {}
    for settings, fact in ((config.env, UNREAD), (config.engine.cmake, UNUSED)):
        for name in names_in(facts, fact):
            settings.pop(name, None)
    args = {flags.canonical(flag.name, config.engine.type): flag.value for flag in config.args}
    config.ClearField("args")
    return config, args


def names_in(facts: Mapping[str, str], fact: str) -> list[str]:
    return [one_line(name, 100) for name in (facts.get(fact) or "").split(", ") if name]
