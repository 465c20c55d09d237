"""Ray that does not start in time, and a Ray worker that freezes."""

import asyncio
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.commands import arcfleet
from tests.support.processes import is_gone
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def test_a_start_that_times_out_is_tried_again_and_then_explained_in_one_line():
    impatient = {"RAY_gcs_server_port_wait_time_s": "0"}
    ports = "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"
    lines = arcfleet("serve", *ports, env=impatient, status=3).stderr.splitlines()
    assert ["Trying again" in line for line in lines] == [True, True, False]
    assert lines[-1].startswith("arcfleet: Ray did not start")


def test_a_frozen_worker_is_ended_once_its_task_is_given_up(tmp_path):
    command = [sys.executable, "-m", __name__, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]


def freeze(note):
    note.write_text(str(os.getpid()))
    os.kill(os.getpid(), signal.SIGSTOP)


async def give_up_on_a_frozen_task(note):
    from arcfleet_controller.actors.shells import run_task

    task = asyncio.create_task(run_task(freeze, note))
    pid = await asyncio.to_thread(until, lambda: note.exists() and note.read_text())
    worker = psutil.Process(int(pid))
    task.cancel()
    await asyncio.to_thread(until, lambda: is_gone(worker), "the worker to be ended", 60)
    assert await run_task(sum, [1, 2]) == 3
    assert note.read_text() == pid


if __name__ == "__main__":
    from arcfleet_controller.actors.runtime import ray_running, scratch_folder
    from arcfleet_controller.settings import ControllerSettings

    folder = Path(sys.argv[1])
    with (
        scratch_folder(folder) as scratch,
        ray_running(ControllerSettings(folder, *[""] * 4), scratch, print),
    ):
        started = [" ".join(each.cmdline()) for each in psutil.Process().children(recursive=True)]
        unused = re.compile(r"ray::\w+Agent|\S*python\S* (-u )?\S*(monitor|dashboard|agent)\S*\.py")
        assert not [command for command in started if unused.match(command)]
        asyncio.run(give_up_on_a_frozen_task(folder / "pid"))
