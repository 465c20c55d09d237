"""How commands find the controller on their own machine."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from arcfleet_proto.claims import claim, is_claimed
from arcfleet_proto.errors import ArcfleetError
from arcfleet_proto.home import write_durably

ADMIN_FILE = "admin.json"
_LOCK_FILE = "lock"
_READY_FILE = "ready.json"


@contextmanager
def sole_controller(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    if (claimed := claim(folder / _LOCK_FILE)) is None:
        raise ArcfleetError(f"a controller is already running from {folder}")
    with claimed:
        retract(folder)
        try:
            yield
        finally:
            retract(folder)


def is_running(folder: Path) -> bool:
    return is_claimed(folder / _LOCK_FILE)


def announce(folder: Path, pages: str) -> None:
    write_durably(folder / _READY_FILE, json.dumps({"pages": pages}).encode())


def retract(folder: Path) -> None:
    (folder / _READY_FILE).unlink(missing_ok=True)


def pages_address(folder: Path) -> str | None:
    """None until the controller is ready."""
    try:
        return str(json.loads((folder / _READY_FILE).read_bytes())["pages"])
    except FileNotFoundError:
        return None
