"""Starts Ray so that it stays on this machine, or joins the operator's cluster.

It also ends the processes that an earlier Ray left behind, as it does after `kill -9`.
"""

import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from arcfleet_controller.settings import ControllerSettings
from arcfleet_proto.errors import Unreachable
from arcfleet_proto.home import write_durably
from arcfleet_proto.text import one_line

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would copy the whole environment to each worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_DEDUP_LOGS": "0",
}
_EMBEDDED = {
    # Despite its name, this is what keeps Ray on loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Whoever reaches a Ray port can run code, and other users of the machine can reach loopback.
    "RAY_AUTH_MODE": "token",
    # A trial on this same machine may rightly fill its memory: the agent guards that, not Ray.
    "RAY_memory_monitor_refresh_ms": "0",
    # At Ray's own 15, any busy program would come before the rigs' heartbeats.
    "RAY_worker_niceness": "0",
    "RAY_ROTATION_MAX_BYTES": str(10 << 20),
    "RAY_ROTATION_BACKUP_COUNT": "1",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_timeline": "0",
    # These two are for `lean_ray.py`: no agent takes metrics, and each ends with its input.
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_pipe_based_agent_to_parent_health_check": "1",
    # Ray keeps this many workers idle. While tasks queue it starts as many beside the busy ones,
    # and would end the surplus after one idle second, only to start them again.
    "RAY_num_workers_soft_limit": "4",
    "RAY_idle_worker_killing_time_threshold_ms": "600000",
    # Workers import this while the controller does, and not once it has given them work.
    "RAY_preload_python_modules": "arcfleet_controller.actors.shells",
    # A worker's title would otherwise overwrite the variable that `end_leftovers` looks for.
    "SPT_NOENV": "1",
}
_MOST_WORKERS = 4
# Ray gives its own start a fixed 30 s, which a busy machine or a cold disk can overrun.
_STARTS = 3
_MARK = "ARCFLEET_RAY_OF"
_TIME_TO_DIE = 10.0


@contextmanager
def ray_running(
    settings: ControllerSettings, scratch: Path, say: Callable[[str], None]
) -> Iterator[None]:
    """Ray reads its settings on import, so nothing may import it before this is entered."""
    os.environ.update(_ALWAYS)
    if settings.ray_address:
        _connect(f"cannot reach Ray at {settings.ray_address}", address=settings.ray_address)
    else:
        _start_embedded(settings.folder, scratch, say)
    try:
        yield
    finally:
        _shut_down(settings.folder)


@contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """Gives a private folder whose path is short enough for sockets."""
    pointer = folder / "ray" / "scratch"
    pointer.parent.mkdir(exist_ok=True, mode=0o700)
    if pointer.is_symlink():  # left by a controller that was killed
        shutil.rmtree(pointer.readlink(), ignore_errors=True)
        pointer.unlink()
    with tempfile.TemporaryDirectory(
        prefix="arcfleet-ray-", dir="/tmp", ignore_cleanup_errors=True
    ) as scratch:
        pointer.symlink_to(scratch)
        try:
            yield Path(scratch)
        finally:
            pointer.unlink(missing_ok=True)


def _start_embedded(folder: Path, scratch: Path, say: Callable[[str], None]) -> None:
    home = folder / "ray"
    # Without this file Ray asks three cloud metadata services where it is, usage reports or not.
    write_durably(home / "ray_bootstrap_config.yaml", b"{}")
    write_durably(home / "token", os.urandom(32).hex().encode())
    os.environ.update(_EMBEDDED, HOME=str(home), RAY_AUTH_TOKEN_PATH=str(home / "token"))
    # Every process that starts from now on inherits this, and `end_leftovers` finds it by it.
    os.environ[_MARK] = _identity(folder)
    from arcfleet_controller.actors.lean_ray import leave_out_unused_processes

    leave_out_unused_processes()
    for start in range(1, _STARTS + 1):
        try:
            _connect(
                "Ray did not start. The machine may be too busy, or /tmp full",
                address="local",
                include_dashboard=False,
                num_cpus=min(_MOST_WORKERS, len(os.sched_getaffinity(0))),
                num_gpus=0,
                object_store_memory=256 << 20,
                _temp_dir=str(scratch),
            )
            return
        except Unreachable:
            _shut_down(folder)
            if start == _STARTS:
                raise
            say(f"Ray is slow to start, or failed. Trying again ({start + 1} of {_STARTS}).")


def _connect(failure: str, **options: object) -> None:
    import ray

    try:
        # The actors send their own log. Ray's would add copies of it, and tracebacks.
        ray.init(logging_level=logging.CRITICAL, log_to_driver=False, **options)  # type: ignore[arg-type]
    except Exception as error:  # Ray raises the bare class when its start times out.
        raise Unreachable(f"{failure} ({one_line(str(error))})") from error


def _shut_down(folder: Path) -> None:
    import ray

    ray.shutdown()
    end_leftovers(folder)


def end_leftovers(folder: Path) -> None:
    """Only the holder of the folder's lock may call this, and only while its Ray is not running."""
    deadline = time.monotonic() + _TIME_TO_DIE
    # One that is dying may have started another, so the search is repeated.
    while (found := _marked(_identity(folder))) and time.monotonic() < deadline:
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)


def _identity(folder: Path) -> str:
    """The path alone could be another container's folder, and the inode a deleted one's."""
    facts = folder.stat()
    return f"{folder.resolve()}:{facts.st_dev}:{facts.st_ino}"


def _marked(identity: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and process.environ().get(_MARK) == identity:
                found.append(process)
    return found
