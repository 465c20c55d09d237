"""Reports for a bug thread, in GitHub's Markdown and within the size of one comment."""

import re
from collections.abc import Iterable, Iterator, Sequence

from arcfleet_controller.reports import advice, sections, setup, tables
from arcfleet_controller.reports.blocks import (
    SIMULATED,
    Block,
    Bullets,
    Cell,
    FindingBlock,
    Section,
    ShellLine,
    Table,
)
from arcfleet_controller.reports.kinds import by_kind
from arcfleet_controller.reports.lengths import length_section
from arcfleet_controller.reports.ops import ops_section
from arcfleet_controller.reports.pull_request import pull_request_section
from arcfleet_controller.reports.report import Difference, Report
from arcfleet_proto import __version__
from arcfleet_proto.text import one_line

# GitHub takes 65,536 characters in a comment; these shares of it add up to less.
_ANSWER_ROOM, _RESULTS_ROOM, _SECTION_ROOM = 4_000, 12_000, 3_000
_FOLD_ROOM = 40_000
_COLUMNS = 6
_MOST_RIGS = 10
_LONGEST_EXHIBIT = 300
_LEFT_OUT = "*Cut short to fit a comment: the HTML and JSON reports have the rest.*"
_STRESSED = ("better", "worse", "missed")

_MARKUP = re.compile(
    r"[\\`*\[\]<>|~&$#]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # an underscore inside a word does nothing
    r"|^[-+](?=-*(?: |$))"  # lists and rules
    r"|(?<=ttp|tps|ftp):(?=//)|(?<=www)\.",  # bare links
    re.IGNORECASE,
)
_NUMBERED = re.compile(r"^(\d+)([.)](?: |$))")
# GitHub notifies @name and links #123 even behind a backslash; a word joiner stops it.
_REFERENCE = re.compile(r"(?<![A-Za-z0-9])@(?=\w)|#(?=\d)")


def escaped(text: str) -> str:
    text = _MARKUP.sub(r"\\\g<0>", one_line(text, 1500))
    text = _NUMBERED.sub(r"\1\\\2", text)
    return _REFERENCE.sub("\\g<0>&#8288;", text)


def report_markdown(report: Report) -> str:
    kinds = by_kind(report)
    measurements = tables.all_measurements(kinds)
    parts = [
        *_section(advice.what_to_run(report)),
        *_fitted(_blocks(tables.cross_rig(kinds).blocks), _RESULTS_ROOM),
        *_section(sections.findings(report, quotes=1)),
        *_section(sections.causes(report)),
        *_section(sections.expectations(kinds)),
        *_section(sections.tasks(kinds)),
        *_section(ops_section(report)),
        *_section(length_section(kinds)),
        *_section(measurements, folded=len(measurements.blocks) > 1, room=2 * _SECTION_ROOM),
        *_section(tables.rig_by_rig(report, _MOST_RIGS), folded=True),
        *_section(sections.bounds(kinds), folded=True),
        *_section(setup.setup(kinds)),
        *_section(sections.method(report)),
        *_section(sections.notes(report)),
        *_section(sections.caveats(report)),
        f"<sub>arcfleet {__version__}, {escaped(tables.extent(report))}</sub>",
    ]
    if report.pull_request:
        return _comment(report, report.pull_request.subject, parts)
    return _document(report.job.name, report.description, report.simulated, report.answer, parts)


def _comment(report: Report, subject: str, parts: list[str]) -> str:
    """A pull request's thread shows only the verdict and one table until the rest is unfolded."""
    summary, *answer = report.answer
    about = f"Job {report.job.id}, {report.job.name}. The commit's subject is: {subject}"
    paragraphs = [
        f"**{escaped(summary)}**",
        f"> **{SIMULATED}**" if report.simulated else "",
        *_fitted(_blocks(pull_request_section(report).blocks), _RESULTS_ROOM),
        "<details><summary>The whole report</summary>",
        *_fitted([*_blocks([about, Bullets(answer)]), *parts], _FOLD_ROOM),
        "</details>",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def difference_markdown(difference: Difference) -> str:
    title = f"{difference.kind.capitalize()} {difference.a} and {difference.b}"
    parts = [
        part
        for section in sections.side_by_side(difference)
        for part in _section(section, room=_RESULTS_ROOM)
    ]
    return _document(title, "", difference.simulated, difference.summary, parts)


def section_markdown(title: str, section: Section) -> str:
    body = _fitted(_blocks(section.blocks), 4 * _RESULTS_ROOM)
    return _document(title, "", False, [], list(body))


def _document(
    title: str, question: str, simulated: bool, answer: Sequence[str], parts: list[str]
) -> str:
    head = [
        f"## {escaped(title)}",
        f"> **{SIMULATED}**" if simulated else "",
        escaped(one_line(question, 600)),
    ]
    lead = [f"**{escaped(sentence)}**" for sentence in answer[:1]]
    lead += _blocks([Bullets(list(answer[1:]))])
    return "\n\n".join(filter(None, [*head, *_fitted(lead, _ANSWER_ROOM), *parts])) + "\n"


def _section(section: Section, folded: bool = False, room: int = _SECTION_ROOM) -> list[str]:
    if not section.blocks:
        return []
    body = list(_fitted(_blocks(section.blocks), room))
    if folded:
        return [f"<details><summary>{section.title}</summary>", *body, "</details>"]
    return [f"### {section.title}", *body]


def _fitted(paragraphs: Iterable[str], room: int) -> Iterator[str]:
    """Keeps as many as fit. A table or a list may lose its last lines, but a fence never."""
    for paragraph in paragraphs:
        if len(paragraph) > room:
            lines = paragraph[:room].split("\n")[:-1]
            if len(lines) > 2 and not paragraph.startswith("`"):
                yield "\n".join(lines)
            yield _LEFT_OUT
            return
        room -= len(paragraph) + 2
        yield paragraph


def _blocks(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case str():
                yield escaped(block)
            case Bullets():
                yield "\n".join(f"- {escaped(item)}" for item in block.items)
            case Table():
                yield from _table(block)
            case ShellLine():
                # It is one line that starts with a name, so it cannot close the fence.
                yield f"```sh\n{block.line}\n```"
            case FindingBlock():
                yield from _finding(block)


def _table(table: Table) -> Iterator[str]:
    if table.caption:
        yield f"**{escaped(table.caption)}**"
    for start in range(table.labels, len(table.header), _COLUMNS):
        band = table.band(start, start + _COLUMNS)
        header, *rows = (f"| {' | '.join(map(_cell, row))} |" for row in [band.header, *band.rows])
        yield "\n".join([header, "|" + "---|" * len(band.header), *rows])


def _cell(cell: Cell) -> str:
    first = f"~~{escaped(cell.text)}~~" if cell.void else escaped(cell.text)
    if cell.verdict:
        first += f" **{cell.verdict}**" if cell.verdict in _STRESSED else f" {cell.verdict}"
    trouble = f"**{escaped(cell.trouble)}**" if cell.trouble else ""
    return "<br>".join(filter(None, [first, escaped(cell.detail), trouble]))


def _finding(finding: FindingBlock) -> Iterator[str]:
    yield f"**{escaped(finding.title)}**"
    yield from map(escaped, finding.lines)
    if finding.exhibits:
        body = "\n".join(
            f"{exhibit.label + ':':<10}"
            + one_line(exhibit.text.replace("\n", "\\n"), _LONGEST_EXHIBIT)
            for exhibit in finding.exhibits
        )
        # Each line starts with its label, so none can close the fence.
        yield f"```text\n{body}\n```"
