"""The operator's file of targets: a name and an Apprise address on each line.

An address is a secret, and a mistake can put one anywhere in a line. So no error quotes the file,
which is why `arcfleet_proto.documents` does not parse it.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import yaml

from arcfleet_proto.documents import Lines, read_text
from arcfleet_proto.errors import ArcfleetError, BadInput
from arcfleet_proto.text import NAME, one_line

_MOST_TARGETS = 20
_ADDRESS = re.compile(r"[A-Za-z][\w+.-]*://.*")
_FORM = "write each target as `NAME: ADDRESS`, with a space after the colon"
_SLIPS = {
    "```": "remove the lines of backticks around the file",
    "\u00a0": "the file has a no-break space, which YAML does not take for a space",
    "\t": "use spaces, not tabs",
}


def read_targets(path: Path) -> dict[str, str]:
    """Gives each address by its name. Without the file there are none."""
    if not os.path.lexists(path):
        return {}
    lines, text = Lines(str(path)), read_text(path)
    try:
        root = yaml.compose(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        advice = next((advice for part, advice in _SLIPS.items() if part in text), _FORM)
        raise lines.error_at(mark.line + 1 if mark else 1, f"not valid YAML: {advice}") from None
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise lines.error_at(root.start_mark.line + 1, _FORM)
    targets: dict[str, str] = {}
    for name, address in root.value:
        if mistake := _mistake(name, address, targets):
            raise lines.error_at(name.start_mark.line + 1, mistake)
        targets[name.value] = address.value.strip()
    return targets


def _mistake(name: yaml.Node, address: yaml.Node, earlier: dict[str, str]) -> str:
    if not isinstance(name, yaml.ScalarNode) or not NAME.fullmatch(name.value):
        return "a name has up to 63 letters, digits, dots, dashes and underscores"
    if name.value in earlier:
        return "an earlier target has this name"
    if not isinstance(address, yaml.ScalarNode):
        return f"a name stands for one address, and a track can list several names: {_FORM}"
    if not _ADDRESS.fullmatch(address.value.strip()):
        return "the address must be one of Apprise's, which begin like slack:// or mailto://"
    if address.end_mark.line > address.start_mark.line and not address.style:
        return "the address runs on into the next line: indent no line"
    if len(earlier) == _MOST_TARGETS:
        return f"more than {_MOST_TARGETS} targets, the limit"
    return ""


def check_names(path: Path, names: Iterable[str]) -> None:
    """It quotes no unknown name that could be an address."""
    if not (wanted := list(names)):
        return
    try:
        known = read_targets(path)
    except BadInput as error:
        raise ArcfleetError(f"the operator must mend the controller's targets: {error}") from None
    for name in wanted:
        if name not in known:
            which = f"named {one_line(name)!r}" if NAME.fullmatch(name) else "of such a name"
            choice = f"choose from {', '.join(known)}" if known else "there are none yet"
            raise BadInput(
                f"there is no target {which}: {choice}. "
                f"The operator names targets in the controller's {path.name}"
            )
