"""Just enough HTTP for an engine. http.server takes longer to import than a stand-in to start.

It imitates llama.cpp's tools/server/server-http.cpp, which answers a body that is no JSON with 500.
"""

import json
import socket
import threading
import time

# Events closer together than this share one write, as they would share one read.
_SHORTEST_SLEEP = 0.008
_REASONS = {
    200: "OK",
    400: "Bad Request",
    401: "Unauthorized",
    404: "Not Found",
    500: "Internal Server Error",
    503: "Service Unavailable",
}


def serve(port, handle):
    """Calls handle(Exchange) for each request, from threads of its own. Always on loopback."""
    listener = socket.create_server(("127.0.0.1", port), backlog=128)

    def accept():
        while True:
            connection, _ = listener.accept()
            threading.Thread(target=_converse, args=(connection, handle), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def _sleep_until(deadline):
    time.sleep(max(0, deadline - time.monotonic()))


def _converse(connection, handle):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with connection, connection.makefile("rb") as incoming:
        try:
            while first_line := incoming.readline():
                exchange = Exchange(connection, first_line, incoming)
                if exchange.body is None:
                    error = {"code": 500, "message": "parse error", "type": "server_error"}
                    exchange.reply(500, {"error": error})
                else:
                    handle(exchange)
        except ConnectionError:
            return


class Exchange:
    def __init__(self, connection, first_line, incoming):
        self._connection = connection
        self.path = first_line.split()[1].decode()
        self.headers = {}
        # Seconds for which it waited for a slot.
        self.queued = 0.0
        while line := incoming.readline().strip():
            name, _, value = line.decode().partition(":")
            self.headers[name.lower()] = value.strip()
        data = incoming.read(int(self.headers.get("content-length", 0)))
        try:
            self.body = json.loads(data or "{}")
        except ValueError:
            self.body = None

    def bears(self, key):
        return not key or self.headers.get("authorization") == f"Bearer {key}"

    def reply(self, status, body):
        plain = isinstance(body, str)
        data = (body if plain else _json(body)).encode()
        kind = "text/plain; version=0.0.4" if plain else "application/json; charset=utf-8"
        self._connection.sendall(_head(status, kind, f"Content-Length: {len(data)}") + data)

    def stream(self, events):
        """Sends (seconds after the last, event) against absolute deadlines: lateness never adds up.

        The clock starts when the first event has left. A comment, which upstream does not send,
        tells ../kernel/trial_clock.py how long after the request each event was due.
        """
        self._connection.sendall(_head(200, "text/event-stream", "Transfer-Encoding: chunked"))
        waiting, deadline, sent = b"", time.monotonic(), None
        due = self.queued
        for gap, event in events:
            if waiting and gap and (sent is None or deadline + gap - sent > _SHORTEST_SLEEP):
                _sleep_until(deadline)
                self._connection.sendall(waiting)
                waiting = b""
                deadline = sent = time.monotonic() if sent is None else deadline
            deadline, due = deadline + gap, due + gap
            text = event if isinstance(event, str) else _json(event)
            data = f": due {due:.9f}\ndata: {text}\n\n".encode()
            waiting += b"%x\r\n%s\r\n" % (len(data), data)
        _sleep_until(deadline)
        self._connection.sendall(waiting + b"0\r\n\r\n")


def _head(status, kind, length):
    lines = (f"HTTP/1.1 {status} {_REASONS[status]}", f"Content-Type: {kind}", length, "", "")
    return "\r\n".join(lines).encode()


def _json(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
