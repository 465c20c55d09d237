"""A large round carries each prompt once, and its trials hold only the prompt's number."""

from collections.abc import Callable, MutableSequence, Sequence

from arcfleet_proto.v1.trial_pb2 import Probe, TrialSpec


def with_numbers(spec: TrialSpec, numbers: dict[str, int]) -> TrialSpec:
    """Returns a copy that has a number for each prompt. New prompts are added to `numbers`."""
    return _converted(spec, lambda text: str(numbers.setdefault(text, len(numbers))))


def with_texts(spec: TrialSpec, prompts: Sequence[str]) -> TrialSpec:
    """Returns the trial as it is to run. A round with no shared prompts holds the texts already."""
    return _converted(spec, lambda number: prompts[int(number)]) if prompts else spec


def numbers_are_known(specs: Sequence[TrialSpec], prompts: Sequence[str]) -> bool:
    used = {text for spec in specs for probe in spec.probes for text in _prompts(probe)}
    used |= {check.text for spec in specs for check in spec.checks}
    return not prompts or used <= set(map(str, range(len(prompts))))


def _prompts(probe: Probe) -> MutableSequence[str]:
    """Any probe's message may list prompts. The registry would add 0.5 MiB to the idle agent."""
    options = getattr(probe, probe.WhichOneof("kind") or "generic")
    return getattr(options, "prompts", [])


def _converted(spec: TrialSpec, convert: Callable[[str], str]) -> TrialSpec:
    copy = TrialSpec()
    copy.CopyFrom(spec)
    for probe in copy.probes:
        if prompts := _prompts(probe):
            prompts[:] = [convert(prompt) for prompt in prompts]
    for check in copy.checks:
        check.text = convert(check.text)
    return copy
