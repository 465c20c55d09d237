"""The scheduler on a real store, among simulated agents and with a clock that tests move."""

import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path

from arcfleet_controller import tasks
from arcfleet_controller.coordinator import Coordinator, Gone, Heard, Totals
from arcfleet_controller.scheduling import explain
from arcfleet_controller.scheduling.state import Job, Send
from arcfleet_controller.spec.plan import read_plan
from arcfleet_controller.store import access, queries
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_proto.v1.agent_pb2 import FromAgent, State
from arcfleet_proto.v1.control_pb2 import SubmitRequest
from tests.support.made_up import job_text, result_of, rig_info

LEASE = 60
_serial = count(1)
_plan = cache(lambda text: read_plan(text, "job.yaml"))


@cache
def _empty_store():
    with tempfile.TemporaryDirectory() as folder:
        database = Database(sqlite_url(Path(folder) / "store.db"))
        database.upgrade()
        database.close()
        return (Path(folder) / "store.db").read_bytes()


@dataclass
class Agent:
    info: object
    connected: bool = False
    unavailable: str = ""
    ticket: int = 0
    round_id: str = ""
    todo: list = field(default_factory=list)
    spool: dict = field(default_factory=dict)


class World:
    def __init__(self, url=None):
        self._folder = Path(tempfile.mkdtemp())
        if url is None:
            (self._folder / "store.db").write_bytes(_empty_store())
        self.database = Database(url or sqlite_url(self._folder / "store.db"))
        self.now = 0.0
        self.agents = {}
        self.totals = Totals()
        # (rig, spec) of every trial that ran, and the result of each that was acknowledged.
        self.ran = []
        self.acknowledged = {}
        self.start_scheduler()

    def close(self):
        self.database.close()
        shutil.rmtree(self._folder)

    @property
    def fleet(self):
        return self.coordinator.fleet

    def add_rig(self, name, *cards, machine=None, **facts):
        with self.database.writing() as connection:
            access.issue_token(connection, name, "rig")
        self.agents[name] = Agent(rig_info(machine or name, *cards, **facts))
        self.connect(name)

    def job(self, *lines, by="ann", **options):
        return Job("", _plan(job_text(*lines, **options)), by, self.fleet.pools)

    def submit(self, *lines, enrolled_only=False, **options):
        job = self.job(*lines, **options)
        request = SubmitRequest(submission=str(next(_serial)), enrolled_only=enrolled_only)
        self.change(lambda: self.coordinator.submit(job, request))
        return job.id

    def cancel(self, job_id):
        self.change(lambda: self.fleet.cancel(self.fleet.jobs.open[job_id]))

    def connect(self, name):
        agent = self.agents[name]
        agent.connected = True
        spooled = [FromAgent(result=result) for result in agent.spool.values()]
        self.say(name, FromAgent(rig=agent.info), *spooled, self._state(agent))

    def cut(self, name):
        self.agents[name].connected = False
        self.change(lambda: self.coordinator.apply(Gone(name)))

    def revoke(self, name):
        with self.database.writing() as connection:
            access.revoke(connection, name)
        del self.agents[name]
        self.change(lambda: self.coordinator.apply(Gone(name, for_good=True)))

    def set_unavailable(self, name, reason):
        self.agents[name].unavailable = reason
        self.say(name, self._state(self.agents[name]))

    def finish(self, name, outcome="ok", seconds=1.0):
        """Ends the rig's running trial. Some outcomes end its round too, as in the real agent."""
        agent = self.agents[name]
        spec = agent.todo.pop(0)
        self.now += seconds
        self.ran.append((name, spec))
        result = agent.spool[spec.id] = result_of(spec, outcome, agent.info)
        messages = [FromAgent(result=result)]
        if not agent.todo or outcome in ("lost", "host_down", "interrupted", "cancelled"):
            agent.todo, agent.round_id = [], ""
            messages.append(self._state(agent))
        self.say(name, *messages)

    def pass_time(self, seconds):
        self.now += seconds
        self.change(self.coordinator.tick)

    def restart(self):
        was_connected = [name for name, agent in self.agents.items() if agent.connected]
        for agent in self.agents.values():
            agent.connected = False
        self.start_scheduler()
        for name in was_connected:
            self.connect(name)

    def run(self, outcome=lambda rig, spec: "ok"):
        """Lets the connected rigs work until none has anything left to do."""
        for _ in range(5000):
            if not (busy := self.busy()):
                self.pass_time(1)
                if not (busy := self.busy()):
                    return
            for name in busy:
                if todo := self.agents[name].todo:
                    self.finish(name, outcome(name, todo[0]))
        raise AssertionError("the work never ends")

    def busy(self):
        return [name for name, agent in self.agents.items() if agent.todo and agent.connected]

    def status(self, job_id):
        with self.database.reading() as connection:
            return queries.job_status(connection, job_id)

    def placements(self, job_id):
        rows = explain.placements(self.fleet, self.fleet.jobs.open[job_id])
        return {row.rig: row for row in rows}

    def trials(self, job_id):
        with self.database.reading() as connection:
            return queries.stored_job(connection, job_id).open()[2]

    def counts(self, job_id):
        return Counter((t.rig, t.variant, t.result.outcome) for t in self.trials(job_id))

    def say(self, name, *messages):
        if self.agents[name].connected:
            self.change(lambda: [self.coordinator.apply(Heard(name, each)) for each in messages])

    def change(self, action):
        with self.coordinator.change():
            action()
        while self.fleet.outbox or self.fleet.jobs.to_review:
            if self.fleet.outbox:
                self._deliver(self.fleet.outbox.pop(0))
            else:
                book = self.fleet.jobs
                book.hasten(min(book.to_review, key=lambda seat: (seat.job.id, seat.number)))
                self._review(book.next_to_review())

    def start_scheduler(self):
        self.coordinator = Coordinator(self.database, LEASE, self.totals, lambda: self.now)

    def _state(self, agent):
        agent.ticket += 1
        state = State(ticket=agent.ticket, round_id=agent.round_id, unavailable=agent.unavailable)
        return FromAgent(state=state)

    def _review(self, seat):
        job = seat.job
        if job.open and seat.open and seat.rig and not self.fleet.jobs.is_out(seat):
            with self.database.reading() as connection:
                stored = queries.trials_of_seat(connection, job.id, seat.rig)
            review = tasks.review_seat(
                stored, job.plan, job.seed(seat.rig), job.rig_count, job.left_out
            )
            with self.coordinator.change():
                self.coordinator.judged(job.id, review.outcomes, seat.rig)
                self.fleet.jobs.reviewed(seat, review)

    def _deliver(self, item):
        agent = self.agents.get(item.rig)
        if not (isinstance(item, Send) and agent and agent.connected):
            return
        message = item.message
        if message.HasField("round") and message.round.ticket == agent.ticket:
            agent.round_id, agent.todo = message.round.id, list(message.round.trials)
            self.say(item.rig, self._state(agent))
        elif message.HasField("cancel") and message.cancel.round_id == agent.round_id:
            self.finish(item.rig, "cancelled", seconds=0)
        elif result := agent.spool.pop(message.receipt.trial_id, None):
            self.acknowledged[result.trial_id] = result
