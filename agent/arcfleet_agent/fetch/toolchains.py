"""The environment that the owner's toolchain script sets up, such as oneAPI's setvars.sh."""

import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from arcfleet_agent.fetch import records
from arcfleet_agent.fetch.cache import Cache
from arcfleet_agent.fetch.records import Record
from arcfleet_proto.outcomes import Outcome, TrialEnded
from arcfleet_proto.text import one_line

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
# What each backend needs on PATH to build, its C++ compiler first.
TOOLS = {
    "cpu": ("c++", "cc", "cmake"),
    "vulkan": ("c++", "cc", "cmake", "glslc"),
    "sycl": ("icpx", "icx", "cmake"),
}
CONTAINER_CLIENTS = ("docker", "podman")
_TIME_LIMIT = 120
# The script sees no arguments: setvars.sh would take them as its own.
_SOURCE = 'source "$0" >&2 && exec env -0'
_SHELLS_OWN = {"HOME", "PWD", "OLDPWD", "SHLVL", "_"}
_DRIVER_LISTS = ("etc/OpenCL/vendors", "etc/vulkan/icd.d", "usr/share/vulkan/icd.d")
_DRIVER_LIBRARY = re.compile(r'(?:^|")(/[^"\s]+\.so[.0-9]*)', re.MULTILINE)


@dataclass(frozen=True)
class Toolchain:
    env: dict[str, str]
    reads: tuple[Path, ...]


def toolchain(backend: str, script: Path | None, cache: Cache) -> Toolchain:
    drivers = () if backend == "cpu" else _driver_folders()
    if script is None:
        return Toolchain({"PATH": SYSTEM_PATH}, drivers)
    note = cache.note("toolchain", script)
    record = records.recall(note) or _source(script, note)
    return Toolchain(record["env"], (*map(Path, record["reads"]), *drivers))


def narrow(paths: Iterable[Path]) -> list[Path]:
    """Leaves out the folders that hold far more than one program's files."""
    home = Path.home().resolve()
    wide = {home, *home.parents, *map(Path, ("/etc", "/tmp", "/var", "/run", "/dev", "/proc"))}
    wide |= {home / name for name in (".local", ".local/share", ".config", ".cache")}
    return sorted({path for path in paths if path.exists() and path.resolve() not in wide})


def _source(script: Path, note: Path) -> Record:
    try:
        done = subprocess.run(
            ["bash", "-c", _SOURCE, script],
            env={"PATH": SYSTEM_PATH, "HOME": str(Path.home())},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIME_LIMIT,
        )
    except subprocess.TimeoutExpired as error:
        raise TrialEnded(Outcome.RIG_ERROR, f"the toolchain {script} did not end") from error
    if done.returncode or not done.stdout:
        said = one_line(done.stderr[-300:].decode(errors="replace"))
        raise TrialEnded(Outcome.RIG_ERROR, f"the toolchain {script} failed", said)
    pairs = (entry.partition("=") for entry in os.fsdecode(done.stdout).split("\0") if entry)
    env = {name: value for name, _, value in pairs if name not in _SHELLS_OWN}
    named = [Path(part) for value in env.values() for part in value.split(":") if part[:1] == "/"]
    # A compiler's headers and helpers lie beside its bin folder.
    prefixes = [path.parent for path in named if path.name == "bin"]
    reads = narrow([script.parent, *named, *prefixes])
    # An upgrade may only add a version's folder beside the one in use.
    watched = narrow([script, *reads, *(prefix.parent for prefix in prefixes)])
    record = {"env": env, "reads": list(map(str, reads))}
    return records.remember(note, record, records.stamps(watched))


def _driver_folders() -> tuple[Path, ...]:
    """Vulkan and OpenCL drivers may be installed anywhere, and are listed by their full path."""
    lists = (path for name in _DRIVER_LISTS for path in Path("/", name).glob("*") if path.is_file())
    found = (_DRIVER_LIBRARY.findall(path.read_text(errors="replace")) for path in lists)
    return tuple(narrow(Path(library).parent for libraries in found for library in libraries))
