import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from arcfleet_controller.pinning import pin
from arcfleet_controller.spec.plan import read_plan


@pytest.fixture
def pinned(tmp_path):
    """Its releases are those that the `channel` fixture publishes."""

    def run(text, **options):
        options = {"channel": (tmp_path / "channel").as_uri()} | options
        return pin(read_plan(text, "job.yaml"), text, tmp_path / "cache", **options)

    return run


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        status, headers, body = self.server.answer(self)
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(data)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    """Its `answer` turns a request into a status, headers and a JSON body."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as running:
        running.asked = []
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()
