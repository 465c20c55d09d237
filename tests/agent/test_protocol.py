"""The real agent process against a scripted controller."""

import signal
import subprocess
import sys

import pytest

from arcfleet_agent import machine_lock
from tests.agent.harness import ANY_TIME, Agent, spec
from tests.support.scripted_controller import TOKEN, ScriptedController
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def kinds(stream):
    return [
        kind for each in stream if (kind := each.WhichOneof("body")) in ("rig", "result", "state")
    ]


def test_a_round_is_prepared_once_and_run_in_order(agent, controller):
    agent.start()
    first = controller.dispatch(spec("a"), spec("b", model="absent"), spec("c", "crashed"))
    controller.dispatch(spec("d"))
    controller.result("d")
    controller.wait_until_asked()

    results = controller.received("result")
    assert [(each.trial_id, each.outcome) for each in results] == [
        ("b", "skipped"),
        ("a", "ok"),
        ("c", "crashed"),
        ("d", "ok"),
    ]
    assert agent.journal == ["prepare", "a", "c", "d"]
    assert results[1].continuity == results[2].continuity != ""
    assert kinds(controller.streams[0]) == (
        ["rig", "state", "state", *["result"] * 3, "state", "state", "result", "state"]
    )
    states = controller.received("state")
    assert states[1].round_id == first
    assert len({state.ticket for state in states}) == len(states)
    assert controller.received("heartbeat")[0].idle.mem_available > 0
    until(lambda: not agent.spooled)


def test_two_agents_on_a_machine_take_turns_by_round(agent, controller, tmp_path):
    with ScriptedController() as elsewhere:
        other = Agent(tmp_path / "other", elsewhere).start()
        try:
            agent.start()
            controller.dispatch(spec("a", "wait"), spec("b", "wait"))
            agent.wait_until_in("a")
            abandoned = elsewhere.dispatch(spec("x"))
            until(lambda: elsewhere.received("progress"))
            elsewhere.cancel(abandoned)
            elsewhere.dispatch(spec("y"))
            until(lambda: len(elsewhere.received("progress")) == 2)
            agent.release("a")
            agent.wait_until_in("b")
            assert other.journal == []
            agent.release("b")
            assert elsewhere.result("y").outcome == "ok"
            until(lambda: not machine_lock.is_held())
        finally:
            other.close()


def test_a_revoked_token_stops_the_work_and_the_agent(agent, controller):
    agent.start()
    controller.dispatch(spec("a", "wait"))
    agent.wait_until_in("a")
    children = agent.descendants()
    controller.revoke()

    assert agent.process.wait(60) == 3
    assert "no longer accepts this rig (this token has been revoked)" in agent.log
    assert not any(child.is_running() for child in children)


def test_an_agent_whose_owner_has_left_does_not_tell_them_to_leave(agent, controller):
    # With so slow a tick, it hears of the revocation before it misses its credentials.
    agent.start(tuning={"tick": 600})
    controller.wait_until_asked()
    (agent.folder / "credentials.json").unlink()
    controller.revoke()

    assert agent.process.wait(60) == 0
    assert "has left the fleet" in agent.log and "no longer accepts" not in agent.log


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_stopped_agent_reports_its_trial_before_it_goes(agent, controller, how):
    agent.start(prefix=["env", "--default-signal"])
    controller.dispatch(spec("a", "wait"), spec("b"))
    agent.wait_until_in("a")

    assert agent.stop(how) == 0
    assert controller.result("a").outcome == "interrupted"
    controller.wait_until_unavailable("stopped")
    assert not (agent.folder / "spool/launched").exists()


def test_the_real_command_stays_light_and_refuses_a_second_agent(agent, controller):
    run = [sys.executable, "-m", "arcfleet", "agent", "run"]
    agent.process = subprocess.Popen(run)
    controller.wait_until_asked()
    second = subprocess.run(run, capture_output=True, text=True, timeout=60)

    assert second.returncode == 3
    assert "already running" in second.stderr
    until(lambda: not agent.descendants())
    probe = "import sys, arcfleet_agent.supervisor.supervisor; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", probe], text=True).split()
    assert not {"pydantic", "yaml", "click", "rich", "aiohttp", "numpy", "psutil"} & set(modules)


def test_nothing_private_is_sent_or_spooled(agent, controller):
    private = ["/srv/people/quillfeather", "quillfeather", "a-key-for-my-server", TOKEN]
    agent.env |= {"HOME": private[0], "USER": private[1]}
    server = f"{{type: openai, url: 'http://127.0.0.1:9/v1', api_key: {private[2]}}}"
    agent.write_policy(f"{ANY_TIME}engines: {{live: {server}}}\n")
    (agent.scratch / "private").write_text(" and ".join(private))
    controller.acknowledges = False
    agent.start()
    controller.dispatch(spec("a", "tell"))

    assert controller.result("a").log == "~ and [user] and [secret] and [secret]"
    assert controller.received("log")[0].text == controller.result("a").log
    everything = [each.SerializeToString() for each in controller.streams[0]]
    everything += [path.read_bytes() for path in agent.spooled]
    assert [word for word in private if word.encode() in b"".join(everything)] == []
