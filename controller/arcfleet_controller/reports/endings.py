"""The ending of a report's file name says its format."""

from typing import NamedTuple


class Kind(NamedTuple):
    format: str
    media_type: str


KIND_OF_ENDING = {
    ".txt": Kind("text", "text/plain"),
    ".json": Kind("json", "application/json"),
    ".md": Kind("markdown", "text/plain"),
    ".html": Kind("html", "text/html"),
    ".csv": Kind("csv", "text/csv"),
    ".xml": Kind("junit", "application/xml"),
    ".yaml": Kind("repro", "text/plain"),
}
