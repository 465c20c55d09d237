"""Drives the real service through whatever may happen, in whatever order."""

from collections import Counter, defaultdict
from itertools import product

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from arcfleet_controller.scheduler.core.pools import Presence
from arcfleet_proto.v1.agent_pb2 import FromAgent
from tests.scheduling.world import LEASE, World
from tests.support.made_up import result_of, rig_info

MACHINE_OF = {"left": "shared", "right": "shared", "alone": "alone", "spare": "spare", "cpu": "cpu"}
CARDS_OF = {"left": ["B60"], "right": ["B60"], "alone": ["B70", "B60"], "spare": ["B60"] * 2}
rigs = st.sampled_from(sorted(MACHINE_OF))
outcomes = st.sampled_from(
    ["ok"] * 6 + ["garbled", "crashed", "lost", "interrupted", "skipped", "host_down"]
)
SELECTORS = (
    *("{count: all}", "{count: 2}", "{name: alone}", "{gpu: B60}", "{gpu: B60, count: all}"),
    *("{gpus: 2}", "{vram: 30GB}", "{ram: 32GB}", "{labels: [lab]}", "{gpu: B70}, {count: all}"),
)
jobs = {
    "selector": st.sampled_from(["", *(f"rigs: [{each}]" for each in SELECTORS)]),
    # Every machine that begins the variant `freezes` goes down.
    "variants": st.sampled_from([("a", "b"), ("a",), ("a", "freezes"), ("freezes",)]),
    "rounds": st.sampled_from([3, 2, 1, "auto"]),
}


class Scheduling(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = World()
        self.jobs = {}
        self.rounds_out = {}
        # By rig and submitter: the weighted seconds of their last round, less the other's since.
        self.lead = Counter()
        # The rigs that are down now, and by job those that `freezes` has ever taken down.
        self.frozen = set()
        self.taken_down = defaultdict(set)
        for name, machine in MACHINE_OF.items():
            labels = ["lab"] if machine == "shared" else []
            self.world.add_rig(name, *CARDS_OF.get(name, ()), machine=machine, labels=labels)

    def is_up(self, rig):
        return rig in self.world.agents and rig not in self.frozen

    @initialize(**jobs)
    def first_jobs(self, selector, variants, rounds):
        """The second is a sound job for every rig, so that the rules have work to disturb."""
        self.submit(selector, variants, rounds, "ann", 0)
        self.submit("rigs: [{count: all}]", ("a",), 3, "bob", 0)

    @precondition(lambda self: len(self.jobs) < 4)
    @rule(**jobs, by=st.sampled_from(["ann", "bob"]), priority=st.sampled_from([0, 100]))
    def submit(self, selector, variants, rounds, by, priority):
        lines = selector, f"priority: {priority}", "wait_for_rigs: 10 min"
        self.jobs[self.world.submit(*lines, by=by, variants=variants, rounds=rounds)] = rounds

    @rule(first=st.integers(0, 4), endings=st.lists(outcomes, min_size=1, max_size=4))
    def work(self, first, endings):
        """A rig whose link is down works too, so its results come late."""
        for outcome in endings:
            if working := [name for name in self.world.agents if self.can_work(name)]:
                self.run_trial(working[first % len(working)], outcome)

    def can_work(self, rig):
        """Nobody can know what froze a rig that was cut off some trials earlier."""
        if not self.is_up(rig) or not (agent := self.world.agents[rig]).todo:
            return False
        return not (agent.todo[0].variant == "freezes" and agent.spool)

    def run_trial(self, rig, outcome):
        world, spec = self.world, self.world.agents[rig].todo[0]
        if spec.variant == "freezes":
            self.frozen.add(rig)
            self.taken_down[spec.job_id].add(rig)
            world.cut(rig)
            return
        world.outcome_of = world.garbled if outcome == "garbled" else result_of
        world.finish(rig, "ok" if outcome == "garbled" else outcome)

    @rule(rig=rigs)
    def flip_link_or_reboot(self, rig):
        if rig in self.frozen:
            self.frozen.remove(rig)
            self.world.finish(rig, "host_down")
        if agent := self.world.agents.get(rig):
            (self.world.cut if agent.connected else self.world.connect)(rig)

    @rule(rig=rigs)
    def flip_pause(self, rig):
        if self.is_up(rig):
            self.world.set_unavailable(rig, "" if self.world.agents[rig].unavailable else "paused")

    @rule(rig=st.sampled_from(sorted(CARDS_OF)), after_a_trial=st.booleans())
    def flip_first_card(self, rig, after_a_trial):
        if after_a_trial and (measuring := [name for name in CARDS_OF if self.can_work(name)]):
            rig = measuring[0]
            self.run_trial(rig, "ok")
        if self.is_up(rig):
            cards = rig_info(rig, *CARDS_OF[rig]).gpus
            paused = len(self.world.agents[rig].info.gpus) < len(cards)
            self.world.offer_cards(rig, cards if paused else cards[1:])

    @rule(rig=rigs)
    def flip_dropping_rounds(self, rig):
        if self.is_up(rig):
            self.world.agents[rig].drops_rounds ^= True

    @precondition(lambda self: len(self.world.agents) > 3)
    @rule(rig=rigs)
    def revoke(self, rig):
        if rig in self.world.agents:
            self.frozen.discard(rig)
            self.world.revoke(rig)

    @rule(seconds=st.sampled_from([1, LEASE + 20, 601]))
    def pass_time(self, seconds):
        """No seat is given up at a tick that finds its rig at work or ready for it."""
        rigs = self.world.scheduler.rigs
        attended = [
            seat
            for job in self.world.scheduler.open_jobs.values()
            for name, seat in job.seat_of.items()
            if seat.open and rigs[name].present and seat.fits(rigs[name])
        ]
        self.world.pass_time(seconds)
        assert not [seat.reason for seat in attended if seat.reason.startswith("waited")]

    @rule()
    def restart(self):
        """Fair shares outlast it, but a round that is out is timed afresh."""
        for round in self.rounds_out.values():
            round.started_at = self.world.now
        self.world.restart()

    @precondition(lambda self: self.world.acknowledged)
    @rule(data=st.data())
    def deliver_again(self, data):
        rig, spec = data.draw(st.sampled_from(self.world.ran))
        if rig in self.world.agents and (result := self.world.acknowledged.get(spec.id)):
            self.world.say(rig, FromAgent(result=result))

    @precondition(lambda self: self.world.scheduler.open_jobs)
    @rule(which=st.integers(0, 3), late=st.sampled_from(["garbled", "ok", None]))
    def cancel(self, which, late):
        """With `late`, the working rigs are cut off first, and each ends a trial meanwhile."""
        for rig in filter(self.can_work, MACHINE_OF if late else ()):
            self.world.cut(rig)
            self.run_trial(rig, late)
        if open_jobs := list(self.world.scheduler.open_jobs):
            self.world.cancel(open_jobs[which % len(open_jobs)])

    @invariant()
    def no_variant_takes_down_more_than_two_rigs(self):
        assert all(len(rigs) <= 2 for rigs in self.taken_down.values())

    @invariant()
    def what_the_scheduler_keeps_ready_is_what_a_search_would_find(self):
        rigs = self.world.scheduler.rigs
        for job in self.world.scheduler.open_jobs.values():
            assert job.trials_left == sum(seat.trials_left for seat in job.seats if seat.open)
            for pool, presence in product(job.pools, Presence):
                found = {
                    name for name in rigs if pool.has(name) and rigs[name].presence >= presence
                }
                assert set(pool.names(at_least=presence)) == found

    @invariant()
    def a_series_has_one_set_of_cards(self):
        for job in self.jobs:
            measured = [trial for trial in self.world.trials(job) if trial.result.outcome == "ok"]
            cards = {(trial.rig, *trial.result.gpus) for trial in measured}
            assert len(cards) == len({trial.rig for trial in measured})

    @invariant()
    def status_and_report_agree_on_an_ended_job(self):
        for job in self.jobs.keys() - self.world.scheduler.open_jobs.keys():
            reported = Counter(trial.outcome for trial in self.world.report(job).trials)
            assert dict(self.world.status(job).outcomes) == reported

    @invariant()
    def each_new_round_is_alone_on_its_machine_and_in_turn(self):
        rigs = self.world.scheduler.rigs
        before, self.rounds_out = (
            self.rounds_out,
            {r.round.id: r.round for r in rigs.values() if r.round},
        )
        for ended in before.keys() - self.rounds_out.keys():
            self.charge(before[ended])
        for begun in self.rounds_out.keys() - before.keys():
            name = self.rounds_out[begun].rig
            # A rig that is silent past its lease is given up for dead; there its own lock decides.
            mates = [m for m in rigs if m != name and MACHINE_OF[m] == MACHINE_OF[name]]
            assert not any(rigs[mate].working for mate in mates)
            self.check_nobody_is_starved(rigs[name])

    def charge(self, round):
        job = round.seat.job
        seconds = (self.world.now - round.started_at) / (10 if job.plan.priority else 1)
        self.lead[round.rig, job.submitter] = max(seconds, 0.001)
        self.lead[round.rig, "bob" if job.submitter == "ann" else "ann"] -= seconds

    def check_nobody_is_starved(self, rig):
        """Whoever is passed over has had more of the rig than the other has had since."""
        for seat in self.world.scheduler.seats_in_turn(rig):
            job, review = seat.job, seat.review if seat.rig else seat.job.opening
            waits = (
                review and seat.fits(rig) and job.two_rig_rule.admits(rig.name, review.next_round)
            )
            if waits and job.submitter != rig.round.seat.job.submitter:
                assert self.lead[rig.name, job.submitter] > -1e-6

    def teardown(self):
        try:
            self.heal_and_check()
        finally:
            self.world.close()

    def heal_and_check(self):
        """Every job ends, although rigs stay frozen, paused and without their cards."""
        world = self.world
        for name in filter(self.is_up, MACHINE_OF):
            world.connect(name)
        for _ in range(100):
            while busy := world.busy():
                self.run_trial(busy[0], "ok")
            if not world.scheduler.open_jobs:
                break
            world.pass_time(601)
        assert not world.scheduler.open_jobs
        for name in sorted(self.frozen):
            self.flip_link_or_reboot(name)
        self.no_variant_takes_down_more_than_two_rigs()
        self.a_series_has_one_set_of_cards()
        self.status_and_report_agree_on_an_ended_job()
        assert len(world.ran) == len({spec.id for _, spec in world.ran})
        assert all(spec.id in world.acknowledged for rig, spec in world.ran if rig in world.agents)
        for job, rounds in self.jobs.items():
            trials, status = world.trials(job), world.status(job)
            for trial in trials:
                sent = world.acknowledged.get(trial.id)
                assert trial.result.outcome in ("lost", sent and sent.outcome)
            stored = {trial.id: trial.result.outcome for trial in trials}
            for _, spec in world.ran:
                sent = world.acknowledged.get(spec.id)
                if spec.job_id == job and sent and sent.outcome == "host_down":
                    assert stored[spec.id] == "host_down"
            if rounds != "auto":
                self.check_none_missing(job, trials, rounds, status)

    def check_none_missing(self, job, trials, rounds, status):
        for rig in {trial.rig for trial in trials if trial.result.outcome == "ok"}:
            own = [trial for trial in trials if trial.rig == rig]
            untroubled = all(trial.result.outcome == "ok" for trial in own)
            if untroubled and status.state == "done" and not status.reason:
                assert set(Counter(trial.variant for trial in own).values()) == {rounds}


TestScheduling = pytest.mark.slow(Scheduling.TestCase)
TestScheduling.settings = settings(max_examples=40, stateful_step_count=40)
