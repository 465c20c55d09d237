"""A real git repository that grows, and rigs on real streams whose trials follow a script."""

import queue
import subprocess
import threading
from contextlib import suppress
from itertools import count

import grpc

from arcfleet_proto.connection import enrol
from arcfleet_proto.invites import Invite
from arcfleet_proto.v1.agent_pb2 import FromAgent, Heartbeat, State
from arcfleet_proto.v1.agent_pb2_grpc import FleetStub
from tests.support.made_up import result_of, rig_info
from tests.support.repository import NAME, github_at
from tests.support.waiting import until

SPEED = "decode_tps@1"


def track_text(name, *lines, track="{every: 1 day}"):
    engine = f"engine: {{git: {NAME}, ref: master, backend: sycl}}"
    return "\n".join(
        [f"name: {name}", f"track: {track}", engine, "model: local:m.gguf", *lines, ""]
    )


class Upstream:
    """It stands in for GitHub wherever `env` is set."""

    def __init__(self, folder):
        self.env, self.commits = github_at(folder.as_uri()), []
        self._git = ["git", "--git-dir", folder / NAME]
        (folder / NAME).mkdir(parents=True)
        subprocess.run([*self._git, "init", "-q", "--bare", "--initial-branch=master"], check=True)
        self.push("the first commit")

    def push(self, *subjects):
        script = ""
        for place, subject in enumerate(subjects):
            time = 1786000000 + len(self.commits) + place
            script += f"commit refs/heads/master\ncommitter Test <test@localhost> {time} +0000\n"
            script += f"data {len(subject)}\n{subject}\n"
            script += f"from {self.commits[-1]}\n" if self.commits and not place else ""
        subprocess.run([*self._git, "fast-import", "--quiet"], input=script, text=True, check=True)
        listing = subprocess.check_output(
            [*self._git, "rev-list", "--reverse", "master"], text=True
        )
        self.commits = listing.split()


class ScriptedRig:
    """A context manager. `play(rig, spec, result)` edits each trial's sound result."""

    def __init__(self, client, name, card, play):
        self.name, self.card, self._play, self._client = name, card, play, client
        self.info = rig_info(name, card, versions={"compute_runtime": "26.18"})
        self.info.offer.repos.append(NAME)
        self.info.offer.backends.append("sycl")
        # While this is clear, the rig sits on its round.
        self.working = threading.Event()
        self.working.set()
        self._credentials = enrol(Invite.parse(client.invite(name).invite), "rig")
        self._spool, self._tickets, self._ended = {}, count(1), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        until(lambda: self._client.rigs(self.name)[0].state == "idle", self.name)
        return self

    def __exit__(self, *_):
        self._ended.set()
        self.working.set()
        self._thread.join(30)

    def _run(self):
        while not self._ended.wait(0.05):
            with suppress(grpc.RpcError), self._credentials.channel() as channel:
                self._serve(channel, queue.Queue())

    def _serve(self, channel, outbox):
        def outgoing():
            while not self._ended.is_set():
                try:
                    yield outbox.get(timeout=0.5)
                except queue.Empty:
                    yield FromAgent(heartbeat=Heartbeat())

        def ask_for_round():
            for result in self._spool.values():
                outbox.put(FromAgent(result=result))
            outbox.put(FromAgent(state=State(ticket=(ticket := next(self._tickets)))))
            return ticket

        outbox.put(FromAgent(rig=self.info))
        ticket = ask_for_round()
        for message in FleetStub(channel).Connect(outgoing(), metadata=self._credentials.metadata):
            self._spool.pop(message.receipt.trial_id, None)
            if message.HasField("round") and message.round.ticket == ticket:
                outbox.put(FromAgent(state=State(ticket=ticket, round_id=message.round.id)))
                self.working.wait()
                for spec in message.round.trials:
                    self._spool[spec.id] = result_of(spec, rig=self.info)
                    self._play(self, spec, self._spool[spec.id])
                ticket = ask_for_round()
