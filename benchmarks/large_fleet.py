"""Simulated agents on real TLS streams, against the real controller, on the same cores."""

import gc
import resource
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path
from statistics import median, quantiles

import psutil

from arcfleet.local import LocalFleet
from arcfleet_controller.store import access
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_proto.states import Role
from benchmarks.rows import Row, print_rows
from tests.support.made_up import job_text
from tests.support.swarm import EnrolledSwarm
from tests.support.waiting import until

_RIGS = 10_000
_TRIAL_SECONDS = 300.0
_MEASURED_SECONDS = 90
_SMALL_JOBS = 100
# As in the shipped Prometheus configuration.
_SCRAPE_INTERVAL = 2.0
_PATIENCE = 600


@dataclass(frozen=True)
class _Spell:
    """What a stretch of the run cost."""

    seconds: float
    controller: float
    agents: float

    @classmethod
    def so_far(cls, fleet: LocalFleet) -> "_Spell":
        times = (each["cpu_times"] for each in _of_controller(fleet, "cpu_times"))
        used = sum(each.user + each.system for each in times)
        return cls(time.monotonic(), used, time.process_time())

    def since(self, start: "_Spell") -> "_Spell":
        return _Spell(
            self.seconds - start.seconds,
            self.controller - start.controller,
            self.agents - start.agents,
        )


def run(rigs: int = _RIGS, seconds: int = _MEASURED_SECONDS) -> list[Row]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < rigs + 1000:
        return [Row(f"{rigs:,} agents", "", f"not run: `ulimit -Hn` is only {most}", False)]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    # The agents' own pauses would count as the controller's.
    gc.set_threshold(200_000, 100, 100)
    with _busy_fleet(rigs) as (fleet, swarm):
        start, sent = _Spell.so_far(fleet), swarm.messages_sent
        scrape = _scrapes(fleet, seconds)
        steady, sent = _Spell.so_far(fleet).since(start), swarm.messages_sent - sent
        waits, memory = _waits(swarm, start.seconds), _memory(fleet)
        dropped = sum(agent.streams_broken for agent in swarm.agents)
        back = _restart(fleet, swarm)
        memory = max(memory, _memory(fleet))
        lost = _lost(fleet)
    slowest = quantiles(waits, n=100, method="inclusive")[98]
    return [
        Row(
            f"{rigs:,} agents with trials of 5 minutes: false `lost`, also across a kill",
            "none",
            f"{lost}; {dropped} streams dropped before the kill",
            not lost,
        ),
        Row(
            "The same: dispatch, 99th percentile",
            "under 1 s",
            f"{slowest:.2f} s, of {len(waits):,} rounds; median {median(waits):.2f} s",
            slowest < 1,
        ),
        Row(
            "The same: all back after the controller is killed and started",
            "within 120 s",
            f"{back.seconds:.0f} s, for which the controller computed {back.controller:.0f} s "
            f"and the agents {back.agents:.0f} s",
            back.seconds <= 120,
        ),
        Row(
            "The same: the controller with its Ray (PSS)",
            "under 3 GiB",
            f"{memory / (1 << 30):.2f} GiB",
            memory < 3 << 30,
        ),
        Row("The same: `/metrics`", "under 2 s", f"{scrape:.2f} s", scrape < 2),
        Row(
            f"The same: the controller's own processor time, at {sent / steady.seconds:,.0f} "
            "messages a second",
            "under 2 cores",
            f"{steady.controller / steady.seconds:.2f} cores, beside the agents' "
            f"{steady.agents / steady.seconds:.2f}",
            steady.controller < 2 * steady.seconds,
        ),
    ]


@contextmanager
def _busy_fleet(rigs: int) -> Iterator[tuple[LocalFleet, EnrolledSwarm]]:
    with tempfile.TemporaryDirectory() as scratch:
        tokens = _enrol(Path(scratch) / "controller", rigs)
        with LocalFleet(Path(scratch)) as fleet:
            admin = fleet.client.credentials
            joined = (replace(admin, name=name, token=token) for name, token in tokens.items())
            with EnrolledSwarm(joined, _TRIAL_SECONDS) as swarm:
                until(swarm.all_connected, "the agents", _PATIENCE)
                fleet.client.submit_text(job_text("rigs: [{count: all}]", rounds=20))
                until(swarm.all_in_step, "the work to spread", _PATIENCE)
                for _ in range(_SMALL_JOBS):
                    fleet.client.submit_text(job_text("rigs: [{gpu: B60, count: 4}]", rounds=20))
                yield fleet, swarm


def _enrol(folder: Path, rigs: int) -> dict[str, str]:
    folder.mkdir(mode=0o700)
    with closing(Database(sqlite_url(folder / "arcfleet.db"))) as database:
        database.upgrade()
        with database.writing() as connection:
            names = (f"rig-{number}" for number in range(rigs))
            return {name: access.issue_token(connection, name, Role.RIG) for name in names}


def _waits(swarm: EnrolledSwarm, since: float) -> list[float]:
    """A rig that still waits counts too, with its wait so far."""
    now = time.monotonic()
    waits = [wait for agent in swarm.agents for wait in agent.waits]
    waits += [(agent.asked_at, now) for agent in swarm.agents if not agent.round]
    return [given - asked for asked, given in waits if given > since]


def _restart(fleet: LocalFleet, swarm: EnrolledSwarm) -> _Spell:
    start = replace(_Spell.so_far(fleet), controller=0)
    swarm.controller_is_down = True
    fleet.controller.kill()
    fleet.controller.wait()
    fleet.start_controller()
    swarm.controller_is_down = False

    def all_are_back() -> bool:
        return all((agent.connected_at or 0) > start.seconds for agent in swarm.agents)

    until(all_are_back, "the agents to return", _PATIENCE)
    return _Spell.so_far(fleet).since(start)


def _lost(fleet: LocalFleet) -> int:
    """Counts the leases that ran out too, since a rig that returns late withdraws its `lost`."""
    stored = sum(job.outcomes.get("lost", 0) for job in fleet.client.jobs(_SMALL_JOBS + 1))
    lines = _scrape(fleet.http).splitlines()
    counter = next(line for line in lines if line.startswith(b"arcfleet_lease_losses_total"))
    return max(stored, int(float(counter.split()[1])))


def _scrapes(fleet: LocalFleet, seconds: float) -> float:
    """From a process of its own, which does not wait for the agents' interpreter."""
    with ProcessPoolExecutor(1, get_context("spawn")) as scraper:
        return scraper.submit(_median_scrape, fleet.http, seconds).result()


def _median_scrape(pages: str, seconds: float) -> float:
    times, end = [], time.monotonic() + seconds
    while (began := time.monotonic()) < end:
        _scrape(pages)
        times.append(time.monotonic() - began)
        time.sleep(max(0, _SCRAPE_INTERVAL - times[-1]))
    return median(times)


def _scrape(pages: str) -> bytes:
    with urllib.request.urlopen(f"{pages}/metrics", timeout=120) as page:
        return page.read()


def _of_controller(fleet: LocalFleet, fact: str) -> Iterator[dict]:
    root = psutil.Process(fleet.controller.pid)
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            if (facts := process.as_dict([fact]))[fact]:
                yield facts


def _memory(fleet: LocalFleet) -> int:
    return sum(each["memory_full_info"].pss for each in _of_controller(fleet, "memory_full_info"))


if __name__ == "__main__":
    print_rows(run(*map(int, sys.argv[1:])))
