"""The real listeners, scheduler and store in this process, with threads where Ray would be."""

import asyncio
import threading
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from arcfleet import Client
from arcfleet_controller import server
from arcfleet_controller.gateway import listeners
from arcfleet_controller.scheduler.service import SchedulerService
from arcfleet_controller.settings import ControllerSettings
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_proto.connection import Credentials, enrol
from arcfleet_proto.invites import Invite
from arcfleet_proto.local_controller import ADMIN_FILE


@dataclass
class Controller:
    settings: ControllerSettings
    admin: Client
    database: Database
    http: str

    def member(self, role, name=""):
        return enrol(Invite.parse(self.admin.invite(name, role).invite), role)

    def rig(self):
        return self.member("rig")


@contextmanager
def controller_in_process(folder, render=asyncio.to_thread, clock=time.time, url="", **options):
    url, anywhere = url or sqlite_url(folder / "store.db"), "127.0.0.1:0"
    asked = ControllerSettings(folder, url, anywhere, anywhere, "", **options)
    ready, stop = threading.Event(), []

    async def main():
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        stop.append(lambda: loop.call_soon_threadsafe(task.cancel))
        scheduler = SchedulerService(settings, asyncio.to_thread)
        with suppress(asyncio.CancelledError):
            await listeners.serve(settings, scheduler, render, ready.set, clock)

    with server.reserved_ports(asked) as settings, closing(Database(url)) as database:
        server.prepare_store(settings)
        thread = threading.Thread(target=lambda: asyncio.run(main()), daemon=True)
        thread.start()
        assert ready.wait(120)
        try:
            with Client(Credentials.load(folder / ADMIN_FILE)) as admin:
                yield Controller(settings, admin, database, f"http://{settings.http}")
        finally:
            stop[0]()
            thread.join(60)
