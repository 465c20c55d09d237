import json
import re

import pytest

from arcfleet_proto.errors import Unreachable
from arcfleet_proto.v1.control_pb2 import JobStatus, Placement
from tests.reports.samples import GIB
from tests.support.http import fetch
from tests.web.view import busy_rig, result_row

PAGES = ("/", "/rigs/rig-0", "/jobs", "/jobs/j1", "/results")


@pytest.mark.parametrize("path", [*PAGES, "/rigs/gone"])
def test_each_page_is_read_only_under_a_strict_policy_and_is_there_as_json(address, path):
    page = fetch(address + path)
    policy = page.headers["Content-Security-Policy"]
    assert page.status == 200
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    assert not re.search(r'(href|src)="(https?:)?//', page.text)
    assert json.loads(fetch(f"{address}/api{path}").text)
    assert fetch(address + path, "POST").status == 405


@pytest.mark.parametrize("path", ["/", "/rigs/rig-0", "/jobs/j1", "/results"])
def test_simulated_numbers_are_marked(address, path):
    body = fetch(address + path).text.partition("<body>")[2]
    assert re.search(r'(class|data-word)="simulated"', body)


def test_json_has_numbers_as_numbers_and_null_for_an_absent_reading(address):
    rig = json.loads(fetch(f"{address}/api/rigs/rig-0").text)["rig"]
    assert rig["info"]["ram"] == 64 * GIB
    assert (rig["sample"]["swap_used"], rig["sample"]["prefill_tps"]) == (0, None)
    job = json.loads(fetch(f"{address}/api/jobs/j1").text)
    assert (job["job"]["outcomes"], job["report"]["schema"]) == ({"ok": 3}, 1)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/jobs/nope", "no job nope"),
        ("/rigs/<b>", "no rig named"),
        ("/jobs/j1/report.pdf", "one of .txt, .json"),
        ("/latest?name=nope", "no recent job"),
        ("/elsewhere", "no page at"),
    ],
)
def test_what_is_not_there_says_so(address, path, message):
    page, data = fetch(address + path), fetch(f"{address}/api{path}")
    assert (page.status, data.status) == (404, 404)
    assert message in page.text and "<b>" not in page.text
    assert message in json.loads(data.text)["error"]


def test_each_report_has_an_address(view, address):
    for extension in ("html", "md", "txt", "json", "csv", "xml", "yaml"):
        assert fetch(f"{address}/jobs/j1/report.{extension}").status == 200
    assert view.documents == ["html", "markdown", "text", "json", "csv", "junit", "repro"]


def test_a_name_leads_to_its_newest_job(view, address):
    view.older.append(JobStatus(id="j0", name="mtp-or-not"))
    assert fetch(f"{address}/latest?name=mtp-or-not").url == f"{address}/jobs/j1"


def test_the_report_is_made_again_only_when_a_trial_has_ended(view, address):
    edition = re.search('data-edition="(.+?)"', fetch(f"{address}/jobs/j1").text)[1]
    fetch(f"{address}/jobs/j1?have={edition}")
    assert view.documents == ["page"]
    view.status.trials_done += 1
    fetch(f"{address}/jobs/j1?have={edition}")
    assert view.documents == ["page", "page"]


def test_the_logs_are_shown_even_when_the_report_cannot_be_made(view, address):
    async def fail(*_):
        raise Unreachable("the analysis failed")

    view.document = fail
    page = fetch(f"{address}/jobs/j1").text
    assert "the analysis failed" in page and "model loaded" in page
    assert fetch(f"{address}/jobs/j1/report.md").status == 503


def test_a_large_fleet_comes_in_pages(view, address):
    view.fleet = [busy_rig(f"rig-{number:03}") for number in range(130)]
    counts = [fetch(f"{address}/?page={page}").text.count("<article") for page in (1, 3, 99, "x")]
    assert counts == [60, 10, 10, 60]


def test_results_are_filtered(view, address):
    view.rows.append(result_row(hardware="B390", rig="laptop"))
    [group] = json.loads(fetch(f"{address}/api/results?hardware=B390").text)["groups"]
    assert [row["rig"] for row in group["rows"]] == ["laptop"]


def test_results_show_a_range_for_like_rigs_and_fold_the_rigs_under_it(view, address):
    view.rows = [
        result_row(rig="", rigs=30, lowest=52.4, highest=55.5),
        result_row(rig="slow", folded=True, outlier="it has link <x4>"),
    ]
    row, _, folded = fetch(f"{address}/results").text.partition("Rig by rig")
    assert "30 rigs" in row and "52.4–55.5 tok/s" in row and "/rigs/slow" not in row
    assert "it has link &lt;x4&gt;" in folded and "Not shown: 29 more rigs" in folded


def test_a_large_job_shows_its_working_rigs_and_counts_the_rest(view, address):
    view.status.rigs[0].state = "running"
    view.status.rigs.extend(Placement(rig=f"a-{n}", state="finished") for n in range(20))
    progress = (
        fetch(f"{address}/jobs/j1").text.partition('id="progress"')[2].partition('id="report"')[0]
    )
    assert "rig-0" in progress and "Not shown: 12 rigs" in progress
