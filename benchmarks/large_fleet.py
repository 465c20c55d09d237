"""Simulated agents on real TLS streams, against the real controller, on the same cores."""

import gc
import resource
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from statistics import median, quantiles

import psutil

from arcfleet import Client
from arcfleet.local import LocalFleet
from arcfleet_proto.connection import enrol
from arcfleet_proto.invites import Invite
from benchmarks.rows import Row, print_rows
from tests.support.made_up import job_text
from tests.support.swarm import Swarm
from tests.support.waiting import until

_RIGS = 2000
_TRIAL_SECONDS = 30.0
_MEASURED_SECONDS = 60.0
# As in the shipped Prometheus configuration.
_SCRAPE_INTERVAL = 2.0
_SUBMITTERS = 4

_Fill = Callable[[LocalFleet, int], None]


def _one_job(fleet: LocalFleet, rigs: int) -> None:
    """Its rounds leave over 50 trials a rig in the queue when the measuring ends."""
    fleet.client.submit_text(job_text("rigs: [{count: all}]", rounds=29))


def _many_jobs(fleet: LocalFleet, rigs: int) -> None:
    """As many trials, in a job for every two rigs. Together they ask for each rig twice."""
    invite = Invite.parse(fleet.client.invite(role="submitter", uses=_SUBMITTERS).invite)
    for _ in range(_SUBMITTERS):
        with Client(enrol(invite, "submitter")) as client:
            for _ in range(rigs // 2 // _SUBMITTERS):
                client.submit_text(job_text("rigs: [{gpu: B60, count: 4}]", rounds=16))


def run(rigs: int = _RIGS) -> list[Row]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    # The agents' own pauses would count as the controller's.
    gc.set_threshold(200_000, 100, 100)
    return [row for fill in (_one_job, _many_jobs) for row in _rows(rigs, fill)]


def _rows(rigs: int, fill: _Fill) -> list[Row]:
    with _busy_fleet(rigs // 10, fill) as (fleet, _):
        of_a_tenth = _scrapes(fleet)
    with _busy_fleet(rigs, fill) as (fleet, swarm):
        began, scrape = time.monotonic(), _scrapes(fleet)
        waits = [end - start for each in swarm.agents for start, end in each.waits if start > began]
        memory, jobs = _memory(fleet), fleet.client.jobs(rigs)
        back_after = _restart(fleet, swarm)
        time.sleep(_TRIAL_SECONDS)
        memory = max(memory, _memory(fleet))
        lost = sum(job.outcomes.get("lost", 0) for job in fleet.client.jobs(rigs))
    queued = f"{sum(job.trials_left for job in jobs):,} trials queued in {len(jobs):,} job(s)"
    slowest, growth = quantiles(waits, n=100)[98], scrape / of_a_tenth
    return [
        Row(f"{rigs:,} agents, {queued}: false `lost`", "none", str(lost), not lost),
        Row(
            "The same: dispatch, 99th percentile",
            "under 1 s",
            f"{slowest:.2f} s, of {len(waits):,} rounds",
            slowest < 1,
        ),
        Row(
            "The same: all back after the controller is killed and started",
            "within 60 s",
            f"{back_after:.0f} s",
            back_after <= 60,
        ),
        Row(
            "The same: the controller with its Ray (PSS)",
            "under 2 GiB",
            f"{memory / (1 << 30):.2f} GiB",
            memory < 2 << 30,
        ),
        Row(
            "The same: `/metrics`",
            "under 2 s, and at most 10 times a tenth's",
            f"{scrape:.3f} s, {growth:.1f} times",
            scrape < 2 and growth <= 10,
        ),
    ]


@contextmanager
def _busy_fleet(rigs: int, fill: _Fill) -> Iterator[tuple[LocalFleet, Swarm]]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalFleet(Path(scratch)) as fleet,
        Swarm(fleet.client, rigs, trial_seconds=_TRIAL_SECONDS) as swarm,
    ):
        until(swarm.all_connected, "the agents", 300)
        fill(fleet, rigs)
        # A new variant spreads from two rigs, so each rig's first round of a job is a short one.
        until(lambda: all(len(each.waits) > 1 for each in swarm.agents), "the work to spread", 900)
        time.sleep(_TRIAL_SECONDS)
        yield fleet, swarm


def _restart(fleet: LocalFleet, swarm: Swarm) -> float:
    began = time.monotonic()
    fleet.controller.kill()
    fleet.controller.wait()
    until(lambda: not any(agent.connected_at for agent in swarm.agents), "the streams to break")
    fleet.start_controller()
    until(swarm.all_connected, "the agents to return", 600)
    return max(agent.connected_at for agent in swarm.agents) - began


def _scrapes(fleet: LocalFleet) -> float:
    """From a process of its own, which does not wait for the agents' interpreter."""
    with ProcessPoolExecutor(1, get_context("spawn")) as scraper:
        return scraper.submit(_median_scrape, fleet.http).result()


def _median_scrape(pages: str) -> float:
    times = []
    for _ in range(round(_MEASURED_SECONDS / _SCRAPE_INTERVAL)):
        time.sleep(_SCRAPE_INTERVAL)
        began = time.monotonic()
        with urllib.request.urlopen(f"{pages}/metrics", timeout=120) as page:
            page.read()
        times.append(time.monotonic() - began)
    return median(times)


def _memory(fleet: LocalFleet) -> int:
    root = psutil.Process(fleet.controller.pid)
    family = (each.as_dict(["memory_full_info"]) for each in [root, *root.children(recursive=True)])
    return sum(each["memory_full_info"].pss for each in family if each["memory_full_info"])


if __name__ == "__main__":
    print_rows(run(*map(int, sys.argv[1:])))
