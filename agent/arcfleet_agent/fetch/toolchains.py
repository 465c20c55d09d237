"""Reads the environment that the owner's toolchain script sets up, such as setvars.sh."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from arcfleet_agent.fetch import records
from arcfleet_agent.fetch.cache import Cache
from arcfleet_agent.fetch.records import Record
from arcfleet_proto.outcomes import Outcome, TrialEnded
from arcfleet_proto.states import Backend
from arcfleet_proto.text import one_line

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
SYSTEM_PREFIXES = (Path("/usr/local"), Path("/usr"))
# What each backend needs on PATH to build, its C++ compiler first.
TOOLS = {
    "cpu": ("c++", "cc", "cmake"),
    "vulkan": ("c++", "cc", "cmake", "glslc"),
    "sycl": ("icpx", "icx", "cmake"),
    "cuda": ("c++", "cc", "cmake", "nvcc"),
}
LEVEL_ZERO_HEADER = "include/level_zero/ze_api.h"
CONTAINER_CLIENTS = ("docker", "podman")
_TIME_LIMIT = 120
# setvars.sh refuses to run when $0 is its own name, and takes any argument as its own.
_SOURCE = """
arcfleet_script=$1 arcfleet_status=0
shift
source "$arcfleet_script" >&2 || arcfleet_status=$?
command -p env -0
exit $arcfleet_status
"""
_COMPLAINT = re.compile(r"\b(?:error|warning):", re.IGNORECASE)
_PREFIX_VARIABLES = ("CMAKE_PREFIX_PATH", "VULKAN_SDK", "MKLROOT")
_SHELLS_OWN = {"HOME", "PWD", "OLDPWD", "SHLVL", "_"}
_DRIVER_LISTS = ("etc/OpenCL/vendors", "etc/vulkan/icd.d", "usr/share/vulkan/icd.d")
_DRIVER_LIBRARY = re.compile(r'(?:^|")(/[^"\s]+\.so[.0-9]*)', re.MULTILINE)


class Toolchain(NamedTuple):
    env: dict[str, str]
    reads: tuple[Path, ...]
    # What the script said, if it set up its programs and still returned an error.
    warning: str = ""

    def which(self, program: str) -> str | None:
        return shutil.which(program, path=self.env.get("PATH"))

    def prefixes(self) -> list[Path]:
        """Returns the folders under which CMake looks for headers and packages."""
        named = (self.env.get(name, "") for name in _PREFIX_VARIABLES)
        prefixes = [Path(part) for value in named for part in value.split(":") if part]
        return [*prefixes, *SYSTEM_PREFIXES]


def toolchain(backend: str, script: Path | None, cache: Cache | None) -> Toolchain:
    """Sources the script anew if there is no cache."""
    drivers = () if backend == Backend.CPU else _driver_folders()
    if script is None:
        return Toolchain({"PATH": SYSTEM_PATH}, drivers)
    record = _remembered(script, cache) if cache else _source(script)[0]
    reads = (*map(Path, record["reads"]), *drivers)
    return Toolchain(record["env"], reads, record.get("warning", ""))


def narrow(paths: Iterable[Path]) -> list[Path]:
    """Leaves out the folders that hold far more than one program's files."""
    home = Path.home().resolve()
    wide = {home, *home.parents, *map(Path, ("/etc", "/tmp", "/var", "/run", "/dev", "/proc"))}
    wide |= {home / name for name in (".local", ".local/share", ".config", ".cache")}
    return sorted({path for path in paths if path.exists() and path.resolve() not in wide})


def _remembered(script: Path, cache: Cache) -> Record:
    note = cache.note("toolchain", script)
    record = records.recall(note) or records.remember(note, *_source(script))
    if warning := record.get("warning"):
        cache.log(f"the toolchain {script} warned: {warning}\n")
    return record


def _source(script: Path) -> tuple[Record, records.Stamps]:
    try:
        done = subprocess.run(
            ["bash", "-c", _SOURCE, "bash", script],
            env={"PATH": SYSTEM_PATH, "HOME": str(Path.home())},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIME_LIMIT,
        )
    except subprocess.TimeoutExpired as error:
        raise TrialEnded(Outcome.RIG_ERROR, f"the toolchain {script} did not end") from error
    pairs = (entry.partition("=") for entry in os.fsdecode(done.stdout).split("\0") if entry)
    env = {name: value for name, _, value in pairs if name not in _SHELLS_OWN}
    said = _complaint(done.stderr.decode(errors="replace")) or f"status {done.returncode}"
    # setvars.sh returns 250 when it has set up all but some component, which may not be needed.
    if not env or (done.returncode and env.get("PATH") == SYSTEM_PATH):
        raise TrialEnded(Outcome.RIG_ERROR, f"the toolchain {script} failed", said)
    named = [Path(part) for value in env.values() for part in value.split(":") if part[:1] == "/"]
    # A compiler's headers and helpers lie beside its bin folder.
    prefixes = [path.parent for path in named if path.name == "bin"]
    reads = narrow([script.parent, *named, *prefixes])
    # An upgrade may only add a version's folder beside the one in use.
    watched = narrow([script, *reads, *(prefix.parent for prefix in prefixes)])
    record = {
        "env": env,
        "reads": list(map(str, reads)),
        "warning": said if done.returncode else "",
    }
    return record, records.stamps(watched)


def _complaint(output: str) -> str:
    """Returns the first error or warning, since setvars.sh prints its whole usage after one."""
    return one_line(next(filter(_COMPLAINT.search, output.splitlines()), output[-300:]))


def _driver_folders() -> tuple[Path, ...]:
    """Vulkan and OpenCL drivers may be installed anywhere, and are listed by their full path."""
    lists = (path for name in _DRIVER_LISTS for path in Path("/", name).glob("*") if path.is_file())
    found = (_DRIVER_LIBRARY.findall(path.read_text(errors="replace")) for path in lists)
    return tuple(narrow(Path(library).parent for libraries in found for library in libraries))
