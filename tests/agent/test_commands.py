"""`arcfleet agent ...` as a volunteer meets it."""

import json
import os
import shutil
import subprocess

import pytest

from arcfleet.commands import agent_join
from arcfleet_agent import files
from arcfleet_agent.policy.file import template
from arcfleet_agent.setup import service
from arcfleet_agent.supervisor import pauses
from arcfleet_proto.home import cache_dir, home
from tests.simulation.machine import B70, H100, Machine, dual_b60
from tests.support.scripted_controller import ScriptedController


@pytest.fixture(autouse=True)
def systemctl(tmp_path, monkeypatch):
    """A stand-in, so that no test reaches the real service manager. It lists its calls."""
    (tmp_path / "bin").mkdir()
    program, calls = tmp_path / "bin/systemctl", tmp_path / "bin/calls"
    program.write_text(
        '#!/bin/sh\necho "$*" >> "${0%/*}/calls"\n'
        '[ ! -e "${0%/*}/fails" ] || { echo "Failed to connect to bus" >&2; exit 1; }\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    return calls


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    return dual_b60(tmp_path / "machine").enter(monkeypatch)


def answer(monkeypatch, *answers):
    remaining = iter(answers)
    monkeypatch.setattr(agent_join, "has_terminal", lambda: True)
    monkeypatch.setattr("click.confirm", lambda *_, **__: next(remaining))


def test_the_help_cuts_no_line_short(command):
    listed = command("--help").stdout.partition("Commands:")[2]
    assert "selftest" in listed and "..." not in listed


def test_join_shows_everything_and_asks_nothing_without_a_terminal(command, controller, systemctl):
    shown = command("join", controller.invite).stdout

    for part in ("Arc Pro B60 at 0000:07:00.0", "ggml-org/*", "not on battery", '"pci_id"'):
        assert part in shown
    assert (controller.joins[0].name, controller.joins[0].role) == ("2x-b60", "rig")
    assert files.path(files.POLICY).read_text() == template()
    assert files.path(files.CREDENTIALS).stat().st_mode & 0o077 == 0
    assert "agent selftest" in shown and not systemctl.exists()


def test_join_suggests_no_selftest_where_there_is_no_card(command, controller):
    policy = files.path(files.POLICY)
    policy.parent.mkdir(parents=True)
    policy.write_text("gpus: []\n")
    shown = command("join", controller.invite).stdout
    assert "only jobs for the CPU" in shown and "agent selftest" not in shown


def test_join_keeps_and_applies_an_existing_policy(command, controller):
    policy = files.path(files.POLICY)
    policy.parent.mkdir(parents=True)
    policy.write_text("gpus: ['0000:07:00.0']\n")
    joined = json.loads(command("join", controller.invite, "--name=attic", "--format=json").stdout)

    assert joined["name"] == "attic"
    assert [card["address"] for card in joined["rig"]["gpus"]] == ["0000:07:00.0"]
    assert policy.read_text() == "gpus: ['0000:07:00.0']\n"


def test_join_on_a_terminal_can_be_declined_and_offers_the_service(
    command, controller, monkeypatch, systemctl
):
    answer(monkeypatch, False, True, True)
    assert "unspent" in command("join", controller.invite, status=3).stderr
    assert not controller.joins and not home().exists()
    command("join", controller.invite)
    assert f"--user enable --now {service.unit_path().name}" in systemctl.read_text()


@pytest.mark.parametrize(("agreed", "offered"), [(True, [B70, H100]), (False, [B70])])
def test_join_offers_an_nvidia_card_only_if_its_owner_agrees(
    command, controller, monkeypatch, tmp_path, agreed, offered
):
    Machine(tmp_path / "mixed", cards=[B70, H100]).enter(monkeypatch)
    answer(monkeypatch, agreed, True, False)
    joined = json.loads(command("join", controller.invite, "--format=json").stdout)
    assert [card["address"] for card in joined["rig"]["gpus"]] == [it.address for it in offered]
    assert (H100.address in files.path(files.POLICY).read_text()) == agreed


def test_mistakes_do_not_spend_the_invite(command, controller):
    assert "cut short" in command("join", controller.invite[:-5], status=2).stderr
    assert "--name" in command("join", controller.invite, "--name", "my box", status=2).stderr
    files.path(files.POLICY).parent.mkdir(parents=True)
    files.path(files.POLICY).write_text("gpsu: all\n")
    assert "gpus" in command("join", controller.invite, status=2).stderr
    assert not controller.joins


def test_changing_fleets_takes_a_flag_and_revokes_the_old_token(command, controller):
    command("join", controller.invite)
    with ScriptedController() as other:
        assert "--replace" in command("join", other.invite, status=2).stderr
        assert "has been used" in command("join", controller.invite, "--replace", status=3).stderr
        assert not controller.revoked
        command("join", other.invite, "--replace")
        assert controller.revoked
        assert files.credentials().address == other.address


@pytest.mark.parametrize("word", ["status", "pause", "resume", "install-service"])
def test_commands_say_when_the_machine_has_not_joined(command, word):
    assert "arcfleet agent join" in command(word, status=3).stderr


def test_a_controller_that_lacks_a_call_is_said_to_be_too_old(agent, command):
    # Like one of version 0.1, the scripted controller gives no results.
    assert "too old for this" in command("results", status=3).stderr


def test_pause_checks_its_options(agent, command, machine):
    for duration in ("soon", "-5m", "0s", "2 GiB"):
        assert "--for" in command("pause", "--for", duration, status=2).stderr
    assert "0000:03:00.0, 0000:07:00.0" in command("pause", "--gpu", "1", status=2).stderr
    assert pauses.current() == {}

    command("pause", "--for", "2H")
    command("pause", "--gpu", "07:00.0")
    assert "0000:07:00.0 until" in command("status").stdout
    assert "paused: the whole rig for" in command("resume", "--gpu", "0000:07:00.0").stderr
    command("resume")
    assert pauses.current() == {}


def test_leave_revokes_and_removes_all_but_a_controllers_state(
    agent, command, controller, systemctl
):
    command("install-service")
    (cache_dir() / "models").mkdir(parents=True)
    (home() / "controller").mkdir()
    command("leave")

    assert controller.revoked
    assert [path.name for path in home().iterdir()] == ["controller"]
    assert not service.unit_path().exists()
    assert "disable --now" in systemctl.read_text()
    assert "no fleet" in command("leave").stderr


def test_leave_keeps_the_token_until_it_is_revoked_or_forced(agent, command, controller):
    controller.stop()
    assert "--force" in command("leave", status=3).stderr
    assert files.path(files.CREDENTIALS).exists()
    assert "not revoked" in command("leave", "--force").stderr
    assert not home().exists()


def test_leave_works_after_revocation_and_spares_a_shared_cache(
    agent, command, controller, monkeypatch, tmp_path
):
    monkeypatch.setenv("ARCFLEET_CACHE", str(tmp_path / "bin"))
    controller.revoke()
    command("leave")
    assert cache_dir().exists() and not home().exists()


def test_without_systemd_the_service_leaves_nothing_behind(agent, command, systemctl):
    systemctl.with_name("fails").touch()
    assert "Failed to connect to bus" in command("install-service", status=3).stderr
    assert not service.unit_path().exists()


def test_systemd_accepts_the_unit(agent, command, monkeypatch):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze: apt install systemd")
    monkeypatch.setenv("HF_HOME", '/data/100% "mine"')
    command("install-service")
    verify = ["systemd-analyze", "verify", "--man=no", service.unit_path()]
    done = subprocess.run(verify, capture_output=True, text=True)

    assert (done.returncode, service.unit_path().name in done.stderr) == (0, False), done.stderr
    assert r'Environment="HF_HOME=/data/100%% \"mine\""' in service.unit_path().read_text()
