"""Installs the stand-ins on a simulated rig: as its oneAPI, Vulkan SDK, Docker and Harbor."""

import compileall
import shlex
import shutil
import sys
from pathlib import Path

from arcfleet_agent.fetch import records
from arcfleet_agent.fetch.cache import record_of
from arcfleet_proto import artifacts
from arcfleet_proto.v1.trial_pb2 import Engine
from tests.simulation.standins import link

_HERE = Path(__file__).parent
_SYSTEM_PYTHONS = [Path(sys.executable).resolve(), Path("/usr/bin/python3")]
# The sandbox shows /usr and no home folder, so only a Python there can run in it.
SANDBOXED_PYTHON = next(
    (p for p in _SYSTEM_PYTHONS if p.is_relative_to("/usr") and p.exists()), None
)
_PYTHON = SANDBOXED_PYTHON or sys.executable


def install(folder, oneapi):
    """Its `setvars.sh` serves every backend, and `bin/` holds the stand-ins that need no build."""
    package = folder / "lib" / "simulation"
    shutil.copytree(_HERE / "standins", package / "standins", ignore=lambda *_: ["__pycache__"])
    for name in ("__init__.py", "holdings.py"):
        shutil.copy(_HERE / name, package)
    # The sandbox is read-only, so they would otherwise be compiled at every start.
    compileall.compile_dir(package, quiet=1)
    (folder / "lib" / "built-with").write_text(f"built with IntelLLVM {oneapi} for Linux x86_64")
    link.write_program(folder / "bin" / "stand-in-link", "link", python=_PYTHON)
    for program in ("bin/docker", "bin/harbor", "image/vllm"):
        link.write_program(folder / program, Path(program).name)
    compiler = f"Intel(R) oneAPI DPC++/C++ Compiler {oneapi} ({oneapi}.20260724)"
    for program, version in {"icx": compiler, "icpx": compiler, "glslc": "shaderc v2026.1"}.items():
        (folder / "bin" / program).write_text(f"#!/bin/sh\necho '{version}'\n")
        (folder / "bin" / program).chmod(0o755)
    root = shlex.quote(str(folder))
    (folder / "setvars.sh").write_text(
        f"export ONEAPI_ROOT={root}\nexport PATH={root}/bin:$PATH\n"
        f"export LD_LIBRARY_PATH={root}/lib\n"
    )


def install_llama_cpp(folder, backend):
    """An owner's own build, beside the toolchain in `folder`. Returns where its programs are."""
    return _write_llama_cpp(folder / "llama.cpp", backend, 10423)


def stock_releases(cache):
    """The releases that the manual names, as if they had been downloaded."""
    for number, backend in ((7126, "cpu"), (9222, "cpu"), (9222, "vulkan")):
        folder = cache / "engines" / artifacts.key(Engine(release=f"b{number}", backend=backend))
        programs = _write_llama_cpp(folder / "prefix" / "bin", backend, number)
        record = {"hash": f"{number:064}", "package": "simulated", "vulkan": backend == "vulkan"}
        records.remember(record_of(folder), record, records.stamps(programs.iterdir()))


def _write_llama_cpp(folder, backend, number):
    build = {"backend": backend, "number": number, "mtp_rolls_back": True, "built_with": ""}
    for program in ("llama-server", "llama-bench"):
        link.write_program(folder / program, program.replace("-", "_"), repr(build), _PYTHON)
    return folder
