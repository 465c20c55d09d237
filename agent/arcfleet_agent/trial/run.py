"""Runs one trial, from a fetched engine to its result and the reason why it ended."""

import time
from itertools import takewhile

from arcfleet_agent.engines import failures
from arcfleet_agent.engines.base import EngineRunner, StartedEngine
from arcfleet_agent.engines.failures import Killed
from arcfleet_agent.engines.scoring import Unmeasurable
from arcfleet_agent.hardware.watch import Watch
from arcfleet_agent.policy.rules import Policy
from arcfleet_agent.probes.chat import Overflow
from arcfleet_agent.probes.chat.check import run_check
from arcfleet_agent.probes.chat.load_check import run_load_check
from arcfleet_agent.probes.choose import runner_for
from arcfleet_agent.probes.session import LiveRates, Session
from arcfleet_agent.trial.channel import Channel
from arcfleet_agent.trial.engine_host import EngineHost
from arcfleet_agent.trial.limits import Limits
from arcfleet_agent.trial.log import EngineLog
from arcfleet_proto import units
from arcfleet_proto.metrics import probe_metrics
from arcfleet_proto.outcomes import Outcome, TrialEnded
from arcfleet_proto.probes import kind_name, kind_of
from arcfleet_proto.states import Stage
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.rig_pb2 import Sample
from arcfleet_proto.v1.trial_pb2 import Probe, TrialResult

_NOISY_LOG = 32 << 20
_MAX_LINE = 600
# The kernel can kill between two samples, so the last reading may still show this much.
_SHORT_OF_MEMORY = 1 << 30


class TrialRun:
    def __init__(
        self,
        engine: EngineRunner,
        limits: Limits,
        log: EngineLog,
        channel: Channel,
        result: TrialResult,
    ) -> None:
        self._engine, self._limits, self._log = engine, limits, log
        self._channel, self._result = channel, result
        self._live = LiveRates()
        limits.begin()
        self._watch = Watch(
            engine.spec,
            result.rig,
            engine.provisions.policy,
            engine.provisions.state_dir,
            began=limits.began,
            on_sample=self._sampled,
            kill=lambda: self._host.kill(),
        )
        self._host: EngineHost = EngineHost(engine, self._watch, limits, log, result)

        def report(phase: str, detail: str, done: int, total: int) -> None:
            hides_load = not self._watch.counts_other_load
            channel.progress(result.trial_id, phase, detail, done, total, hides_load)

        self._session = Session(self._host, self._watch, limits, log, result, self._live, report)

    def run(self) -> None:
        result = self._result
        result.started_at = time.time()
        ending = self._attempt()
        interrupted = ending is not None and ending.outcome == Outcome.INTERRUPTED
        self._host.stop(hurried=interrupted)
        result.duration = self._limits.elapsed()
        self._watch.finish(result, wait=not interrupted)
        if self._engine.on_cpu and not result.rig_fault:
            result.ClearField("gpus")
        if self._log.size > _NOISY_LOG:
            size = units.show(self._log.size, "B")
            self._session.note(f"the engine logged {size}, which takes time from its work")
        ending = self._watch.starved or ending
        if ending:
            record_ending(result, weigh_memory(ending, result, self._engine.provisions.policy))
        else:
            result.outcome = Outcome.OK

    def _attempt(self) -> TrialEnded | None:
        try:
            self._admit()
            self._measure()
        except TrialEnded as ending:
            if ending.outcome != Outcome.HUNG:
                return ending
            phase = self._result.phases[-1].name if self._result.phases else Stage.LOAD
            return failures.explain_hang(self._host.output(), f"{ending.cause} (in {phase})")
        except Exception as error:
            return unexpected(error, self._log)
        return None

    def _admit(self) -> None:
        engine, result = self._engine, self._result
        result.hashes.update(engine.hashes)
        result.facts.update(engine.facts)
        result.recipe.fetch.extend(engine.fetch_lines)
        if engine.model:
            result.model.CopyFrom(engine.model.facts)
            if result.model.size:
                draft_size = engine.draft.facts.size if engine.draft else 0
                result.metrics["model_size"] = result.model.size + draft_size
        if isinstance(engine, StartedEngine):
            model, draft = (each.facts if each else None for each in (engine.model, engine.draft))
            self._watch.admit(engine.memory_need, engine.backend, model, draft)
        self._watch.start()

    def _measure(self) -> None:
        spec, session = self._engine.spec, self._session
        # With no probe, the start itself is what is tried.
        if spec.checks or not spec.probes:
            speculation = run_check(session, spec.checks)
            if not any(speculation.keys() & kind_of(probe).metrics for probe in spec.probes):
                self._result.metrics.update(speculation)
        # The check under load comes late, to disturb no timing, but before the server is stopped.
        serving = list(takewhile(lambda probe: kind_of(probe).uses_server, spec.probes))
        unfit = [ending for probe in serving if (ending := self._run_probe(probe))]
        run_load_check(session, spec.check_loads)
        rest = spec.probes[len(serving) :]
        unfit += [ending for probe in rest if (ending := self._run_probe(probe))]
        self._limits.check()
        self._host.confirm_mode()
        measured = (name in self._result.metrics for p in spec.probes for name in probe_metrics(p))
        if unfit and not any(measured):
            raise unfit[0]

    def _run_probe(self, probe: Probe) -> TrialEnded | None:
        """Returns why it stopped, if it cannot be measured here. The other probes still count."""
        facts, name = self._result.facts, probe.name or kind_name(probe)
        try:
            runner_for(probe).measure(probe, self._session)
        except Unmeasurable as unfit:
            facts[f"unfinished {name}"] = unfit.cause
            return TrialEnded(unfit.outcome, f"in the probe {name}, {unfit.cause}", unfit.evidence)
        except Overflow as overflow:
            cause = overflow.describe(kind_of(probe).workload(probe), facts.get("context") or "")
            facts[f"unfinished {name}"] = cause
            return TrialEnded(overflow.outcome, f"in the probe {name}, {cause}", overflow.evidence)
        return None

    def _sampled(self, sample: Sample) -> None:
        self._live.fill(sample)
        self._channel.telemetry(self._result.trial_id, sample)
        self._log.flush()


def record_ending(result: TrialResult, ending: TrialEnded) -> None:
    result.outcome = ending.outcome
    result.cause = one_line(ending.cause, _MAX_LINE)
    result.evidence = one_line(ending.evidence, _MAX_LINE)


def unexpected(error: Exception, log: EngineLog) -> TrialEnded:
    """A full disk or a fault of arcfleet's own is never blamed on the variant."""
    if isinstance(error, OSError):
        return TrialEnded(Outcome.RIG_ERROR, f"the rig failed: {error}")
    # It is imported late, because every launch would wait for it.
    import traceback

    log.say("".join(traceback.format_exception(error)))
    return TrialEnded(Outcome.RIG_ERROR, f"the agent failed: {type(error).__name__}: {error}")


def weigh_memory(ending: TrialEnded, result: TrialResult, policy: Policy) -> TrialEnded:
    """The kernel's killer leaves no line in the log, so only the samples show it."""
    least = result.metrics.get("mem_available_min")
    short = least is not None and least < policy.keep_free_ram + _SHORT_OF_MEMORY
    if isinstance(ending, Killed) and short:
        cause = "the engine was killed while the host was short of memory"
        return TrialEnded(Outcome.OUT_OF_MEMORY, cause, ending.evidence)
    return ending
