"""The speeds that go out with telemetry: counted on the probe's threads, for the sampler's."""

import threading

from arcfleet_proto.v1.rig_pb2 import Sample


class LiveRates:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Of each lane of requests since the last sample: its tokens, and the seconds they took.
        self._lanes: dict[int, tuple[int, float]] = {}
        self._rates: dict[str, float] = {}

    def decoded(self, lane: int, tokens: int, seconds: float) -> None:
        with self._lock:
            earlier = self._lanes.get(lane, (0, 0.0))
            self._lanes[lane] = earlier[0] + tokens, earlier[1] + seconds

    def measured(self, name: str, rate: float) -> None:
        with self._lock:
            self._rates[name] = rate

    def fill(self, sample: Sample) -> None:
        with self._lock:
            lanes, rates, self._lanes, self._rates = self._lanes, self._rates, {}, {}
        if decoding := sum(tokens / seconds for tokens, seconds in lanes.values() if seconds > 0):
            sample.decode_tps = decoding
        for name, rate in rates.items():
            setattr(sample, name, rate)
