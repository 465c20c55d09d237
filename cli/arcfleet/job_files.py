"""Reads the job file that a command was given."""

import os
import shlex
from pathlib import Path

from arcfleet.output import note
from arcfleet_controller.spec.model import Job
from arcfleet_proto import engines
from arcfleet_proto.documents import load, read_text
from arcfleet_proto.errors import BadInput
from arcfleet_proto.shipped import shipped
from arcfleet_proto.text import one_line


def read_job(path: Path) -> str:
    """Someone who gives a model or a launch line instead is told which command takes that."""
    given = str(path)
    programs = [engine.programs[0] for engine in engines.descriptions()]
    is_line = " " in given and any(Path(word).name in programs for word in given.split())
    if is_line and not os.path.exists(path):
        cause = "this is a launch line, not a job file"
        raise BadInput(f"{cause}: give it to `arcfleet compare` or `arcfleet tune`")
    if path.suffix.lower() == ".gguf":
        line = shlex.quote(shlex.join([engines.default().programs[0], "-m", given]))
        cause = f"{one_line(given)} is a model, not a job file"
        raise BadInput(f"{cause}. To measure it: arcfleet compare {line}")
    if not os.path.exists(path) and os.path.isfile(example := shipped("jobs") / path.name):
        raise BadInput(f"there is no file {given}; the example of that name is {example}")
    return read_text(path)


def note_track(text: str) -> None:
    """Says that a track's file, which is known to be valid, is about to run only once."""
    if load(text, "", Job).track:
        note("note: this runs the job once. `arcfleet track add` runs it on its schedule.")
