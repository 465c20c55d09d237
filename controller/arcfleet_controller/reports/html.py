"""The report as one self-contained HTML file, and the look that the pages share with it."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from arcfleet_controller.analysis.records import EndedTrial
from arcfleet_controller.reports import advice, charts, sections, setup, tables
from arcfleet_controller.reports.blocks import SIMULATED, Section
from arcfleet_controller.reports.kinds import by_kind
from arcfleet_controller.reports.lengths import length_charts, length_section
from arcfleet_controller.reports.ops import ops_section
from arcfleet_controller.reports.pull_request import pull_request_section
from arcfleet_controller.reports.report import Report
from arcfleet_controller.reports.wording import counted, spoken
from arcfleet_proto import __version__, units
from arcfleet_proto.text import printable

_PACKAGE = "arcfleet_controller.reports"
_STYLE = files(_PACKAGE).joinpath("templates/style.css").read_text("utf-8")
_MOST_TRIAL_ROWS = 1_000
_MOST_TABLE_ROWS = 200


def hash_source(inline: str) -> str:
    """Says how a Content-Security-Policy allows one inline style or script, and no other."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


POLICY = f"default-src 'none'; style-src {hash_source(_STYLE)}; img-src data:; base-uri 'none'"


def environment(*packages: str) -> Environment:
    """Loads the templates of `packages`, which may extend and import the report's own."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, _PACKAGE)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    templates.globals.update(style=Markup(_STYLE), SIMULATED=SIMULATED, version=__version__)
    templates.filters.update(
        spoken=spoken, counted=counted, show=units.show, of_metric=tables.value_text
    )
    return templates


_TEMPLATES = environment()


def section_html(title: str, section: Section, whole: bool) -> str:
    template = _TEMPLATES.get_template("section_file.html" if whole else "section.html")
    return template.render(
        title=title, section=section, policy=POLICY, most_table_rows=_MOST_TABLE_ROWS
    )


def report_html(report: Report, trials: Sequence[EndedTrial], margin: float, whole: bool) -> str:
    kinds = by_kind(report)
    return _TEMPLATES.get_template("file.html" if whole else "report.html").render(
        report=report,
        policy=POLICY,
        extent=tables.extent(report),
        pull_request=pull_request_section(report),
        advice=advice.what_to_run(report),
        results=tables.cross_rig(kinds),
        rig_by_rig=tables.rig_by_rig(report, _MOST_TABLE_ROWS),
        ratios=charts.ratios(report, margin),
        margin=margin,
        lengths=length_charts(kinds),
        points=charts.points(kinds),
        timelines=charts.timelines(report, trials),
        explained=[
            sections.findings(report, quotes=2),
            sections.causes(report),
            sections.expectations(kinds),
            sections.tasks(kinds),
            ops_section(report),
            sections.notes(report),
        ],
        closing=[setup.setup(kinds), sections.method(report), sections.caveats(report)],
        folded=[
            tables.all_measurements(kinds),
            length_section(kinds),
            sections.agreement(kinds),
            sections.bounds(kinds),
        ],
        most_table_rows=_MOST_TABLE_ROWS,
        most_trial_rows=_MOST_TRIAL_ROWS,
    )
