"""The `arcfleet` command. A subcommand is imported only when it runs, so that help is instant."""

import atexit
import gc
import importlib
import os
import sys
from keyword import iskeyword

import click

from arcfleet.output import INTERRUPTED
from arcfleet_proto import __version__
from arcfleet_proto.errors import ArcfleetError
from arcfleet_proto.text import printable

# Name -> (its module in arcfleet.commands, its line of help).
COMMANDS = {
    "compare": ("compare", "Find the fastest of your launch lines, and check its output."),
    "tune": ("compare", "Find the best settings for a launch line on this machine."),
    "demo": ("demo", "See the whole product on this machine, with a real model."),
    "run": ("run", "Run one job on this machine alone."),
    "validate": ("validate", "Check a job file and list its variants."),
    "releases": ("releases", "List the releases that a job can name."),
    "submit": ("jobs", "Send a job to the fleet."),
    "pr": ("pr", "Find what a pull request changes on each kind of card."),
    "jobs": ("jobs", "List jobs."),
    "status": ("jobs", "Show how a job stands, rig by rig."),
    "logs": ("jobs", "Print the engine and build logs of a job."),
    "cancel": ("jobs", "Stop a job."),
    "report": ("jobs", "Print what a job found."),
    "rerun": ("history", "Run a job again, as a new one."),
    "extend": ("history", "Add rounds to a job that has ended."),
    "delete": ("history", "Delete a job that has ended."),
    "rename": ("history", "Rename a rig, with its history."),
    "import": ("imports", "Keep benchmark results that you already have."),
    "track": ("tracks", "Follow upstream, and be told which commit broke what."),
    "targets": ("tracks", "List the targets of notices, or try one."),
    "rigs": ("rigs", "List the rigs, or show one."),
    "diff": ("rigs", "Compare two rigs, or two jobs."),
    "check": ("check", "Run the text check on replies saved elsewhere."),
    "serve": ("serve", "Start the controller."),
    "invite": ("access", "Make or list invites for rigs and submitters."),
    "login": ("access", "Become a submitter, with an invite."),
    "revoke": ("access", "Shut out a rig, a submitter or an invite."),
    "backup": ("backup", "Save the controller's state, also while it runs."),
    "restore": ("backup", "Put a backup in place."),
    "agent": ("agent", "Lend this machine to a fleet."),
}
_CONTROLLER_EXTRA = {
    "ray",
    "sqlalchemy",
    "alembic",
    "scipy",
    "cryptography",
    "prometheus_client",
    "jinja2",
    "psycopg",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"arcfleet.commands.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name + "_" * iskeyword(cmd_name))
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Click suggests only among commands that are loaded, and here none is."""
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            import difflib

            if near := difflib.get_close_matches(args[0].lower(), COMMANDS, 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {near[0]!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] not in _CONTROLLER_EXTRA:
                raise
            message = (
                f"this command needs the controller's packages ({error.name} is missing). "
                "In a clone of arcfleet, run `pipx install --force '.[controller]'`, "
                "or in a virtual environment `pip install '.[controller]'`"
            )
            status = ArcfleetError.exit_status
        except ArcfleetError as error:
            message, status = str(error), error.exit_status
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)
        except OSError as error:
            message, status = str(error), ArcfleetError.exit_status
        except KeyboardInterrupt:
            message, status = "interrupted", INTERRUPTED
        click.echo(f"arcfleet: {printable(message)}", err=True)
        raise click.exceptions.Exit(status)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="arcfleet")
def main() -> None:
    """Run LLM benchmark and correctness jobs on a fleet of Intel Arc machines."""
    # Imports make many objects that live for good. Searching them for garbage, as they are made
    # and again at the exit, would take a fifth of a short command's time.
    gc.set_threshold(20_000, 20, 50)
    atexit.register(gc.freeze)
