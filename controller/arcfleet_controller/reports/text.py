"""Reports for a terminal: plain text within 100 columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from arcfleet_controller.reports import advice, sections, setup, tables, tuning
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
from arcfleet_proto.text import one_line

_WIDTH = 100
_MOST_RIGS = 10
_GAP = "   "
_CONSOLE = Console()
# A flag stays on one line with its value.
_SHELL_WORD = re.compile(r"""(?:-\S+ (?!-))?(?:'[^']*'|"[^"]*"|\S)+""")
_LONGEST_SENTENCE = 2000
_LONGEST_EXHIBIT = 165
_NARROWEST_HEADER, _NARROWEST_CELL = 28, 24
# The width of a column of labels, by how many there are.
_LABEL_WIDTH = {1: 34, 2: 28, 3: 22}

_Column = list[list[str]]  # the lines of each cell, the header first


def report_text(report: Report) -> str:
    report = tuning.abridged(report)
    kinds = by_kind(report)
    parts = [
        pull_request_section(report),
        advice.what_to_run(report),
        Section("", tables.cross_rig(kinds).blocks),
        sections.findings(report, quotes=1),
        sections.causes(report),
        sections.expectations(kinds),
        sections.tasks(kinds),
        ops_section(report),
        length_section(kinds),
        tables.other_measurements(kinds),
        tables.rig_by_rig(report, _MOST_RIGS),
        sections.bounds(kinds),
        setup.setup(kinds),
        sections.notes(report),
        sections.caveats(report),
    ]
    title = f"{report.job.name} · {tables.extent(report)}"
    return _document([title, report.description], report.simulated, report.answer, parts)


def difference_text(difference: Difference) -> str:
    title = f"{difference.kind.capitalize()} {difference.a} and {difference.b}"
    parts = sections.side_by_side(difference)
    return _document([title], difference.simulated, difference.summary, parts)


def section_text(title: str, section: Section) -> str:
    return _document([title], False, [], [section])


def _document(
    head: list[str], simulated: bool, answer: Sequence[str], parts: Iterable[Section]
) -> str:
    paragraphs = [
        [line for text in [*head, SIMULATED if simulated else ""] for line in _wrapped(text)],
        list(_block(Bullets(list(answer)))),
    ]
    for section in parts:
        blocks = [list(_block(block)) for block in section.blocks]
        if blocks and section.title:
            blocks[0].insert(0, section.title.upper())
        paragraphs += blocks
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def _wrapped(text: str, width: int = _WIDTH, lead: str = "", hang: str = "") -> list[str]:
    text = one_line(text, _LONGEST_SENTENCE)
    room = width - max(len(lead), len(hang))
    if cell_len(text) <= room:
        return [lead + text] if text else []
    # Unlike textwrap, rich knows that a Chinese character takes two columns.
    first, *rest = (line.plain.rstrip() for line in Text(text).wrap(_CONSOLE, room))
    return [lead + first, *(hang + line for line in rest)]


def _block(block: Block) -> Iterator[str]:
    match block:
        case str():
            yield from _wrapped(block)
        case Bullets():
            for item in block.items:
                yield from _wrapped(item, lead="- ", hang="  ")
        case Table():
            yield from _wrapped(block.caption)
            yield from _table(block)
        case ShellLine():
            yield from _continued(block.line)
        case FindingBlock():
            yield from _wrapped(block.title, hang="    ")
            for line in block.lines:
                yield from _wrapped(line, lead="  ", hang="  ")
            for exhibit in block.exhibits:
                text = one_line(exhibit.text.replace("\n", "\\n"), _LONGEST_EXHIBIT)
                yield from _wrapped(text, lead=f"  {exhibit.label:<9}│ ", hang=f"{'│':>12} ")


def _continued(command: str) -> list[str]:
    """Breaks a command between its words, with the backslash that a shell needs."""
    lines = [""]
    for word in _SHELL_WORD.findall(command):
        if lines[-1].strip() and cell_len(f"{lines[-1]} {word} \\") > _WIDTH:
            lines[-1:] = [f"{lines[-1]} \\", " "]
        lines[-1] += f" {word}" if lines[-1] else word
    return lines


def _table(table: Table) -> Iterator[str]:
    """Each row gets a line if that fits; else cells grow taller, and then columns form bands."""
    cells = list(zip(table.header, *table.rows, strict=True))
    limit = _LABEL_WIDTH[table.labels]
    labels = [[_stacked(cell, limit) for cell in column] for column in cells[: table.labels]]
    room = _WIDTH - _span(labels) - len(_GAP)
    columns = [_aligned(column, room) for column in cells[table.labels :]]
    if _span(columns) > room:
        limit = max(room // min(len(columns), 3) - len(_GAP), min(room, _NARROWEST_CELL))
        columns = [[_stacked(cell, limit) for cell in column] for column in cells[table.labels :]]

    bands: list[list[_Column]] = [[]]
    for column in columns:
        if bands[-1] and _span([*bands[-1], column]) > room:
            bands.append([])
        bands[-1].append(column)
    for number, band in enumerate(bands):
        if number:
            yield ""
        yield from _ruled([*labels, *band])


def _shown(cell: Cell) -> str:
    return f"({cell.text})" if cell.void else cell.text


def _trouble(cell: Cell) -> str:
    return cell.trouble.replace("void", "VOID", 1) if cell.void else cell.trouble


def _stacked(cell: Cell, width: int) -> list[str]:
    parts = (f"{_shown(cell)} {cell.verdict}", cell.detail, _trouble(cell))
    return [line for part in parts for line in _wrapped(part, width)]


def _aligned(column: Sequence[Cell], room: int) -> _Column:
    """Each cell gets one line, and whatever follows the values starts at one place."""
    header, *cells = column
    # A verdict with no value takes its place, and so comes before its detail.
    cells = [cell if cell.text else replace(cell, text=cell.verdict, verdict="") for cell in cells]
    values = [one_line(_shown(cell), _LONGEST_SENTENCE) for cell in cells]
    remarks = [one_line(f"{cell.detail} {cell.verdict} {_trouble(cell)}") for cell in cells]
    widest = max(map(cell_len, values), default=0)
    lines = [f"{_padded(v, widest)}  {r}".rstrip() for v, r in zip(values, remarks, strict=True)]
    width = min(room, max([_NARROWEST_HEADER, *map(cell_len, lines)]))
    return [_stacked(header, width), *([line] for line in lines)]


def _width(column: _Column) -> int:
    return max((cell_len(line) for cell in column for line in cell), default=0)


def _span(columns: Sequence[_Column]) -> int:
    return sum(map(_width, columns)) + len(_GAP) * (len(columns) - 1)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def _ruled(columns: Sequence[_Column]) -> Iterator[str]:
    widths = [_width(column) for column in columns]
    for number, row in enumerate(zip(*columns, strict=True)):
        for line in zip_longest(*row, fillvalue=""):
            yield _GAP.join(map(_padded, line, widths)).rstrip()
        if number == 0:
            yield _GAP.join("─" * width for width in widths)
