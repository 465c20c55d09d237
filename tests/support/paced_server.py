"""An OpenAI-compatible server that sends three tokens an event at a known pace.

It notes when it really sent them, so that a client's figures can be held against the truth on a
busy machine too. It needs only the standard library, so a copy of it runs inside the sandbox.
"""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TEMPLATE_TOKENS = 20
_WORDS = ("the", "old", "mill", "had", "one", "big", "red", "door", "and", "two", "tall", "trees")


@dataclass
class Sent:
    request: dict
    received: float
    # The time and the number of tokens of each event.
    events: list = field(default_factory=list)

    @property
    def tokens(self):
        return sum(count for _, count in self.events)

    @property
    def decode_tps(self):
        return (self.tokens - self.events[0][1]) / (self.events[-1][0] - self.events[0][0])


def total_tps(wave):
    seconds = max(each.events[-1][0] for each in wave) - min(each.received for each in wave)
    return sum(each.tokens for each in wave) / seconds


class PacedServer(ThreadingHTTPServer):
    """Without `token_ids`, only its last event says how many tokens there were.

    `fault(handler, request)` may answer in its place, and then returns True. With `notes`, each
    event says when it was due, for tests/simulation/kernel/trial_clock.py.
    """

    request_queue_size = 256

    def __init__(
        self,
        pace=300.0,
        token_ids=False,
        wait=0.02,
        fault=None,
        port=0,
        key="",
        tokens_per_event=3,
        notes=False,
    ):
        super().__init__(("127.0.0.1", port), Handler)
        self.pace, self.token_ids, self.wait = pace, token_ids, wait
        self.fault, self.key, self.tokens_per_event = fault, key, tokens_per_event
        self.pages = {"/v1/models": json.dumps({"data": [{"id": "paced"}]})}
        self.sent, self.notes = [], notes
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        page = self.server.pages.get(self.path)
        self.answer(404 if page is None else 200, page or "")

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        sent = Sent(request, time.monotonic())
        if self.server.key and self.headers["Authorization"] != f"Bearer {self.server.key}":
            self.answer(401, {"error": {"message": "Invalid API Key"}})
        elif not (self.server.fault and self.server.fault(self, request)):
            self.server.sent.append(sent)
            (self._stream if request.get("stream") else self._whole)(sent)

    def answer(self, status, body):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
        return True

    def begin_stream(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def event(self, body, note=""):
        data = f"{note}data: {body if isinstance(body, str) else json.dumps(body)}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def end_stream(self):
        self.event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")
        return True

    def _whole(self, sent):
        tokens = sent.request["max_tokens"]
        choice = {"message": {"content": _text(0, tokens)}, "finish_reason": "length"}
        self.answer(200, {"choices": [choice], "usage": _usage(sent.request, tokens)})

    def _stream(self, sent):
        server, wanted = self.server, sent.request["max_tokens"]
        self.begin_stream()
        opening = {"index": 0, "delta": {"role": "assistant", "content": ""}}
        self.event({"choices": [opening]}, ": due 0\n" * server.notes)
        for before in range(0, wanted, server.tokens_per_event):
            so_far = min(before + server.tokens_per_event, wanted)
            choice = {"index": 0, "delta": {"content": _text(before, so_far)}}
            if server.token_ids:
                choice["token_ids"] = list(range(before, so_far))
            due = server.wait + before / server.pace
            time.sleep(max(0, sent.received + due - time.monotonic()))
            sent.events.append((time.monotonic(), so_far - before))
            self.event({"choices": [choice]}, f": due {due:.9f}\n" * server.notes)
        self.event({"choices": [{"index": 0, "delta": {}, "finish_reason": "length"}]})
        self.event({"choices": [], "usage": _usage(sent.request, wanted)})
        self.end_stream()


def _text(start, end):
    return "".join(f" {_WORDS[index % len(_WORDS)]}" for index in range(start, end))


def _usage(request, tokens):
    """Three tokens for two words, and a chat template around them."""
    words = sum(len(message["content"].split()) for message in request["messages"])
    return {"prompt_tokens": TEMPLATE_TOKENS + words * 3 // 2, "completion_tokens": tokens}
