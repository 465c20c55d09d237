"""One report, in whichever format is asked for."""

from collections.abc import Callable, Mapping, Sequence

from arcfleet_controller.analysis.records import EndedTrial, JobRecord
from arcfleet_controller.reports import data, markdown, repro, text
from arcfleet_controller.reports.build import build_report
from arcfleet_controller.reports.imported import render_imported
from arcfleet_controller.reports.report import Difference, Report
from arcfleet_proto.errors import BadInput
from arcfleet_proto.outcomes import COUNTED
from arcfleet_proto.v1.control_pb2 import Document
from arcfleet_proto.v1.plan_pb2 import JobPlan

_OF_THE_REPORT: Mapping[str, Callable[[Report], str]] = {
    "text": text.report_text,
    "json": data.as_json,
    "markdown": markdown.report_markdown,
    "csv": data.report_csv,
    "junit": data.report_junit,
}
_OF_A_DIFFERENCE: Mapping[str, Callable[[Difference], str]] = {
    "text": text.difference_text,
    "json": data.as_json,
    "markdown": markdown.difference_markdown,
}


def render(
    job: JobRecord, plan: JobPlan, trials: Sequence[EndedTrial], format: str, trial_id: str = ""
) -> Document:
    """The format `page` is the part of the HTML report that the live job page embeds."""
    _require(format, [*_OF_THE_REPORT, "html", "repro", "page"])
    if plan.imported:
        return Document(text=render_imported(job, plan.imported, format), state=job.state, ran=True)
    return render_report(build_report(job, plan, trials), plan, trials, format, trial_id)


def render_report(
    report: Report, plan: JobPlan, trials: Sequence[EndedTrial], format: str, trial_id: str = ""
) -> Document:
    if format in _OF_THE_REPORT:
        body = _OF_THE_REPORT[format](report)
    elif format == "repro" and trial_id:
        body = repro.trial_script(report, trials, trial_id)
    elif format == "repro":
        body = repro.job_file(report, plan, trials)
    else:
        # Only these two formats pay for importing Jinja2.
        from arcfleet_controller.reports.html import report_html

        body = report_html(report, trials, plan.margin, whole=format == "html")
    ran = any(trial.outcome in COUNTED for trial in report.trials)
    return Document(
        text=body,
        state=report.job.state,
        findings=report.findings,
        ran=ran,
        regression=report.regression,
    )


def render_difference(difference: Difference, format: str) -> str:
    _require(format, list(_OF_A_DIFFERENCE))
    return _OF_A_DIFFERENCE[format](difference)


def _require(format: str, known: Sequence[str]) -> None:
    if format not in known:
        raise BadInput(f"there is no format {format!r}: choose one of {', '.join(known)}")
