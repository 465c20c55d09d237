from dataclasses import replace

import pytest
from rich.cells import cell_len

from arcfleet_controller.analysis.comparisons import Basis, Comparison, Reason
from arcfleet_controller.reports.blocks import Cell, Section, Table
from arcfleet_controller.reports.tables import ratio_text
from arcfleet_controller.reports.text import report_text, section_text
from tests.reports.samples import HOSTILE, METRIC, sample_report


def line_of(text, start):
    return next(" ".join(line.split()) for line in text.splitlines() if line.startswith(start))


def test_the_answer_comes_before_the_table_and_the_table_before_the_evidence():
    text = report_text(sample_report())
    marks = ["Simulated", "mtp is 1.37x", f"{METRIC}: decoding", "GPU HANG", "head女郎head"]
    assert sorted(marks, key=text.index) == marks


def test_two_rigs_stand_side_by_side_with_value_ratio_interval_and_verdict():
    text = report_text(sample_report(variants=2))
    assert line_of(text, "plain  ") == "plain 40.0 tok/s baseline 50.0 tok/s baseline"
    assert line_of(text, "mtp  ") == (
        "mtp 54.8 tok/s 1.37× (1.34–1.40) better 68.5 tok/s 1.37× (1.34–1.40) better"
    )


def test_a_void_speed_is_marked_and_a_rare_hang_is_shown_beside_its_speed():
    text = report_text(sample_report(rigs=1))
    assert line_of(text, "garbled  ") == "garbled (76.0 tok/s) VOID: wrong output"
    assert line_of(text, "cpu-moe  ") == "cpu-moe 18.0 tok/s 0.45× (0.42–0.48) worse hung 1 of 4"
    assert "hung on rig-0 (1 of 4; 5%–70%)" in text
    assert "1 trial not counted (lost: the rig went away)" in text


def test_a_variant_with_two_baselines_has_a_row_for_each():
    report = sample_report(rigs=1, variants=3)
    across = Comparison("rig-0", "mtp", "cpu-moe", METRIC, 3.04, 2.9, 3.2, "better")
    text = report_text(replace(report, comparisons=[*report.comparisons, across]))
    assert "1.37× (1.34–1.40) better vs plain mtp 54.8 tok/s 3.04×" in " ".join(text.split())


def test_a_negligible_gain_and_an_invalid_comparison_say_so():
    report = sample_report(rigs=1, variants=3)
    gain, loss = report.comparisons
    slight = replace(gain, ratio=1.004, low=1.002, high=1.006, basis=Basis(Reason.NEGLIGIBLE))
    invalid = replace(loss, ratio=None, low=None, high=None, verdict="invalid", variant="plain")
    text = report_text(replace(report, comparisons=[slight, invalid]))
    assert line_of(text, "mtp  ") == "mtp 54.8 tok/s 1.004× (1.002–1.006) equivalent"
    assert line_of(text, "plain  ") == "plain 40.0 tok/s comparison invalid"


def test_a_note_on_many_variants_and_rigs_is_said_once():
    report = sample_report(rigs=2, variants=3)
    noted = [replace(found, note="too early") for found in report.comparisons]
    text = report_text(replace(report, comparisons=noted))
    assert "- mtp and cpu-moe on rig-0 and rig-1: too early\n" in text


def test_the_same_evidence_is_quoted_once():
    report = sample_report(rigs=1)
    again = replace(report.results[-1], variant="garbled too")
    text = report_text(replace(report, results=[*report.results, again]))
    assert text.count("head女郎head") == 1
    assert "The evidence is that of garbled." in text


def test_the_baseline_stays_first_while_the_first_rig_has_not_run_it():
    report = sample_report(variants=2)
    text = report_text(replace(report, results=report.results[1:]))
    assert text.index("\nplain  ") < text.index("\nmtp  ")


def test_a_job_that_times_nothing_shows_outcomes():
    text = report_text(replace(sample_report(rigs=1), deciding=[], comparisons=[]))
    assert line_of(text, "plain  ") == "plain 3 ok output passed"
    assert line_of(text, "garbled  ") == "garbled – wrong output"


def test_many_rigs_become_the_rows():
    text = report_text(sample_report(rigs=50, variants=2))
    assert (
        line_of(text, "rig-49  ") == "rig-49 530 tok/s baseline 726 tok/s 1.37× (1.34–1.40) better"
    )


@pytest.mark.parametrize(
    ("rigs", "variants", "taint"),
    [(3, 4, ""), (50, 4, ""), (2, 100, ""), (9, 9, ""), (3, 4, HOSTILE), (2, 4, "模型" * 40)],
    ids=["usual", "rigs", "variants", "both", "hostile", "wide letters"],
)
def test_it_keeps_within_100_columns_and_loses_no_cell(rigs, variants, taint):
    text = report_text(sample_report(rigs, variants, taint=taint))
    assert max(map(cell_len, text.splitlines())) <= 100
    assert text.count("1.37×") == rigs * (variants - 3)


def test_a_terminal_has_nothing_to_obey():
    text = report_text(sample_report(taint=HOSTILE))
    assert text.replace("\n", "").isprintable()
    assert "\\x1b[31m" in text


def test_a_verdict_with_no_value_comes_before_its_detail():
    row = [Cell("B70"), Cell(verdict="broken", detail="it crashes")]
    table = Table([Cell("card"), Cell("state")], [row])
    text = section_text("A track", Section("", [table]))
    assert "B70 broken it crashes" in " ".join(text.split())


def test_an_enormous_interval_stays_short():
    assert ratio_text(0.91, 3e-41, 2e40) == "0.91× (under 0.001–over 1000)"
