"""Writes the dashboards' JSON: `python -m grafana.build`."""

import json
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana import controller, fleet, results, rig, tracks

FOLDER = Path(__file__).parent / "dashboards"
# The Prometheus source reads these from an annotation, but the SDK has no setters for them.
_ANNOTATION_TEXT = {"titleFormat": "{{variant}}", "textFormat": "{{job_name}}", "step": "2s"}


def dashboards() -> dict[str, str]:
    """The text of each file, by its name."""
    boards = {
        "fleet": fleet,
        "rig": rig,
        "results": results,
        "tracks": tracks,
        "controller": controller,
    }
    return {f"{name}.json": _text(module.build().build()) for name, module in boards.items()}


def _text(dashboard: object) -> str:
    board: dict[str, Any] = json.loads(JSONEncoder().encode(dashboard))
    for number, panel in enumerate(board["panels"], start=1):
        panel["id"] = number
    for annotation in board["annotations"].get("list", []):
        annotation |= _ANNOTATION_TEXT
    return json.dumps(board, indent=2, sort_keys=True, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    for file_name, text in dashboards().items():
        (FOLDER / file_name).write_text(text, "utf-8")
