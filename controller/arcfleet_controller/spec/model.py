"""Defines the job file as written. The JSON Schema and its descriptions are made from it."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    create_model,
    model_validator,
)

from arcfleet_controller.spec import addresses, mistakes, schedules
from arcfleet_controller.spec.fields import (
    Bandwidth,
    Choice,
    Duration,
    EnvValue,
    FlagValue,
    Name,
    OneOrMore,
    Prompt,
    PromptOrConversation,
    RigCount,
    Rounds,
    Share,
    Size,
    Text,
    chosen,
    matching,
    read_with,
)
from arcfleet_proto import engines, names
from arcfleet_proto.bounds import MAX_CARDS
from arcfleet_proto.documents import Advising
from arcfleet_proto.flags import VARIABLE_NAME
from arcfleet_proto.probes import PROBES
from arcfleet_proto.probes.base import Notation, Option, ProbeKind
from arcfleet_proto.states import Backend
from arcfleet_proto.text import NAME
from arcfleet_proto.vendors import Vendor

MAX_SETTINGS = 200
_RELEASED, _CONTAINED = engines.titles("release"), engines.titles("image")

_TEXT = WithJsonSchema({"type": ["string", "number"]})
_Word = Annotated[Text, matching(NAME.pattern, "a name: use letters, digits, dots, _ and -")]
_Variable = Annotated[str, matching(VARIABLE_NAME.pattern, "a name: use letters, digits and _")]
_Ref = Annotated[str, read_with(addresses.ref), _TEXT]
_Release = Annotated[str, read_with(addresses.release), _TEXT]
_Address = Annotated[
    str,
    read_with(lambda text: addresses.model(text).written),
    BeforeValidator(mistakes.refuse_model_keys),
    _TEXT,
]
_Commit = Annotated[Text, matching(names.COMMIT.pattern, "a commit of 40 hex digits")]
_Digest = Annotated[str, matching(names.DIGEST.pattern, "a sha256: digest")]
_ProbeName = Annotated[Text, matching(r"[\w-]{1,40}", "a name: use letters, digits, _ and -")]
_EngineType = Annotated[str, Choice(*engines.ENGINE_TYPES)]
_Backend = Annotated[str, Choice(*map(str, Backend))]
_Vendor = Annotated[str, Choice(*map(str, Vendor))]
_PullRequest = Annotated[
    int,
    Field(ge=1, lt=1 << 31),
    WithJsonSchema({"type": ["integer", "string"], "minimum": 1, "pattern": "/pull/|#"}),
]
_Flags = Annotated[dict[str, FlagValue], Field(max_length=MAX_SETTINGS)]
_Sweep = dict[Name, list[Any]]


def card_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split("+")]
    if not all(names) or len(names) > MAX_CARDS:
        raise ValueError(f"write one card, or up to {MAX_CARDS} joined like `A750 + A770`")
    return names


_Cards = Annotated[Name, AfterValidator(lambda text: " + ".join(card_names(text)))]


def _about(description: str, default: Any = None, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


def _section(description: str, model: type[BaseModel]) -> Any:
    return Field(default_factory=model, description=description)


class _Section(Advising):
    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        model_title_generator=lambda model: model.__name__.removesuffix("Section"),
    )


class _EngineOrSettings(_Section):
    @classmethod
    def advice_for(cls, key: str) -> str:
        return mistakes.advice_for(key, cls.model_fields)


def _with_pull_requests(written: Any) -> Any:
    """A pull request's address gives `git` and `pr`. It may stand for either, or for both."""
    if isinstance(written, str) and addresses.pull_request(written):
        written = {"git": written}
    if not isinstance(written, dict):
        return written
    git, pulls = written.get("git"), written.get("pr") or []
    pulls = pulls if isinstance(pulls, list) else [pulls]
    if isinstance(git, str) and addresses.pull_request(git):
        git, pulls = None, [git, *pulls]
    read = [addresses.pull_request(each) if isinstance(each, str) else None for each in pulls]
    repositories = [each[0] for each in read if each]
    if not repositories:
        return written
    repositories += [addresses.repository(git)] if isinstance(git, str) else []
    if len({name.lower() for name in repositories}) > 1:
        named = " and ".join(dict.fromkeys(repositories))
        raise ValueError(f"pull requests are merged in their own repository, but this has {named}")
    numbers = [found[1] if found else each for each, found in zip(pulls, read, strict=True)]
    return written | {"git": repositories[0], "pr": numbers}


class EngineSection(_EngineOrSettings):
    type: _EngineType | None = None
    release: _Release | None = _about(
        f"A {_RELEASED} build from conda-forge: b9222, latest or previous."
    )
    git: Annotated[str, read_with(addresses.repository), _TEXT] | None = _about(
        "ORG/REPO on GitHub, or an https address. It is built on the rig."
    )
    ref: _Ref | None = _about("A branch, tag or commit; the default branch if left out.")
    pr: OneOrMore[_PullRequest] | None = _about(
        "Pull requests to merge onto `ref`, in order: numbers or addresses."
    )
    cmake: dict[_Variable, Name | None] = _about("CMake options.", {}, max_length=MAX_SETTINGS)
    backend: _Backend | None = None
    image: Annotated[str, read_with(addresses.image), _TEXT] | None = _about(
        f"A {_CONTAINED} image."
    )
    local: _Word | None = _about("An installation or a running server that the owner has named.")


_Engine = Annotated[
    EngineSection, BeforeValidator(_with_pull_requests, json_schema_input_type=EngineSection | str)
]


class Overrides(_EngineOrSettings):
    engine: _Engine = _section("What runs the model.", EngineSection)
    args: _Flags | str = _about(
        "The server's flags, by name or as one string. true is a bare flag; false or null leaves "
        "it out.",
        {},
        union_mode="left_to_right",
    )
    env: dict[_Variable, EnvValue] = _about("Environment variables.", {}, max_length=MAX_SETTINGS)


class SelectorSection(Overrides):
    gpu: OneOrMore[_Cards] = _about(
        "A card's name or PCI id, such as B60; a pair, as A750 + A770; or a list of any of these.",
        [],
    )
    vendor: _Vendor = _about("The maker of the cards. nvidia asks for a reference rig.", "")
    gpus: int | None = _about("Cards to use; 0 is the CPU.", ge=0, le=MAX_CARDS)
    vram: Size = _about("Least video memory of each card, as marketed.", 0)
    ram: Size = _about("Least RAM, as marketed.", 0)
    name: _Word = _about("One rig, by name.", "")
    labels: OneOrMore[Name] = _about("Labels that the rig must all have.", [])
    count: RigCount = _about("How many such rigs, or all.", 1)

    @model_validator(mode="after")
    def _cards_agree(self) -> Self:
        for cards in map(card_names, self.gpu):
            if len(cards) > 1 and self.gpus not in (None, len(cards)):
                raise ValueError(f"`gpu` names {len(cards)} cards, but `gpus` is {self.gpus}")
        return self


class SettingsSection(Overrides):
    model: _Address | None = _about(
        "ORG/REPO:QUANT, a Hugging Face address, hf://ORG/REPO[@REV][/FILE], or local:NAME."
    )
    draft_model: _Address | None = _about("The model that drafts tokens, written like `model`.")
    expect: dict[str, list[Text] | None] = _about("Predicted ranges, as METRIC: [LOW, HIGH].", {})


class VariantSection(SettingsSection):
    timed: bool = _about("false runs it once, for its output only.", True)


class Sampling(_Section):
    temperature: float = Field(0, ge=0)
    top_k: int | None = None
    top_p: float | None = Field(None, ge=0, le=1)
    min_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repeat_penalty: float | None = _about(f"{_RELEASED}'s name for it.")
    repetition_penalty: float | None = _about(f"{_CONTAINED}'s name for it.")
    ignore_eos: bool | None = None
    chat_template_kwargs: dict[_Variable, bool] | None = None


def _greedy(value: Any) -> Any:
    return {} if isinstance(value, str) and value.lower() == "greedy" else value


_NOTATIONS = {
    Notation.PROMPTS: list[PromptOrConversation] | str,
    Notation.SAMPLING: Annotated[
        Sampling, BeforeValidator(_greedy, json_schema_input_type=Sampling | Literal["greedy"])
    ],
    Notation.TASK_SUITE: Annotated[str, read_with(addresses.task_suite), _TEXT],
}


def _option(option: Option) -> tuple[Any, Any]:
    item: Any
    match option.takes:
        case range() as numbers:
            item = Annotated[int, Field(ge=numbers[0], le=numbers[-1])]
        case tuple() as words:
            item = Annotated[str, Choice(*words)]
        case Notation() as notation:
            item = _NOTATIONS[notation]
        case text:
            item = Annotated[Text, matching(text.pattern, text.meaning)]
    is_notation = isinstance(option.takes, Notation)
    field = Field(option.default, description=option.about, validate_default=is_notation)
    return OneOrMore[item] if option.several else item, field


def _probe_section(name: str, kind: ProbeKind) -> tuple[Any, Any]:
    fields: dict[str, Any] = {"name": (_ProbeName, _about("Prefixes its metrics.", ""))}
    fields |= {key: _option(option) for key, option in kind.options.items()}
    return create_model(name.title(), __base__=_Section, **fields), _about(kind.about)


class _OneProbe(_Section):
    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self.model_fields_set) != 1:
            *others, last = PROBES
            raise ValueError(f"each item is one probe: {', '.join(others)} or {last}")
        return self


def _bare_probe(value: Any) -> Any:
    return {chosen(value, list(PROBES)): {}} if isinstance(value, str) else value


_PROBE_SECTIONS: dict[str, Any] = {name: _probe_section(name, PROBES[name]) for name in PROBES}
_Probe: Any = create_model("Probe", __base__=_OneProbe, **_PROBE_SECTIONS)
# A probe that requires no option may be written as its name alone.
_BARE = [n for n in PROBES if all(x.default is not ... for x in PROBES[n].options.values())]
_ProbeOrKind: Any = Annotated[
    _Probe, BeforeValidator(_bare_probe, json_schema_input_type=_Probe | Literal[*_BARE])
]


def _bare_selector(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.lower() == "all":
        return {"count": value}
    return {"vendor" if value.lower() in list(Vendor) else "gpu": value}


_SelectorOrCard = Annotated[
    SelectorSection,
    BeforeValidator(_bare_selector, json_schema_input_type=SelectorSection | str),
]


class Check(_Section):
    control: Text | None = _about("The variant that the others must agree with; the baseline.")
    reference: _SelectorOrCard | None = _about(
        "A selector, or just its card or vendor. The other rigs must agree with its rig."
    )
    prompts: OneOrMore[Prompt] = _about("Asked beside the shipped ones.", [])
    min_draft_acceptance: Share = _about("A lower acceptance gets a warning.", 0.1)
    max_kld: float | None = _about(
        "A larger `kld` is wrong output. Left out: 0.1 on the control's weights only.", gt=0
    )


class Compare(_Section):
    metric: OneOrMore[Name] = _about("What decides; the first probe's main metric.", [])
    margin: Share = _about("Differences within it are equivalent.", 0.02)
    across: Name | None = _about("A matrix key along which each variant is also compared.")


class TheorySection(_Section):
    bandwidth: Bandwidth = _about("Memory bandwidth of one card.", 0)
    all_reduces: int = _about("All-reduces in one step.", 0, ge=0, le=1_000_000)
    all_reduce_time: Duration = 0


def _target(name: str) -> str:
    """It does not quote what it refuses, which may hold a secret."""
    if not NAME.fullmatch(name):
        raise ValueError("write the name of one of the operator's targets, not an address")
    return name


class TrackSection(_Section):
    every: Duration = _about("The time from one run to the next, such as 1 day.", 0)
    at: Annotated[str, read_with(schedules.cron_line), _TEXT] = _about("A cron line, in UTC.", "")
    notify: OneOrMore[Annotated[Text, AfterValidator(_target)]] = _about(
        "Targets that the controller's operator has named.", []
    )

    @model_validator(mode="after")
    def _one_schedule(self) -> Self:
        if len(self.model_fields_set & {"every", "at"}) != 1:
            raise ValueError("write one of `every` and `at`, as in `every: 1 day`")
        if not self.at and self.every < schedules.SHORTEST_PERIOD:
            raise ValueError(schedules.TOO_OFTEN)
        return self


class BisectSection(_Section):
    old: _Ref
    new: _Ref
    watch: Name = _about("An outcome, such as wrong_output, or a metric.", ...)


class TuneSection(_Section):
    budget: Duration = _about("The time for trials on each rig.", 30 * 60)
    goal: Annotated[str, Choice("generation", "prompt", "chat")] = _about(
        "The speed of generation, of reading a prompt, or of both in one turn.", "generation"
    )
    vary: dict[Name, OneOrMore[FlagValue]] = _about(
        "Flags to the values to try, in place of the usual ones.", {}, max_length=16
    )
    keep: OneOrMore[Name] = _about("Flags that stay as they are.", [])


class PullRequestSection(_Section):
    number: int = Field(ge=1, lt=1 << 31)
    git: Annotated[str, read_with(addresses.repository), _TEXT] | None = _about(
        "Its repository; the engine's by default."
    )
    base: _Ref | None = _about("What it is merged onto, in place of each `engine.ref`.")
    head: _Commit | None = _about("The commit of it to test; its newest by default.")


def _bare_pull_request(value: Any) -> Any:
    if isinstance(value, str) and (found := addresses.pull_request(value)):
        return {"git": found[0], "number": found[1]}
    return {"number": value} if isinstance(value, str | int) else value


_PullRequestOrNumber = Annotated[
    PullRequestSection,
    BeforeValidator(_bare_pull_request, json_schema_input_type=PullRequestSection | int | str),
]


class Pinned(_Section):
    """What each name that can move meant at submission. `report --repro` writes it."""

    latest: _Release | None = None
    previous: _Release | None = None
    commits: dict[str, _Commit] = _about("REPO@REF or REPO#PR, to a commit.", {})
    models: dict[str, _Commit] = _about("ORG/REPO@REV, to a commit.", {})
    images: dict[str, _Digest] = _about("An image, to its digest.", {})


class Job(SettingsSection):
    """An arcfleet job."""

    name: Name
    description: Text | None = Field(None, max_length=10_000)
    priority: int = _about("Higher goes first.", 0, ge=-1000, le=1000)
    timeout: Duration = _about("For one trial, without downloads and builds.", 30 * 60)
    wait_for_rigs: Duration = _about("How long to wait for an absent rig.", 24 * 3600)
    rigs: OneOrMore[_SelectorOrCard] = _about(
        "Selectors, cards or all. Left out: one rig of each kind of hardware.", []
    )
    variants: dict[Name, VariantSection] = _about("Named overrides.", {})
    matrix: _Sweep = _about("Dotted keys to lists; every combination is run.", {}, max_length=16)
    one_at_a_time: _Sweep = _about(
        "Dotted keys to lists; each value is tried alone.", {}, max_length=200
    )
    baseline: Text | None = _about("A variant's name; the first by default.")
    measure: OneOrMore[_ProbeOrKind] = _about(
        "Probes; one serve probe if left out. An empty list is a soak.",
        ["serve"],
        validate_default=True,
    )
    check: Check = _section("The output check.", Check)
    compare: Compare = _section("How variants are compared.", Compare)
    rounds: Rounds = _about("auto stops each variant when it is settled.", 0)
    theory: TheorySection | None = _about("Inputs of the bandwidth bound.")
    bisect: BisectSection | None = _about(
        "Finds the commit or release that broke or fixed something."
    )
    track: TrackSection | None = _about("Runs it on a schedule, once `track add` has taken it.")
    tune: TuneSection | None = _about("Searches for the best flags, starting from `args`.")
    pull_request: _PullRequestOrNumber | None = _about(
        "A number or an address. Each variant runs with and without it."
    )
    pinned: Pinned = _section("Written by `report --repro`.", Pinned)
