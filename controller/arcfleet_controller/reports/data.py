"""Reports for programs: JSON, CSV and JUnit."""

import csv
import io
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from xml.etree import ElementTree

from arcfleet_controller.analysis.comparisons import Comparison
from arcfleet_controller.reports.blocks import SIMULATED
from arcfleet_controller.reports.plain_words import Speaker, shown
from arcfleet_controller.reports.report import Report, VariantResult
from arcfleet_controller.reports.tables import change_text, outcomes_text, value_text
from arcfleet_proto import metrics
from arcfleet_proto.outcomes import COUNTED, FINDINGS, Outcome
from arcfleet_proto.plain import plain
from arcfleet_proto.states import Verdict
from arcfleet_proto.text import printable

_CSV_HEADER = (
    *("job", "job_name", "trial", "rig", "hardware", "variant", "round", "started_at"),
    *("outcome", "cause", "disturbances", "metric", "value", "unit", "simulated"),
)
_JUNIT_TOTALS = {
    "tests": "testcase",
    "failures": "failure",
    "errors": "error",
    "skipped": "skipped",
}


def as_json(value: object) -> str:
    return json.dumps(plain(value), indent=2, allow_nan=False) + "\n"


def report_csv(report: Report) -> str:
    """A trial that measured nothing still has one row, for its outcome."""
    hardware = {rig.name: rig.hardware for rig in report.rigs}
    own = {(result.rig, result.variant): result.hardware for result in report.results}
    simulated = json.dumps(report.simulated)
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_CSV_HEADER)
    for trial in report.trials:
        ran_on = own.get((trial.rig, trial.variant)) or hardware.get(trial.rig, "")
        names = (report.job.id, report.job.name, trial.id, trial.rig, ran_on)
        ending = (trial.outcome, trial.cause, "; ".join([*trial.disturbances, *trial.notes]))
        start = [*map(inert, (*names, trial.variant)), trial.round, _iso(trial.started_at)]
        start += map(inert, ending)
        for name, value in sorted(trial.metrics.items()) or [("", math.nan)]:
            known = metrics.describe(name)
            number = value if math.isfinite(value) else ""
            writer.writerow([*start, inert(name), number, known.unit if known else "", simulated])
    return out.getvalue()


def inert(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _iso(time: float) -> str:
    # The time is from a rig's clock, which may say anything.
    plausible = 0 < time < 1e10
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds") if plausible else ""


def report_junit(report: Report) -> str:
    """Each kind is a suite and each variant a case, which fails on any finding."""
    say = Speaker(report)
    report = say.by_kind
    outliers = defaultdict(list)
    for each in report.outliers:
        outliers[each.kind, each.variant].append(each.summary)
    comparisons = defaultdict(list)
    for found in report.comparisons:
        comparisons[found.rig, found.variant].append(found)
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    for trial in report.trials:
        seconds[say.kind_of(trial.rig), trial.variant] += trial.duration

    name = report.job.name + (" (simulated)" if report.simulated else "")
    root = _element(None, "testsuites", name=name)
    suites = {
        rig.name: _element(root, "testsuite", name=f"{name} on {rig.name}") for rig in report.rigs
    }
    for result in report.results:
        place = result.rig, result.variant
        case = _element(suites[result.rig], "testcase", name=result.variant)
        case.set("classname", printable(f"{name}.{result.rig}"))
        case.set("time", f"{seconds[place]:.3f}")
        _judge(case, result, comparisons[place], outliers[place], report.simulated)
    if not any(trial.outcome in COUNTED for trial in report.trials):
        case = _element(_element(root, "testsuite", name=name), "testcase", name="job")
        _element(case, "error", message=report.job.reason or f"nothing ran ({report.job.state})")

    for group in (root, *root):
        for total, tag in _JUNIT_TOTALS.items():
            group.set(total, str(len(group.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _element(
    parent: ElementTree.Element | None, tag: str, text: str = "", **attributes: str
) -> ElementTree.Element:
    element = ElementTree.Element(tag, {key: printable(v) for key, v in attributes.items()})
    element.text = printable(text) or None
    if parent is not None:
        parent.append(element)
    return element


def _judge(
    case: ElementTree.Element,
    result: VariantResult,
    comparisons: Sequence[Comparison],
    outliers: Sequence[str],
    simulated: bool,
) -> None:
    if faults := list(_faults(result, comparisons)):
        kind, message, _ = faults[0]
        detail = "\n".join(f"{word}: {text}\n{proof}".rstrip() for word, text, proof in faults)
        _element(case, "failure", detail, type=kind, message=message)
    elif Outcome.OK not in result.outcomes:
        causes = [failure.cause for failure in result.failures]
        _element(case, "skipped", message="; ".join(causes) or "it never ran")
    lines = [SIMULATED] if simulated else []
    lines.append(outcomes_text(result.outcomes))
    lines += [f"{name}: {shown(m)}" for name, m in result.metrics.items()]
    lines += [_compared(found) for found in comparisons if found.deciding]
    lines += [*result.warnings, *outliers]
    _element(case, "system-out", "\n".join(lines))


def _faults(
    result: VariantResult, comparisons: Sequence[Comparison]
) -> Iterator[tuple[str, str, str]]:
    """Gives the word of --fail-on, what happened, and the evidence."""
    for failure in result.failures:
        if failure.outcome in FINDINGS:
            yield failure.outcome, failure.cause, failure.evidence
    for found in comparisons:
        if found.verdict == Verdict.WORSE and not found.is_negligible:
            yield "worse", _compared(found), ""
    for name, measured in result.metrics.items():
        if (expected := measured.expected) and not expected.hit:
            got, low, high = (
                value_text(value, name) for value in (measured.median, expected.low, expected.high)
            )
            yield "missed", f"{name} is {got}, expected {low} to {high}", ""


def _compared(found: Comparison) -> str:
    ratio = change_text(found) or "no ratio"
    why = f" ({found.note})" if found.verdict == Verdict.INVALID else ""
    verdict = Verdict.EQUIVALENT if found.is_negligible else found.verdict
    return f"{found.metric} against {found.baseline}: {ratio}, {verdict}{why}"
