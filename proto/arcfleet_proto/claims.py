"""A file that one process claims for as long as it runs, and that others can ask about."""

import fcntl
import os
from pathlib import Path
from typing import IO


def claim(path: Path) -> IO[str] | None:
    """The claim lasts until the file is closed. None if another process has it."""
    file = path.open("a")
    try:
        # A record lock, unlike flock, can be asked about without being taken.
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        file.close()
        return None
    return file


def is_claimed(path: Path) -> bool:
    """Not for the holder to ask: closing the file would end its own claim."""
    if not path.exists():
        return False
    with path.open("a") as file:
        try:
            os.lockf(file.fileno(), os.F_TEST, 0)
        except OSError:
            return True
    return False
