"""A controller with many busy rigs asks each to gather its live data."""

import math
import time

from arcfleet_agent.supervisor.live_data import LiveData
from arcfleet_proto.v1.agent_pb2 import FromAgent, Log, Progress, Telemetry
from arcfleet_proto.v1.rig_pb2 import Sample


def step(number, trial="a"):
    return [
        FromAgent(progress=Progress(trial_id=trial, done=number)),
        FromAgent(telemetry=Telemetry(trial_id=trial, sample=Sample(time=number))),
        FromAgent(log=Log(trial_id=trial, text=f"line {number}\n")),
    ]


def filled(pause, messages):
    live = LiveData()
    live.set_pause(pause)
    for message in messages:
        live.add(message)
    return live


def test_a_small_fleet_sends_everything_at_once():
    live = filled(0, step(1))
    assert live.take() == step(1)
    for message in step(2) + step(3):
        live.add(message)
    assert live.due_at <= time.monotonic()
    assert live.take() == step(2) + step(3)


def test_gathering_keeps_the_latest_readings_and_every_line():
    live = filled(20, step(1) + step(2) + step(3, trial="b"))
    began = time.monotonic()
    progress, telemetry, *logs = live.take()
    assert [progress, telemetry] == step(3, trial="b")[:2]
    assert [(it.log.trial_id, it.log.text) for it in logs] == [
        ("a", "line 1\nline 2\n"),
        ("b", "line 3\n"),
    ]
    assert live.due_at == math.inf
    live.add(step(4)[0])
    assert live.due_at >= began + 20


def test_joined_lines_stay_within_the_limit_of_a_message():
    live = filled(20, [FromAgent(log=Log(trial_id="a", text="x" * 30_000)) for _ in range(5)])
    assert [len(message.log.text) for message in live.take()] == [60_000, 60_000, 30_000]


def test_no_pause_that_a_controller_names_silences_the_rig():
    for pause in (math.inf, math.nan, -1):
        live = filled(pause, step(1))
        live.take()
        live.add(step(2)[0])
        assert live.due_at <= time.monotonic() + 60
