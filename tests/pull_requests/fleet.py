"""A real controller and a real repository, with rigs whose results are made up."""

import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import grpc

from arcfleet_proto.connection import enrol
from arcfleet_proto.invites import Invite
from arcfleet_proto.v1.agent_pb2 import State
from tests.controller.wire import Wire
from tests.support.made_up import result_of, rig_info
from tests.support.repository import NAME, Repository
from tests.support.waiting import until
from tests.system.in_process import Controller, controller_in_process

JOB = "name: check\nengine: {release: latest, backend: vulkan}\nmodel: local:m.gguf\nrounds: 4\n"


@dataclass
class Fleet:
    controller: Controller
    repository: Repository
    # The specs of all the trials that have run.
    ran: list

    def push(self, number, text, onto=None):
        """Gives the pull request's new head."""
        head = self.repository.pull(number, {"kernel.c": text}, onto).commit
        self.repository.git("checkout", "master")
        return head


def _serve(wire, info, ran):
    """Pull request 7 makes the B70 a tenth slower, and pull request 9 never ends."""
    with suppress(grpc.RpcError, StopIteration):
        for ticket in range(2, 1000):
            for spec in wire.expect("round").trials:
                ran.append(spec)
                numbers = [pull.number for pull in spec.config.engine.pull_requests]
                if 9 in numbers:
                    wire.expect("cancel")
                    break
                result = result_of(spec, "ok", info)
                is_slow = 7 in numbers and info.gpus[0].name == "B70"
                result.metrics["decode_tps@1"] = (45 if is_slow else 50) + len(ran) % 3 / 100
                wire.send(result=result)
            wire.send(state=State(ticket=ticket))


@contextmanager
def fleet_in_process(folder):
    """Its git needs `repository.env` in this process's environment."""
    repository, ran = Repository(folder / "forge"), []
    (folder / "controller").mkdir()
    with controller_in_process(folder / "controller") as controller, ExitStack() as stack:
        rigs = {"a-wary": "B60", "b60": "B60", "b70": "B70", "laptop": "B390"}
        for name, card in rigs.items():
            info = rig_info(name, card)
            info.offer.repos.append(NAME)
            info.offer.backends.append("vulkan")
            info.offer.pull_requests = name not in ("a-wary", "laptop")
            credentials = enrol(Invite.parse(controller.admin.invite(name).invite), "rig")
            wire = stack.enter_context(Wire(credentials, greet=False))
            wire.send(rig=info)
            wire.send(state=State(ticket=1))
            threading.Thread(target=_serve, args=(wire, info, ran), daemon=True).start()
        until(lambda: all(rig.state == "idle" for rig in controller.admin.rigs()), "the rigs")
        yield Fleet(controller, repository, ran)
