"""One run of the controller: prepare the store and the addresses, start the actors, wait."""

import errno
import os
import resource
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from arcfleet_controller import journal
from arcfleet_controller.actors.runtime import end_leftovers, ray_running, scratch_folder
from arcfleet_controller.certificate import load_identity
from arcfleet_controller.settings import ControllerSettings
from arcfleet_controller.store import access
from arcfleet_controller.store.database import Database
from arcfleet_proto import local_controller
from arcfleet_proto.connection import Credentials
from arcfleet_proto.errors import ArcfleetError, BadInput
from arcfleet_proto.invites import split_address
from arcfleet_proto.states import Role

_START_LIMIT = 180.0
# On the operator's own Ray cluster, a killed controller's Gateway keeps its ports for a moment.
_PORT_PATIENCE = 5.0
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def run_controller(
    settings: ControllerSettings,
    on_ready: Callable[[ControllerSettings], None],
    say: Callable[[str], None],
) -> None:
    """Returns after SIGINT or SIGTERM. `on_ready` gets the settings with the ports as bound."""
    with local_controller.sole_controller(settings.folder), ExitStack() as stack:
        end_leftovers(settings.folder)
        settings = stack.enter_context(reserved_ports(settings))
        prepare_store(settings)
        # Each rig holds a connection.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
        home, stop = str(Path.home()), _Stop()
        stop.listen()
        with (
            scratch_folder(settings.folder) as scratch,
            journal.collecting_log(log := scratch / "log", settings.folder),
            ray_running(settings, scratch, say),
        ):
            stop.listen()  # again, since Ray has put in handlers of its own
            from arcfleet_controller.actors.shells import Actors

            actors = Actors(settings, home, log)
            deadline = time.monotonic() + _START_LIMIT
            while not (stop.asked or actors.ready(timeout=0.2)):
                time.sleep(0.05)
                if time.monotonic() > deadline:
                    raise ArcfleetError(f"the controller did not start in {_START_LIMIT:.0f} s")
            if not stop.asked:
                local_controller.announce(settings.folder, f"http://{_dialable(settings.http)}")
                on_ready(settings)
            while not stop.asked:
                time.sleep(0.5)
                actors.ready(timeout=0.2)


class _Stop:
    """A bare flag: a handler that took a lock would deadlock when a second signal came."""

    asked = False

    def listen(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: setattr(self, "asked", True))


@contextmanager
def reserved_ports(settings: ControllerSettings) -> Iterator[ControllerSettings]:
    """Settles port 0, so that a restarted Gateway listens where the last one did.

    The ports stay bound, or the kernel could give one to a process of Ray's while the Gateway is
    not listening.
    """
    with _reserved(settings.listen) as listen, _reserved(settings.http) as http:
        host, port = split_address(listen)
        http_host, http_port = split_address(http)
        if port == http_port and (host == http_host or {host, http_host} & _LOOPBACK_OF.keys()):
            raise BadInput(f"--listen and --http both name port {port}: give each its own")
        own = _address(os.uname().nodename, port) if host in _LOOPBACK_OF else listen
        public = settings.public_address or own
        split_address(public)
        yield replace(settings, listen=listen, http=http, public_address=public)


@contextmanager
def _reserved(address: str) -> Iterator[str]:
    host, port = split_address(address)
    deadline = time.monotonic() + _PORT_PATIENCE
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as holder:
        # With this, the Gateway can listen on a port that is bound but not listened on.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        while True:
            try:
                holder.bind((host, port))
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                    raise ArcfleetError(f"cannot listen on {address}: {error.strerror}") from error
            time.sleep(0.1)
        yield _address(host, holder.getsockname()[1])


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _dialable(address: str) -> str:
    host, port = split_address(address)
    return _address(_LOOPBACK_OF.get(host, host), port)


def prepare_store(settings: ControllerSettings) -> None:
    """Migrates the store, and leaves the credentials that commands on this machine use."""
    path = settings.folder / local_controller.ADMIN_FILE
    token = ""
    with suppress(BadInput):
        token = Credentials.load(path).token
    database = Database(settings.database)
    try:
        database.upgrade()
        with database.writing() as connection:
            if access.member_of(connection, token) is None:
                token = access.issue_token(connection, access.ADMIN, Role.ADMIN)
    finally:
        database.close()
    certificate = load_identity(settings.folder).certificate
    Credentials(_dialable(settings.listen), certificate, access.ADMIN, token).save(path)
