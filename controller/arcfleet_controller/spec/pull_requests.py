"""Reads the job key `pull_request`, which runs each variant with and without a pull request."""

from collections.abc import Iterator, Sequence

from arcfleet_controller.analysis.ranking import Work, work_of
from arcfleet_controller.spec import addresses, model, pins
from arcfleet_controller.spec.measures import Measures
from arcfleet_controller.spec.twins import identity
from arcfleet_controller.spec.variants import MAX_VARIANTS
from arcfleet_proto import documents
from arcfleet_proto.documents import Lines
from arcfleet_proto.engines import DEFAULT_REPOSITORY
from arcfleet_proto.errors import BadInput
from arcfleet_proto.metrics import probe_metrics
from arcfleet_proto.names import COMMIT
from arcfleet_proto.probes import kind_of
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.plan_pb2 import PullRequestTest, Variant

_KEY = "pull_request"
# The speed of reading a shorter prompt is mostly noise.
_LONG_PROMPT = 256


def with_pull_request(
    source: str, file_name: str, pull_request: int | str, base: str = "", head: str = ""
) -> str:
    """Returns the job file with this pull request in it. Raises BadInput."""
    written = str(pull_request).strip()
    git, number = addresses.pull_request(written) or ("", written.removeprefix("#"))
    if not (number.isascii() and number.isdecimal() and len(number) < 10 and int(number)):
        raise BadInput(
            f"{one_line(written, 120)!r} is no pull request: give its number, its address on "
            "GitHub, or ORG/REPO#NUMBER"
        )
    if head and not COMMIT.fullmatch(head.lower()):
        raise BadInput(f"the head {one_line(head, 80)!r} is not a commit of 40 hex digits")
    try:
        base = base and addresses.ref(base)
    except ValueError as error:
        raise BadInput(f"the base {error}") from None
    # Mistakes are told by the lines of the file as it was written.
    documents.load(source, file_name, model.Job)
    section = {"number": int(number), "git": git, "base": base, "head": head.lower()}
    given = {key: value for key, value in section.items() if value}
    # A track's file suits a pull request too.
    return pins.with_section(source, _KEY, given, "track")


def repository(job: model.Job, lines: Lines) -> str:
    assert job.pull_request
    for key in ("bisect", "tune"):
        if getattr(job, key):
            raise lines.error((key,), f"a job that judges a pull request cannot also {key}")
    own, named = job.engine.git or "", job.pull_request.git or ""
    # The job's own spelling is that of its pins.
    return own if named.lower() in ("", own.lower()) and own else named or DEFAULT_REPOSITORY


def deciding(measures: Measures) -> list[str]:
    """A change to a kernel may slow prompts alone, so their speed decides too."""
    prompts = [
        name
        for probe in measures.probes
        if kind_of(probe).workload(probe).prompt_tokens >= _LONG_PROMPT
        for name in probe_metrics(probe)
        if work_of(name) is Work.PROMPTS
    ]
    return [*measures.main, *prompts[:1]]


def doubled(
    job: model.Job, variants: Sequence[Variant], lines: Lines
) -> tuple[list[Variant], PullRequestTest]:
    """Gives each variant on the base and then with the pull request, its only comparison."""
    assert job.pull_request
    number, head = job.pull_request.number, job.pull_request.head or ""
    test = PullRequestTest(git=repository(job, lines), number=number, head=head)
    standing_for = dict(_merged(variants, test.number))
    distinct = [variant for variant in variants if standing_for[variant.name] == variant.name]
    if 2 * len(distinct) > MAX_VARIANTS:
        cause = f"with and without it, these are {2 * len(distinct):,} variants"
        raise lines.error((_KEY,), f"{cause}; the limit is {MAX_VARIANTS:,}")

    def named(name: str, side: str) -> str:
        return f"{name} ({side})" if distinct[1:] else side

    both = []
    for variant in distinct:
        before, after = Variant(), Variant()
        for copy, side in ((before, "base"), (after, "pr")):
            copy.CopyFrom(variant)
            copy.name = named(variant.name, side)
            # The pull request may break the control too, so only the base can be trusted.
            copy.control = named(standing_for[variant.control], "base")
            del copy.baselines[:]
        after.baselines.append(before.name)
        for config in after.configs:
            config.engine.pull_requests.add(number=test.number)
            pins.apply(job.pinned, config)
        test.variants[after.name] = variant.name if distinct[1:] else ""
        both += [before, after]
    return both, test


def _merged(variants: Sequence[Variant], number: int) -> Iterator[tuple[str, str]]:
    """Takes the pull request out of each variant, and names the first that is then the same.

    Variants that differed only by their release, or by this pull request, so become one.
    """
    first: dict[object, str] = {}
    for variant in variants:
        for config in variant.configs:
            others = [pull for pull in config.engine.pull_requests if pull.number != number]
            del config.engine.pull_requests[:]
            config.engine.pull_requests.extend(others)
        key = variant.timed, *map(identity, variant.configs)
        yield variant.name, first.setdefault(key, variant.name)
