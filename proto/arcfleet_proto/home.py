"""Where arcfleet keeps things. `ARCFLEET_HOME` moves all of it."""

import os
import tempfile
from pathlib import Path

import platformdirs

# In an agent's folder, this one holds each build's compiled kernels.
ENGINE_HOMES = "engine-homes"


def home() -> Path:
    return Path(
        os.environ.get("ARCFLEET_HOME") or platformdirs.user_data_dir("arcfleet")
    ).absolute()


def controller_dir() -> Path:
    return home() / "controller"


def database_file(controller_folder: Path | None = None) -> Path:
    """The store that a controller uses unless it is given another."""
    return (controller_folder or controller_dir()) / "arcfleet.db"


def agent_dir() -> Path:
    return home() / "agent"


def cache_dir() -> Path:
    """Downloads and builds. `ARCFLEET_CACHE` lets several homes share them."""
    return Path(os.environ.get("ARCFLEET_CACHE") or home() / "cache").absolute()


def write_durably(path: Path, data: bytes) -> None:
    """Whole or not at all, on disk before it returns, and readable by this user alone."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor, scratch = tempfile.mkstemp(dir=path.parent, prefix=".writing-")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(scratch, path)
    finally:
        Path(scratch).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
