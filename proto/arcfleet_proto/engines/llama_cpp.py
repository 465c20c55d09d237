"""Describes llama.cpp: its variables, and the flags of llama-server from b5649 on."""

import re
from collections.abc import Iterator
from pathlib import Path

from arcfleet_proto.engines.base import EngineDescription, FlagLookup, LineSyntax
from arcfleet_proto.flag_row import NAME_THE_MODEL, Bench, Row, refused, row, rows
from arcfleet_proto.flag_values import (
    COUNT,
    INTEGER,
    NUMBER,
    SWITCH,
    TEMPLATE_OPTIONS,
    WORD,
    AllowList,
    Text,
    as_count,
    comma_separated,
    each_taking,
    one_of,
)
from arcfleet_proto.states import Backend
from arcfleet_proto.v1.trial_pb2 import Config

_ALL_LAYERS = "999"
# With more streams than this, the rig adds `--parallel`, which divides the context.
_SHARED_SLOTS = 4
# The Vulkan backend asks only whether these are set.
_READ_BY_PRESENCE = re.compile(r"GGML_VK_(?:(?:DISABLE|ENABLE|ALLOW|PREFER)_\w+|FORCE_MMVQ)")
_OFF = ("0", "off", "false", "no")
_WORDS = ("on", "off", "true", "false", "yes", "no")
# The words for a switch, in flags and in the log. A bare flag is on.
IS_ON = dict.fromkeys(["", "on", "1", "true", "enabled"], True)
IS_ON |= dict.fromkeys(["off", "0", "false", "disabled"], False)
_ON_OFF_AUTO = one_of("on off auto 1 0 true false enabled disabled")
_LAYERS = Text("a number of layers, auto or all", r"-?\d{1,9}|auto|all")
_DEVICES = comma_separated(Text("a device such as SYCL0, or none", r"[A-Za-z]{1,12}\d{0,3}"))
_SPLIT = Text("shares such as 3,1", r"[\d.]{1,12}(?:[,/][\d.]{1,12})*")
_SAMPLERS = Text("names with semicolons", r"\w{1,32}(?:;\w{1,32})*")
# A pattern is only ever matched against the names of tensors.
_PLACEMENTS = comma_separated(
    Text(
        "PATTERN=BUFFER, such as exps=CPU",
        r"(?:[\w.\\|()\[\]{}*+?^$-]|(?<=\(\?):){1,4000}=[A-Za-z]\w{0,31}",
    )
)


def _count(flag: str, echo: str = "") -> Bench:
    # llama-bench reads commas and dashes as a sweep.
    return Bench(flag, echo, lambda value: None if COUNT.problem(value) else str(int(value)))


def _word(flag: str, echo: str = "") -> Bench:
    return Bench(flag, echo, lambda value: None if WORD.problem(value) else value)


def _fixed(flag: str, setting: str, echo: str = "") -> Bench:
    return Bench(flag, echo, lambda value: None if value else setting)


def _joined(flag: str, separator: str) -> Bench:
    return Bench(flag, "", lambda value: value.replace(",", separator) or None)


def _as_digit(switch: str) -> str | None:
    return str(int(IS_ON[switch.lower()])) if switch.lower() in IS_ON else None


def _layers(value: str) -> str | None:
    return _ALL_LAYERS if value == "all" else _count("-ngl").convert(value)


_WITH_BENCH_FORM = [
    row("--threads -t", INTEGER, _count("-t", "n_threads")),
    row("--batch-size -b", COUNT, _count("-b", "n_batch")),
    row("--ubatch-size -ub", COUNT, _count("-ub", "n_ubatch")),
    row("--cache-type-k -ctk", WORD, _word("-ctk", "type_k")),
    row("--cache-type-v -ctv", WORD, _word("-ctv", "type_v")),
    row("--n-gpu-layers --gpu-layers -ngl", _LAYERS, Bench("-ngl", "n_gpu_layers", _layers)),
    row("--n-cpu-moe -ncmoe", COUNT, _count("-ncmoe", "n_cpu_moe")),
    row("--cpu-moe -cmoe", None, _fixed("-ncmoe", _ALL_LAYERS, "n_cpu_moe")),
    # Most builds of llama-bench take `-fa on` to mean off; all of them understand 1 and 0.
    Row(
        ("--flash-attn", "-fa"),
        _ON_OFF_AUTO,
        Bench("-fa", "flash_attn", _as_digit),
        may_be_bare=True,
    ),
    row("--split-mode -sm", WORD, _word("-sm", "split_mode")),
    row("--main-gpu -mg", COUNT, _count("-mg", "main_gpu")),
    row("--tensor-split -ts", _SPLIT, _joined("-ts", "/")),
    row("--device -dev", _DEVICES, _joined("-dev", "/")),
    row("--override-tensor -ot", _PLACEMENTS, _joined("-ot", ";")),
    row("--kv-offload -kvo", None, _fixed("-nkvo", "0", "no_kv_offload")),
    row("--no-kv-offload -nkvo", None, _fixed("-nkvo", "1", "no_kv_offload")),
    row("--op-offload", None, _fixed("-nopo", "0", "no_op_offload")),
    row("--no-op-offload", None, _fixed("-nopo", "1", "no_op_offload")),
    row("--mmap", None, _fixed("-mmp", "1", "use_mmap")),
    row("--no-mmap", None, _fixed("-mmp", "0", "use_mmap")),
    row("--direct-io -dio", None, _fixed("-dio", "1", "use_direct_io")),
    row("--no-direct-io -ndio", None, _fixed("-dio", "0", "use_direct_io")),
    row("--repack", None, _fixed("--repack", "1")),
    row("--no-repack -nr", None, _fixed("--repack", "0")),
    row("--no-host", None, _fixed("--no-host", "1", "no_host")),
    row("--load-mode -lm", one_of("auto none mmap dio"), _word("-lm")),
    row("--lazy-mode -lzm", one_of("on auto off"), _word("-lzm")),
    row("--poll", COUNT, _count("--poll", "poll")),
    row("--cpu-strict", one_of("0 1"), _count("--cpu-strict", "cpu_strict")),
    row("--numa", one_of("distribute isolate numactl"), _word("--numa")),
    row("--fit-target -fitt", comma_separated(COUNT), _count("-fitt")),
    row("--fit-ctx -fitc", COUNT, _count("-fitc")),
]
_SERVER_ONLY = [
    *rows(
        INTEGER,
        """--ctx-size -c, --parallel -np, --threads-batch -tb, --threads-http, --keep,
        --n-predict --predict -n, --yarn-orig-ctx, --poll-batch, --cpu-strict-batch,
        --ctx-checkpoints --swa-checkpoints -ctxcp, --checkpoint-every-n-tokens -cpent,
        --checkpoint-min-step -cms, --cache-reuse, --kv-unified-per-slot, --n-cpu-ffn -ncffn,
        --moe-cache-mib, --reasoning-budget, --seed -s, --top-k, --repeat-last-n, --mirostat,
        --dry-allowed-length, --dry-penalty-last-n, --cache-ram -cram, --timeout -to,
        --image-min-tokens, --image-max-tokens, --mtmd-batch-max-tokens, --sse-ping-interval""",
    ),
    *rows(
        NUMBER,
        """--rope-scale, --rope-freq-base, --rope-freq-scale, --yarn-ext-factor,
        --yarn-attn-factor, --yarn-beta-slow, --yarn-beta-fast, --defrag-thold -dt,
        --slot-prompt-similarity -sps, --moe-cache-cpu-share, --temp --temperature, --top-p,
        --min-p, --top-nsigma --top-n-sigma, --xtc-probability, --xtc-threshold,
        --typical --typical-p, --repeat-penalty, --presence-penalty, --frequency-penalty,
        --dry-multiplier, --dry-base, --adaptive-target, --adaptive-decay, --dynatemp-range,
        --dynatemp-exp, --mirostat-lr, --mirostat-ent""",
    ),
    *rows(
        None,
        """--swa-full, --kv-unified -kvu, --no-kv-unified -no-kvu, --cont-batching -cb,
        --no-cont-batching -nocb, --context-shift, --no-context-shift, --cache-prompt,
        --no-cache-prompt, --cache-idle-slots, --no-cache-idle-slots, --warmup, --no-warmup,
        --perf, --no-perf, --check-tensors, --jinja, --no-jinja, --ignore-eos, --metrics,
        --backend-sampling -bs, --skip-chat-parsing, --no-skip-chat-parsing, --special -sp,
        --prefill-assistant, --no-prefill-assistant, --reasoning-preserve, --no-reasoning-preserve,
        --no-mmproj --no-mmproj-auto, --no-mmproj-offload, --no-slots, --no-webui --no-ui,
        --offline, --mmproj-auto, --mmproj-offload, --slots, --escape -e, --no-escape,
        --spm-infill, --no-models-autoload, --no-ui-mcp-proxy --no-webui-mcp-proxy""",
    ),
    *rows(
        WORD,
        "--rope-scaling, --reasoning-format, --reasoning-effort, --sampler-seq --sampling-seq",
    ),
    *rows(_ON_OFF_AUTO, "--fit, --reasoning -rea"),
    row("--samplers", _SAMPLERS),
    row("--chat-template-kwargs", TEMPLATE_OPTIONS),
]
_SPECULATION = [
    row("--spec-type", comma_separated(WORD)),
    row("--spec-draft-ngl --gpu-layers-draft --n-gpu-layers-draft -ngld", _LAYERS),
    row("--spec-draft-device --device-draft -devd", _DEVICES),
    row("--spec-draft-override-tensor --override-tensor-draft -otd", _PLACEMENTS),
    *rows(
        INTEGER,
        """--spec-draft-n-max, --spec-draft-n-min, --draft-max --draft --draft-n,
        --draft-min --draft-n-min, --spec-draft-n-ubatch, --ctx-size-draft -cd,
        --spec-draft-threads --threads-draft -td,
        --spec-draft-threads-batch --threads-batch-draft -tbd, --spec-draft-poll --poll-draft,
        --spec-draft-n-cpu-moe --spec-draft-ncmoe --n-cpu-moe-draft -ncmoed,
        --spec-ngram-mod-n-min, --spec-ngram-mod-n-max, --spec-ngram-mod-n-match,
        --spec-draft-poll-batch --poll-batch-draft, --spec-draft-cpu-strict --cpu-strict-draft,
        --spec-draft-cpu-strict-batch --cpu-strict-batch-draft""",
    ),
    *(
        row(f"--spec-ngram{kind}-{setting}", COUNT)
        for kind in ("", "-simple", "-map-k", "-map-k4v")
        for setting in ("size-n", "size-m", "min-hits")
    ),
    *rows(NUMBER, "--spec-draft-p-min --draft-p-min, --spec-draft-p-split --draft-p-split"),
    *rows(
        WORD,
        """--spec-draft-type-k --cache-type-k-draft -ctkd,
        --spec-draft-type-v --cache-type-v-draft -ctvd, --spec-draft-sampling""",
    ),
    *rows(
        None,
        """--spec-default, --spec-draft-cpu-moe --cpu-moe-draft -cmoed,
        --spec-draft-backend-sampling, --no-spec-draft-backend-sampling""",
    ),
]
_REFUSED = [
    *refused(
        "runs programs",
        """--tools, --agent -ag, --tools-runtime, --mcp-servers-config, --mcp-servers-json,
        --allow-unauthenticated-tools, --models-dir, --models-preset, --models-autoload,
        --models-max, --video-ffmpeg-dir""",
    ),
    *refused(
        "writes files",
        "--log-file, --slot-save-path, --lookup-cache-dynamic -lcd, --log-prompts-dir",
    ),
    *refused(
        "reads files",
        "--model -m, --spec-draft-model --model-draft -md",
        NAME_THE_MODEL,
    ),
    *refused(
        "reads files",
        """--mmproj -mm, --model-vocoder -mv, --lora-init-without-apply,
        --control-vector-layer-range,
        --lora, --lora-scaled, --control-vector, --control-vector-scaled, --grammar-file,
        --json-schema-file -jf, --chat-template-file, --lookup-cache-static -lcs, --path,
        --media-path, --api-key-file, --ssl-key-file, --ssl-cert-file, --cache-list -cl,
        --ui-config-file --webui-config-file, --shard --ple""",
    ),
    *refused(
        "reaches the network",
        """--model-url -mu, --docker-repo -dr, --hf-repo -hf -hfr, --hf-file -hff,
        --spec-draft-hf --hf-repo-draft -hfd -hfrd""",
        NAME_THE_MODEL,
    ),
    *refused(
        "reaches the network",
        """--hf-token -hft, --hf-repo-v -hfv -hfrv, --hf-file-v -hffv,
        --mmproj-url -mmu, --ui-mcp-proxy --webui-mcp-proxy, --rpc, --connect, --connect-code,
        --media-allow-private-urls, --ui-mcp-proxy-allow-private-urls""",
    ),
    *refused(
        "changes how the server is reached",
        """--host, --port, --reuse-port, --api-prefix, --api-key, --props, --alias -a,
        --ui --webui, --cors-origins, --cors-methods, --cors-headers, --cors-credentials,
        --ui-config --webui-config, --tags, --sleep-idle-seconds""",
    ),
    *refused(
        "interprets the text that it is given",
        """--chat-template, --override-kv, --grammar, --json-schema -j, --logit-bias -l,
        --dry-sequence-breaker, --reverse-prompt -r, --reasoning-budget-message""",
    ),
    *refused(
        "keeps the server from answering chat requests",
        """--help --usage -h, --version, --license, --completion-bash, --list-devices, --pooling,
        --embedding --embeddings, --embd-normalize, --rerank --reranking, --tts-use-guide-tokens""",
    ),
    *refused("can starve the host", "--mlock", "write `no-mmap: true` or `load-mode: none`"),
    *refused(
        "can starve the host",
        """--prio, --prio-batch, --spec-draft-prio --prio-draft,
        --spec-draft-prio-batch --prio-batch-draft""",
    ),
    *refused(
        "can leave the cores that the owner offers",
        """--cpu-mask -C, --cpu-range -Cr, --cpu-mask-batch -Cb, --cpu-range-batch -Crb,
        --spec-draft-cpu-mask --cpu-mask-draft -Cd, --spec-draft-cpu-range --cpu-range-draft -Crd,
        --spec-draft-cpu-mask-batch --cpu-mask-batch-draft -Cbd""",
        "write `threads`",
    ),
    *refused(
        "changes the log that a trial is judged by",
        """--log-disable, --verbose --log-verbose -v, --verbosity --log-verbosity -lv, --log-jsonl,
        --verbose-prompt, --log-colors, --log-prefix, --no-log-prefix, --log-timestamps,
        --no-log-timestamps""",
    ),
    *refused("fakes results", "--spec-synth-len, --spec-synth-rates"),
]
ROWS = [*_WITH_BENCH_FORM, *_SERVER_ONLY, *_SPECULATION, *_REFUSED]
_ENV = each_taking(SWITCH, "SET_ROWS GRAPH_REUSE_DISABLE ATTN_ROT_DISABLE", "LLAMA_")
_ENV["GGML_OP_OFFLOAD_MIN_BATCH"] = INTEGER
_BUILD_SWITCHES = "NATIVE LTO OPENMP LLAMAFILE CPU_REPACK SSE42 BMI2 FMA F16C BLAS SYCL VULKAN"
_CMAKE = each_taking(SWITCH, _BUILD_SWITCHES, "GGML_") | {
    "GGML_BLAS_VENDOR": WORD,
    "GGML_SCHED_MAX_COPIES": COUNT,
    "GGML_SYCL_DEVICE_ARCH": comma_separated(WORD),
    "GGML_SYCL_TARGET": one_of("INTEL"),
    "BUILD_SHARED_LIBS": SWITCH,
    "CMAKE_BUILD_TYPE": one_of("Release RelWithDebInfo Debug MinSizeRel"),
    "CMAKE_C_COMPILER": Text("only icx, since a compiler is a program to run", "icx"),
    "CMAKE_CXX_COMPILER": Text("only icpx, since a compiler is a program to run", "icpx"),
}


class _LlamaCpp(EngineDescription):
    name = title = "llama.cpp"
    programs = ("llama-server", "llama-bench")
    optional_programs = ("llama-perplexity", "test-backend-ops")
    sources = ("release", "git")
    # The demo and the manual's jobs must not wait for the network.
    known_releases = ("b7126", "b9222")
    reads_only_gguf = True
    flags = ROWS
    knobs_module = f"{__name__}_knobs"
    context_flag = "ctx-size"
    bench_program = "llama-bench"
    ops_program = "test-backend-ops"
    own_flags = ("spec-draft-model", "alias", "reuse-port", "api-prefix")
    own_variables = "LLAMA_(ARG_.*|LOG_.*|SERVER_.*|API_KEY|CACHE|OFFLINE|CHAT_TEMPLATE_KWARGS)"
    allowed_env = AllowList(_ENV, ("GGML_SYCL_", "GGML_VK_", "GGML_CPU_"))
    allowed_cmake = AllowList(_CMAKE, ("GGML_SYCL_", "GGML_VULKAN_", "GGML_AVX", "GGML_AMX_"))
    line = LineSyntax(
        model=("model", "hf-repo", "hf-file"),
        draft_model=("spec-draft-model", "spec-draft-hf", ""),
        default_quant="Q4_K_M",
        set_aside=(
            *("host", "port", "reuse-port", "api-prefix", "api-key", "api-key-file", "alias"),
            *("ssl-key-file", "ssl-cert-file", "hf-token", "ui", "sleep-idle-seconds"),
            *("log-disable", "log-file", "log-jsonl", "verbose", "verbosity"),
        ),
        file_flags=("mmproj", "lora", "control-vector", "chat-template-file", "grammar-file"),
        repeatable_flags=("override-tensor", "override-kv"),
        helps_at_once=True,
    )

    def backend_of(self, program: Path) -> str:
        folder = program.resolve().parent
        names = {lib.name for at in (folder, folder.parent / "lib") for lib in at.glob("libggml-*")}
        # Every build has the CPU's library too, so that one counts last.
        for backend in reversed(Backend):
            if any(name.startswith(f"libggml-{backend}") for name in names):
                return backend
        return ""

    def offloads(self, value: FlagLookup) -> bool | None:
        layers, device = value("n-gpu-layers") or "", value("device") or ""
        if re.fullmatch("0+", layers) or device.lower() in ("none", "cpu"):
            return False
        return True if layers or device else None

    def context_shares(self, value: FlagLookup, streams: int) -> int:
        if value("kv-unified") is not None:
            return 1
        return as_count(value("parallel")) or (streams if streams > _SHARED_SLOTS else 1)

    def pitfalls(self, config: Config, value: FlagLookup) -> Iterator[str]:
        if config.engine.type in ("", self.name) and value("flash-attn") == "":
            cause = "`fa: true` passes a bare flag, which current llama-server refuses"
            yield f"{cause}; write `fa: on`"
        for name, setting in sorted(config.env.items()):
            if _READ_BY_PRESENCE.fullmatch(name) and setting.lower() in _OFF:
                yield f"llama.cpp takes {name}={setting} as on; to leave it unset, write `false`"
            elif name.startswith("GGML_SYCL_") and setting.lower() in _WORDS:
                yield f"llama.cpp ignores {name}={setting}, since it reads a number; write 0 or 1"


DESCRIPTION = _LlamaCpp()
