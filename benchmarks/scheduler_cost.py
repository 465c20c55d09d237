"""What the Scheduler's own work costs in a large fleet, in one process and on a real store."""

import asyncio
import gc
import sys
import time
from collections.abc import Coroutine, Iterator
from contextlib import closing
from statistics import median

from benchmarks.rows import Row, print_rows
from tests.scheduling.world import World

_RIGS = 10_000
_JOBS = 500
_JOBS_FOR_ALL = 10
_SELECTORS = (
    "",
    "rigs: [{gpu: B60, count: 4}]",
    "rigs: [{gpu: B70, count: 100}]",
    "rigs: [{name: rig-NUMBER}]",
    "rigs: [{gpu: B70}, {gpu: B390}]",
)
_TICKS = 30
_LONGEST_HOLD = 0.25


def run(rigs: int = _RIGS) -> Iterator[Row]:
    # As in the Scheduler's actor.
    gc.set_threshold(20_000, 20, 50)
    yield _tick(rigs)
    yield _submission(rigs // 5)
    yield _status(rigs)


def _tick(rigs: int) -> Row:
    with closing(World()) as world:
        world.add_rigs(rigs, ("B60", "B70", "B390"), unavailable="outside its hours")
        for number in range(_JOBS - _JOBS_FOR_ALL):
            world.submit(_SELECTORS[number % len(_SELECTORS)].replace("NUMBER", str(number)))
        for _ in range(_JOBS_FOR_ALL):
            world.submit("rigs: [{count: all}]")
        seats = sum(len(job.seats) for job in world.scheduler.open_jobs.values())
        ticks = []
        for _ in range(1 + _TICKS):
            began = time.perf_counter()
            world.pass_time(1)
            ticks.append(1000 * (time.perf_counter() - began))
    first, *ticks = ticks
    return Row(
        f"The tick, with {rigs:,} rigs outside their hours and {_JOBS} jobs of {seats:,} seats",
        "under 50 ms",
        f"{median(ticks):.0f} ms, at most {max(ticks):.0f}; the first, which takes in every "
        f"rig and job, {first:.0f}",
        max(ticks) < 50,
    )


def _submission(rigs: int) -> Row:
    with closing(World()) as world:
        world.add_rigs(rigs, ("B60",))
        variants = [f"v{number}" for number in range(100)]
        work = world.submission(world.job("rigs: [{count: all}]", variants=variants).plan)
        return _hold(f"Submitting 100 variants to {rigs:,} rigs", world, work)


def _status(rigs: int) -> Row:
    with closing(World()) as world:
        world.add_rigs(rigs, ("B60",))
        job = world.submit("rigs: [{count: all}]")
        return _hold(f"The status of {rigs:,} seats", world, world.service.status(job))


def _hold(what: str, world: World, work: Coroutine[object, object, object]) -> Row:
    """Times the longest stretch in which the Scheduler could have taken no other event."""

    async def watch() -> list[float]:
        task, stretches = asyncio.create_task(work), []
        while not task.done():
            began = time.perf_counter()
            await asyncio.sleep(0)
            stretches.append(time.perf_counter() - began)
        await task
        return stretches

    stretches = world.call(watch())
    return Row(
        f"{what}: the Scheduler is held",
        f"under {_LONGEST_HOLD} s",
        f"{max(stretches):.2f} s at a time, {sum(stretches):.2f} s in all",
        max(stretches) < _LONGEST_HOLD,
    )


if __name__ == "__main__":
    print_rows(run(*map(int, sys.argv[1:])))
