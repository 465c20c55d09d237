"""Warns of what is valid in a job, but will not do what its author most likely means."""

from collections.abc import Iterator
from functools import partial

from arcfleet_controller.spec.twins import twin_note, twins
from arcfleet_proto import engines, flags
from arcfleet_proto.flag_values import as_count
from arcfleet_proto.probes import kind_name, kind_of
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.trial_pb2 import Config, Probe


def pitfalls(plan: JobPlan) -> list[str]:
    configs = [config for variant in plan.variants for config in variant.configs]
    found = [
        warning
        for config in configs
        for engine in engines.descriptions()
        for warning in engine.pitfalls(config, partial(flags.value, config))
    ]
    for probe in plan.probes:
        if kind_of(probe).uses_server:
            found += [warning for config in configs for warning in _overflow(probe, config)]
    found += [twin_note(*pair) for pair in twins(plan)]
    return list(dict.fromkeys(found))


def _overflow(probe: Probe, config: Config) -> Iterator[str]:
    value, load = partial(flags.value, config), kind_of(probe).workload(probe)
    engine = next((each for each in engines.descriptions() if value(each.context_flag)), None)
    if not engine or not (total := as_count(value(engine.context_flag))):
        return
    # A word is at least one token.
    prompt = max([load.prompt_tokens, *(len(prompt.split()) for prompt in load.prompts)])
    slots = engine.context_shares(value, load.streams)
    if prompt + load.reply_tokens > total // slots:
        divided = f" over {slots} slots" if slots > 1 else ""
        yield (
            f"in the probe {probe.name or kind_name(probe)}, a prompt of {prompt:,} tokens or more "
            f"and a reply of {load.reply_tokens:,} cannot fit in a context of {total // slots:,} "
            f"(`{engine.context_flag}: {total}`{divided})"
        )
