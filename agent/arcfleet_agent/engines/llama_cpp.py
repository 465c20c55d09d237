"""llama.cpp: a release, a build from git, or the owner's own."""

import os
from typing import Any

from arcfleet_agent.engines import llama_log
from arcfleet_agent.engines.base import RECIPE_PORT, Mode, Provisions, StartedEngine, shell_line
from arcfleet_agent.engines.endpoint import Endpoint
from arcfleet_agent.engines.llama_build import abilities
from arcfleet_agent.engines.process import Command
from arcfleet_agent.hardware.pinning import Pinning
from arcfleet_agent.loose_json import count
from arcfleet_proto import flags
from arcfleet_proto.v1.trial_pb2 import TrialSpec

EXTENSIONS = {"cache_prompt": False}
STREAM_EXTENSIONS = EXTENSIONS | {"timings_per_token": True}
# Otherwise an abort starts gdb.
_ENV = {"GGML_NO_BACKTRACE": "1"}


class LlamaCpp(StartedEngine):
    type = "llama.cpp"

    def __init__(self, spec: TrialSpec, rig: Provisions) -> None:
        super().__init__(spec, rig)
        self._installed = self._fetch_installation()
        self._weights = self._fetch_weights()
        self.backend = self._installed.backend
        self._on_cpu = self.backend == "cpu" or flags.asks_for_cpu(self.config)
        self.wants_gpu = not self._on_cpu and bool(self.backend or spec.gpu_count)
        # A SYCL build aborts when it sees no card, even if it is to use none.
        self._must_see_card = self.backend == "sycl" or (not self.backend and spec.gpu_count > 0)
        argv = [str(self._installed.bin / "llama-server"), "--help"]
        ask = self._command(self._installed, argv, _ENV, Pinning({}, ()))
        self._build = abilities(ask, self.home.with_suffix(".json"))

    def server(self, port: int, key: str, pinning: Pinning) -> Command:
        draft = str(self.draft.path) if self.draft else ""
        argv = self._server_argv(str(self._installed.bin), str(self._weights.path), draft, port)
        return self._command(
            self._installed, argv, _ENV | {"LLAMA_API_KEY": key}, self._held(pinning)
        )

    def launch_line(self) -> str:
        model, draft = self._weights.recipe_path, self.draft.recipe_path if self.draft else ""
        argv = self._server_argv(self._installed.recipe_bin, model, draft, RECIPE_PORT)
        return shell_line(self.config.env, argv)

    def bench(self, tests: list[str], pinning: Pinning) -> Command:
        argv = self._bench_argv(str(self._installed.bin), str(self._weights.path), tests)
        return self._command(
            self._installed, [*argv, "-v", "--progress"], _ENV, self._held(pinning)
        )

    def bench_line(self, tests: list[str]) -> str:
        argv = self._bench_argv(self._installed.recipe_bin, self._weights.recipe_path, tests)
        return shell_line(self.config.env, argv)

    def extensions(self, streamed: bool) -> dict[str, Any]:
        return STREAM_EXTENSIONS if streamed else EXTENSIONS

    def slots(self, endpoint: Endpoint) -> int | None:
        return slots(endpoint)

    def mode(self, log: str, drafted: bool | None) -> Mode:
        return llama_log.read_mode(log, self.config, self.wants_gpu, drafted)

    def _server_argv(self, folder: str, model: str, draft: str, port: int) -> list[str]:
        argv = [os.path.join(folder, "llama-server"), "-m", model]
        argv += ["-md", draft] if draft else []
        argv += ["--host", "127.0.0.1", "--port", str(port)]
        argv += self._build.restraints
        argv += ["-lv", "4"] if self._build.has_trace else []
        streams = max((n for probe in self.spec.probes for n in probe.serve.streams), default=1)
        if streams > self._build.default_slots and flags.value(self.config, "parallel") is None:
            argv += ["--parallel", str(streams)]
        return [*argv, *self._defaults(), *flags.argv(self.config, self.type)]

    def _bench_argv(self, folder: str, model: str, tests: list[str]) -> list[str]:
        argv = [os.path.join(folder, "llama-bench"), "-m", model, "-o", "jsonl", *tests]
        return [*argv, *self._defaults(), *flags.bench_argv(self.config)]

    def _defaults(self) -> list[str]:
        argv = []
        if self.rig.policy.cpus and flags.value(self.config, "threads") is None:
            argv += ["-t", str(len(self.rig.policy.cpus))]
        if self._on_cpu and flags.value(self.config, "n-gpu-layers") is None:
            argv += ["-ngl", "0"]
        if self._on_cpu and self._must_see_card and flags.value(self.config, "device") is None:
            argv += ["-dev", "none"]
        return argv

    def _held(self, pinning: Pinning) -> Pinning:
        """Even with no layer offloaded, a build that sees a card sends it large batches."""
        if not self._on_cpu:
            return pinning
        nodes = pinning.nodes if self._must_see_card else ()
        return Pinning(pinning.env | {"GGML_VK_VISIBLE_DEVICES": ""}, nodes)


def slots(endpoint: Endpoint) -> int | None:
    return count(endpoint.get_json("/props").get("total_slots"))
