"""Rerunning, finding, deleting and renaming, on a fleet and among one machine's kept jobs."""

import json
import time
import urllib.error
import urllib.request
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

import grpc
import pytest

from arcfleet import Client, kept_policies
from arcfleet.kept_jobs import KeptJobs
from arcfleet.one_machine import rig_name
from arcfleet_proto.connection import enrol
from arcfleet_proto.errors import ArcfleetError, BadInput, NotFound, Refused
from arcfleet_proto.invites import Invite
from arcfleet_proto.v1.agent_pb2 import State
from arcfleet_proto.v1.control_pb2 import Member
from tests.controller.test_kept_jobs import command
from tests.controller.wire import Wire
from tests.scheduling.world import World
from tests.support.made_up import job_text, result_of, rig_info
from tests.system.in_process import controller_in_process


def run_round(rig):
    for spec in rig.expect("round").trials:
        rig.send(result=result_of(spec, "ok", rig_info("machine", "B60")))
    rig.send(state=State(ticket=2))


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_verbs_on_a_fleet(tmp_path, new_store):
    with controller_in_process(tmp_path, url=new_store()) as controller:
        admin = controller.admin
        credentials = enrol(Invite.parse(admin.invite("old-name").invite), "rig")
        ann = Client(enrol(Invite.parse(admin.invite("ann", "submitter").invite), "submitter"))

        def page(path):
            return urllib.request.urlopen(controller.http + path).read().decode()

        with ann, Wire(credentials) as rig:
            until(lambda: admin.rigs()[0].state == "idle")
            admin.submit_text(job_text(rounds=1))
            run_round(rig)
            assert admin.wait("made-up").state == "done"
            again = ann.rerun("made-up")
            assert (again.id, again.submitter) == ("2", "ann")
            run_round(rig)
            ann.wait("2")
            assert ann.extend("2", 1).id == "2"
            run_round(rig)
            assert ann.wait("2").trials_done == 4
            assert ann.report("made-up")["job"]["id"] == "2"
            assert [job.id for job in ann.jobs(name="made-up", states=["done"])] == ["2", "1"]
            assert ann.jobs(name="made") == ann.jobs(states=["failed"]) == []

            until(lambda: 'rig="old-name"' in page("/metrics") and "made-up" in page("/metrics"))
            with pytest.raises(Refused):
                ann.rename_rig("old-name", "desk")
            with pytest.raises(BadInput, match="is taken"):
                admin.rename_rig("old-name", "ANN")
            admin.rename_rig("old-name", "desk")
            with pytest.raises(grpc.RpcError) as dropped:
                rig.expect("cancel")
            assert dropped.value.code() == grpc.StatusCode.UNAVAILABLE

        def reconnects():
            with suppress(grpc.RpcError), Wire(credentials):
                return admin.rigs("desk")[0].state != "offline"

        until(reconnects)
        until(lambda: "old-name" not in page("/results") + page("/metrics"))
        for path in ("/", "/metrics", "/results", "/api/jobs/2", "/rigs/desk"):
            assert "old-name" not in page(path) and "desk" in page(path), path

        assert admin.delete("2").name == admin.delete("1").name == "made-up"
        for path in ("/", "/metrics", "/results", "/jobs", "/rigs/desk"):
            assert "made-up" not in page(path), path
        with pytest.raises(urllib.error.HTTPError, match="404"):
            page("/jobs/2/report.json")
        with pytest.raises(NotFound):
            admin.report("2")
        assert admin.submit_text(job_text()).id == "3"


def test_what_no_column_can_hold_is_just_not_found(tmp_path, new_store):
    with controller_in_process(tmp_path, url=new_store()) as controller:
        admin = controller.admin
        calls = admin.rerun, admin.delete, admin.report, admin.track, lambda id: admin.extend(id, 1)
        for odd in (str(1 << 31), "9" * 30, "²", "a\0b", "%", "'"):
            for call in (*calls, lambda name: admin.rename_rig(name, "desk")):
                with pytest.raises(NotFound):
                    call(odd)
            assert admin.jobs(name=odd) == admin.jobs(states=[odd]) == []
            for path in ("/results?hardware=", "/results?metric=", "/jobs?q="):
                assert urllib.request.urlopen(controller.http + path + quote(odd)).status == 200


def store_of(world):
    with world.database.reading() as connection:
        return Path(connection.engine.url.database)


def keep_a_job():
    with closing(World()) as world, KeptJobs() as kept:
        world.add_rig("local", "B60")
        job_id = world.submit()
        world.run()
        return kept.keep(store_of(world), job_id, {"local": {}})


def test_the_verbs_on_kept_jobs():
    assert (keep_a_job(), keep_a_job()) == ("1", "2")

    def as_json(*words):
        return json.loads(command(*words, "--format", "json").stdout)

    assert as_json("report", "made-up")["job"]["id"] == "2"
    assert len(as_json("jobs", "--name", "made-up", "--state", "done")) == 2
    assert as_json("jobs", "--state", "failed") == as_json("jobs", "--name", "x") == []
    assert "never by its name" in command("delete", "made-up", status=2).output
    command("delete", "2")
    assert as_json("report", "made-up")["job"]["id"] == "1"
    assert keep_a_job() == "3"
    assert "no rig is named" in command("rename", "other", "desk", status=2).output
    command("rename", "local", "desk")
    assert {trial["rig"] for trial in as_json("report", "1")["trials"]} == {rig_name()} == {"desk"}
    with KeptJobs() as kept:
        assert list(kept.policies("1")) == ["desk"]


def test_a_kept_job_gains_the_rounds_of_a_temporary_fleet_once():
    kept_id = keep_a_job()
    with closing(World()) as world, KeptJobs() as kept:
        world.add_rig("local", "B60")
        lent_id = kept.lend(store_of(world), kept_id)
        world.call(world.service.extend(lent_id, 3, Member(role="admin")))
        world.run()
        assert kept.keep(store_of(world), lent_id, extends=kept_id) == kept_id
        with pytest.raises(ArcfleetError, match="extended meanwhile"):
            kept.keep(store_of(world), lent_id, extends=kept_id)
        assert [(job.state, job.trials_done) for job in kept.jobs()] == [("done", 10)]


def test_a_generated_policy_is_kept_whole_and_the_users_own_by_its_path(tmp_path):
    made, later = tmp_path / "made", tmp_path / "later"
    made.mkdir()
    later.mkdir()
    (made / "policy.yaml").write_text("toolchains: {sycl: environment.sh}\n")
    (made / "environment.sh").write_text("export A=1\n")
    generated = kept_policies.describe(made / "policy.yaml", made)
    own = kept_policies.describe(made / "policy.yaml", later)
    assert kept_policies.restore(own, later) == made / "policy.yaml"
    (made / "policy.yaml").unlink()
    assert kept_policies.restore(generated, later) == later / "policy.yaml"
    assert (later / "environment.sh").read_text() == "export A=1\n"
    with pytest.raises(BadInput, match="which is gone"):
        kept_policies.restore(own, later)
