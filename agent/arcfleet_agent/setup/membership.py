"""Joining a fleet and leaving it."""

import os
import re
import shutil
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import grpc

from arcfleet_agent import files
from arcfleet_agent.setup import service
from arcfleet_proto.connection import Credentials, enrol, explain
from arcfleet_proto.errors import ArcfleetError
from arcfleet_proto.home import agent_dir, cache_dir, home
from arcfleet_proto.invites import Invite
from arcfleet_proto.v1.agent_pb2 import LeaveRequest
from arcfleet_proto.v1.agent_pb2_grpc import FleetStub
from arcfleet_proto.v1.rig_pb2 import RigInfo

_CALL_TIMEOUT = 15.0
_TIME_TO_STOP = 90.0


def suggested_name(rig: RigInfo) -> str:
    """Makes a name from the hardware, which says nothing about the owner: `2x-b60`."""
    cards = Counter(card.name for card in rig.gpus)
    parts = [name if count == 1 else f"{count}x {name}" for name, count in cards.items()]
    words = re.findall("[a-z0-9]+", (" ".join(parts) or rig.cpu.partition("@")[0]).lower())
    telling = [word for word in words if word not in ("intel", "cpu", "processor")]
    return "-".join(telling)[:40].strip("-") or "rig"


def join(invite: Invite, name: str) -> Credentials:
    """Ends any earlier membership, but only once the new one is certain."""
    credentials = enrol(invite, "rig", name)
    with suppress(ArcfleetError):
        revoke(files.credentials())
    # Those results were for the earlier controller.
    _remove(files.path(files.SPOOL))
    credentials.save(files.path(files.CREDENTIALS))
    return credentials


def revoke(credentials: Credentials) -> None:
    with credentials.channel() as channel:
        try:
            FleetStub(channel).Leave(
                LeaveRequest(), metadata=credentials.metadata, timeout=_CALL_TIMEOUT
            )
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAUTHENTICATED:
                raise explain(error, credentials.address) from error


def belongings() -> list[Path]:
    """Lists what leaving removes. A cache that was put elsewhere may be shared, and stays."""
    cache = [] if os.environ.get("ARCFLEET_CACHE") else [cache_dir()]
    return [path for path in (service.unit_path(), agent_dir(), *cache) if path.exists()]


def clear_out() -> None:
    # An agent stops when its credentials are gone, so no process need be found and signalled.
    files.path(files.CREDENTIALS).unlink(missing_ok=True)
    service.remove()
    deadline = time.monotonic() + _TIME_TO_STOP
    while files.agent_is_running():
        if time.monotonic() > deadline:
            raise ArcfleetError("the agent has not stopped: end it, then leave again")
        time.sleep(0.1)
    for path in belongings():
        _remove(path)
    with suppress(OSError):
        home().rmdir()


def _remove(folder: Path) -> None:
    if folder.is_symlink():
        folder.unlink()
    elif folder.exists():
        shutil.rmtree(folder)
