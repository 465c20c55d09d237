"""A target for notices on loopback. It takes what real Apprise sends to a `json://` address."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cr3t-t0ken"


class MockTarget(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.place = f"127.0.0.1:{self.server_port}"
        self.address = f"json://user:{SECRET}@{self.place}/{SECRET}"
        # What it has taken, each with `title`, `message` and `type`, and how often it was asked.
        self.notices, self.requests = [], 0
        self.status = 200
        # While this is clear, a request gets no answer.
        self.answering = threading.Event()
        self.answering.set()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["Content-Length"])), self.server.status
        if status == 200:
            self.server.notices.append(json.loads(body))
        self.server.requests += 1
        self.server.answering.wait()
        with suppress(OSError):
            self.send_response(status, f"at {self.path}")
            self.end_headers()
            self.wfile.write(self.path.encode())

    def log_message(self, *_):
        pass


@contextmanager
def mock_target():
    with MockTarget() as target:
        threading.Thread(target=target.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield target
        finally:
            target.answering.set()
            target.shutdown()
