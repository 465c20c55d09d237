"""Whatever happens, in whatever order: one trial on a machine, none lost, nobody starved."""

from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from arcfleet_proto.v1.agent_pb2 import FromAgent
from tests.scheduling.world import LEASE, World

MACHINE_OF = {"left": "shared", "right": "shared", "alone": "alone", "spare": "spare"}
rigs = st.sampled_from(sorted(MACHINE_OF))
outcomes = st.sampled_from(["ok"] * 5 + ["crashed", "lost", "interrupted", "skipped", "host_down"])
selectors = st.sampled_from(
    ["rigs: [{count: all}]", "rigs: [{count: 2}]", "rigs: [{name: alone}]", ""]
)


class Scheduling(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = World()
        self.jobs = {}
        self.rounds_out = {}
        # By rig and submitter: the weighted seconds of their last round, less the other's since.
        self.lead = Counter()
        for name, machine in MACHINE_OF.items():
            self.world.add_rig(name, machine=machine)

    @initialize(selector=selectors)
    def first_job(self, selector):
        self.submit(selector, "ann", 0, 2)

    @precondition(lambda self: len(self.jobs) < 4)
    @rule(
        selector=selectors,
        by=st.sampled_from(["ann", "bob"]),
        priority=st.sampled_from([0, 100]),
        rounds=st.integers(1, 3),
    )
    def submit(self, selector, by, priority, rounds):
        job = self.world.submit(selector, f"priority: {priority}", by=by, rounds=rounds)
        self.jobs[job] = rounds

    @precondition(lambda self: any(agent.todo for agent in self.world.agents.values()))
    @rule(data=st.data(), outcome=outcomes)
    def finish(self, data, outcome):
        working = [name for name, agent in self.world.agents.items() if agent.todo]
        self.world.finish(data.draw(st.sampled_from(working)), outcome)

    @rule(rig=rigs)
    def flip_link(self, rig):
        (self.world.cut if self.world.agents[rig].connected else self.world.connect)(rig)

    @rule(rig=rigs)
    def flip_pause(self, rig):
        self.world.set_unavailable(rig, "" if self.world.agents[rig].unavailable else "paused")

    @rule(seconds=st.sampled_from([1, LEASE + 1]))
    def pass_time(self, seconds):
        self.world.pass_time(seconds)

    @rule()
    def restart(self):
        self.world.restart()
        self.lead.clear()

    @precondition(lambda self: self.world.acknowledged)
    @rule(data=st.data())
    def deliver_again(self, data):
        rig, spec = data.draw(st.sampled_from(self.world.ran))
        if result := self.world.acknowledged.get(spec.id):
            self.world.say(rig, FromAgent(result=result))

    @precondition(lambda self: len(self.world.fleet.jobs.open) > 2)
    @rule()
    def cancel(self):
        self.world.cancel(next(iter(self.world.fleet.jobs.open)))

    @invariant()
    def each_new_round_is_alone_on_its_machine_and_in_turn(self):
        rigs = self.world.fleet.rigs
        before, self.rounds_out = (
            self.rounds_out,
            {r.round.id: r.round for r in rigs.values() if r.round},
        )
        for ended in before.keys() - self.rounds_out.keys():
            self.charge(before[ended])
        for begun in self.rounds_out.keys() - before.keys():
            name = self.rounds_out[begun].rig
            # A rig that is silent past its lease is given up for dead; there its own lock decides.
            mates = [m for m in MACHINE_OF if m != name and MACHINE_OF[m] == MACHINE_OF[name]]
            assert not any(rigs[mate].working for mate in mates)
            self.check_nobody_is_starved(rigs[name])

    def charge(self, round):
        job = round.seat.job
        seconds = (self.world.now - round.started_at) / (10 if job.plan.priority else 1)
        self.lead[round.rig, job.submitter] = max(seconds, 0.001)
        self.lead[round.rig, "bob" if job.submitter == "ann" else "ann"] -= seconds

    def check_nobody_is_starved(self, rig):
        """Whoever is passed over has had more of the rig than the other has had since."""
        for seat in self.world.fleet.queue(rig):
            job, review = seat.job, seat.review or seat.job.opening
            waits = review.next_round and job.exposure.admits(rig.name, review.next_round)
            if waits and job.submitter != rig.round.seat.job.submitter:
                assert self.lead[rig.name, job.submitter] > -1e-6

    def teardown(self):
        try:
            self.heal_and_check()
        finally:
            self.world.close()

    def heal_and_check(self):
        world = self.world
        for name in MACHINE_OF:
            world.agents[name].unavailable = ""
            world.connect(name)
        world.run()
        world.pass_time(86400)
        assert not world.fleet.jobs.open
        assert len(world.acknowledged) == len(world.ran) == len({spec.id for _, spec in world.ran})
        for job, rounds in self.jobs.items():
            trials, status = world.trials(job), world.status(job)
            for trial in trials:
                sent = world.acknowledged.get(trial.id)
                assert trial.result.outcome in ("lost", sent and sent.outcome)
            self.check_none_missing(job, trials, rounds, status)

    def check_none_missing(self, job, trials, rounds, status):
        for rig in {trial.rig for trial in trials if trial.result.outcome == "ok"}:
            own = [trial for trial in trials if trial.rig == rig]
            untroubled = all(trial.result.outcome == "ok" for trial in own)
            if untroubled and status.state == "done" and "suspended" not in status.reason:
                assert Counter(trial.variant for trial in own) == {"a": rounds, "b": rounds}


TestScheduling = pytest.mark.slow(Scheduling.TestCase)
TestScheduling.settings = settings(max_examples=50, stateful_step_count=40)
