"""The real listeners, scheduler and store in this process, with threads where Ray would be."""

import asyncio
import socket
import threading
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from arcfleet import Client
from arcfleet_controller.certificate import load_identity
from arcfleet_controller.gateway import listeners
from arcfleet_controller.scheduler.service import SchedulerService
from arcfleet_controller.settings import ControllerSettings
from arcfleet_controller.store import access
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_proto.connection import Credentials, enrol
from arcfleet_proto.invites import Invite


@dataclass
class Controller:
    admin: Client
    database: Database
    http: str

    def rig(self):
        return enrol(Invite.parse(self.admin.invite().invite), "rig")


@contextmanager
def controller_in_process(folder, render=asyncio.to_thread, clock=time.time, url="", **options):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        listen, http = (f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b))
    settings = ControllerSettings(
        folder, url or sqlite_url(folder / "store.db"), listen, http, listen, **options
    )
    ready, stop = threading.Event(), []

    async def main():
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        stop.append(lambda: loop.call_soon_threadsafe(task.cancel))
        scheduler = SchedulerService(settings, asyncio.to_thread)
        with suppress(asyncio.CancelledError):
            await listeners.serve(settings, scheduler, render, ready.set, clock)

    with closing(Database(settings.database)) as database:
        database.upgrade()
        with database.writing() as connection:
            token = access.issue_token(connection, access.ADMIN, access.ADMIN)
        credentials = Credentials(listen, load_identity(folder).certificate, access.ADMIN, token)
        thread = threading.Thread(target=lambda: asyncio.run(main()), daemon=True)
        thread.start()
        assert ready.wait(120)
        try:
            with Client(credentials) as admin:
                yield Controller(admin, database, f"http://{http}")
        finally:
            stop[0]()
            thread.join(60)
