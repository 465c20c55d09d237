"""`arcfleet pr` and `Client.pr`, on a real controller."""

import json

import pytest

from arcfleet import ArcfleetError
from tests.controller.test_kept_jobs import command
from tests.pull_requests.fleet import JOB


def verdicts(report):
    return {kind["hardware"]: kind["verdict"] for kind in report["pull_request"]["kinds"]}


def test_a_slowdown_on_one_card_fails_and_refusing_rigs_are_listed(fleet):
    tip = fleet.repository.commit({"other.c": "new"})
    head = fleet.push(7, "slow")
    address = "https://github.com/ggml-org/llama.cpp/pull/7/files"
    done = command("pr", address, "job.yaml", "--format", "json", status=1)
    report = json.loads(done.stdout)
    assert verdicts(report) == {"B70": "slower", "B390": "not_measured", "B60": "unchanged"}
    assert report["pull_request"]["refused_by"] == {"a-wary": "B60", "laptop": "B390"}
    assert {trial["rig"] for trial in report["trials"]} == {"b60", "b70"}
    engines = (spec.config.engine for spec in fleet.ran)
    built = {(e.release, e.commit, *(pull.commit for pull in e.pull_requests)) for e in engines}
    assert built == {("", tip), ("", tip, head)}
    text = command("report", "1").stdout
    assert "slower on B70; not measured on B390; unchanged on B60." in text
    assert "laptop refuses pull requests" in text
    assert "laptop refuses pull requests" in command("report", "1", "--format", "html").stdout


def test_a_harmless_one_passes_and_can_be_repeated_after_a_push(fleet):
    head = fleet.push(8, "words")
    client = fleet.controller.admin
    client.wait(client.pr(8, "job.yaml").id)
    command("report", "1", "--fail-on", "regression")
    fleet.push(8, "more words", onto=head)
    for again in (client.rerun("1"), client.submit_text(client.document("1", "repro").text)):
        client.wait(again.id)
        found = client.report(again.id)["pull_request"]
        assert (found["head"], list(found["refused_by"])) == (head, ["a-wary", "laptop"])


def test_a_card_whose_rigs_all_refuse_is_not_waited_for(fleet, tmp_path):
    fleet.push(8, "words")
    (tmp_path / "job.yaml").write_text(JOB + "rigs: [B60, B390, A770]")
    report = json.loads(command("pr", "#8", "job.yaml", "--format", "json").stdout)
    assert verdicts(report) == {"B60": "unchanged", "B390": "not_measured", "A770": "not_measured"}
    (tmp_path / "job.yaml").write_text(JOB + "rigs: [B390]")
    with pytest.raises(ArcfleetError, match=r"laptop, for B390: it refuses pull requests"):
        fleet.controller.admin.pr(8, "job.yaml")


def test_a_job_that_runs_out_of_time_is_stopped_and_does_not_pass(fleet):
    fleet.push(9, "endless")
    done = command("pr", "9", "job.yaml", "--timeout", "0.3 s", "--fail-on", "none", status=3)
    assert "the job is cancelled" in done.stdout and "unchanged" not in done.stdout
    assert fleet.controller.admin.status("1").state == "cancelled"
