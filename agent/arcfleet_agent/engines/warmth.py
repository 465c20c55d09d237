"""Whether a start is cold or warm, and the upkeep of the caches that make it so."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from arcfleet_agent.engines.base import StartedEngine
from arcfleet_agent.fetch.records import name_for
from arcfleet_agent.hardware.host import boot_id
from arcfleet_agent.hardware.sources import Sources

_UNUSED_FOR = 14 * 86400


def note_start(engine: StartedEngine) -> str:
    """Warm, if the same engine has loaded the same weights since the machine booted."""
    key = name_for(boot_id(Sources.from_environment()), engine.warmth_key())
    mark = engine.home.with_name(f"{key}.started")
    warm = mark.exists()
    # A full disk only costs the label.
    with suppress(OSError):
        engine.home.mkdir(parents=True, exist_ok=True)
        engine.home.touch()
        mark.touch()
        if not warm:
            _remove_unused(mark.parent)
    return "warm" if warm else "cold"


def _remove_unused(folder: Path) -> None:
    for path in folder.iterdir():
        if time.time() - path.stat().st_mtime > _UNUSED_FOR:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
