import csv
import io
import json
import math
from dataclasses import asdict, replace
from xml.etree import ElementTree

from arcfleet_controller.analysis.comparisons import Basis, Reason
from arcfleet_controller.reports.data import as_json, report_csv, report_junit
from tests.reports.samples import HOSTILE, METRIC, sample_report


def rows_of(report):
    return list(csv.DictReader(io.StringIO(report_csv(report))))


def test_json_is_the_report_less_its_internal_fields():
    report = sample_report(taint=HOSTILE)
    whole = json.loads(json.dumps(asdict(report)))
    for found in whole["comparisons"]:
        del found["basis"], found["difference"]
    for split in whole["splits"]:
        del split["jointly"], split["doubt"], split["failing_results"]
    for result in whole["results"]:
        del result["members"]
        for measured in (*result["metrics"].values(), *result["voided"].values()):
            del measured["of_rigs"]
    for bound in filter(None, (result["bound"] for result in whole["results"])):
        del bound["bytes_read"], bound["reads_all_weights"], bound["tokens_per_step"]
        del bound["cards"], bound["cards_read_together"]
    assert json.loads(as_json(report)) == whole
    assert as_json(report).replace("\n", "").isprintable()


def test_json_has_null_for_what_is_no_number():
    assert json.loads(as_json({"a": [math.nan, -math.inf, 1.5]})) == {"a": [None, None, 1.5]}


def test_csv_has_a_row_for_each_trial_and_metric_and_none_for_a_void_speed():
    rows = rows_of(sample_report(rigs=1, rounds=1))
    assert [(r["variant"], r["outcome"], r["value"]) for r in rows if r["unit"] != "B"] == [
        ("plain", "ok", "39.75"),
        ("mtp", "ok", str(40 * 1.37 - 0.25)),
        ("cpu-moe", "ok", "17.75"),
        ("garbled", "wrong_output", ""),
    ]
    assert [(row["metric"], row["unit"]) for row in rows[:2]] == [
        (METRIC, "tok/s"),
        ("vram_peak", "B"),
    ]
    assert {row["simulated"] for row in rows} == {"true"}


def test_no_cell_is_a_formula():
    for taint in (HOSTILE, "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", 'a",=1\n=2'):
        cells = [cell for row in rows_of(sample_report(1, taint=taint)) for cell in row.values()]
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)
        assert not any("\x1b" in cell or "\r" in cell for cell in cells)


def test_junit_fails_findings_worse_and_missed():
    root = ElementTree.fromstring(report_junit(sample_report(rigs=2)))
    assert (root.get("tests"), root.get("failures"), root.get("errors")) == ("8", "6", "0")
    assert root[0].get("name") == "mtp-or-not (simulated) on rig-0"
    failures = {case.get("name"): case.find("failure") for case in root[0]}
    assert failures.pop("plain") is None
    assert {name: failure.get("type") for name, failure in failures.items()} == {
        "mtp": "missed",
        "cpu-moe": "hung",
        "garbled": "wrong_output",
    }
    assert "GPU HANG\nworse: " in failures["cpu-moe"].text


def test_junit_passes_a_negligible_loss():
    report = sample_report(rigs=1, variants=2)
    loss = replace(
        report.comparisons[0], variant="plain", verdict="worse", basis=Basis(Reason.NEGLIGIBLE)
    )
    root = ElementTree.fromstring(report_junit(replace(report, comparisons=[loss])))
    assert root.find(".//testcase[@name='plain']/failure") is None


def test_junit_of_a_job_that_never_ran_is_an_error():
    report = replace(sample_report(), rigs=[], results=[], trials=[])
    assert ElementTree.fromstring(report_junit(report)).get("errors") == "1"


def test_junit_stays_well_formed_under_hostile_text():
    root = ElementTree.fromstring(report_junit(sample_report(taint=HOSTILE + "\x00\uffff")))
    assert root.find(".//script") is None
    assert "<script>" in root.find(".//testcase").get("name")
