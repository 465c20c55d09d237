"""What a large fleet asks of the Gateway."""

import asyncio
import resource

from arcfleet_controller.gateway.load import FleetLoad
from arcfleet_controller.web.exposition import Exposition
from tests.support.counting import calls_of
from tests.web.view import FakeView, busy_rig


def pause(load):
    return load.heartbeat.heartbeat.live_pause


def test_only_a_large_fleet_gathers_live_data_and_it_sends_no_more_as_it_grows():
    assert pause(FleetLoad(250)) == 0
    assert {rigs / pause(FleetLoad(rigs)) for rigs in (500, 2000, 10_000)} == {250}


def test_the_pause_outlasts_a_restart_and_ends_once_the_fleet_is_idle():
    load, pauses = FleetLoad(10_000), []
    for _ in range(300):
        load.update(10_000, busy=3)
        pauses.append(pause(load))
    assert pauses[30] > 20 and pauses[-1] == 0


def test_too_few_open_files_are_named_once(monkeypatch, caplog):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1024, 1024))
    load = FleetLoad(800)
    assert caplog.messages == []
    for _ in range(2):
        load.update(1000, busy=0)
    (warning,) = caplog.messages
    assert "only 1024" in warning and "LimitNOFILE" in warning and "1200 or more" in warning


def scrape_of(rigs):
    view = FakeView()
    view.fleet = [busy_rig(f"rig-{number}") for number in range(rigs)]
    exposition = Exposition(view)
    asyncio.run(exposition.text())
    return exposition.text


def test_the_work_of_a_scrape_grows_no_faster_than_the_fleet():
    small, large = scrape_of(100), scrape_of(1000)
    work = [calls_of(lambda s=each: asyncio.run(s())).total() for each in (small, large)]
    assert work[1] <= 10 * work[0]


def test_streams_are_served_during_a_scrape_and_each_gauge_stays_in_one_piece():
    async def watch(scrape):
        task, turns = asyncio.create_task(scrape()), 0
        while not task.done():
            turns += 1
            await asyncio.sleep(0)
        return turns, task.result().decode().splitlines()

    turns, lines = asyncio.run(watch(scrape_of(1000)))
    assert turns >= 10
    start = lines.index("# TYPE arcfleet_rig_up gauge") + 1
    assert len({line for line in lines[start : start + 1000] if "rig_up{" in line}) == 1000
    assert lines[start + 1000].startswith("# HELP")
