"""The owner comes first: in mid-trial, and also while the controller is away."""

import json
import time

import pytest

from tests.agent.harness import ANY_TIME, spec
from tests.simulation.machine import b390, dual_b60
from tests.support.waiting import until

pytestmark = pytest.mark.slow
QUICK_TO_JUDGE = {"busy_after": 0.3, "calm_after": 0.3, "load_report_lasts": 0.3}


def begin(agent, controller, trial_id, variant="wait", **fields):
    controller.dispatch(spec(trial_id, variant, **fields), spec(f"after-{trial_id}"))
    agent.wait_until_in(trial_id)


def assert_interrupted(agent, controller, trial_id, cause):
    result = controller.result(trial_id)
    assert result.outcome == "interrupted"
    assert cause in result.cause
    until(lambda: not controller.state.round_id)
    assert f"after-{trial_id}" not in agent.journal


def test_pause_acts_offline_and_status_tells_the_story(agent, controller, command):
    def status():
        return json.loads(command("status", "--format", "json").stdout)

    agent.start()
    begin(agent, controller, "a")
    until(lambda: status()["state"] == "running")
    assert "wait of the job tuning, for sam" in command("status").stdout
    controller.stop()
    command("pause")
    until(lambda: agent.spooled)
    until(lambda: status()["state"] == "unavailable" and status()["link_trouble"])
    assert (status()["unsent_results"], status()["history"][0]["outcome"]) == (1, "interrupted")

    controller.start()
    assert_interrupted(agent, controller, "a", "paused")
    controller.wait_until_unavailable("paused")
    command("resume")
    begin(agent, controller, "b")
    command("pause", "--for", "1h")
    assert_interrupted(agent, controller, "b", "paused")
    controller.wait_until_unavailable("paused by the owner until 20")
    agent.move_clock("slept", 3601)
    controller.wait_until_asked()
    agent.stop()
    assert (status()["state"], len(status()["history"])) == ("stopped", 2)


def test_pausing_a_card_stops_only_the_trials_on_it(agent, controller, command, tmp_path):
    machine = dual_b60(tmp_path / "machine")
    first, second = machine.addresses
    agent.env |= machine.env()
    agent.start()
    begin(agent, controller, "a", gpu_count=1, gpus=[first, second])
    with pytest.MonkeyPatch.context() as patch:
        machine.enter(patch)
        command("pause", "--gpu", second.removeprefix("0000:"))
        until(lambda: [card.address for card in controller.received("rig")[-1].gpus] == [first])
        agent.release("a")
        assert controller.result("after-a").outcome == "ok"
        begin(agent, controller, "b", gpu_count=1, gpus=[first])
        command("pause", "--gpu", first)
    assert_interrupted(agent, controller, "b", "took a card back")
    controller.wait_until_asked()


def test_battery_load_and_sleep_interrupt(agent, controller, tmp_path):
    machine = b390(tmp_path / "machine")
    agent.env |= machine.env()
    agent.write_policy("")
    agent.start(tuning=QUICK_TO_JUDGE)
    begin(agent, controller, "a")
    machine.unplug()
    assert_interrupted(agent, controller, "a", "on battery")
    controller.wait_until_unavailable("on battery")
    machine.plug_in()

    begin(agent, controller, "its-own", "beside-containers")
    heard = len(controller.received("telemetry"))
    until(lambda: len(controller.received("telemetry")) > heard + 30)
    agent.release("its-own")
    assert controller.result("after-its-own").outcome == "ok"

    begin(agent, controller, "b", "crowded")
    assert_interrupted(agent, controller, "b", "using the machine")

    begin(agent, controller, "c")
    agent.move_clock("slept", 3600)
    # It ends well at once, as if the agent had not yet looked: its times are void all the same.
    agent.release("c")
    assert_interrupted(agent, controller, "c", "slept")

    controller.wait_until_asked()
    machine.set_load(64)
    controller.wait_until_unavailable("using the machine")
    machine.set_load(0)
    controller.wait_until_asked()


def test_ignoring_when_runs_on_battery_but_does_not_pair_across_it(agent, controller, tmp_path):
    machine = b390(tmp_path / "machine")
    agent.env |= machine.env()
    agent.write_policy("")
    agent.start("--ignore-when")
    controller.dispatch(spec("a"), spec("b", "wait"), spec("c"))
    agent.wait_until_in("b")
    machine.unplug()
    agent.release("b")

    results = [controller.result(name) for name in "abc"]
    assert {each.outcome for each in results} == {"ok"}
    assert len({each.continuity for each in results}) == 3


def test_policy_edits_apply_in_mid_trial(agent, controller, command):
    allowing = ANY_TIME + "allow: {env: [MY_SETTING]}\n"
    needy = spec("any").config
    needy.env["MY_SETTING"] = "1"
    agent.write_policy(allowing)
    agent.start()

    begin(agent, controller, "a", config=needy)
    agent.write_policy(allowing + "labels: [attic]\n")
    until(lambda: controller.received("rig")[-1].labels == ["attic"])
    assert not controller.received("result")
    agent.write_policy(ANY_TIME)
    assert_interrupted(agent, controller, "a", "changed the policy")

    begin(agent, controller, "b")
    hour = time.localtime().tm_hour
    hours = f"{(hour + 3) % 24:02}:00-{(hour + 4) % 24:02}:00"
    agent.write_policy(f"when: {{hours: '{hours}', on_battery: true, while_busy: true}}")
    assert_interrupted(agent, controller, "b", "outside the owner's hours")
    agent.write_policy(ANY_TIME)

    begin(agent, controller, "c")
    agent.write_policy("gpsu: my-private-note\n")
    assert_interrupted(agent, controller, "c", "policy cannot be read")
    assert "gpsu" not in controller.wait_until_unavailable("policy").unavailable
    until(lambda: "gpsu" in command("status").stdout)

    (agent.folder / "policy.yaml").unlink()
    until(lambda: "no such file" in command("status").stdout)
    assert controller.state.unavailable


def test_leaving_stops_a_running_agent_even_offline(agent, controller, command):
    agent.start()
    begin(agent, controller, "a")
    controller.stop()
    command("leave", "--force")

    assert agent.process.wait(60) == 0
    assert not agent.folder.exists()
