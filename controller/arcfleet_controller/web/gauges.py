"""Gauges in Prometheus's text format, and those of the rigs and their cards.

The library escapes every label of every series anew, which for a large fleet takes long enough to
hold up the rigs' streams.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import starmap
from typing import NamedTuple

from arcfleet_proto.hardware import kind
from arcfleet_proto.states import RigState
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.control_pb2 import RigStatus
from arcfleet_proto.v1.rig_pb2 import CardSample, RigInfo, Sample

UNIT_NAMES = {
    "tok/s": "tokens_per_second",
    "s": "seconds",
    "B": "bytes",
    "J": "joules",
    "ratio": "ratio",
    "tokens": "tokens",
    "nats": "nats",
    "": "ratio",
}
_LONGEST_LABEL = 200

# As written between the braces, each label with a comma after it, so that they can be added up.
Labels = str
_MOST_CARDS = 16
_RIGS_AT_ONCE = 100


class Gauge(NamedTuple):
    name: str
    meaning: str


_Lines = defaultdict[Gauge, list[str]]


def labels(**texts: str) -> Labels:
    return "".join(starmap(_label, texts.items()))


def marked(simulated: bool) -> Labels:
    return 'simulated="true",' if simulated else 'simulated="false",'


def braced(labels: Labels) -> str:
    return labels and f"{{{labels[:-1]}}}"


class Gauges:
    def __init__(self) -> None:
        # Each series by its braced labels, so that none can come twice.
        self.series: defaultdict[Gauge, dict[str, float]] = defaultdict(dict)

    def set(self, name: str, meaning: str, value: float | None, labels: Labels = "") -> None:
        """An absent reading has no series, and a series that comes twice keeps its first value."""
        if value is not None:
            self.series[Gauge(name, meaning)].setdefault(braced(labels), value)

    def lines(self) -> dict[Gauge, str]:
        return {gauge: _lines(gauge, series) for gauge, series in self.series.items()}

    def text(self) -> str:
        return "".join(_heading(gauge) + lines for gauge, lines in self.lines().items())


def _heading(gauge: Gauge) -> str:
    return f"# HELP arcfleet_{gauge.name} {gauge.meaning}\n# TYPE arcfleet_{gauge.name} gauge\n"


def _lines(gauge: Gauge, series: Mapping[str, float]) -> str:
    name = f"arcfleet_{gauge.name}"
    # The sign makes a number of a boolean.
    return "".join([f"{name}{labels} {+value}\n" for labels, value in series.items()])


@lru_cache(maxsize=1 << 14)
def _label(name: str, text: str) -> Labels:
    value = one_line(text, _LONGEST_LABEL).replace("\\", "\\\\").replace('"', '\\"')
    return f'{name}="{value}",'


_UP = Gauge("rig_up", "1 while the rig's agent is connected.")
_LAST_SEEN = Gauge("rig_last_seen_timestamp_seconds", "When the rig last spoke.")
_STATE = Gauge("rig_state", "1, with the rig's present state.")
_ACTIVITY = Gauge("rig_activity", "1, with what the rig is running.")
_OF_THE_HOST = {
    "mem_available": Gauge("rig_memory_available_bytes", "Host memory that is available."),
    "swap_used": Gauge("rig_swap_used_bytes", "Swap in use."),
    "zram_used": Gauge("rig_zram_used_bytes", "Compressed swap in use."),
    "rss": Gauge("rig_engine_resident_bytes", "Resident memory of the engine's processes."),
    "other_load": Gauge("rig_other_load_cores", "Cores kept busy by anything but the trial."),
    "prefill_tps": Gauge("rig_prefill_tokens_per_second", "Prompt tokens read, during a probe."),
    "decode_tps": Gauge("rig_decode_tokens_per_second", "Output of all streams, during a probe."),
}
_OF_A_CARD = {
    "vram": Gauge("card_vram_used_bytes", "Video memory in use."),
    "pinned_ram": Gauge("card_pinned_ram_bytes", "Host RAM held by the GPU driver."),
    "use": Gauge("card_utilization_ratio", "Share of the time that the card is busy."),
    "clock": Gauge("card_clock_hertz", "The card's clock."),
    "temperature": Gauge("card_temperature_celsius", "The card's temperature."),
    "power": Gauge("card_power_watts", "The card's power draw."),
    "throttled": Gauge("card_throttled", "1 while heat slows the card."),
}
_OF_FIELD = {
    message.DESCRIPTOR.fields_by_name[field]: gauge
    for message, table in ((Sample, _OF_THE_HOST), (CardSample, _OF_A_CARD))
    for field, gauge in table.items()
}


class _Described:
    """What follows from a rig's description alone, and so seldom changes between scrapes."""

    def __init__(self, name: str, info: RigInfo) -> None:
        self.info = RigInfo()
        self.info.CopyFrom(info)
        self.labels = labels(rig=name) + marked(info.simulated)
        self.braced = braced(self.labels)
        self.cards: dict[str, str] = {}
        gauges = Gauges()
        about = labels(hardware=kind(info), agent_version=info.agent_version)
        gauges.set("rig_info", "What the rig is.", 1, self.labels + about)
        gauges.set("rig_memory_size_bytes", "Host memory installed.", info.ram or None, self.labels)
        for card in info.gpus[:_MOST_CARDS]:
            own = self.labels + labels(card=card.address)
            self.cards[card.address] = braced(own)
            about = labels(product=card.product, driver=card.driver)
            gauges.set("card_info", "What the card is.", 1, own + about)
            gauges.set("card_vram_size_bytes", "Video memory installed.", card.vram or None, own)
        self.lines = gauges.lines()


class RigGauges:
    """A rig that leaves takes its series with it."""

    def __init__(self) -> None:
        self._described: dict[str, _Described] = {}

    async def text(self, rigs: Sequence[RigStatus]) -> list[bytes]:
        """Gives it in pieces. The rigs' streams are served between every few rigs."""
        totals, states = Gauges(), Counter(rig.state for rig in rigs)
        for state in RigState:
            totals.set("rigs", "Enrolled rigs, by state.", states[state], labels(state=state))
        earlier, self._described = self._described, {}
        pieces: dict[Gauge, list[bytes]] = {}
        for start in range(0, len(rigs), _RIGS_AT_ONCE):
            for gauge, lines in self._lines(rigs[start : start + _RIGS_AT_ONCE], earlier).items():
                if gauge not in pieces:
                    pieces[gauge] = [_heading(gauge).encode()]
                pieces[gauge].append("".join(lines).encode())
            await asyncio.sleep(0)
        return [totals.text().encode(), *(piece for each in pieces.values() for piece in each)]

    def _lines(self, rigs: Iterable[RigStatus], earlier: Mapping[str, _Described]) -> _Lines:
        lines: _Lines = defaultdict(list)
        gauges = Gauges()
        for rig in rigs:
            described = earlier.get(name := rig.name)
            if described is None or described.info != rig.info:
                described = _Described(name, rig.info)
            self._described[name] = described
            _add_rig(gauges, lines, rig, described)
        for gauge, text in gauges.lines().items():
            lines[gauge].append(text)
        return lines


def _add_rig(gauges: Gauges, lines: _Lines, rig: RigStatus, described: _Described) -> None:
    series, own, state = gauges.series, described.braced, rig.state
    series[_UP][own] = state != RigState.OFFLINE
    if rig.HasField("last_seen"):
        series[_LAST_SEEN][own] = rig.last_seen
    if state == RigState.OFFLINE:
        return
    for gauge, text in described.lines.items():
        lines[gauge].append(text)
    doing = rig.activity
    in_state, at_work = _doings(state, doing.job_name, doing.variant, doing.progress.phase)
    series[_STATE][f"{{{described.labels}{in_state}}}"] = 1
    if at_work:
        series[_ACTIVITY][f"{{{described.labels}{at_work}}}"] = 1
    sample = rig.sample
    _add_readings(gauges, sample, own)
    for card in sample.cards:
        if place := described.cards.get(card.address):
            _add_readings(gauges, card, place)


@lru_cache(maxsize=1 << 12)
def _doings(state: str, job_name: str, variant: str, phase: str) -> tuple[str, str]:
    """Returns the last labels of `rig_state` and of `rig_activity`, which many rigs share."""
    work = job_name and labels(job_name=job_name, variant=variant, phase=phase)
    return labels(state=state)[:-1], work[:-1]


def _add_readings(gauges: Gauges, sample: Sample | CardSample, place: str) -> None:
    for field, value in sample.ListFields():
        if gauge := _OF_FIELD.get(field):
            gauges.series[gauge][place] = value
