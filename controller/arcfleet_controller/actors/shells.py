"""The two actors and the task runner: thin shells that put the controller's parts on Ray."""

import asyncio
import gc
import logging
import os
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar, cast

import ray
from ray.exceptions import GetTimeoutError, RayActorError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from arcfleet_controller import analysis_tasks
from arcfleet_controller.journal import send_log_to
from arcfleet_controller.scheduler.service import SchedulerService, SessionOver
from arcfleet_controller.settings import ControllerSettings
from arcfleet_proto.errors import ArcfleetError
from arcfleet_proto.text import one_line

_log = logging.getLogger(__name__)
_Answer = TypeVar("_Answer")
# By name, since Ray does not promise to restart an actor that was given a handle.
_SCHEDULER = "scheduler"
_RETRY_PAUSE = 2.0
_MOST_FAILURES = 60
# A task that nobody awaits any more has this long to finish, since a new worker is slow to start.
_TIME_TO_FINISH = 3.0
_RENDERING_NICENESS = 10


def _set_up_process(log: Path) -> None:
    send_log_to(log)
    # What has been imported lives for good, so no collection need search it.
    gc.freeze()
    # The event loop waits this long for a busy thread, after each of its own system calls.
    sys.setswitchinterval(0.001)


class SchedulerActor(SchedulerService):
    def __init__(self, settings: ControllerSettings, log: Path) -> None:
        _set_up_process(log)
        super().__init__(settings, run_task)


class GatewayActor:
    def __init__(self, settings: ControllerSettings, home: str, log: Path) -> None:
        _set_up_process(log)
        # Ray runs with a home of its own; pinning needs the operator's git and hub settings.
        os.environ["HOME"] = home
        self._ready = asyncio.Event()
        # A restarted actor reruns this method and nothing else.
        self._serving = asyncio.create_task(self._serve(settings))

    async def ready(self) -> None:
        # A missing package is raised from here, and does not leave the Gateway silent.
        import_module("arcfleet_controller.gateway.listeners")
        await self._ready.wait()

    async def _serve(self, settings: ControllerSettings) -> None:
        # This takes a second, which the Scheduler and the analysis workers are spared.
        from arcfleet_controller.gateway import listeners

        handle = await asyncio.to_thread(ray.get_actor, _SCHEDULER)
        scheduler = cast(SchedulerService, _Remote(handle))
        while True:
            try:
                await listeners.serve(settings, scheduler, _run_behind_analysis, self._ready.set)
            except Exception:
                _log.exception("the listeners failed, and start again")
                await asyncio.sleep(_RETRY_PAUSE)


class Actors:
    """They live as long as this object and its process do."""

    def __init__(self, settings: ControllerSettings, home: str, log: Path) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        options = {"num_cpus": 0, "max_restarts": -1, "scheduling_strategy": here}
        remote: Any = ray.remote
        self._scheduler = (
            remote(SchedulerActor).options(name=_SCHEDULER, **options).remote(settings, log)
        )
        self._gateway = remote(GatewayActor).options(**options).remote(settings, home, log)
        self._asked = self._gateway.ready.remote()
        self._failures = 0
        _analysis.remote(analysis_tasks.warm_up)

    def ready(self, timeout: float) -> bool:
        """Whether the Gateway is listening. Raises once Ray has given up on it."""
        try:
            ray.get(self._asked, timeout=timeout)
        except GetTimeoutError:
            return False
        except RayTaskError as error:
            raise error.cause from None
        except RayError as error:
            self._failures += 1
            if self._failures > _MOST_FAILURES:
                raise ArcfleetError(f"the Gateway is gone for good: {error}") from error
        else:
            self._failures = 0
        self._asked = self._gateway.ready.remote()
        return not self._failures


class _Remote:
    """An actor whose methods are awaited as if they were local."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        return lambda *args: _answer(getattr(self._handle, method).remote(*args))


def _analyse(task: Callable[..., _Answer], *args: object) -> _Answer:
    return task(*args)


def _render(task: Callable[..., _Answer], *args: object) -> _Answer:
    # Niceness cannot be lowered again, but on Linux it belongs to one thread and ends with it.
    with ThreadPoolExecutor(1, initializer=os.nice, initargs=(_RENDERING_NICENESS,)) as thread:
        return thread.submit(task, *args).result()


_analysis: Any = ray.remote(max_retries=5, scheduling_strategy="SPREAD")(_analyse)
_rendering: Any = ray.remote(num_cpus=0, max_retries=5, scheduling_strategy="SPREAD")(_render)


async def run_task(task: Callable[..., _Answer], *args: Any) -> _Answer:
    """If the caller is cancelled, a worker that goes on with the task is ended."""
    return cast(_Answer, await _outcome(_analysis.remote(task, *args)))


async def _run_behind_analysis(task: Callable[..., _Answer], *args: Any) -> _Answer:
    """The task takes none of the slots that analysis waits for, and yields the processor to it."""
    return cast(_Answer, await _outcome(_rendering.remote(task, *args)))


async def _outcome(reference: Any) -> Any:
    try:
        return await _answer(reference)
    except asyncio.CancelledError:
        # A frozen worker would keep its slot for ever. A task that has ended is left alone.
        loop = asyncio.get_running_loop()
        loop.call_later(_TIME_TO_FINISH, lambda: ray.cancel(reference, force=True))
        raise


async def _answer(reference: Awaitable[Any]) -> Any:
    try:
        return await reference
    except RayTaskError as error:
        if isinstance(error.cause, ArcfleetError):
            raise error.cause from None
        _log.error("%s", error)
        raise ArcfleetError(f"the controller failed: {one_line(repr(error.cause))}") from None
    except RayActorError:
        raise SessionOver from None
    except RayError as error:
        raise ArcfleetError(f"Ray failed: {one_line(str(error))}") from None
