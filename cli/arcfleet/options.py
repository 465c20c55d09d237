"""Options that several commands share."""

import difflib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from arcfleet_controller.reports.endings import KIND_OF_ENDING
from arcfleet_proto import units
from arcfleet_proto.errors import BadInput, Unreachable
from arcfleet_proto.home import database_file
from arcfleet_proto.outcomes import FINDINGS, Outcome

if TYPE_CHECKING:
    from arcfleet.client import Client
    from arcfleet.kept_jobs import KeptJobs

_Command = TypeVar("_Command", bound=Callable[..., Any])
REPORT_FORMATS = ("markdown", "html", "csv", "junit")
_FAIL_ON = (
    *(outcome.value for outcome in Outcome if outcome in FINDINGS),
    *("worse", "missed", "unmeasured", "outlier", "regression"),
)
_NONE_KEPT = "this machine has kept no job yet: `arcfleet compare` or `run` makes one"
_EVERYDAY_WORDS = {
    "crash": "crashed",
    "crashes": "crashed",
    "hang": "hung",
    "oom": "out_of_memory",
    "expect": "missed",
    "expectation": "missed",
    "expectations": "missed",
    "miss": "missed",
}


class Duration(click.ParamType[float]):
    name = "time"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        try:
            seconds = units.parse(str(value), "s")
        except ValueError as error:
            self.fail(str(error), param, ctx)
        if seconds <= 0:
            self.fail("it must be longer than nothing", param, ctx)
        return seconds


def _findings(_ctx: click.Context, _param: click.Parameter, values: tuple[str, ...]) -> set[str]:
    typed = ",".join(values).lower().replace("-", "_").replace(",", " ").split()
    words = {_EVERYDAY_WORDS.get(word, word) for word in typed}
    for word in sorted(words - {*_FAIL_ON, "none", "any"}):
        near = "".join(
            f" Did you mean {one}?" for one in difflib.get_close_matches(word, _FAIL_ON, 1)
        )
        raise click.BadParameter(f"{word!r} is not one of {', '.join(_FAIL_ON)}, any, none.{near}")
    # A regression is always one of the other findings too.
    return set(_FAIL_ON) - {"regression"} if "any" in words else words - {"none"}


def fail_on_option(default: str) -> Callable[[_Command], _Command]:
    return click.option(
        "--fail-on",
        multiple=True,
        default=[default],
        show_default=True,
        callback=_findings,
        metavar="FINDINGS",
        help=f"Exit with 1 on these, separated by commas: {', '.join(_FAIL_ON)}, any or none.",
    )


def policy_option(
    help: str = "Instead of the one that `join` wrote.",
) -> Callable[[_Command], _Command]:
    file = click.Path(exists=True, dir_okay=False, path_type=Path)
    return click.option("--policy", type=file, help=help)


save_option = click.option(
    "--save",
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"Also write the report here, in the format of the ending: {' '.join(KIND_OF_ENDING)}.",
)
local_option = click.option(
    "--local", is_flag=True, help="Use this machine's own jobs, although you are logged in."
)
database_option = click.option(
    "--database",
    metavar="URL",
    envvar="ARCFLEET_DATABASE",
    show_envvar=True,
    help="postgresql://... or sqlite:///FILE; by default SQLite in arcfleet's home.",
)


def database_url(given: str | None) -> str:
    from arcfleet_controller.store.database import sqlite_url

    return given or sqlite_url(database_file())


def job_source(local: bool) -> "Client | KeptJobs":
    """Returns the controller, or this machine's kept jobs where there is none to ask."""
    from arcfleet.client import Client

    if not local:
        try:
            return Client()
        except Unreachable as error:
            if not database_file().exists():
                raise Unreachable(f"{_NONE_KEPT}. For a fleet's jobs, it {error}") from None
    elif not database_file().exists():
        raise BadInput(_NONE_KEPT)
    from arcfleet.kept_jobs import KeptJobs

    return KeptJobs()
