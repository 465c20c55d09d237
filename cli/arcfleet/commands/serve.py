"""`arcfleet serve`."""

import ipaddress
from contextlib import suppress
from pathlib import Path

import click

from arcfleet.options import Duration, database_option, database_url
from arcfleet.output import note
from arcfleet_controller.settings import ControllerSettings
from arcfleet_proto.home import controller_dir
from arcfleet_proto.invites import split_address
from arcfleet_proto.local_controller import pages_address


@click.command(context_settings={"show_default": True})
@click.option(
    "--listen",
    default="127.0.0.1:7443",
    metavar="HOST:PORT",
    help="For rigs and clients, over TLS. 0.0.0.0:7443 lets other machines in.",
)
@click.option(
    "--http",
    default="127.0.0.1:7480",
    metavar="HOST:PORT",
    help="For the pages and /metrics: read-only, with no login.",
)
@click.option(
    "--public-address", default="", metavar="HOST:PORT", help="The address that invites hold."
)
@database_option
@click.option("--ray-address", metavar="ADDRESS", help="Spread the analysis over this Ray cluster.")
@click.option(
    "--lease", type=Duration(), default="2 min", help="A silent rig keeps its round so long."
)
@click.option(
    "--keep-logs", type=Duration(), default="90 days", help="Logs and series outlive a job so long."
)
@click.option(
    "--targets",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Names where notices go; by default targets.yaml in the controller's folder.",
)
def serve(
    listen: str,
    http: str,
    public_address: str,
    database: str | None,
    ray_address: str | None,
    lease: float,
    keep_logs: float,
    targets: Path | None,
) -> None:
    """Start the controller, and run until Ctrl-C."""
    from arcfleet_controller.server import run_controller

    settings = ControllerSettings(
        folder=controller_dir(),
        database=database_url(database),
        listen=listen,
        http=http,
        public_address=public_address,
        lease=lease,
        retention=keep_logs,
        ray_address=ray_address,
        targets=targets and targets.absolute(),
    )
    run_controller(settings, _greet, note)


def _greet(settings: ControllerSettings) -> None:
    note(f"The controller is ready on {settings.listen}; invites hold {settings.public_address}.")
    note(f"Pages and /metrics: {pages_address(settings.folder)}")
    with suppress(ValueError):
        if ipaddress.ip_address(split_address(settings.listen)[0]).is_loopback:
            note("Only this machine can join. For others: --listen 0.0.0.0:7443")
    note("Next: `arcfleet invite` makes an invite for a rig.")
