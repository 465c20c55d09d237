"""The Gateway's work: the gRPC and HTTP listeners, and the tasks behind them."""

import asyncio
import time
from collections.abc import Callable

import grpc
from aiohttp import web

from arcfleet_controller import analysis_tasks
from arcfleet_controller.certificate import load_identity
from arcfleet_controller.gateway import completions
from arcfleet_controller.gateway.checkup import Checkup
from arcfleet_controller.gateway.control_service import ControlService
from arcfleet_controller.gateway.fleet_service import FleetService
from arcfleet_controller.gateway.live import LiveFleet
from arcfleet_controller.gateway.notice_service import NoticeService
from arcfleet_controller.gateway.overview import Overview
from arcfleet_controller.gateway.relay import Relay
from arcfleet_controller.gateway.renderer import Renderer
from arcfleet_controller.gateway.track_service import TrackService
from arcfleet_controller.gateway.tracker import Tracker
from arcfleet_controller.notices.courier import Courier
from arcfleet_controller.scheduler.service import SchedulerService
from arcfleet_controller.settings import ControllerSettings
from arcfleet_controller.store import rig_queries
from arcfleet_controller.store.database import Database
from arcfleet_controller.web.app import make_app
from arcfleet_proto.connection import MAX_RESULT_BYTES, SILENCE_LIMIT
from arcfleet_proto.invites import fingerprint, split_address
from arcfleet_proto.v1.agent_pb2_grpc import add_FleetServicer_to_server
from arcfleet_proto.v1.control_pb2_grpc import add_ControlServicer_to_server
from arcfleet_proto.v1.notices_pb2_grpc import add_NoticesServicer_to_server
from arcfleet_proto.v1.tracks_pb2_grpc import add_TracksServicer_to_server

_MOST_CALLS = 20_000
_TIME_TO_ANSWER = 10
_SERVER_OPTIONS = (
    # Room to hear an oversized result out and refuse it, which a broken stream could not.
    ("grpc.max_receive_message_length", 4 * MAX_RESULT_BYTES),
    ("grpc.so_reuseport", 0),
    ("grpc.max_connection_idle_ms", 300_000),
    # A fixed window, since measuring each link would add a ping to most messages.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 1 << 20),
    # A whole fleet dials at once after a restart.
    ("grpc.server.max_pending_requests", _MOST_CALLS),
    ("grpc.server.max_pending_requests_hard_limit", _MOST_CALLS),
    # Calls are taken oldest first. At gRPC's 30 s, each would be one whose rig is about to give up.
    ("grpc.server_max_unrequested_time_in_server", int(SILENCE_LIMIT) - _TIME_TO_ANSWER),
)


async def serve(
    settings: ControllerSettings,
    scheduler: SchedulerService,
    run: analysis_tasks.Runner,
    ready: Callable[[], None],
    clock: Callable[[], float] = time.time,
) -> None:
    """Runs until it is cancelled. The tracks fall due by `clock`."""
    database = Database(settings.database)
    identity = load_identity(settings.folder)
    live = LiveFleet(await database.read(rig_queries.enrolled_rigs))
    relay = Relay(scheduler, live, database)
    checkup = Checkup(scheduler, relay, database)
    overview = Overview(database, live, relay, checkup, Renderer(run))
    fleet = FleetService(overview)
    control = ControlService(settings, fingerprint(identity.certificate), overview, fleet)
    courier = Courier(database, settings.targets_file, settings.folder)
    tracker = Tracker(settings, overview, run, clock)
    with completions.taken_in_batches():
        server = grpc.aio.server(options=_SERVER_OPTIONS, maximum_concurrent_rpcs=_MOST_CALLS)
    add_FleetServicer_to_server(fleet, server)
    add_ControlServicer_to_server(control, server)
    add_NoticesServicer_to_server(NoticeService(database, courier, settings.targets_file), server)
    add_TracksServicer_to_server(TrackService(overview, tracker, settings.targets_file), server)
    pages = web.AppRunner(make_app(overview), access_log=None, shutdown_timeout=1)
    await pages.setup()
    try:
        await web.TCPSite(pages, *split_address(settings.http)).start()
        pair = identity.key.encode(), identity.certificate.encode()
        server.add_secure_port(settings.listen, grpc.ssl_server_credentials([pair]))
        await server.start()
        async with asyncio.TaskGroup() as group:
            group.create_task(relay.run())
            group.create_task(checkup.run())
            group.create_task(fleet.drop_silent_streams())
            group.create_task(courier.run())
            group.create_task(tracker.run())
            group.create_task(overview.tracks.run())
            await relay.wait_until_attached()
            ready()
    finally:
        await server.stop(None)
        await pages.cleanup()
        database.close()
