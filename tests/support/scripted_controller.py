"""A controller that does only what a test tells it to, over real gRPC and TLS."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import grpc

from arcfleet_controller.certificate import make_identity
from arcfleet_proto.connection import MAX_RESULT_BYTES, Credentials
from arcfleet_proto.invites import SECRET_BYTES, Invite, fingerprint
from arcfleet_proto.v1 import agent_pb2_grpc
from arcfleet_proto.v1.agent_pb2 import (
    Cancel,
    Heartbeat,
    JoinReply,
    LeaveReply,
    Receipt,
    Round,
    ToAgent,
)
from tests.support.waiting import until

TOKEN = "token-of-the-test-rig-0123456789"
_SECRET = "ab" * SECRET_BYTES


class ScriptedController(agent_pb2_grpc.FleetServicer):
    def __init__(self):
        # All that was received, a list for each stream.
        self.streams = []
        self.joins = []
        self.acknowledges = True
        # Like a link that has died without a word.
        self.silent = False
        self.revoked = False
        self._identity = make_identity()
        self._outbox = queue.SimpleQueue()
        self._rounds = count(1)
        self._spent_ticket = None
        self._port = 0
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        options = [("grpc.max_receive_message_length", MAX_RESULT_BYTES)]
        self._server = grpc.server(ThreadPoolExecutor(8), options=options)
        agent_pb2_grpc.add_FleetServicer_to_server(self, self._server)
        pair = self._identity.key.encode(), self._identity.certificate.encode()
        self._port = self._server.add_secure_port(self.address, grpc.ssl_server_credentials([pair]))
        self._server.start()

    def stop(self):
        """Cuts the link. `start` listens on the same port again."""
        self._server.stop(0).wait()
        self._spent_ticket = self.state and self.state.ticket

    def revoke(self):
        self.revoked = True
        self._outbox.put(None)

    @property
    def address(self):
        return f"127.0.0.1:{self._port}"

    @property
    def credentials(self):
        return Credentials(self.address, self._identity.certificate, "test-rig", TOKEN)

    @property
    def invite(self):
        return str(Invite(self.address, fingerprint(self._identity.certificate), _SECRET))

    def received(self, kind):
        return [getattr(m, kind) for stream in self.streams for m in stream if m.HasField(kind)]

    @property
    def state(self):
        return next(reversed(self.received("state")), None)

    def result(self, trial_id):
        return until(
            lambda: [each for each in self.received("result") if each.trial_id == trial_id],
            seconds=60,
        )[0]

    def wait_until_asked(self):
        """The State with which the agent asks for a round that it has not yet been sent."""

        def asking():
            state = self.state
            is_fresh = state and state.ticket != self._spent_ticket
            return is_fresh and not state.round_id and not state.unavailable and state

        return until(asking)

    def wait_until_unavailable(self, reason):
        def refusing():
            state = self.state
            return state and not state.round_id and reason in state.unavailable and state

        return until(refusing)

    def dispatch(self, *specs):
        round_id = f"round-{next(self._rounds)}"
        self._spent_ticket = self.wait_until_asked().ticket
        self.send(round=Round(id=round_id, ticket=self._spent_ticket, trials=specs))
        return round_id

    def cancel(self, round_id):
        self.send(cancel=Cancel(round_id=round_id))

    def send(self, **body):
        self._outbox.put(ToAgent(**body))

    def Join(self, request, context):
        if request.secret != _SECRET or self.joins:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "this invite has been used")
        self.joins.append(request)
        return JoinReply(name=request.name, role=request.role, token=TOKEN)

    def Leave(self, request, context):
        self._authenticate(context)
        self.revoke()
        return LeaveReply()

    def Connect(self, requests, context):
        self._authenticate(context)
        self._outbox = outbox = queue.SimpleQueue()
        self.streams.append(stream := [])
        threading.Thread(target=self._listen, args=(requests, stream, outbox), daemon=True).start()
        while (message := outbox.get()) is not None:
            if not self.silent:
                yield message
        self._authenticate(context)

    def _listen(self, requests, stream, outbox):
        with suppress(grpc.RpcError):
            for message in requests:
                stream.append(message)
                if message.HasField("heartbeat"):
                    outbox.put(ToAgent(heartbeat=Heartbeat()))
                elif message.HasField("result") and self.acknowledges:
                    outbox.put(ToAgent(receipt=Receipt(trial_id=message.result.trial_id)))
        outbox.put(None)

    def _authenticate(self, context):
        presented = dict(context.invocation_metadata()).get("authorization")
        if self.revoked or presented != f"Bearer {TOKEN}":
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "this token has been revoked")
