"""An agent's stream, driven by hand."""

import queue

from arcfleet_proto.v1.agent_pb2 import FromAgent, Heartbeat, State
from arcfleet_proto.v1.agent_pb2_grpc import FleetStub
from tests.support.made_up import rig_info


class Wire:
    def __init__(self, credentials, greet=True, machine=None, timeout=120):
        self.name = credentials.name
        self._outgoing = queue.Queue()
        self._channel = credentials.channel()
        self._incoming = FleetStub(self._channel).Connect(
            iter(self._outgoing.get, None), metadata=credentials.metadata, timeout=timeout
        )
        if greet:
            self.greet(machine)
            self.settle()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._outgoing.put(None)
        self._channel.close()

    def greet(self, machine=None):
        self.send(rig=rig_info(machine or self.name, "B60"))
        self.send(state=State(ticket=1))

    def send(self, **body):
        self._outgoing.put(FromAgent(**body))

    def expect(self, kind):
        return next(getattr(each, kind) for each in self._incoming if each.HasField(kind))

    def settle(self):
        """Returns once the controller has read all that was sent."""
        self.send(heartbeat=Heartbeat())
        self.expect("heartbeat")
