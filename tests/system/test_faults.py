"""Real processes are killed, cut off and starved, and every job still ends with its own trials."""

import os
import random
import resource
import signal
import sqlite3
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from arcfleet import ArcfleetError
from arcfleet.local import LocalFleet
from arcfleet_proto.connection import enrol
from arcfleet_proto.invites import Invite
from tests.simulation.rigs import Rig, cpu_rig
from tests.support.http import fetch
from tests.support.processes import all_gone
from tests.support.waiting import until
from tests.system.link import Link
from tests.system.processes import TRAPS, actor

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
LEASE = 8
STORE = "arcfleet.db"
JOB = """
name: faults
engine: {local: stand-in}
model: local:stand-in.gguf
variants: {a: {}, b: {args: {seed: 2}}}
measure: [{serve: {max_tokens: 32, repeats: 1}}]
rounds: %d
"""


@dataclass
class Scene:
    fleet: LocalFleet
    rig: Rig
    link: Link
    traps: Path
    starts: int = 0

    def submit(self, rounds):
        until(lambda: self.rig_state() == "idle", "an idle rig")
        self.starts = self.rig.driver.starts
        return self.fleet.client.submit_text(JOB % rounds).id

    def start_agent(self):
        self.fleet.add_rig(self.rig.name, self.rig.policy, self.rig.env)

    def rig_state(self):
        try:
            return self.fleet.client.rigs(self.rig.name)[0].state
        except ArcfleetError:
            return None

    def started(self):
        return self.rig.driver.starts - self.starts

    def outcomes(self, job):
        return dict(self.fleet.client.status(job).outcomes)

    def metric(self, name):
        lines = fetch(f"{self.fleet.http}/metrics").text.splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(name))

    def trouble(self):
        reply = fetch(f"{self.fleet.http}/healthz")
        return reply.text if reply.status == 503 else ""

    def printed(self):
        return (self.fleet.home / "output.log").read_text()

    def assert_whole(self, job, rounds):
        """Each engine start is one trial in the report: none lost, none run or counted twice."""
        until(lambda: self.rig_state() == "idle" and self.started() >= 2 * rounds, seconds=400)
        assert self.fleet.client.wait(job, 200).state == "done"
        trials = self.fleet.client.report(job)["trials"]
        assert Counter((t["variant"], t["outcome"]) for t in trials) == {
            ("a", "ok"): rounds,
            ("b", "ok"): rounds,
        }
        assert self.started() == len({trial["id"] for trial in trials}) == 2 * rounds


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    (traps := folder / "traps").mkdir()
    env = {"PYTHONPATH": str(TRAPS), "TRAPS": str(traps), "ARCFLEET_CACHE": str(folder / "cache")}
    with ExitStack() as stack:
        rig = stack.enter_context(cpu_rig(folder / "rig"))
        fleet = stack.enter_context(LocalFleet(folder / "home", env, ["--lease", f"{LEASE} s"]))
        link = stack.enter_context(Link(fleet.client.credentials.address))
        invite = Invite.parse(fleet.client.invite(rig.name, address=link.address).invite)
        enrol(invite, "rig").save(fleet.rig_home(rig.name) / "agent" / "credentials.json")
        scene = Scene(fleet, rig, link, traps)
        scene.start_agent()
        yield scene


@pytest.fixture
def scene(shared):
    yield shared
    shared.link.state, shared.rig.conditions.speedup = "up", 1000
    for trap in shared.traps.iterdir():
        trap.unlink()


def test_the_scheduler_dies_before_and_after_each_kind_of_commit(scene):
    earlier = [each.id for each in scene.fleet.client.jobs()]
    (scene.traps / "commits").touch()
    job = scene.submit(rounds=1)

    def deaths():
        return Counter((scene.traps / "commits").read_text().splitlines())

    until(lambda: deaths()["INSERT INTO results, UPDATE jobs"] == 2, "the summary", 400)
    scene.assert_whole(job, rounds=1)
    kinds = ("INSERT INTO jobs", "INSERT INTO trials", "UPDATE trials", "INSERT INTO seats, UPDATE")
    met_both = " ".join(seen for seen, count in deaths().items() if count == 2)
    assert [kind for kind in kinds if kind not in met_both] == [], deaths()
    assert [each.id for each in scene.fleet.client.jobs()] == [job, *earlier]


def test_the_actors_and_the_controller_die_at_random_moments(scene):
    chance, fleet = random.Random(8), scene.fleet
    job = scene.submit(rounds=10)
    for victim in ("Gateway", "Scheduler", "controller", "Scheduler", "Gateway"):
        seen = scene.started()
        until(lambda seen=seen: scene.started() > seen or seen == 20, "the job to move on")
        time.sleep(chance.uniform(0, 0.6))
        if victim != "controller":
            actor(fleet.controller.pid, victim).kill()
        else:
            family = psutil.Process(fleet.controller.pid).children(recursive=True)
            fleet.controller.kill()
            fleet.controller.wait()
            fleet.start_controller()
            assert all_gone(family)
        until(lambda: scene.rig_state() in ("busy", "idle"), "the rig to come back")
    scene.assert_whole(job, rounds=10)


def test_an_analysis_task_dies(scene):
    (scene.traps / "hold").touch()
    job = scene.submit(rounds=2)
    held = scene.traps / "held"
    os.kill(int(until(lambda: held.exists() and held.read_text())), signal.SIGKILL)
    (scene.traps / "hold").unlink()
    scene.assert_whole(job, rounds=2)


def test_a_short_cut_and_a_jump_of_the_wall_clock_cost_no_trial(scene):
    job = scene.submit(rounds=2)
    until(scene.started)
    scene.link.state = "cut"
    (scene.traps / "tomorrow").touch()
    until(lambda: scene.rig_state() == "offline")
    time.sleep(1.5)  # the scheduler's clock ticks once a second
    scene.link.state = "up"
    scene.assert_whole(job, rounds=2)
    assert scene.fleet.client.status(job).ended_at > time.time() + 80000


def test_a_dead_link_is_noticed_and_results_that_come_after_the_lease_still_count(scene):
    scene.rig.conditions.speedup = 50
    job = scene.submit(rounds=1)
    until(scene.started)
    scene.link.state = "silent"
    until(lambda: scene.rig_state() == "offline", "the silence to be noticed")
    until(lambda: scene.outcomes(job).get("lost"), "the lease to run out")
    until(lambda: scene.metric("arcfleet_lease_losses_total") >= 1)
    scene.link.state = "up"
    scene.assert_whole(job, rounds=1)


def test_a_trial_whose_agent_is_killed_runs_again_with_a_fresh_partner(scene):
    scene.rig.conditions.speedup = 20
    job = scene.submit(rounds=1)
    until(lambda: scene.started() == 2)
    agent = scene.fleet.agents[scene.rig.name]
    family = psutil.Process(agent.pid).children(recursive=True)
    agent.kill()
    agent.wait()
    until(lambda: all_gone(family), "the engine to die with its agent")
    scene.rig.conditions.speedup = 1000
    scene.start_agent()
    assert scene.fleet.client.wait(job, 200).outcomes == {"ok": 3, "lost": 1}
    report = scene.fleet.client.report(job)
    assert sorted(t["variant"] for t in report["trials"] if t["round"] == 2) == ["a", "b"]
    assert report["comparisons"][0]["pairs"] == 1


def test_readers_of_reports_do_not_hold_up_the_judging(scene):
    earlier = scene.submit(rounds=1)
    scene.assert_whole(earlier, rounds=1)
    (scene.traps / "hold-reports").touch()
    endings = ["html"] * 6 + ["md", "txt", "csv", "xml"]
    with ThreadPoolExecutor(len(endings)) as pool:
        try:
            pages = pool.map(
                fetch, [f"{scene.fleet.http}/jobs/{earlier}/report.{e}" for e in endings]
            )
            until((scene.traps / "reports").exists)
            assert scene.fleet.client.wait(scene.submit(rounds=2), 100).outcomes == {"ok": 4}
        finally:
            niceness = list(map(int, (scene.traps / "reports").read_text().split()))
            (scene.traps / "hold-reports").unlink()
        assert {page.status for page in pages} == {200}
    assert niceness == [min(19, os.nice(0) + 10)]


def test_healthz_and_status_say_that_the_scheduler_is_stopped(scene):
    scene.rig.conditions.speedup = 50
    job = scene.submit(rounds=1)
    until(lambda: not scene.trouble())
    scheduler = actor(scene.fleet.controller.pid, "Scheduler")
    with closing(sqlite3.connect(scene.fleet.home / "controller" / STORE, timeout=60)) as store:
        # It is stopped between two transactions, or it would hold the write lock as well.
        store.execute("BEGIN IMMEDIATE")
        scheduler.suspend()
    try:
        assert "the scheduler is not answering" in until(scene.trouble, "/healthz")
        assert "the scheduler is not answering" in scene.fleet.client.status(job).reason
    finally:
        scheduler.resume()
    scene.rig.conditions.speedup = 1000
    until(lambda: not scene.trouble())
    scene.assert_whole(job, rounds=1)


def test_healthz_says_that_the_store_is_locked(scene):
    until(lambda: not scene.trouble())
    with closing(sqlite3.connect(scene.fleet.home / "controller" / STORE, timeout=60)) as store:
        store.execute("BEGIN IMMEDIATE")
        assert "write lock" in until(scene.trouble, "/healthz")
    until(lambda: not scene.trouble())
    assert "write lock" in scene.printed()


def test_a_store_that_cannot_be_written_refuses_work_loses_nothing_and_recovers(scene):
    scene.rig.conditions.speedup = 50
    job = scene.submit(rounds=2)
    until(scene.started)
    # Every write to a file now fails, as on a full disk.
    scheduler = actor(scene.fleet.controller.pid, "Scheduler")
    limits = scheduler.rlimit(resource.RLIMIT_FSIZE)
    scheduler.rlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        with pytest.raises(ArcfleetError, match="the store failed"):
            scene.fleet.client.submit_text(JOB % 1)
        spool = scene.fleet.rig_home(scene.rig.name) / "agent" / "spool"
        until(
            lambda: scene.started() == 2 and any(spool.glob("*.result")),
            "results to wait in the spool",
        )
        until(lambda: scene.metric("arcfleet_store_failures_total") >= 2)
        until(lambda: "starting again from the store" in scene.printed(), "the log")
        until(lambda: "the store failed" in scene.trouble(), "/healthz")
        status = scene.fleet.client.status(job)
        assert "the store failed" in status.reason
        assert [place.reason for place in status.rigs] == ["it waits for the controller"]
    finally:
        scheduler.rlimit(resource.RLIMIT_FSIZE, limits)
    scene.rig.conditions.speedup = 1000
    scene.assert_whole(job, rounds=2)
