"""The jobs that these tests read. They run at the same time, under one controller."""

import threading
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import pytest

from tests.simulation.rigs import IMAGE
from tests.support import manual
from tests.support.commands import arcfleet

_JOBS = manual.ROOT / "jobs"
_BISECTION = manual.claim("simulation.md", "arcfleet submit jobs/b70-mtp-bisect.yaml")
_CROSS_HARDWARE = manual.claim("simulation.md", "arcfleet submit jobs/cross-hardware.yaml")
_QUANTS = manual.claim("quality.md", "arcfleet submit jobs/b70-quants.yaml")
_SPEED_CHECK = manual.claim("pull-requests.md", "arcfleet pr 123 check.yaml")
_COMMENT = manual.claim("pull-requests.md", "arcfleet pr https://")
_KERNELS = manual.claim("kernels.md", "arcfleet pr 123 jobs/pull-request-ops.yaml")
# Whichever test comes first may wait for nearly all of the jobs.
MARKS = [pytest.mark.slow, pytest.mark.timeout(1500)]
_SMALL_HOST = """
rigs: [{name: sim-b60-32gb, gpus: %d}]
measure: []
"""
_OWN_BUILD = (_SMALL_HOST % 1) + (
    "engine: {local: stand-in}\nmodel: local:stand-in.gguf\nargs: {ngl: 99}\nrounds: 1\n"
)
_GRAPHS = (_SMALL_HOST % 2) + (
    f'engine: {{type: vllm, image: "{IMAGE}:0.26.0-b2"}}\n'
    "model: local:Qwen3.8-27B-GPTQ-Int4\n"
    "args: {tensor-parallel-size: 2, compilation-config: {cudagraph_mode: FULL_DECODE_ONLY}}\n"
)
_LIKE_RIGS = """
rigs: [{name: sim-b60, gpus: 1}, {name: sim-b60-32gb, gpus: 1}]
engine: {local: stand-in}
model: local:stand-in.gguf
args: {ngl: 99}
variants: {on-card: {}, on-host: {args: {no-kv-offload: true}}}
measure: [serve: {max_tokens: 50}]
rounds: 2
"""
_GRAPHS_ON = "env: {VLLM_XPU_ENABLE_XPU_GRAPH: 1}\n"


@dataclass
class Run:
    report: dict
    text: str
    # What the simulation itself saw.
    truth: object = None

    def result(self, variant, rig=None):
        return self._one("results", variant=variant, rig=rig)

    def comparison(self, variant, metric, rig=None, baseline=None):
        return self._one("comparisons", variant=variant, metric=metric, rig=rig, baseline=baseline)

    def median(self, variant, metric, rig=None):
        return self.result(variant, rig)["metrics"][metric]["median"]

    def _one(self, table, **wanted):
        rows = self.report[table]
        found = [row for row in rows if all(v in (None, row[k]) for k, v in wanted.items())]
        assert len(found) == 1, f"{len(found)} {table} for {wanted} in:\n{self.text}"
        return found[0]


class Runs:
    """Each public method runs one job to its end."""

    def __init__(self, fleet):
        self._fleet = fleet
        self.abandoned = threading.Event()
        # Held by the jobs whose outcome depends on a rig's conditions, while they set them.
        self._desktops, self._small_host = threading.Lock(), threading.Lock()

    def tuning(self):
        return self._on_the_laptop("b390-tuning")

    def serving(self):
        return self._on_the_laptop("b390-serving")

    def tuned(self):
        """Its search is narrowed to save starts. The whole search is tested without processes."""
        line = (_JOBS / "b390-tune.yaml").read_text().partition("\ntune:")[0]
        tune = "tune: {vary: {spec-draft-n-max: [2]}, keep: [ncmoe, ub, fa, ctk, t, spec-type]}"
        return self._wait(self._fleet.client.submit_text(f"{line}\n{tune}"))

    def graphs(self):
        return self._shipped("b60-graph-vs-eager")

    def quants(self):
        return self._as_documented(_QUANTS, "b70-quants")

    def pull_request(self):
        """Its truth is what the two commands printed. The second finds its builds made."""
        runs = [self._as_documented(c, "pull-request-ops", status=1) for c in (_KERNELS, _COMMENT)]
        return Run(runs[1].report, runs[1].text, [run.truth for run in runs])

    def pull_request_speed(self):
        folder, name = self._fleet.local.home, "pull-request-speed"
        job = manual.job_files()["pull-request-check"].replace("pull-request-check", name)
        (folder / "check.yaml").write_text(f"{job}rigs: [B70]\nrounds: 2\n")
        return self._as_documented(_SPEED_CHECK, name, cwd=folder)

    def deep_context(self):
        return self._shipped("b70-deep-context")

    def cross_hardware(self):
        return self._as_documented(_CROSS_HARDWARE, "cross-hardware")

    def commit_guilty(self):
        with self._guilty("commit"):
            return self._shipped("b70-sycl-mtp")

    def card_guilty(self):
        with self._guilty("card"):
            return self._shipped("b70-sycl-mtp")

    def only_on_arc(self):
        with self._guilty("commit"):
            return self._shipped("only-on-arc")

    def bisection(self):
        with self._guilty("commit"):
            return self._as_documented(
                _BISECTION, "b70-mtp-bisect", self._fleet.repository, status=1
            )

    def manual(self):
        """Its truth is the run of each job file in the manual."""
        client, runs = self._fleet.client, {}
        for name, text in manual.job_files().items():
            # Elsewhere the card is guilty at times, and garbles MTP at any commit.
            with self._guilty("commit") if "mtp" in name else nullcontext():
                rigs = "" if "\nrigs:" in text else "rigs: [{name: sim-b70}]\n"
                runs[name] = self._wait(client.submit_text(f"{text}{rigs}rounds: 1\n"))
        return Run({}, "", runs)

    def hangs(self):
        return self._on_the_small_host(_GRAPHS + _GRAPHS_ON + "rounds: 16", hang_rate=0.25)

    def like_rigs(self):
        return self._on_the_small_host(_LIKE_RIGS)

    def no_device(self):
        return self._on_the_small_host(_OWN_BUILD, fault="no_device")

    def wrong_card(self):
        return self._on_the_small_host(_OWN_BUILD, fault="wrong_card")

    def graphs_dropped(self):
        return self._on_the_small_host(_GRAPHS + _GRAPHS_ON + "rounds: 1", fault="drops_graphs")

    def graphs_never_enabled(self):
        return self._on_the_small_host(_GRAPHS + "rounds: 1")

    def vllm_quality(self):
        job = _GRAPHS.replace("measure: []", "measure: [quality]") + _GRAPHS_ON
        variants = "variants: {auto: {}, fp8: {args: {kv-cache-dtype: fp8}}}"
        return self._on_the_small_host(job + variants)

    @contextmanager
    def _guilty(self, guilty):
        with self._desktops:
            for name in ("sim-b60", "sim-b70"):
                self._fleet.rigs[name].conditions.guilty = guilty
            yield

    def _on_the_laptop(self, name):
        """Its truth is the least memory that the host ever had."""
        machine, readings, ended = self._fleet.rigs["sim-b390"].machine, [], threading.Event()

        def watch():
            while not ended.wait(0.05):
                readings.append(machine.available())

        threading.Thread(target=watch, daemon=True).start()
        try:
            run = self._shipped(name)
        finally:
            ended.set()
        return Run(run.report, run.text, min(readings))

    def _on_the_small_host(self, job, hang_rate=0, fault=""):
        """Its truth is how many starts were made to hang."""
        rig = self._fleet.rigs["sim-b60-32gb"]
        with self._small_host:
            # A sound trial first: three failures in a row would rightly put the rig in quarantine.
            rig.conditions.hang_rate, rig.conditions.fault = 0, ""
            assert self._written(_OWN_BUILD).result("base")["outcomes"] == {"ok": 1}
            rig.conditions.hang_rate, rig.conditions.fault = hang_rate, fault
            before, run = rig.driver.hangs, self._written(job)
            return Run(run.report, run.text, rig.driver.hangs - before)

    def _written(self, job):
        return self._wait(self._fleet.client.submit_text(f"name: small-host{job}"))

    def _shipped(self, name, truth=None):
        return self._wait(self._fleet.client.submit(_JOBS / f"{name}.yaml"), truth)

    def _as_documented(self, claimed, name, truth=None, status=0, cwd=_JOBS.parent):
        """By the manual's command. Unless it is given, the truth is what that printed."""
        [words] = claimed
        done = arcfleet(*words, home=self._fleet.local.home, status=status, cwd=cwd)
        return self._wait(self._fleet.client.status(name), truth or done.stdout)

    def _wait(self, job, truth=None):
        client = self._fleet.client
        while not client.status(job.id).HasField("ended_at"):
            assert not self.abandoned.wait(0.5)
            self._fleet.local.check_alive()
            assert not [rig for rig in client.rigs() if rig.state == "quarantined"]
        return Run(client.report(job.id), client.document(job.id).text, truth)
