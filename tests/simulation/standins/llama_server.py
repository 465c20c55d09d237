"""Imitates llama-server: llama.cpp's tools/server/server.cpp and server-context.cpp."""

import math
import os
import signal
import sys
import threading
import time

from . import llama_flags, web
from .language import Completion, token_id, tokenize
from .llama_model import LoadError, Model, register_backends
from .runtime import describe

_BEGAN = time.monotonic()


def main(build):
    register_backends(build)
    flags = llama_flags.parse(llama_flags.SERVER, sys.argv[1:], "invalid argument")
    if flags["version"]:
        print(f"version: {build['number']} (unknown)\n{build['built_with']}", file=sys.stderr)
        return
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    _Server(build, flags).run()


def _log(line, level="I"):
    micro = int((time.monotonic() - _BEGAN) * 1e6)
    stamp = f"{micro // 60_000_000}.{micro // 1_000_000 % 60:02}.{micro // 1000 % 1000:03}"
    sys.stderr.write(f"{stamp}.{micro % 1000:03} {level} {line}\n")


def _error(code, kind, message, **more):
    return {"error": {"code": code, "message": message, "type": kind, **more}}


class _Server:
    def __init__(self, build, flags):
        self._flags, self._ready = flags, False
        self._model = Model(build, flags, int(flags["ctx-size"]))
        self._key = flags["api-key"] or os.environ.get("LLAMA_API_KEY")
        self._name = flags["alias"] or os.path.basename(flags["model"])
        self._version = f"b{build['number']}-unknown"
        asked = int(flags["parallel"])
        self._slot_count = asked if asked > 0 else 4
        self._slots = threading.Semaphore(self._slot_count)
        self._context = self._model.context // max(asked, 1)

    def run(self):
        flags, model = self._flags, self._model
        verbose = flags["verbose"] or int(flags["verbosity"]) > 3
        if model.prefix == "Vulkan" and not model.devices:
            _log("ggml_vulkan: No devices found.")
        _log("device_info:")
        for index, card in enumerate(model.devices):
            name, mib = describe(card)
            _log(f"  - {model.prefix}{index} : {name} ({mib} MiB, {mib} MiB free)")
        try:
            web.serve(int(flags["port"]), self._handle)
        except OSError:
            place = f"hostname: {flags['host']}, port: {flags['port']}"
            _log(f"srv         start: couldn't bind HTTP server socket, {place}", "E")
            sys.exit(1)
        _log(f"srv    load_model: loading model '{flags['model']}'")
        try:
            model.load(_log if verbose else lambda _: None)
        except LoadError as error:
            for line in (*error.args, "srv          main: exiting due to model loading error"):
                _log(line, "E")
            sys.exit(1)
        if model.runtime.hangs:
            model.runtime.hang()
        self._announce(f"http://127.0.0.1:{flags['port']}")
        signal.pause()

    def _announce(self, address):
        _log(f"srv    load_model: initializing slots, n_slots = {self._slot_count}")
        if self._model.drafted:
            kind = self._flags["spec-type"]
            _log(f"common_speculative_impl_draft_mtp: adding speculative implementation '{kind}'")
            _log("srv    load_model: speculative decoding context initialized")
        else:
            _log(
                "common_speculative_init: no implementations specified for speculative decoding",
                "W",
            )
        _log("srv          main: model loaded")
        _log(f"srv          main: server is listening on {address}")
        self._ready = True

    def _handle(self, exchange):
        path = exchange.path
        if not self._ready:
            exchange.reply(503, _error(503, "unavailable_error", "Loading model"))
        elif path == "/health":
            exchange.reply(200, {"status": "ok"})
        elif path == "/v1/models":
            listed = {"id": self._name, "object": "model", "owned_by": "llamacpp"}
            exchange.reply(200, {"object": "list", "data": [listed]})
        elif not exchange.bears(self._key):
            exchange.reply(401, _error(401, "authentication_error", "Invalid API Key"))
        elif path == "/props":
            exchange.reply(200, self._props())
        elif path == "/tokenize":
            exchange.reply(200, {"tokens": list(map(token_id, tokenize(exchange.body["content"])))})
        elif path == "/v1/chat/completions":
            asked = time.monotonic()
            with self._slots:
                exchange.queued = time.monotonic() - asked
                self._chat(exchange)
        else:
            exchange.reply(404, _error(404, "not_found_error", "File Not Found"))

    def _props(self):
        return {
            "default_generation_settings": {"n_ctx": self._context},
            "total_slots": self._slot_count,
            "model_alias": self._name,
            "model_path": self._flags["model"],
            "build_info": self._version,
        }

    def _chat(self, exchange):
        if "messages" not in exchange.body:
            exchange.reply(400, _error(400, "invalid_request_error", "'messages' is required"))
            return
        answer = _Answer(self._model, exchange.body, self._name, self._version)
        asked = answer.completion.prompt_tokens
        if asked >= self._context:
            message = (
                f"request ({asked} tokens) exceeds the available context size "
                f"({self._context} tokens), try increasing it"
            )
            sizes = {"n_prompt_tokens": asked, "n_ctx": self._context}
            exchange.reply(400, _error(400, "exceed_context_size_error", message, **sizes))
            return
        if exchange.body.get("stream"):
            exchange.stream(answer.events())
        else:
            time.sleep(answer.prompt_time + answer.decode_time)
            exchange.reply(*answer.whole())
        _log(f"slot print_timing: id  0 | task 1 | \n{answer.summary()}")


def _sound_length(model):
    """A planted fault: with a q5_1 cache, SYCL on the B70 garbles only long prompts."""
    on_b70 = model.prefix == "SYCL" and any(card.name == "B70" for card in model.cards)
    return 2048 if on_b70 and model.flags["cache-type-k"] == "q5_1" else math.inf


class _Answer:
    def __init__(self, model, request, name, version):
        self.completion = completion = Completion(request, model.garbled, _sound_length(model))
        self._request = request
        self._steps = list(completion.steps(model.drafted, model.acceptance))
        self._drafted = model.drafted * (len(self._steps) - 1)
        self._accepted = len(completion.tokens) - len(self._steps)
        tokens = completion.prompt_tokens
        self.prompt_time = model.runtime.wait_time(tokens / model.prompt_speed(tokens))
        speed = model.decode_speed() * model.runtime.speedup
        self.decode_time = (len(completion.tokens) - 1) / speed
        # Soup sometimes holds invalid UTF-8, on which the server's own parser fails.
        self._unparsable = model.garbled and completion.digest % 2
        self._identity = {
            "created": int(time.time()),
            "id": f"chatcmpl-{os.urandom(16).hex()}",
            "model": name,
            "system_fingerprint": version,
        }

    def whole(self):
        if self._unparsable:
            return 500, self._parse_error()
        completion = self.completion
        fields = completion.fields(0, len(completion.tokens), "reasoning_content")
        choice = {
            "finish_reason": completion.finish_reason,
            "index": 0,
            "message": {"role": "assistant", "content": "", **fields},
        }
        if self._request.get("logprobs"):
            choice["logprobs"] = completion.logprobs(self._request.get("top_logprobs", 20), True)
        totals = {"usage": self._usage(), "timings": self._timings()}
        return 200, {"choices": [choice], **self._identity, "object": "chat.completion", **totals}

    def events(self):
        yield self.prompt_time, self._chunk({"role": "assistant", "content": None})
        step_time = self.decode_time / max(1, len(self._steps) - 1)
        for start, end in self._steps:
            for index in range(start, end):
                delta = self.completion.fields(index, index + 1, "reasoning_content")
                yield step_time if 0 < index == start else 0, self._chunk(delta)
        if self._unparsable:
            yield 0, self._parse_error()
            return
        last = self._chunk({}, self.completion.finish_reason)
        if self._request.get("stream_options", {}).get("include_usage"):
            yield 0, last
            last = {**last, "choices": [], "usage": self._usage()}
        yield 0, {**last, "timings": self._timings()}
        yield 0, "[DONE]"

    def summary(self):
        timings = self._timings()
        lines = [
            f"{label:>11} time = {timings[f'{key}_ms']:10.2f} ms / {timings[f'{key}_n']:5} tokens "
            f"({timings[f'{key}_per_token_ms']:8.2f} ms per token, "
            f"{timings[f'{key}_per_second']:8.2f} tokens per second)"
            for label, key in (("prompt eval", "prompt"), ("eval", "predicted"))
        ]
        if self._drafted:
            counts = f"({self._accepted:5} accepted / {self._drafted:5} generated)"
            lines.append(f"draft acceptance = {self._accepted / self._drafted:.5f} {counts}")
        return "\n".join(lines)

    def _chunk(self, delta, finish_reason=None):
        choice = {"finish_reason": finish_reason, "index": 0, "delta": delta}
        return {"choices": [choice], **self._identity, "object": "chat.completion.chunk"}

    def _parse_error(self):
        text = "".join(self.completion.tokens)
        return _error(500, "server_error", f"Failed to parse input at pos 0: {text}\ufffd")

    def _usage(self):
        return {**self.completion.usage, "prompt_tokens_details": {"cached_tokens": 0}}

    def _timings(self):
        timings = {"cache_n": 0}
        for key, count, seconds in (
            ("prompt", self.completion.prompt_tokens, self.prompt_time),
            ("predicted", len(self.completion.tokens), max(self.decode_time, 1e-6)),
        ):
            timings[f"{key}_n"] = count
            timings[f"{key}_ms"] = seconds * 1000
            timings[f"{key}_per_token_ms"] = seconds * 1000 / count
            timings[f"{key}_per_second"] = count / seconds
        if self._drafted:
            timings.update(draft_n=self._drafted, draft_n_accepted=self._accepted)
        return timings
