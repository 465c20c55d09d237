from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.waiting import until

TRAPS = Path(__file__).parent / "traps"


def actor(controller_pid, name):
    """The process of the Scheduler or the Gateway, once it is up."""

    def find():
        for child in psutil.Process(controller_pid).children(recursive=True):
            with suppress(psutil.Error):
                if " ".join(child.cmdline()).startswith(f"ray::{name}"):
                    return child
        return None

    return until(find, name)
