"""An agent's gRPC stream, spoken directly in HTTP/2 over TLS.

The gRPC library costs an agent as much as it costs the controller, so one process cannot hold
10,000 of its channels. This takes a fraction of that, and leaves the cores to the controller.
"""

import asyncio
import ssl
import struct
from functools import cache

from arcfleet_proto.connection import SERVER_NAME
from arcfleet_proto.invites import split_address
from arcfleet_proto.v1.agent_pb2 import DESCRIPTOR, ToAgent

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GOAWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_ACK = _END_STREAM = 1
_END_HEADERS = _WINDOW_SETTING = 4
_CONNECTION, _STREAM = 0, 1
_FIRST_WINDOW, _OUR_WINDOW, _LARGEST_FRAME = 65_535, 1 << 30, 16_384
_PATH = f"/{DESCRIPTOR.services_by_name['Fleet'].full_name}/Connect"


class BareStream(asyncio.Protocol):
    def __init__(self, credentials, hear):
        self.ended = asyncio.Event()
        self._credentials, self._hear = credentials, hear
        self._frames, self._messages, self.unsent = bytearray(), bytearray(), bytearray()
        self._windows = {_CONNECTION: _FIRST_WINDOW, _STREAM: _FIRST_WINDOW}
        self._first_window = _FIRST_WINDOW

    async def open(self):
        await asyncio.get_running_loop().create_connection(
            lambda: self,
            *split_address(self._credentials.address),
            ssl=_trusting(self._credentials.certificate),
            server_hostname=SERVER_NAME,
        )

    def send(self, message):
        data = message.SerializeToString()
        self.unsent += struct.pack(">BI", 0, len(data)) + data
        self._flush()

    def close(self):
        self._transport.abort()

    def connection_made(self, transport):
        self._transport = transport
        headers = {":method": "POST", ":scheme": "https", ":path": _PATH, ":authority": SERVER_NAME}
        headers |= {"te": "trailers", "content-type": "application/grpc"}
        headers |= self._credentials.metadata
        block = b"".join(b"\0" + _literal(k) + _literal(v) for k, v in headers.items())
        transport.write(
            _PREFACE
            + _frame(_SETTINGS, struct.pack(">HI", _WINDOW_SETTING, _OUR_WINDOW))
            + _frame(_WINDOW_UPDATE, struct.pack(">I", _OUR_WINDOW))
            + _frame(_HEADERS, block, _END_HEADERS, _STREAM)
        )

    def connection_lost(self, _error):
        self.ended.set()

    def data_received(self, data):
        frames = self._frames
        frames += data
        while len(frames) >= (end := 9 + int.from_bytes(frames[:3])):
            self._take(*struct.unpack_from(">BBI", frames, 3), bytes(frames[9:end]))
            del frames[:end]
        messages = self._messages
        while len(messages) >= (end := 5 + int.from_bytes(messages[1:5])):
            self._hear(ToAgent.FromString(bytes(messages[5:end])))
            del messages[:end]
        self._flush()

    def _take(self, kind, flags, stream, payload):
        if kind == _DATA:
            self._messages += payload
        elif kind == _WINDOW_UPDATE:
            self._windows[stream] += int.from_bytes(payload)
        elif kind == _PING and not flags & _ACK:
            self._transport.write(_frame(_PING, payload, _ACK))
        elif kind == _SETTINGS and not flags & _ACK:
            settings = dict(struct.iter_unpack(">HI", payload))
            window = settings.get(_WINDOW_SETTING, self._first_window)
            self._windows[_STREAM] += window - self._first_window
            self._first_window = window
            self._transport.write(_frame(_SETTINGS, b"", _ACK))
        elif kind in (_RESET, _GOAWAY) or (kind == _HEADERS and flags & _END_STREAM):
            self.ended.set()

    def _flush(self):
        windows = self._windows
        while (size := min(len(self.unsent), _LARGEST_FRAME, *windows.values())) > 0:
            if self._transport.is_closing():
                return
            self._transport.write(_frame(_DATA, self.unsent[:size], stream=_STREAM))
            del self.unsent[:size]
            for each in windows:
                windows[each] -= size


@cache
def _trusting(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=certificate)
    # Otherwise it first offers a curve that the controller lacks, and has to greet it again.
    context.set_ecdh_curve("prime256v1")
    context.set_alpn_protocols(["h2"])
    return context


def _frame(kind, payload, flags=0, stream=_CONNECTION):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def _literal(text):
    assert len(text) < 127, "a longer one needs more than a byte for its length"
    return bytes([len(text)]) + text.encode()
