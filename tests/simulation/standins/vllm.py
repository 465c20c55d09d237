"""Stands in for `vllm serve` with a 27B int4 model on two B60s, as their owner measured it.

It imitates vLLM 0.26's engine/arg_utils.py, envs.py, platforms/xpu.py, config/compilation.py,
v1/worker/utils.py and entrypoints/openai/. Of the flags and variables, it knows those for tuning.
"""

import argparse
import json
import os
import signal
import sys
import threading
import time
from collections import Counter

from . import prompt_logprobs, web
from .language import Completion, token_id, tokenize
from .runtime import GIB, Runtime

# Mode: tokens a second in all at 1 and at 8 streams, GiB pinned on each card, seconds to start.
_MODES = {
    "eager": (39.2, 288, (1.2, 0.7), 114),
    "compiled": (42.6, 313, (2.0, 1.1), 115),
    "graph": (73.7, 361, (11.8, 11.0), 72),
}
_TOKENS_PER_STEP = 2.87
# On one B70, MTP with three draft tokens was this much faster than none.
_GAIN_OF_MTP = 1.67
_PROMPT_SPEED = 1500  # assumed
_VERSION = "0.26.0"
_GRAPH_MODES = ("NONE", "PIECEWISE", "FULL", "FULL_DECODE_ONLY", "FULL_AND_PIECEWISE")
_FLAGS = {
    int: """port tensor-parallel-size pipeline-parallel-size data-parallel-size max-num-seqs seed
        block-size num-gpu-blocks-override max-cudagraph-capture-size max-logprobs""",
    float: "gpu-memory-utilization cpu-offload-gb",
    json.loads: """compilation-config speculative-config default-chat-template-kwargs
        override-generation-config limit-mm-per-prompt""",
    str: """host api-key served-model-name max-model-len max-num-batched-tokens dtype quantization
        kv-cache-dtype mamba-cache-dtype mamba-ssm-cache-dtype tool-call-parser reasoning-parser
        attention-backend generation-config load-format distributed-executor-backend""",
}
_SWITCHES = """enforce-eager enable-prefix-caching enable-chunked-prefill async-scheduling
    enable-auto-tool-choice enable-expert-parallel enable-prompt-tokens-details trust-remote-code
    enable-per-request-metrics disable-sliding-window language-model-only"""
_SHORT = {
    "tensor-parallel-size": ["-tp"],
    "compilation-config": ["-cc"],
    "speculative-config": ["-sc"],
    "quantization": ["-q"],
}
_VARIABLES = """API_KEY HOST_IP NO_USAGE_STATS XPU_ENABLE_XPU_GRAPH DISABLE_COMPILE_CACHE
    WORKER_MULTIPROC_METHOD ALLOW_LONG_MAX_MODEL_LEN ENGINE_READY_TIMEOUT_S BATCH_INVARIANT
    MLA_DISABLE COMPUTE_NANS_IN_LOGITS"""


def main():
    flags = _flags()
    for name in os.environ:
        if name.startswith("VLLM_") and name.removeprefix("VLLM_") not in _VARIABLES.split():
            line = f"Unknown vLLM environment variable detected: {name}"
            _log("envs.py:2096", line, "WARNING", "APIServer pid=1")
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    _Server(flags["model"], flags).run()


def _flags():
    parser = argparse.ArgumentParser("vllm", usage="vllm serve [model_tag] [options]")
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("model")
    for kind, names in _FLAGS.items():
        for name in names.split():
            parser.add_argument(f"--{name}", *_SHORT.get(name, ()), dest=name, type=kind)
    for name in _SWITCHES.split():
        parser.add_argument(f"--{name}", dest=name, action=argparse.BooleanOptionalAction)
    return {name: value for name, value in vars(parser.parse_args()).items() if value is not None}


def _log(source, line, level="INFO", process="EngineCore pid=310"):
    print(f"({process}) {level} {time.strftime('%m-%d %H:%M:%S')} [{source}] {line}", flush=True)


def _error(code, kind, message, param):
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


class _Server:
    def __init__(self, model, flags):
        self._runtime, self._model, self._flags = Runtime(), model, flags
        self._name = flags.get("served-model-name", model)
        self._key = flags.get("api-key") or os.environ.get("VLLM_API_KEY")
        speculation = flags.get("speculative-config", {})
        self._drafted = speculation.get("num_speculative_tokens", 0)
        self._counters, self._running, self._lock = Counter(), 0, threading.Lock()

    def run(self):
        cards = self._runtime.visible_cards()
        if len(cards) < int(self._flags.get("tensor-parallel-size", 1)):
            sys.exit(
                "UserWarning: XPU device count is zero!\nRuntimeError: Failed to infer device type"
            )
        if not os.path.exists(os.path.join(self._model, "config.json")):
            sys.exit(
                f"ValueError: Invalid repository ID or local directory specified: '{self._model}'"
            )
        self._mode = self._resolve_mode()
        self._load(cards)
        # In a container, the stand-in for Docker says where the port is published.
        port = int(os.environ.get("PUBLISHED_PORT") or self._flags.get("port", 8000))
        web.serve(port, self._handle)
        print("(APIServer pid=1) INFO:     Application startup complete.", flush=True)
        signal.pause()

    def _resolve_mode(self):
        eager = self._flags.get("enforce-eager", False)
        config = self._flags.get("compilation-config", {})
        graphs = "NONE" if eager else config.get("cudagraph_mode", "FULL_AND_PIECEWISE").upper()
        if graphs not in _GRAPH_MODES:
            sys.exit(f"KeyError: '{graphs}'")
        if eager:
            line = "Enforce eager set, disabling torch.compile and CUDAGraphs."
            _log("vllm.py:1062", line, "WARNING", "APIServer pid=1")
        if os.environ.get("VLLM_XPU_ENABLE_XPU_GRAPH") != "1":
            line = (
                "XPU Graph is disabled by environment variable, please set "
                "VLLM_XPU_ENABLE_XPU_GRAPH=1 to enable it."
            )
            _log("xpu.py:207", line, "WARNING", "APIServer pid=1")
            graphs = "NONE"
        elif self._runtime.fault == "drops_graphs":
            line = "XPU Graph doesn't support capture communication ops, disabling cudagraph_mode."
            _log("xpu.py:214", line, "WARNING", "APIServer pid=1")
            graphs = "NONE"
        _log(
            "core.py:114",
            f"Initializing a V1 LLM engine (v{_VERSION}) with config: model='{self._model}', "
            f"enforce_eager={eager}, "
            f"compilation_config={{'cudagraph_mode': <CUDAGraphMode.{graphs}>}}",
        )
        if graphs == "FULL":
            # The model's linear attention can be captured only for uniform batches.
            line = (
                "CUDAGraphMode.FULL is not supported with GDNAttentionBackend backend (support: "
                "AttentionCGSupport.UNIFORM_BATCH); setting cudagraph_mode=FULL_AND_PIECEWISE"
            )
            _log("compilation.py:1396", line, "WARNING")
        return "eager" if eager else "compiled" if graphs == "NONE" else "graph"

    def _load(self, cards):
        *_, pinned, seconds = _MODES[self._mode]
        print("|CCL_WARN| topology recognition shows PCIe connection between devices.", flush=True)
        share = self._flags.get("gpu-memory-utilization", 0.92)
        for card, size in zip(cards, pinned, strict=False):
            free, total = card.free_vram() / GIB, card.vram / GIB
            if free < share * total:
                sys.exit(
                    f"ValueError: Free memory on device xpu:0 ({free:.2f}/{total:.2f} GiB) on "
                    f"startup is less than desired GPU memory utilization ({share}, "
                    f"{share * total:.2f} GiB)."
                )
            self._runtime.allocate(card, int(card.vram * 0.87), int(size * GIB), host=3 * GIB)
        _log("gpu_model_runner.py:5255", "Model loading took 9.21 GiB memory and 21.40 seconds")
        time.sleep(self._runtime.wait_time(seconds / self._runtime.factor))
        if self._runtime.hangs:
            line = "No available shared memory broadcast block found in 60 seconds."
            _log("shm_broadcast.py:705", line)
            self._runtime.hang()
        if self._mode != "eager":
            _log("monitor.py:53", "torch.compile took 18.32 s in total")
        _log("kv_cache_utils.py:2146", "GPU KV cache size: 114,432 tokens")
        if self._mode == "graph":
            _log("gpu_model_runner.py:6656", "Graph capturing finished in 9 secs, took 1.42 GiB")
        _log("core.py:337", "init engine (profile, create kv cache, warmup model) took 31.20 s")

    def _handle(self, exchange):
        path, request = exchange.path, exchange.body
        if path.startswith("/v1") and not exchange.bears(self._key):
            exchange.reply(401, {"error": "Unauthorized"})
        elif path == "/health":
            exchange.reply(200, "")
        elif path == "/version":
            exchange.reply(200, {"version": _VERSION})
        elif path == "/metrics":
            exchange.reply(200, self._metrics())
        elif path == "/tokenize":
            tokens = list(map(token_id, tokenize(request.get("prompt", ""))))
            exchange.reply(200, {"count": len(tokens), "max_model_len": 65536, "tokens": tokens})
        elif path == "/v1/models":
            listed = {"id": self._name, "object": "model", "owned_by": "vllm", "root": self._model}
            exchange.reply(200, {"object": "list", "data": [listed]})
        elif path == "/v1/completions":
            exchange.reply(*prompt_logprobs.answer(request, self._flags))
        elif path != "/v1/chat/completions":
            exchange.reply(404, {"detail": "Not Found"})
        elif request.get("model", self._name) != self._name:
            message = f"The model `{request['model']}` does not exist. Valid aliases: {self._name}."
            exchange.reply(404, _error(404, "NotFoundError", message, "model"))
        else:
            self._chat(exchange)

    def _metrics(self):
        labels = f'{{engine="0",model_name="{self._name}"}}'
        names = ["prompt_tokens", "generation_tokens"]
        if self._drafted:
            names += [
                f"spec_decode_num_{each}" for each in ("drafts", "draft_tokens", "accepted_tokens")
            ]
        return f"vllm:num_requests_running{labels} {self._running:.1f}\n" + "".join(
            f"# TYPE vllm:{name}_total counter\n"
            f"vllm:{name}_total{labels} {self._counters[name]:.1f}\n"
            f"vllm:{name}_created{labels} 1.798195439e+09\n"
            for name in names
        )

    def _token_time(self):
        alone, at_eight, *_ = _MODES[self._mode]
        seconds = 1 / alone + (8 / at_eight - 1 / alone) * (self._running - 1) / 7
        speed = self._runtime.factor * self._runtime.speedup
        return seconds * (1 if self._drafted else _GAIN_OF_MTP) / speed

    def _chat(self, exchange):
        completion = Completion(exchange.body)
        steps = list(completion.steps(self._drafted, (_TOKENS_PER_STEP - 1) / 3))
        with self._lock:
            self._running += 1
            self._counters.update(
                prompt_tokens=completion.prompt_tokens,
                generation_tokens=len(completion.tokens),
                spec_decode_num_drafts=len(steps) - 1,
                spec_decode_num_draft_tokens=(len(steps) - 1) * self._drafted,
                spec_decode_num_accepted_tokens=len(completion.tokens) - len(steps),
            )
        try:
            if exchange.body.get("stream"):
                exchange.stream(self._events(exchange.body, completion, steps))
            else:
                time.sleep(self._token_time() * len(completion.tokens))
                exchange.reply(200, self._whole(exchange.body, completion))
        finally:
            with self._lock:
                self._running -= 1

    def _identity(self, kind):
        identity = f"chatcmpl-{os.urandom(8).hex()}"
        return {"id": identity, "object": kind, "created": int(time.time()), "model": self._name}

    def _whole(self, request, completion):
        fields = completion.fields(0, len(completion.tokens), "reasoning")
        wanted = request.get("logprobs")
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": None, "reasoning": None, **fields},
            "logprobs": wanted and completion.logprobs(request.get("top_logprobs", 0), False),
            "finish_reason": completion.finish_reason,
        }
        usage = {**completion.usage, "prompt_tokens_details": None}
        totals = {"usage": usage, "metrics": {"mean_itl_ms": 1000 * self._token_time()}}
        return {**self._identity("chat.completion"), "choices": [choice], **totals}

    def _events(self, request, completion, steps):
        identity, options = (
            self._identity("chat.completion.chunk"),
            request.get("stream_options", {}),
        )

        def chunk(delta, done, **more):
            choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": None, **more}
            usage = completion.usage | {"completion_tokens": done}
            continuous = options.get("include_usage") and options.get("continuous_usage_stats")
            return {**identity, "choices": [choice], **({"usage": usage} if continuous else {})}

        prompt_time = self._runtime.wait_time(completion.prompt_tokens / _PROMPT_SPEED)
        yield prompt_time, chunk({"role": "assistant", "content": ""}, 0)
        for start, end in steps:
            ids = list(map(token_id, completion.tokens[start:end]))
            more = {"token_ids": ids if request.get("return_token_ids") else None}
            if end == len(completion.tokens):
                more["finish_reason"] = completion.finish_reason
            gap = self._token_time() * (end - start) if start else 0
            yield gap, chunk(completion.fields(start, end, "reasoning"), end, **more)
        if options.get("include_usage"):
            yield 0, {**identity, "choices": [], "usage": completion.usage}
        yield 0, "[DONE]"
