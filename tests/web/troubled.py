"""The real controller in this process, over a store of made-up jobs. Its numbers are simulated."""

import zlib
from contextlib import closing, contextmanager

from arcfleet_controller.store import access, result_queries
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_proto.connection import Credentials
from tests.scheduling.world import World
from tests.support.made_up import job_text, result_of
from tests.support.waiting import until
from tests.system.in_process import controller_in_process

LONG_NAME = "averylongnamewithnoplacetobreak" * 2
ENDED_JOBS = 55
# The ids of the jobs that `_history` makes.
STALLED, QUEUED, MIXED, SOAK, LONGER, CRASHED, SLIGHT = map(str, range(1, 8))


def _submit(world, name, *lines, **options):
    text = job_text(*lines, **options).replace("made-up", name)
    return world.offer(text).id


def _mixed(spec, outcome, rig):
    if spec.variant == "garbled":
        return World.garbled(spec, outcome, rig)
    result = result_of(spec, "crashed" if spec.variant == "broken" else outcome, rig)
    if result.outcome == "ok":
        result.hashes["model"] = "sha256:" + "ab" * 32
        result.metrics.update({"start_time": 3, f"vram_peak@{rig.gpus[0].address}": 2e10})
    if spec.job_name == "slight":
        result.metrics["decode_tps@1"] = 50.2 if spec.variant == "b" else 50
        result.metrics["decode_tps@1"] += zlib.crc32(spec.id.encode()) % 9 * 1e-3
    if not spec.probes:
        del result.metrics["decode_tps@1"]
    return result


def _history(world):
    world.outcome_of = _mixed
    world.add_rig("away", "B70", sandboxed=True)
    _submit(world, LONG_NAME, "rigs: [{name: away}]")
    world.set_unavailable("away", "paused by the owner")
    world.finish("away")
    world.finish("away")
    _submit(world, "next", "rigs: [{name: away}]", "priority: -1")
    world.add_rig("pair", "B60", "B60")
    world.add_rig("laptop", "B390", sandboxed=True)
    both, pair = "rigs: [{gpu: B60, gpus: 2}, {gpu: B390}]", "rigs: [{name: pair}]"
    _submit(world, "mixed bag", both, variants=("a", "garbled", "broken"), rounds=8)
    _submit(world, "soak", pair, "measure: []")
    _submit(world, "longer", pair, "measure: [{serve: {max_tokens: 99}}]")
    _submit(world, "crashed", pair, "measure: [{serve: {max_tokens: 7}}]", variants=["broken"])
    _submit(world, "slight", pair, "measure: [{serve: {max_tokens: 55}}]", rounds=6)
    world.run()
    for _ in range(ENDED_JOBS):
        world.cancel(_submit(world, "dropped", "rigs: [{name: away}]"))
    world.add_rig("banned", "B60")
    world.revoke("banned")
    with world.database.writing() as connection:
        access.issue_token(connection, "new", "rig")


@contextmanager
def troubled_fleet(folder):
    """No rig is connected. Two jobs are open, and older than a page of ended ones."""
    url = sqlite_url(folder / "store.db")
    with closing(Database(url)) as database:
        database.upgrade()
    with closing(World(url)) as world:
        _history(world)
    with controller_in_process(folder) as controller:

        def summarised():
            with controller.database.reading() as connection:
                return not result_queries.unsummarised(connection)

        until(summarised)
        yield controller


def credentials_of(controller, name):
    """Gives an enrolled rig a new token, and leaves the time at which it joined as it was."""
    with controller.database.writing() as connection:
        members = access.members
        own = members.c.name == name
        joined_at = connection.execute(members.select().where(own)).one().joined_at
        token = access.issue_token(connection, name, "rig")
        connection.execute(members.update().where(own).values(joined_at=joined_at))
    admin = controller.admin.credentials
    return Credentials(admin.address, admin.certificate, name, token)
