"""Cut links, killed agents, restarts, full disks and jumping clocks, with the real agent."""

import errno
import signal
from pathlib import Path

import pytest

from arcfleet_proto.v1.agent_pb2 import Receipt
from tests.agent.harness import spec
from tests.simulation.machine import cpu_only
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def test_a_cut_link_costs_no_trial(agent, controller):
    agent.start()
    round_id = controller.dispatch(spec("a", "wait"), spec("b", "wait"), spec("c"))
    agent.wait_until_in("a")
    controller.stop()
    agent.release("a")
    agent.wait_until_in("b")
    controller.start()
    until(lambda: len(controller.streams) == 2 and len(controller.streams[1]) >= 3)
    rig, result, state = controller.streams[1][:3]
    assert (rig.rig.cpus > 0, result.result.trial_id, state.state.round_id) == (True, "a", round_id)

    controller.stop()
    agent.release("b")
    until(lambda: any(path.name.endswith("-c.result") for path in agent.spooled))
    controller.start()
    controller.wait_until_asked()
    assert {controller.result(name).outcome for name in "abc"} == {"ok"}
    assert len({controller.result(name).continuity for name in "abc"}) == 1


def test_a_silent_link_is_dropped_and_results_come_again_until_acknowledged(agent, controller):
    controller.acknowledges = False
    agent.start(tuning={"silence_limit": 1.5, "heartbeat_pause": 0.1})
    controller.dispatch(spec("a"))
    controller.result("a")
    controller.silent = True
    until(lambda: len(controller.received("result")) > 1)
    controller.silent = False
    assert "was silent" in agent.log

    def refused():
        controller.send(receipt=Receipt(trial_id="a", refusal="no such trial"))
        return not agent.spooled

    until(refused)
    assert "was refused: no such trial" in agent.log


@pytest.mark.parametrize(("reboots", "outcome"), [(False, "lost"), (True, "host_down")])
def test_a_trial_that_never_ended_is_reported_once(agent, controller, tmp_path, reboots, outcome):
    machine = cpu_only(tmp_path / "machine")
    agent.env |= machine.env()
    agent.start()
    controller.dispatch(spec("a"), spec("b", "wait"), spec("c"))
    agent.wait_until_in("b")
    agent.stop(signal.SIGKILL)
    if reboots:
        machine.reboot()
    agent.start()
    controller.dispatch(spec("d"))

    assert controller.result("b").outcome == outcome
    assert controller.result("b").rig.simulated
    assert controller.result("d").continuity != controller.result("a").continuity
    assert [each.trial_id for each in controller.received("result")].count("b") == 1
    assert "c" not in agent.journal


def test_a_clean_shutdown_is_not_host_down_and_a_damaged_file_blocks_nothing(
    agent, controller, tmp_path
):
    machine = cpu_only(tmp_path / "machine")
    agent.env |= machine.env()
    controller.acknowledges = False
    agent.start()
    controller.dispatch(spec("a"), spec("b"), spec("c", "wait"))
    agent.wait_until_in("c")
    controller.stop()
    agent.stop()
    agent.spooled[0].write_bytes(agent.spooled[0].read_bytes()[:-3])
    machine.reboot()
    controller.streams.clear()
    controller.acknowledges = True
    controller.start()
    agent.start()
    controller.wait_until_asked()

    outcomes = [(each.trial_id, each.outcome) for each in controller.received("result")]
    assert outcomes == [("a", "lost"), ("b", "ok"), ("c", "interrupted")]
    until(lambda: not agent.spooled)


def test_a_full_disk_loses_nothing_and_the_agent_recovers(agent, controller, unshare):
    spool = agent.folder / "spool"
    spool.mkdir()
    mount = 'mount -t tmpfs -o size=1m none "$0" && exec "$@"'
    controller.acknowledges = False
    agent.start(prefix=[*unshare, "--mount", "sh", "-c", mount, spool])
    controller.dispatch(spec("a", "wait"), spec("b"))
    agent.wait_until_in("a")
    inside = Path(f"/proc/{agent.process.pid}/root{spool}")
    with pytest.raises(OSError) as full:
        (inside / "ballast").write_bytes(bytes(2 << 20))
    assert full.value.errno == errno.ENOSPC
    agent.release("a")

    assert controller.result("a").outcome == "ok"
    controller.wait_until_unavailable("No space left")
    assert "b" not in agent.journal
    (inside / "ballast").unlink()
    controller.dispatch(spec("c"))
    assert controller.result("c").outcome == "ok"
    assert len(list(inside.glob("*.result"))) == 2


def test_a_trial_whose_launch_cannot_be_noted_never_begins(agent, controller, unshare):
    spool = agent.folder / "spool"
    spool.mkdir()
    mount = 'mount -t tmpfs -o size=1m none "$0" && exec "$@"'
    agent.start(prefix=[*unshare, "--mount", "sh", "-c", mount, spool])
    controller.dispatch(spec("a"))
    assert controller.result("a").outcome == "ok"
    inside = Path(f"/proc/{agent.process.pid}/root{spool}")
    until(lambda: not any(inside.iterdir()))
    with pytest.raises(OSError):
        (inside / "ballast").write_bytes(bytes(2 << 20))
    controller.dispatch(spec("b"))
    controller.wait_until_unavailable("No space left")
    until(lambda: not agent.descendants())
    assert "b" not in agent.journal


def test_a_survey_that_hangs_refuses_work_but_not_the_heartbeat(agent, controller):
    agent.start(tuning={"survey_command": ["sleep", "60"], "survey_deadline": 0.2})
    controller.wait_until_unavailable("could not examine its hardware")
    until(lambda: controller.received("heartbeat"))
    until(lambda: not agent.descendants())
