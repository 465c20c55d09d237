"""Installs llama.cpp: a release as conda-forge packages it, or a build from git."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from arcfleet_agent.engines.llama_cpp.abilities import llama_files
from arcfleet_agent.fetch import hashes
from arcfleet_agent.fetch.cache import Cache, remove, seal
from arcfleet_agent.fetch.installer import Installation, Installer
from arcfleet_agent.fetch.records import Record
from arcfleet_agent.fetch.toolchains import Toolchain
from arcfleet_agent.policy.rules import Policy
from arcfleet_proto import artifacts
from arcfleet_proto.outcomes import Outcome, TrialEnded
from arcfleet_proto.states import Backend, Stage
from arcfleet_proto.v1.trial_pb2 import Engine

if TYPE_CHECKING:
    from rattler import RepoDataRecord

# The builds to try, in order. Most of those for the CPU hold the Vulkan backend too.
_BUILDS = {"cpu": ("cpu*",), "vulkan": ("vulkan*", "cpu*"), "cuda": ("cuda*",)}
# Unpacked bytes for each one downloaded, on the safe side.
_UNPACKED = 6


class LlamaInstaller(Installer):
    plugins = "libggml-*.so"
    libraries = ("libggml", "libllama")

    def fetch(self, engine: Engine, tools: Toolchain, policy: Policy, cache: Cache) -> Installation:
        if not engine.git:
            return _release(engine, tools, cache)
        # Trials of other engines start without it.
        from arcfleet_agent.engines.llama_cpp.builds import build

        return build(engine, tools, policy, cache)

    def identifying_files(self, folders: list[Path], needs: list[Path]) -> list[Path]:
        libraries = (need.parent for need in needs if need.name.startswith(self.libraries))
        return llama_files(*folders, *libraries)


def _release(engine: Engine, toolchain: Toolchain, cache: Cache) -> Installation:
    backend = engine.backend or Backend.CPU
    if backend not in _BUILDS:
        raise _not_released(f"llama.cpp has no {backend} release", engine)
    folder = cache.use("engines", artifacts.key(engine))
    record = cache.once(folder, lambda: _install(engine, folder, cache))
    if backend == Backend.VULKAN and not record["vulkan"]:
        raise _not_released(f"the release {engine.release} lacks the Vulkan backend", engine)
    name = f"llama.cpp-{engine.release}"
    create = ["conda", "create", "-y", "-p", f"./{name}", "-c", "conda-forge", record["package"]]
    return Installation(
        bin=folder / "prefix" / "bin",
        backend=backend,
        env=toolchain.env,
        hash=record["hash"],
        facts={"release": engine.release, "package": record["package"]},
        reads=(folder / "prefix", *toolchain.reads),
        recipe=(shlex.join(create),),
        recipe_bin=f"{name}/bin",
    )


def _not_released(cause: str, engine: Engine) -> TrialEnded:
    advice = f"build it with `git: ggml-org/llama.cpp` and `ref: {engine.release}`"
    return TrialEnded(Outcome.SKIPPED, f"{cause}: {advice}")


def _install(engine: Engine, folder: Path, cache: Cache) -> Record:
    from arcfleet_agent.fetch import conda

    label, prefix = artifacts.label(engine), folder / "prefix"
    cache.progress(Stage.DOWNLOAD, label, 0, 0)
    with cache.borrow("sources", "conda-forge") as store:
        packages = _solve(engine, store)
        size = conda.missing(packages, store)
        cache.make_room(size * _UNPACKED, label)
        remove(folder)
        conda.install(
            packages, prefix, store, lambda n: cache.progress(Stage.DOWNLOAD, label, n, size)
        )
    package = next(p for p in packages if p.name.normalized == "llama.cpp")
    files = llama_files(prefix / "bin", prefix / "lib")
    record = {
        "hash": hashes.of_files(files, cache.progress),
        "package": f"llama.cpp={package.version}={package.build}",
        "vulkan": any("vulkan" in file.name for file in files),
    }
    return seal(folder, record, files)


def _solve(engine: Engine, store: Path) -> "list[RepoDataRecord]":
    from arcfleet_agent.fetch import conda

    number = engine.release[1:]
    # To rank above the build numbers, a version such as 1.0.0 needs an epoch in conda.
    version = f"=={number}|==1!{number}" if engine.release.startswith("v") else f"=={number}"
    for flavour in _BUILDS[engine.backend or Backend.CPU]:
        try:
            return conda.solve(f"llama.cpp {version} {flavour}", store)
        except TrialEnded as ended:
            if ended.outcome != Outcome.SKIPPED:
                raise
    raise _not_released(f"conda-forge has no llama.cpp {engine.release} for this machine", engine)
