"""Simulated agents on real TLS streams, against the real controller, on the same cores."""

import asyncio
import gc
import resource
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path
from statistics import median, quantiles

import psutil

from arcfleet.local import LocalFleet
from arcfleet_controller.store import access
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_controller.web.exposition import Exposition
from arcfleet_proto.states import Role
from benchmarks.rows import Row, print_rows
from tests.support.made_up import job_text
from tests.support.swarm import EnrolledSwarm
from tests.web.view import FakeView, busy_rig

_RIGS = 10_000
_TRIAL_SECONDS = 300.0
_MEASURED_SECONDS = 60
_SMALL_JOBS = 100
# As in the shipped Prometheus configuration.
_SCRAPE_INTERVAL = 2.0
# For each of three waits. A fleet that is slower is measured as it stands, and misses.
_PATIENCE = 200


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


def run(rigs: int = _RIGS, seconds: int = _MEASURED_SECONDS) -> Iterator[Row]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < rigs + 1000:
        sys.exit(f"{rigs:,} agents need as many open files, but `ulimit -Hn` is only {most}.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    yield _growth_row(rigs)
    # The agents' own pauses would count as the controller's.
    gc.set_threshold(200_000, 100, 100)
    with _busy_fleet(rigs) as (fleet, swarm):
        yield from _steady_rows(fleet, swarm, seconds)
        yield from _kill_rows(fleet, swarm)


def _growth_row(rigs: int) -> Row:
    tenth, whole = (asyncio.run(_scrape_cost(size)) for size in (rigs // 10, rigs))
    return Row(
        f"The processor time of writing `/metrics` for {rigs:,} busy rigs, against a tenth's",
        "at most 10 times",
        f"{whole:.3f} s, {whole / tenth:.1f} times",
        whole <= 10 * tenth,
    )


def _steady_rows(fleet: LocalFleet, swarm: EnrolledSwarm, seconds: int) -> Iterator[Row]:
    start, sent = _Spell.so_far(fleet), swarm.messages_sent
    scrape = _scrapes(fleet, seconds)
    steady, sent = _Spell.so_far(fleet).since(start), swarm.messages_sent - sent
    waits = _waits(swarm, start.seconds)
    slowest = quantiles(waits, n=100, method="inclusive")[98]
    yield Row(
        f"{len(swarm.agents):,} agents with trials of 5 minutes: dispatch, 99th percentile",
        "under 1 s",
        f"{slowest:.2f} s, of {len(waits):,} rounds; median {median(waits):.2f} s. At "
        f"{sent / steady.seconds:,.0f} messages a second, the controller takes "
        f"{steady.controller / steady.seconds:.2f} cores and the agents "
        f"{steady.agents / steady.seconds:.2f}",
        slowest < 1,
    )
    yield Row("The same: `/metrics`", "under 2 s", f"{scrape:.2f} s", scrape < 2)


def _kill_rows(fleet: LocalFleet, swarm: EnrolledSwarm) -> Iterator[Row]:
    memory, lost = _memory(fleet), _lost(fleet)
    dropped = sum(agent.streams_broken for agent in swarm.agents)
    back, returned = _restart(fleet, swarm)
    yield Row(
        "The same: all back after the controller is killed and started",
        "within 120 s",
        f"{returned:,} in {back.seconds:.0f} s, of which the controller computed "
        f"{back.controller:.0f} s and the agents {back.agents:.0f} s",
        back.seconds <= 120,
    )
    memory, lost = max(memory, _memory(fleet)), max(lost, _lost(fleet))
    yield Row(
        "The same: false `lost`, also across the kill",
        "none",
        f"{lost}; {dropped} streams dropped before the kill",
        not lost,
    )
    yield Row(
        "The same: the controller with its Ray (PSS)",
        "under 3 GiB",
        f"{memory / (1 << 30):.2f} GiB",
        memory < 3 << 30,
    )


@contextmanager
def _busy_fleet(rigs: int) -> Iterator[tuple[LocalFleet, EnrolledSwarm]]:
    with tempfile.TemporaryDirectory() as scratch:
        tokens = _enrol(Path(scratch) / "controller", rigs)
        with LocalFleet(Path(scratch)) as fleet:
            admin = fleet.client.credentials
            joined = (replace(admin, name=name, token=token) for name, token in tokens.items())
            with EnrolledSwarm(joined, _TRIAL_SECONDS) as swarm:
                _wait(swarm.all_connected, "Connecting")
                fleet.client.submit_text(job_text("rigs: [{count: all}]", rounds=20))
                _wait(swarm.is_steady, "Spreading the job")
                small = job_text("rigs: [{gpu: B60, count: 4}]", rounds=20)
                with ThreadPoolExecutor(10) as submitters:
                    list(submitters.map(fleet.client.submit_text, [small] * _SMALL_JOBS))
                yield fleet, swarm


def _wait(is_done: Callable[[], bool], what: str) -> None:
    began = time.monotonic()
    while not (done := is_done()) and time.monotonic() < began + _PATIENCE:
        time.sleep(0.5)
    ending = "took" if done else "had not ended after"
    print(f"{what} {ending} {time.monotonic() - began:.0f} s", file=sys.stderr)


def _enrol(folder: Path, rigs: int) -> dict[str, str]:
    folder.mkdir(mode=0o700)
    with closing(Database(sqlite_url(folder / "arcfleet.db"))) as database:
        database.upgrade()
        with database.writing() as connection:
            names = (f"rig-{number}" for number in range(rigs))
            return {name: access.issue_token(connection, name, Role.RIG) for name in names}


def _waits(swarm: EnrolledSwarm, since: float) -> list[float]:
    """A rig that still waits counts too, with its wait so far, whenever it asked."""
    now = time.monotonic()
    ended = [given - asked for each in swarm.agents for asked, given in each.waits if asked > since]
    return ended + [now - agent.asked_at for agent in swarm.agents if not agent.round]


def _restart(fleet: LocalFleet, swarm: EnrolledSwarm) -> tuple[_Spell, int]:
    """Also gives the number of agents that have returned."""
    start = replace(_Spell.so_far(fleet), controller=0)
    swarm.controller_is_down = True
    fleet.controller.kill()
    fleet.controller.wait()
    fleet.start_controller()
    swarm.controller_is_down = False

    def returned() -> int:
        return sum((agent.connected_at or 0) > start.seconds for agent in swarm.agents)

    _wait(lambda: returned() == len(swarm.agents), "Returning")
    return _Spell.so_far(fleet).since(start), returned()


def _lost(fleet: LocalFleet) -> int:
    """Counts the leases that ran out too, since a rig that returns late withdraws its `lost`."""
    stored = sum(job.outcomes.get("lost", 0) for job in fleet.client.jobs(_SMALL_JOBS + 1))
    lines = _scrape(fleet.http).splitlines()
    counter = next(line for line in lines if line.startswith(b"arcfleet_lease_losses_total"))
    return max(stored, int(float(counter.split()[1])))


async def _scrape_cost(rigs: int) -> float:
    view = FakeView()
    view.fleet = [busy_rig(f"rig-{number}") for number in range(rigs)]
    exposition, times = Exposition(view), []
    for _ in range(7):
        began = time.process_time()
        await exposition.text()
        times.append(time.process_time() - began)
    return median(times)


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
