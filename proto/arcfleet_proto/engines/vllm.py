"""Describes vLLM: its variables, the flags of `vllm serve`, and the keys of its JSON values."""

import json
from pathlib import Path

from arcfleet_proto.engines.base import EngineDescription, LineSyntax
from arcfleet_proto.flag_row import NAME_THE_MODEL, refused, row, rows
from arcfleet_proto.flag_values import (
    BOOLEAN,
    COUNT,
    INTEGER,
    NUMBER,
    TEMPLATE_OPTIONS,
    WORD,
    AllowList,
    Object,
    Several,
    Text,
    comma_separated,
    each_taking,
    one_of,
)
from arcfleet_proto.states import Backend

_SIZE = Text("a number such as 8192 or 8k, or auto", r"-1|auto|\d{1,19}(?:\.\d{1,9})?[kKmMgG]?")
_PASSES = Object(
    each_taking(
        BOOLEAN,
        """fuse_norm_quant fuse_act_quant fuse_attn_quant eliminate_noops enable_sp
        fuse_gemm_comms fuse_allreduce_rms enable_qk_norm_rope_fusion""",
    )
)
_COMPILATION = Object(
    each_taking(WORD, "mode level cudagraph_mode")
    | each_taking(Several(COUNT), "cudagraph_capture_sizes compile_sizes")
    | each_taking(COUNT, "max_cudagraph_capture_size cudagraph_num_of_warmups")
    | each_taking(BOOLEAN, "cudagraph_copy_inputs use_inductor_graph_partition compile_mm_encoder")
    | {
        "backend": one_of("inductor eager"),
        "custom_ops": Several(Text("an operation such as +rms_norm", r"[+-]?\w{1,64}")),
        "pass_config": _PASSES,
    }
)
_SPECULATION = Object(
    each_taking(
        COUNT,
        """num_speculative_tokens prompt_lookup_max prompt_lookup_min max_model_len
        draft_tensor_parallel_size disable_by_batch_size suffix_decoding_max_tree_depth""",
    )
    | each_taking(BOOLEAN, "enforce_eager disable_padded_drafter_batch parallel_drafting")
    | each_taking(NUMBER, "suffix_decoding_max_spec_factor suffix_decoding_min_token_prob")
    | each_taking(WORD, "quantization draft_sample_method")
    | {
        "method": Text(
            "a built-in method such as mtp, ngram, eagle3 or draft_model",
            r"(?:\w{1,32}_)?mtp|ngram(?:_gpu)?|suffix|eagle3?|medusa|draft_model|dflash",
        ),
        "rejection_sample_method": one_of("standard strict probabilistic block"),
    }
)
_SPECULATION_FLAG = ("--speculative-config", "-sc")
_SWITCHES = """enforce-eager enable-prefix-caching enable-chunked-prefill async-scheduling
    enable-auto-tool-choice enable-expert-parallel enable-prompt-tokens-details
    enable-per-request-metrics disable-custom-all-reduce disable-sliding-window
    disable-cascade-attn disable-hybrid-kv-cache-manager calculate-kv-scales language-model-only
    skip-mm-profiling kv-sharing-fast-prefill enable-dbo disable-uvicorn-access-log
    disable-log-requests enable-log-requests enable-eplb enable-sleep-mode disable-chunked-mm-input
    enable-force-include-usage enable-log-deltas"""

ROWS = [
    *rows(
        COUNT,
        """--tensor-parallel-size -tp, --pipeline-parallel-size -pp, --data-parallel-size -dp,
        --decode-context-parallel-size -dcp, --max-num-seqs, --block-size, --mamba-block-size,
        --num-gpu-blocks-override, --max-num-partial-prefills, --max-long-partial-prefills,
        --long-prefill-token-threshold, --max-cudagraph-capture-size, --stream-interval,
        --optimization-level, --max-seq-len-to-capture, --num-scheduler-steps""",
    ),
    *rows(INTEGER, "--seed, --max-logprobs"),
    *rows(_SIZE, "--max-model-len, --max-num-batched-tokens, --kv-cache-memory-bytes"),
    *rows(
        NUMBER, "--gpu-memory-utilization, --cpu-offload-gb, --swap-space, --mm-processor-cache-gb"
    ),
    *rows(
        WORD,
        """--dtype, --quantization -q, --kv-cache-dtype, --mamba-cache-dtype, --mamba-cache-mode,
        --mamba-ssm-cache-dtype, --tool-call-parser, --reasoning-parser, --attention-backend,
        --scheduling-policy, --logprobs-mode, --performance-mode, --moe-backend, --task, --runner,
        --convert, --tokenizer-mode, --all2all-backend, --mm-encoder-tp-mode""",
    ),
    *(row(f"--{no}{switch}", None) for switch in _SWITCHES.split() for no in ("", "no-")),
    row("--generation-config", one_of("auto vllm")),
    row("--load-format", one_of("auto safetensors mistral")),
    row("--config-format", one_of("auto hf mistral")),
    row("--distributed-executor-backend", one_of("mp uni")),
    row("--cudagraph-capture-sizes", Several(COUNT)),
    row("--compilation-config -cc", _COMPILATION),
    row("--speculative-config -sc", _SPECULATION),
    row("--default-chat-template-kwargs", TEMPLATE_OPTIONS),
    row("--limit-mm-per-prompt", Object(each_taking(COUNT, "image video audio"))),
    row(
        "--override-generation-config",
        Object(
            each_taking(NUMBER, "temperature top_p top_k min_p repetition_penalty max_new_tokens")
        ),
    ),
    *refused(
        "runs code",
        "--trust-remote-code",
        "leave it out: a model that vLLM supports itself runs without it",
    ),
    *refused(
        "runs code",
        """--worker-cls, --worker-extension-cls, --scheduler-cls,
        --middleware, --logits-processors, --tool-parser-plugin, --reasoning-parser-plugin,
        --io-processor-plugin, --tool-server, --hf-overrides, --additional-config""",
    ),
    *refused("writes files", "--download-dir, --profiler-config"),
    *refused("reads files", "--model", NAME_THE_MODEL),
    *refused("reads files", "--config", "write its settings under `args:`"),
    *refused("turns off the counters that a trial reads", "--disable-log-stats"),
    *refused(
        "reads files",
        """--enable-lora, --tokenizer, --hf-config-path, --chat-template, --lora-modules,
        --allowed-local-media-path, --log-config-file, --ssl-keyfile, --ssl-certfile,
        --model-loader-extra-config""",
    ),
    *refused(
        "reaches the network",
        """--hf-token, --otlp-traces-endpoint, --kv-transfer-config, --kv-events-config,
        --data-parallel-address -dpa, --data-parallel-rpc-port -dpp, --master-addr, --nnodes -n""",
    ),
    *refused(
        "changes how the server is reached",
        "--host, --port, --uds, --api-key, --root-path, --allowed-origins, --served-model-name",
    ),
]
_ENV = each_taking(WORD, "ATTENTION_BACKEND KV_CACHE_LAYOUT FLOAT32_MATMUL_PRECISION", "VLLM_") | {
    "VLLM_WORKER_MULTIPROC_METHOD": one_of("spawn fork"),
    "VLLM_PP_LAYER_PARTITION": comma_separated(COUNT),
}


class _Vllm(EngineDescription):
    name, title = "vllm", "vLLM"
    programs = ("vllm",)
    sources = ("image",)
    image_needs_card = True
    flags = ROWS
    takes_abbreviations = True
    knobs_module = f"{__name__}_knobs"
    context_flag = "max-model-len"
    own_flags = ("config", "served-model-name", "uds", "root-path")
    own_variables = "VLLM_(API_KEY|HOST_IP|PORT|NO_USAGE_STATS|CACHE_ROOT)"
    allowed_env = AllowList(_ENV, ("VLLM_",))
    line = LineSyntax(
        subcommand=("serve",),
        takes_operand=True,
        set_aside=("host", "port", "api-key", "served-model-name", "uds", "root-path", "hf-token"),
        file_flags=("config",),
    )

    def backend_of(self, program: Path) -> str:
        return Backend.SYCL

    def plain_argv(self, model: str, draft: str, args: list[str]) -> list[str]:
        """A draft model is a key of the speculative configuration."""
        words = list(args)
        if draft:
            at = next((i for i, word in enumerate(words) if word in _SPECULATION_FLAG), len(words))
            settings = json.loads(words[at + 1]) if words[at:] else {}
            words[at : at + 2] = [_SPECULATION_FLAG[0], json.dumps(settings | {"model": draft})]
        return ["vllm", "serve", model, *words]


DESCRIPTION = _Vllm()
