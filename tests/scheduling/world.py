"""The real service on a real store, among simulated agents and with a clock that tests move."""

import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import count, cycle
from pathlib import Path
from unittest import mock

from arcfleet_controller import analysis_tasks
from arcfleet_controller.reports.build import build_report
from arcfleet_controller.scheduler import service as scheduler_service
from arcfleet_controller.scheduler.core import explain
from arcfleet_controller.scheduler.core.messages import Delivery, RigGone, RigMessage
from arcfleet_controller.scheduler.core.state import ScheduledJob
from arcfleet_controller.settings import ControllerSettings
from arcfleet_controller.spec.plan import read_plan
from arcfleet_controller.store import access, job_queries
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_proto.v1.agent_pb2 import FromAgent, State
from arcfleet_proto.v1.control_pb2 import Member, SubmitRequest
from arcfleet_proto.v1.rig_pb2 import RigInfo
from tests.scheduling.simulated_time import SimulatedTime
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


async def _at_once(task, *args):
    return task(*args)


@dataclass
class Agent:
    info: object
    connected: bool = False
    unavailable: str = ""
    drops_rounds: bool = False
    ticket: int = 0
    round: object = None
    round_id: str = ""
    todo: list = field(default_factory=list)
    spool: dict = field(default_factory=dict)


class World:
    def __init__(self, url=None):
        self._folder = Path(tempfile.mkdtemp())
        if url is None:
            (self._folder / "store.db").write_bytes(_empty_store())
        url = url or sqlite_url(self._folder / "store.db")
        self.database = Database(url)
        self.now = 0.0
        self.agents = {}
        # A test may replace this, to make the analysis slow or to break it.
        self.analyse = _at_once
        self.outcome_of = result_of
        self.rounds_sent = []
        self._loop = SimulatedTime()
        self._mail, self._delivering = [], False
        settings = ControllerSettings(self._folder, url, "", "", "", lease=LEASE)
        with mock.patch.object(scheduler_service, "Database", lambda url: self.database):
            self.service = scheduler_service.SchedulerService(
                settings, lambda *args: self.analyse(*args), lambda: self.now
            )
        # (rig, spec) of every trial that ran, and the result of each that was acknowledged.
        self.ran = []
        self.acknowledged = {}
        self.start_scheduler()

    def close(self):
        self._loop.shut_down()
        self.database.close()
        shutil.rmtree(self._folder)

    @property
    def scheduler(self):
        return self.service.scheduler

    def add_rig(self, name, *cards, machine=None, **facts):
        with self.database.writing() as connection:
            access.issue_token(connection, name, "rig")
        self.agents[name] = Agent(rig_info(machine or name, *cards, **facts))
        self.connect(name)

    def add_rigs(self, number, cards, unavailable=""):
        """Adds many at once, each with one of the cards in turn."""
        events = []
        with self.database.writing() as connection:
            for name, card in zip((f"rig-{n}" for n in range(number)), cycle(cards)):
                access.issue_token(connection, name, "rig")
                agent = self.agents[name] = Agent(rig_info(name, card), True, unavailable)
                said = FromAgent(rig=agent.info), self._state(agent)
                events += [RigMessage(name, message) for message in said]
        self._tell(*events)

    def job(self, *lines, by="ann", **options):
        return ScheduledJob("", _plan(job_text(*lines, **options)), by, self.scheduler.pools)

    def submit(self, *lines, enrolled_only=False, **options):
        """Queues the job even if no rig could run it yet."""
        job = self.job(*lines, **options)
        request = SubmitRequest(submission=str(next(_serial)), enrolled_only=enrolled_only)
        self.change(lambda transaction: transaction.add_job(job, request))
        return job.id

    def offer(self, text, by="ann", dry_run=False):
        """Submits a job as the Gateway does, so that it may be refused."""
        return self.call(self.submission(_plan(text), by, dry_run))

    def submission(self, plan, by="ann", dry_run=False):
        request = SubmitRequest(submission=str(next(_serial)), dry_run=dry_run)
        return self.service.submit(request, plan, by, list(self.agents))

    def cancel(self, job_id):
        self.call(self.service.cancel(job_id, Member(role="admin")))

    def connect(self, name):
        agent = self.agents[name]
        agent.connected = True
        spooled = [FromAgent(result=result) for result in agent.spool.values()]
        self.say(name, FromAgent(rig=agent.info), *spooled, self._state(agent))

    def cut(self, name):
        self.agents[name].connected = False
        self._tell(RigGone(name))

    def revoke(self, name):
        with self.database.writing() as connection:
            access.revoke(connection, name)
        del self.agents[name]
        self._tell(RigGone(name, for_good=True))

    def set_unavailable(self, name, reason):
        self.agents[name].unavailable = reason
        self.say(name, self._state(self.agents[name]))

    def offer_cards(self, name, cards):
        """The owner pauses, resumes or swaps cards. A round that is out goes on."""
        agent, cards = self.agents[name], list(cards)
        info = RigInfo()
        info.CopyFrom(agent.info)
        info.ClearField("gpus")
        info.gpus.extend(cards)
        agent.info = info
        self.say(name, FromAgent(rig=info), self._state(agent))

    @staticmethod
    def garbled(spec, outcome, rig):
        """Makes a result that the rig takes for sound, and that the output check does not."""
        result = result_of(spec, outcome, rig)
        for reply in result.replies:
            reply.text = "!" * 200
        return result

    def finish(self, name, outcome="ok", seconds=1.0):
        """Ends the rig's running trial. Some outcomes end its round too, as in the real agent."""
        agent = self.agents[name]
        spec = agent.todo.pop(0)
        self.now += seconds
        self.ran.append((name, spec))
        result = agent.spool[spec.id] = self.outcome_of(spec, outcome, agent.info)
        messages = [FromAgent(result=result)]
        if not agent.todo or outcome in ("lost", "host_down", "interrupted", "cancelled"):
            agent.todo, agent.round_id = [], ""
            messages.append(self._state(agent))
        self.say(name, *messages)

    def pass_time(self, seconds):
        self.now += seconds
        self._loop.now += seconds
        self._settle()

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
            return job_queries.job_status(connection, job_id)

    def placements(self, job_id):
        rows = explain.placements(self.scheduler, self.scheduler.open_jobs[job_id])
        return {row.rig: row for row in rows}

    def trials(self, job_id):
        with self.database.reading() as connection:
            return job_queries.stored_job(connection, job_id).open()[2]

    def report(self, job_id):
        with self.database.reading() as connection:
            return build_report(*job_queries.stored_job(connection, job_id).open())

    def document(self, job_id, format):
        with self.database.reading() as connection:
            return analysis_tasks.document(job_queries.stored_job(connection, job_id), format, "")

    def counts(self, job_id):
        return Counter((t.rig, t.variant, t.result.outcome) for t in self.trials(job_id))

    def say(self, name, *messages):
        if self.agents[name].connected:
            self._tell(*(RigMessage(name, each) for each in messages))

    def change(self, action):
        async def commit():
            with self.service.transaction() as transaction:
                action(transaction)

        self.call(commit())

    def call(self, coroutine):
        """Lets as many seconds pass as the service takes to answer."""
        task = self._loop.create_task(coroutine)
        self._settle()
        while not task.done():
            self.pass_time(1)
        return task.result()

    def stop_listening(self):
        """The session may end from now on."""
        self._listener = None

    def start_scheduler(self):
        self.stop_listening()
        self._session = self.call(self.service.attach())
        self._listener = self._loop.create_task(self._listen(self._session))

    async def _listen(self, session):
        """Ends if the service fails and starts again from the store, which `_settle` reports."""
        with suppress(scheduler_service.SessionOver):
            while True:
                outbox, self.health, _ = await self.service.take_outbox(session)
                self._mail += outbox

    def _tell(self, *events):
        self.call(self.service.apply_events(self._session, list(events)))

    def _settle(self):
        self._loop.run_until_idle()
        assert not (self._listener and self._listener.done()), "the service lost its session"
        if self._delivering:
            return
        self._delivering = True
        try:
            while self._mail:
                self._deliver(self._mail.pop(0))
        finally:
            self._delivering = False

    def _state(self, agent):
        agent.ticket += 1
        state = State(ticket=agent.ticket, round_id=agent.round_id, unavailable=agent.unavailable)
        return FromAgent(state=state)

    def _deliver(self, item):
        agent = self.agents.get(item.rig)
        if not (isinstance(item, Delivery) and agent and agent.connected):
            return
        message = item.message
        if message.HasField("round"):
            self.rounds_sent.append(message.round.id)
            assert len(self.rounds_sent) < 500 or not agent.drops_rounds, "the rounds never end"
        if message.HasField("round") and agent.drops_rounds:
            self.say(item.rig, self._state(agent))
        elif message.HasField("round") and message.round.ticket == agent.ticket:
            agent.round = message.round
            agent.round_id, agent.todo = message.round.id, list(message.round.trials)
            self.say(item.rig, self._state(agent))
        elif message.HasField("cancel") and message.cancel.round_id == agent.round_id:
            self.finish(item.rig, "cancelled", seconds=0)
        elif result := agent.spool.pop(message.receipt.trial_id, None):
            self.acknowledged[result.trial_id] = result
