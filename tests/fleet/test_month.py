"""A simulated month of upstream under the real controller, which is killed along the way."""

import random
import signal
from contextlib import ExitStack

import pytest

from arcfleet.local import LocalFleet
from tests.support.repository import NAME
from tests.support.target import mock_target
from tests.support.waiting import until
from tests.tracking.scripted import SPEED, ScriptedRig, Upstream, track_text

pytestmark = pytest.mark.slow

CARDS = {"B390": 20.0, "B60": 50.0, "B70": 70.0}
COMMITS_A_DAY = 6
# Commit n lands on day ceil(n / 6). The last of day 15 does not build, and nor does one of day 5.
SLOWS_B60, GARBLES_B390, MENDS_B390, BREAKS_BUILD, MENDS_BUILD = 28, 57, 76, 90, 92
UNBUILDABLE = {26, BREAKS_BUILD, BREAKS_BUILD + 1}
DRIVER_DAY = 23
# The day, and the job of its run during which the controller dies.
KILLS = {5: 3, 6: 1, 10: 2}


class Month:
    def __init__(self, upstream):
        self.upstream, self.day = upstream, 0
        self.fatal_job, self.stalled = None, False

    def play(self, rig, spec, result):
        commit = self.upstream.commits.index(spec.config.engine.commit)
        speed = CARDS[rig.card] * random.Random(f"{rig.card} {self.day}").gauss(1, 0.01)
        speed *= random.Random(f"{rig.card} {spec.id}").gauss(1, 0.005)
        speed *= 0.94 if rig.card == "B60" and commit >= SLOWS_B60 else 1
        speed *= 0.88 if rig.info.versions["compute_runtime"] == "26.22" else 1
        result.metrics[SPEED] = speed
        if commit in UNBUILDABLE:
            result.outcome, result.cause = "build_failed", "use of undeclared identifier 'queue'"
            result.ClearField("replies")
            result.ClearField("metrics")
        elif rig.card == "B390" and GARBLES_B390 <= commit < MENDS_B390:
            for reply in result.replies:
                reply.text = "!" * 64
        if int(spec.job_id) == self.fatal_job and not self.stalled:
            self.stalled = True
            until(lambda: self.fatal_job is None, "the kill")


def kill_during(job, month, fleet):
    until(lambda: month.stalled, f"job {job}")
    fleet.controller.send_signal(signal.SIGKILL)
    fleet.controller.wait()
    fleet.client.close()
    month.fatal_job, month.stalled = None, False
    fleet.start_controller()


def test_a_month_gives_exactly_the_right_notices(tmp_path):
    upstream = Upstream(tmp_path / "github")
    month = Month(upstream)
    with ExitStack() as stack:
        target = stack.enter_context(mock_target())
        fleet = stack.enter_context(LocalFleet(tmp_path / "home", upstream.env))
        (fleet.home / "controller" / "targets.yaml").write_text(f"maintainers: {target.address}\n")
        rigs = {
            card: stack.enter_context(ScriptedRig(fleet.client, card.lower(), card, month.play))
            for card in CARDS
        }
        text = track_text("nightly", track="{at: 0 0 29 2 *, notify: maintainers}")
        fleet.client.add_track_text(text, "nightly.yaml")
        fleet.client.pause_track("nightly")
        for month.day in range(31):
            first = len(upstream.commits)
            if month.day:
                upstream.push(*(f"sycl : change {first + n}" for n in range(COMMITS_A_DAY)))
            if month.day == DRIVER_DAY:
                rigs["B70"].info.versions["compute_runtime"] = "26.22"
            # The first notice is still in the outbox at the second kill.
            target.status = 503 if month.day in (5, 6) else 200
            if month.day in KILLS:
                month.fatal_job = int(fleet.client.jobs(1)[0].id) + KILLS[month.day]
            fleet.client.run_track("nightly")
            if month.day in KILLS:
                kill_during(month.fatal_job, month, fleet)
            until(lambda: not fleet.client.track("nightly").running, f"day {month.day}")
        until(lambda: len(target.notices) >= 6, "the notices", 240)
        status, history = fleet.client.track("nightly"), fleet.client.show_track("nightly")
        jobs = fleet.client.jobs(1000)

    found = [
        (
            finding["run"] - 1,
            finding["change"],
            [(e["kind"], e["outcome"] or e["metric"]) for e in finding["effects"]],
            [upstream.commits.index(version["id"]) for version in finding["suspects"]],
            finding["drivers"],
        )
        for finding in history["findings"]
    ]
    unbuilt = [(card, "build_failed") for card in CARDS]
    assert found == [
        (5, "slower", [("B60", SPEED)], [SLOWS_B60], {}),
        (10, "failing", [("B390", "wrong_output")], [GARBLES_B390], {}),
        (13, "mended", [("B390", "wrong_output")], [MENDS_B390], {}),
        (15, "failing", unbuilt, [BREAKS_BUILD], {}),
        (16, "mended", unbuilt, [MENDS_BUILD], {}),
        (DRIVER_DAY, "slower", [("B70", SPEED)], [], {"compute_runtime": ["26.18", "26.22"]}),
    ]
    assert history["findings"][0]["effects"][0]["size"] == pytest.approx(0.94, abs=0.01)
    assert history["findings"][0]["unaffected"] == ["B390", "B70"]

    named = [SLOWS_B60, GARBLES_B390, MENDS_B390, BREAKS_BUILD, MENDS_BUILD]
    links = [f"https://github.com/{NAME}/commit/{upstream.commits[n]}" for n in named]
    messages = [notice["message"] for notice in target.notices]
    assert len(messages) == 6
    for number, link in zip(named, links, strict=True):
        assert [m for m in messages if link in m and f"sycl : change {number}" in m], link
    assert sum("26.22" in message for message in messages) == 1

    assert (status.runs, dict(status.safety)) == (
        31,
        {"B390": "safe", "B60": "slower", "B70": "safe"},
    )
    # There is one bisection for each kind that a commit changed, so no kill doubled a job.
    assert sum(job.name == "nightly bisect" for job in jobs) == 9
    assert {job.state for job in jobs} == {"done"}
    newest = [p for p in history["points"] if p["version"] == upstream.commits[-1]]
    assert sorted(point["rig"] for point in newest) == ["b390", "b60", "b70"]
    garbled = {upstream.commits[n] for n in range(GARBLES_B390, MENDS_B390)}
    voided = [p for p in history["points"] if p["rig"] == "b390" and p["version"] in garbled]
    assert [point["value"] for point in voided] == [None] * 3
