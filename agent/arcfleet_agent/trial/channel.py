"""Sends the trial process's messages to the supervisor."""

import os
import queue
import threading
import time
from contextlib import suppress
from typing import Final

from arcfleet_agent.orders import frame
from arcfleet_proto.v1.agent_pb2 import FromAgent, Log, Progress, Telemetry
from arcfleet_proto.v1.rig_pb2 import Sample
from arcfleet_proto.v1.trial_pb2 import TrialResult

_MAX_BACKLOG = 256
_PROGRESS_INTERVAL = 0.25
# Every third sample: the controller hears thousands of rigs. The result's series has the rest.
_TELEMETRY_INTERVAL = 1.1
# A rate may stand in one sample only, so it is carried to the next that is sent.
_RATES: Final = ("prefill_tps", "decode_tps")


class Channel:
    """Never blocks its caller, so that a slow supervisor cannot delay a probe or the watchdog."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._frames: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._last_progress = ("", "", 0.0)
        self._telemetry_due = 0.0
        self._unsent_rates = Sample()
        self._showed_decoding = False
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def progress(
        self,
        trial_id: str,
        phase: str,
        detail: str = "",
        done: int = 0,
        total: int = 0,
        hides_load: bool = False,
    ) -> None:
        last_trial, last_phase, last_time = self._last_progress
        now = time.monotonic()
        is_news = (trial_id, phase) != (last_trial, last_phase) or 0 < total == done
        if is_news or now - last_time >= _PROGRESS_INTERVAL:
            self._last_progress = (trial_id, phase, now)
            step = Progress(trial_id=trial_id, phase=phase, detail=detail, done=done, total=total)
            step.hides_load = hides_load
            self._offer(FromAgent(progress=step))

    def telemetry(self, trial_id: str, sample: Sample) -> None:
        for name in _RATES:
            if sample.HasField(name):
                setattr(self._unsent_rates, name, getattr(sample, name))
        began_decoding = sample.HasField("decode_tps") and not self._showed_decoding
        if began_decoding or time.monotonic() >= self._telemetry_due:
            self._telemetry_due = time.monotonic() + _TELEMETRY_INTERVAL
            telemetry = Telemetry(trial_id=trial_id, sample=sample)
            telemetry.sample.MergeFrom(self._unsent_rates)
            self._showed_decoding = telemetry.sample.HasField("decode_tps")
            self._unsent_rates.Clear()
            self._offer(FromAgent(telemetry=telemetry))

    def log(self, trial_id: str, text: str) -> None:
        self._offer(FromAgent(log=Log(trial_id=trial_id, text=text)))

    def result(self, result: TrialResult) -> None:
        self._frames.put(frame(FromAgent(result=result)))

    def close(self, patience: float) -> None:
        self._frames.put(None)
        self._writer.join(patience)

    def _offer(self, message: FromAgent) -> None:
        if self._frames.qsize() < _MAX_BACKLOG:
            self._frames.put(frame(message))

    def _write(self) -> None:
        with suppress(BrokenPipeError):
            while (data := self._frames.get()) is not None:
                while data:
                    data = data[os.write(self._descriptor, data) :]
