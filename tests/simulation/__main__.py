"""`make simulate`: the simulated fleet, to explore by hand."""

import shlex
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click

from arcfleet_proto.errors import ArcfleetError
from tests.simulation.driver import Conditions
from tests.simulation.fleet import USUAL_KINDS, SimulatedFleet
from tests.simulation.rigs import KINDS

_WELCOME = """
The simulated fleet is up: {rigs}. Its numbers are simulated.
Its pages are at {http}

In another terminal:

  export ARCFLEET_HOME={home}
  {arcfleet} rigs
  {arcfleet} submit jobs/b70-mtp-bisect.yaml --wait

docs/simulation.md says which job in jobs/ finds what on which rig.
To see how the pages show trouble, pause a rig, or end its agent with kill:

{agents}

Ctrl-C stops the fleet and removes its files."""
_FACTOR = click.FloatRange(min=0.1)


def _report_stopped_agents(fleet):
    """An agent that is stopped, killed or revoked leaves the rest of the fleet running."""
    for name, process in list(fleet.local.agents.items()):
        if process.poll() is not None:
            del fleet.local.agents[name]
            rig = fleet.rigs[name]
            changed = {**fleet.env, **rig.env, "ARCFLEET_HOME": fleet.local.rig_home(name)}
            command = ["env", *(f"{key}={value}" for key, value in changed.items())]
            command += [sys.executable, "-m", "arcfleet_agent", "--ignore-when"]
            again = shlex.join([*command, "--policy", str(rig.policy)])
            click.echo(f"The agent of {name} has ended. To start it again:\n\n  {again}\n")


def _kinds(context, option, text):
    return [click.Choice(list(KINDS))(kind.strip(), option, context) for kind in text.split(",")]


@click.command(context_settings={"show_default": True})
@click.option(
    "--rigs", default=",".join(USUAL_KINDS), callback=_kinds, help="Repeat a kind for like rigs."
)
@click.option("--speedup", type=_FACTOR, default=1, help="Of tokens. Ratios hold at any value.")
@click.option("--wait-speedup", type=_FACTOR, default=1, help="Of loading, prompts and bench.")
@click.option(
    "--guilty",
    type=click.Choice(["commit", "card"]),
    default="commit",
    help="What garbles SYCL's MTP output.",
)
@click.option("--hang-rate", type=click.FloatRange(0, 1), default=0, help="Of engine starts.")
@click.option("--seed", default=0, help="Of the noise and the hangs.")
def simulate(rigs, **conditions):
    """Runs simulated rigs under the real controller and agents, until Ctrl-C."""
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    click.echo("Starting the controller and the agents...", err=True)
    try:
        with (
            suppress(KeyboardInterrupt),
            tempfile.TemporaryDirectory(prefix="arcfleet-sim-") as folder,
            SimulatedFleet(Path(folder), rigs, Conditions(**conditions)) as fleet,
        ):
            arcfleet = Path(sys.executable).with_name("arcfleet")
            where = {"http": fleet.http, "home": fleet.local.home, "arcfleet": arcfleet}
            agents = "\n".join(
                f"  ARCFLEET_HOME={fleet.local.rig_home(name)} {arcfleet} agent pause --for 10min"
                f"  # {name}: process {process.pid}"
                for name, process in fleet.local.agents.items()
            )
            click.echo(_WELCOME.format(rigs=", ".join(fleet.rigs), agents=agents, **where))
            while True:
                _report_stopped_agents(fleet)
                fleet.local.check_alive()
                time.sleep(1)
    except ArcfleetError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    simulate()
