"""Takes rounds, watches over the owner's wishes and the rig's health, and handles signals."""

import argparse
import asyncio
import logging
import signal
import sys
import time
from collections.abc import Coroutine
from pathlib import Path

from arcfleet_agent import files, machine_lock
from arcfleet_agent.hardware import host
from arcfleet_agent.supervisor.availability import OfferedMachine
from arcfleet_agent.supervisor.link import Link, cut_to_size, why_refused
from arcfleet_agent.supervisor.quarantine import CANARY_ID, Quarantine
from arcfleet_agent.supervisor.rounds import Prepared, RoundContext, RoundRunner, Stop
from arcfleet_agent.supervisor.spool import Spool
from arcfleet_agent.supervisor.status import AgentStatus, describe, with_trial
from arcfleet_agent.supervisor.tuning import Tuning
from arcfleet_proto.connection import Credentials
from arcfleet_proto.errors import ArcfleetError, Refused
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.text import one_line, printable
from arcfleet_proto.v1.agent_pb2 import FromAgent, Heartbeat, Round, State
from arcfleet_proto.v1.rig_pb2 import RigInfo
from arcfleet_proto.v1.trial_pb2 import TrialResult, TrialSpec

_log = logging.getLogger(__name__)

_DRAIN_LIMIT = 2.0
_LEFT = "this machine has left the fleet"
_STOPPED = Stop(Outcome.INTERRUPTED, "the agent was stopped", spoils=True)


class Supervisor:
    def __init__(
        self, credentials: Credentials, policy: Path | None, ignore_when: bool, tuning: Tuning
    ) -> None:
        self._tuning = tuning
        self._rig = OfferedMachine(policy, ignore_when, credentials.token, self._review, tuning)
        self._spool = Spool(files.path(files.SPOOL))
        self._context = RoundContext(self._rig, self._spool, Prepared(), tuning)
        self._link = Link(credentials, self._spool, self, tuning)
        self._quarantine = Quarantine(tuning)
        self._status = AgentStatus.load()
        self._history = self._status.history
        self._run: RoundRunner | None = None
        self._round_id = ""
        self._work: asyncio.Task[None] | None = None
        self._announced: tuple[State, list[str]] = State(), []
        self._rest, self._rest_until = "", 0.0
        self._stopping = asyncio.Event()

    def stop(self) -> None:
        self._stopping.set()
        if self._run:
            self._run.stop(_STOPPED)

    async def serve(self) -> None:
        """Returns once stopped, with no process left. Raises Refused if the token is revoked."""
        await self._report_unfinished()
        duties = (self._connect(), self._watch(), self._survey(), self._stopping.wait())
        tasks = [asyncio.create_task(duty) for duty in duties]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            self.stop()
            if self._work:
                await self._work
            self._review()
            for task in done:
                task.result()
            await self._link.drain(_DRAIN_LIMIT)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            self._save_status()

    def rig_info(self) -> RigInfo:
        return self._rig.info

    def state(self) -> State:
        return State(
            round_id=self._round_id,
            unavailable=self._unavailable(),
            quarantined=bool(self._quarantine.fault),
            stopping=self._stopping.is_set(),
        )

    def heartbeat(self) -> Heartbeat:
        return Heartbeat(idle=None if self._run else host.host_sample(self._rig.sources))

    def scrub(self, message: FromAgent) -> None:
        self._rig.scrubber.message(message)

    def take(self, offered: Round) -> None:
        self._rig.refresh()
        if flaw := why_refused(offered):
            self._back_off(f"it refused a round: {flaw}")
        elif not self._work and not self._unavailable():
            specs = [spec for spec in offered.trials if spec.id not in self._spool]
            if specs:
                self._round_id = offered.id
                self._run = RoundRunner(
                    specs, self._context, self._store_result, self._link.send_live, offered.prompts
                )
                self._begin(self._run.run())
        self._review()

    def cancel(self, round_id: str) -> None:
        if self._run and round_id and round_id == self._round_id:
            self._run.stop(Stop(Outcome.CANCELLED, "the job was cancelled"))

    async def _connect(self) -> None:
        await self._rig.surveyor.refresh()
        await self._link.run()

    async def _watch(self) -> None:
        while files.path(files.CREDENTIALS).exists():
            run = self._run
            if not self._rig.when.while_busy and not (run and run.hides_its_load):
                self._rig.load.measure(working=bool(run and run.holds_lock))
            self._quarantine.release_if_lifted()
            self._review()
            self._save_status()
            await self._tick()
        _log.info(_LEFT)

    async def _survey(self) -> None:
        """Runs apart from `_watch`, which must go on while a card or a disk does not answer."""
        surveyor = self._rig.surveyor
        while True:
            await self._tick()
            quiet = surveyor.is_old and not self._work and not machine_lock.is_held()
            await surveyor.refresh(hardware=quiet)
            await self._spool.recover()

    async def _tick(self) -> None:
        # Slower when idle, which is safe because a round begins by reading everything afresh.
        await asyncio.sleep(self._tuning.tick * (1 if self._work else 2))

    def _review(self) -> None:
        """Acts on the state of things, and tells the controller what has changed."""
        self._rig.refresh()
        if self._run:
            self._run.stop_if_disallowed()
        elif self._quarantine.test_is_due and not (self._work or self._reason_not_to_run()):
            self._begin(self._run_canary())
        state, cards = self.state(), [card.address for card in self._rig.info.gpus]
        if (state, cards) != self._announced:
            if state.unavailable != self._announced[0].unavailable:
                _log.info("%s", one_line(state.unavailable) or "ready for work")
            self._announced = state, cards
            self._link.announce()
        self._link.flush()

    def _unavailable(self) -> str:
        return self._reason_not_to_run() or self._quarantine.unavailable

    def _reason_not_to_run(self) -> str:
        if self._stopping.is_set():
            return _STOPPED.cause
        resting = time.monotonic() < self._rest_until
        return self._rig.unavailable or self._spool.problem or (self._rest if resting else "")

    def _back_off(self, reason: str) -> None:
        self._rest, self._rest_until = reason, time.monotonic() + self._tuning.rest

    def _begin(self, work: Coroutine[None, None, None]) -> None:
        async def run_and_report() -> None:
            try:
                await work
            except Exception as error:
                # Whatever one round runs into, the agent lives to report it.
                _log.error("the round failed: %s", error, exc_info=not isinstance(error, OSError))
                self._spool.forget_launch()
                self._back_off(f"it could not run a round: {one_line(str(error))}")
            self._run, self._round_id, self._work = None, "", None
            self._review()

        self._work = asyncio.create_task(run_and_report())

    async def _store_result(self, spec: TrialSpec, result: TrialResult) -> None:
        self._add_to_history(describe(spec), result)
        await asyncio.to_thread(self._rig.scrubber.message, result)
        await self._spool.add(cut_to_size(result))
        self._link.flush()
        self._quarantine.record_trial(spec, result)

    def _add_to_history(self, trial: dict[str, str], result: TrialResult) -> None:
        self._history = with_trial(self._history, trial, result)
        name = " ".join(filter(None, [trial.get("job"), trial.get("variant")])) or trial["trial"]
        _log.info(
            "%s ended %s", name, one_line(": ".join(filter(None, [result.outcome, result.cause])))
        )

    async def _run_canary(self) -> None:
        quarantine, rig = self._quarantine, self._rig

        async def keep(spec: TrialSpec, result: TrialResult) -> None:
            self._spool.forget_launch()
            self._add_to_history(describe(spec), result)
            quarantine.record_canary(result)

        await rig.surveyor.refresh(hardware=True)
        if self._reason_not_to_run():
            return
        if quarantine.fault and (broken := rig.broken_card()):
            quarantine.enter(broken)
        elif quarantine.canary:
            self._run = RoundRunner([quarantine.canary], self._context, keep, lambda message: None)
            await self._run.run()
        else:
            quarantine.release()

    async def _report_unfinished(self) -> None:
        result = self._spool.unfinished(host.boot_id(self._rig.sources))
        if result and result.trial_id != CANARY_ID:
            running = self._status.running or {}
            known = running if running.get("trial") == result.trial_id else {}
            self._add_to_history(known | {"trial": result.trial_id}, result)
            await self._spool.add(result)
        elif result and result.outcome == Outcome.HOST_DOWN:
            self._quarantine.drop_canary()
            self._quarantine.enter("the machine went down under a trial that was ok before")
        self._spool.forget_launch()

    def _save_status(self) -> None:
        running = None
        if self._run and (spec := self._run.open.get(self._run.progress.trial_id)):
            running = describe(spec) | {"phase": self._run.progress.phase}
        survey = self._rig.surveyor.latest
        status = AgentStatus(
            link_trouble=self._link.trouble,
            unavailable=": ".join(filter(None, [self._unavailable(), survey.detail])),
            running=running,
            unsent_results=len(self._spool.waiting()),
            history=self._history,
        )
        if status != self._status:
            self._status = status
            status.save()


def main(tuning: Tuning) -> int:
    parser = argparse.ArgumentParser("python -m arcfleet_agent", description="Runs the agent.")
    parser.add_argument("--policy", type=Path, metavar="FILE")
    parser.add_argument("--ignore-when", action="store_true", help="disregard the policy's `when`")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    try:
        credentials = files.credentials()
        with files.claim_home():
            policy = options.policy and options.policy.absolute()
            asyncio.run(_serve(Supervisor(credentials, policy, options.ignore_when, tuning)))
    except (ArcfleetError, OSError) as error:
        # `arcfleet agent leave` revokes the token just before it removes it.
        if isinstance(error, Refused) and not files.path(files.CREDENTIALS).exists():
            _log.info(_LEFT)
            return 0
        print(f"arcfleet: {printable(str(error))}", file=sys.stderr)
        return error.exit_status if isinstance(error, ArcfleetError) else ArcfleetError.exit_status
    return 0


async def _serve(supervisor: Supervisor) -> None:
    signals = [signal.SIGTERM, signal.SIGINT]
    # A terminal that closes stops it too, but for under nohup.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    for number in signals:
        asyncio.get_running_loop().add_signal_handler(number, supervisor.stop)
    await supervisor.serve()
