"""The job file as written. The JSON Schema is generated from it, descriptions included."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from arcfleet_controller.spec import addresses
from arcfleet_controller.spec.fields import (
    Bandwidth,
    Choice,
    Duration,
    EnvValue,
    FlagValue,
    Name,
    OneOrMore,
    Prompt,
    RigCount,
    Rounds,
    Share,
    Size,
    Text,
    chosen,
    matching,
    read_with,
)
from arcfleet_proto import names
from arcfleet_proto.bounds import MAX_CARDS, MAX_REPEATS, MAX_STREAMS, MAX_TOKENS
from arcfleet_proto.flags import VARIABLE_NAME
from arcfleet_proto.text import NAME

_MAX_SETTINGS = 200

_TEXT = WithJsonSchema({"type": ["string", "number"]})
_Word = Annotated[Text, matching(NAME.pattern, "a name: use letters, digits, dots, _ and -")]
_Variable = Annotated[str, matching(VARIABLE_NAME.pattern, "a name: use letters, digits and _")]
_Ref = Annotated[str, read_with(addresses.ref), _TEXT]
_Release = Annotated[str, read_with(addresses.release), _TEXT]
_Address = Annotated[str, read_with(lambda text: addresses.model(text).written), _TEXT]
_Commit = Annotated[Text, matching(names.COMMIT.pattern, "a commit of 40 hex digits")]
_Digest = Annotated[str, matching(names.DIGEST.pattern, "a sha256: digest")]
_Tokens = Annotated[int, Field(ge=0, le=MAX_TOKENS)]
_Repeats = Annotated[int, Field(ge=1, le=MAX_REPEATS)]
_ProbeName = Annotated[Text, matching(r"[\w-]{1,40}", "a name: use letters, digits, _ and -")]
_EngineType = Annotated[str, Choice("llama.cpp", "vllm", "openai")]
_Backend = Annotated[str, Choice("cpu", "vulkan", "sycl")]
_Sweep = dict[Name, list[Any]]


def _about(description: str, default: Any = None, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


def _section(description: str, model: type[BaseModel]) -> Any:
    return Field(default_factory=model, description=description)


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class Engine(_Section):
    type: _EngineType | None = None
    release: _Release | None = _about("A llama.cpp build from conda-forge: b9222, or latest.")
    git: Annotated[str, read_with(addresses.repository), _TEXT] | None = _about(
        "ORG/REPO on GitHub, or an https address. It is built on the rig."
    )
    ref: _Ref | None = _about("A branch, tag or commit; the default branch if left out.")
    pr: OneOrMore[Annotated[int, Field(ge=1, lt=1 << 31)]] | None = _about(
        "Pull requests to merge onto `ref`, in order."
    )
    cmake: dict[_Variable, Name | None] = _about("CMake options.", {}, max_length=_MAX_SETTINGS)
    backend: _Backend | None = None
    image: Annotated[str, read_with(addresses.image), _TEXT] | None = _about("A vLLM image.")
    local: _Word | None = _about("An installation or a running server that the owner has named.")


class Overrides(_Section):
    engine: Engine = _section("What runs the model.", Engine)
    args: dict[str, FlagValue] = _about(
        "The server's flags. true is a bare flag; false or null leaves it out.",
        {},
        max_length=_MAX_SETTINGS,
    )
    env: dict[_Variable, EnvValue] = _about("Environment variables.", {}, max_length=_MAX_SETTINGS)


class Selector(Overrides):
    gpu: Name = _about("A card's name, such as B60, or its PCI id.", "")
    gpus: int | None = _about("Cards to use; 0 is the CPU.", ge=0, le=MAX_CARDS)
    vram: Size = _about("Least video memory of each card, as marketed.", 0)
    ram: Size = _about("Least RAM, as marketed.", 0)
    name: _Word = _about("One rig, by name.", "")
    labels: OneOrMore[Name] = _about("Labels that the rig must all have.", [])
    count: RigCount = _about("How many such rigs, or all.", 1)


class Settings(Overrides):
    model: _Address | None = _about("hf://ORG/REPO[@REV][/FILE or :QUANT], or local:NAME.")
    draft_model: _Address | None = _about("The model that drafts tokens, written like `model`.")
    expect: dict[str, list[Text] | None] = _about("Predicted ranges, as METRIC: [LOW, HIGH].", {})


class Variant(Settings):
    timed: bool = _about("false runs it once, for its output only.", True)


class Sampling(_Section):
    temperature: float = Field(0, ge=0)
    top_k: int | None = None
    top_p: float | None = Field(None, ge=0, le=1)
    min_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repeat_penalty: float | None = _about("llama.cpp's name for it.")
    repetition_penalty: float | None = _about("vLLM's name for it.")
    ignore_eos: bool | None = None
    chat_template_kwargs: dict[_Variable, bool] | None = None


def _greedy(value: Any) -> Any:
    return {} if isinstance(value, str) and value.lower() == "greedy" else value


class Serve(_Section):
    name: _ProbeName = _about("Prefixes its metrics.", "")
    streams: OneOrMore[Annotated[int, Field(ge=1, le=MAX_STREAMS)]] = _about(
        "Requests at once; each number is measured.", [1]
    )
    max_tokens: int = Field(256, ge=1, le=MAX_TOKENS)
    repeats: _Repeats = 3
    prompts: list[Prompt] | str = _about("A shipped suite's name, or a list of texts.", "default")
    prompt_tokens: _Tokens = _about("Lengthens each prompt to about this many tokens.", 0)
    sampling: Annotated[
        Sampling, BeforeValidator(_greedy, json_schema_input_type=Sampling | Literal["greedy"])
    ] = _section("Greedy if left out.", Sampling)


class Bench(_Section):
    name: _ProbeName = _about("Prefixes its metrics.", "")
    prompt: OneOrMore[_Tokens] = _about("Prompt lengths; 0 for no prompt test.", [512])
    generate: OneOrMore[_Tokens] = _about("Tokens to generate; 0 for no such test.", [128])
    depth: OneOrMore[_Tokens] = _about("Tokens already in the context.", [0])
    repeats: _Repeats = 3


class Tasks(_Section):
    name: _ProbeName = _about("Prefixes its metrics.", "")
    harness: Annotated[str, Choice("harbor")] = "harbor"
    agent: _Word = "openhands"
    version: _Word = _about("The agent's version; 0.62.0 for openhands if left out.", "")
    suite: Annotated[str, read_with(addresses.task_suite), _TEXT] = _about("local:NAME", ...)


class Probe(_Section):
    serve: Serve = _about("Streams requests to the server.")
    bench: Bench = _about("Runs llama-bench.")
    tasks: Tasks = _about("Runs an agent's tasks against the server.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("each item is one probe: serve, bench or tasks")
        return self


def _bare_probe(value: Any) -> Any:
    return {chosen(value, list(Probe.model_fields)): {}} if isinstance(value, str) else value


_ProbeOrKind = Annotated[
    Probe, BeforeValidator(_bare_probe, json_schema_input_type=Probe | Literal["serve", "bench"])
]


class Check(_Section):
    control: Text | None = _about("The variant that the others must agree with; the baseline.")
    prompts: OneOrMore[Prompt] = _about("Asked beside the shipped ones.", [])
    min_draft_acceptance: Share = _about("A lower acceptance gets a warning.", 0.1)


class Compare(_Section):
    metric: OneOrMore[Name] = _about("What decides; the first probe's main metric.", [])
    margin: Share = _about("Differences within it are equivalent.", 0.02)
    across: Name | None = _about("A matrix key along which each variant is also compared.")


class Theory(_Section):
    bandwidth: Bandwidth = _about("Memory bandwidth of one card.", 0)
    all_reduces: int = _about("All-reduces in one step.", 0, ge=0, le=1_000_000)
    all_reduce_time: Duration = 0


class Bisect(_Section):
    old: _Ref
    new: _Ref
    watch: Name = _about("An outcome, such as wrong_output, or a metric.", ...)


class Pinned(_Section):
    """What each name that can move meant at submission. `report --repro` writes it."""

    latest: _Release | None = None
    commits: dict[str, _Commit] = _about("REPO@REF or REPO#PR, to a commit.", {})
    models: dict[str, _Commit] = _about("ORG/REPO@REV, to a commit.", {})
    images: dict[str, _Digest] = _about("An image, to its digest.", {})


class Job(Settings):
    """An arcfleet job."""

    name: Name
    description: Text | None = Field(None, max_length=10_000)
    priority: int = _about("Higher goes first.", 0, ge=-1000, le=1000)
    timeout: Duration = _about("For one trial, without downloads and builds.", 30 * 60)
    wait_for_rigs: Duration = _about("How long to wait for an absent rig.", 24 * 3600)
    rigs: OneOrMore[Selector] = _about("Left out: one rig of each kind of hardware.", [])
    variants: dict[Name, Variant] = _about("Named overrides.", {})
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
    theory: Theory | None = _about("Inputs of the bandwidth bound.")
    bisect: Bisect | None = _about("Finds the commit or release that broke or fixed something.")
    pinned: Pinned = _section("Written by `report --repro`.", Pinned)
