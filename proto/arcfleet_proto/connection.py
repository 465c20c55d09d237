"""Reaching the controller: credentials, the pinned TLS channel, and enrolment."""

import json
import random
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

import grpc

from arcfleet_proto.errors import ArcfleetError, BadInput, NotFound, Refused, Unreachable
from arcfleet_proto.home import write_durably
from arcfleet_proto.invites import Invite, fingerprint, split_address
from arcfleet_proto.v1.agent_pb2 import JoinRequest
from arcfleet_proto.v1.agent_pb2_grpc import FleetStub

# The certificate is trusted by its fingerprint, so its name need not be the host's.
SERVER_NAME = "arcfleet"
MAX_RESULT_BYTES = 8 << 20
HEARTBEAT_INTERVAL = 8.0
# Either side drops a stream that has been silent for this long.
SILENCE_LIMIT = 25.0
# The longest that an agent waits before it dials again.
LONGEST_REDIAL_PAUSE = 15.0
_CONNECT_TIMEOUT = 15.0

CHANNEL_OPTIONS = (
    ("grpc.ssl_target_name_override", SERVER_NAME),
    ("grpc.max_receive_message_length", 256 << 20),
    # Otherwise a new channel inherits the dead connection and back-off of the last one.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_reconnect_backoff_ms", 2000),
)
STATUS_OF_ERROR: dict[type[ArcfleetError], grpc.StatusCode] = {
    NotFound: grpc.StatusCode.NOT_FOUND,
    BadInput: grpc.StatusCode.INVALID_ARGUMENT,
    Refused: grpc.StatusCode.PERMISSION_DENIED,
    ArcfleetError: grpc.StatusCode.FAILED_PRECONDITION,
}


@dataclass(frozen=True)
class Credentials:
    address: str
    certificate: str
    name: str
    token: str = field(repr=False)

    @property
    def metadata(self) -> tuple[tuple[str, str]]:
        return (("authorization", f"Bearer {self.token}"),)

    def channel(self) -> grpc.Channel:
        return grpc.secure_channel(self.address, self._trust(), CHANNEL_OPTIONS)

    def async_channel(self) -> grpc.aio.Channel:
        return grpc.aio.secure_channel(self.address, self._trust(), CHANNEL_OPTIONS)

    def _trust(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(self.certificate.encode())

    def save(self, path: Path) -> None:
        write_durably(path, json.dumps({"format": 1, **asdict(self)}, indent=1).encode())

    @classmethod
    def load(cls, path: Path) -> "Credentials":
        try:
            saved = json.loads(path.read_bytes())
            return cls(**{each.name: saved[each.name] for each in fields(cls)})
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BadInput(f"{path}: cannot read these credentials ({error})") from error


def heartbeat_pause() -> float:
    """Uneven, or a fleet that has dialled together after a restart would go on beating together."""
    return HEARTBEAT_INTERVAL * random.uniform(0.75, 1.25)


def enrol(invite: Invite, role: str, name: str = "") -> Credentials:
    """Exchanges an invite for a token, once the controller has shown the promised certificate."""
    import ssl  # here, since the running agent goes without it

    try:
        certificate = ssl.get_server_certificate(
            split_address(invite.address), timeout=_CONNECT_TIMEOUT
        )
    except OSError as error:
        raise Unreachable(f"cannot reach the controller at {invite.address}: {error}") from error
    if fingerprint(certificate) != invite.fingerprint:
        raise Refused(
            f"the certificate at {invite.address} does not have the invite's fingerprint, so this "
            "is not the controller that made the invite; the secret was not sent"
        )
    with Credentials(invite.address, certificate, name, "").channel() as channel:
        request = JoinRequest(secret=invite.secret, role=role, name=name)
        try:
            reply = FleetStub(channel).Join(request, timeout=_CONNECT_TIMEOUT)
        except grpc.RpcError as error:
            raise explain(error, invite.address) from error
    return Credentials(invite.address, certificate, reply.name, reply.token)


def explain(error: grpc.RpcError, address: str) -> ArcfleetError:
    """The error that the controller raised, or why it was not heard."""
    code, details = error.code(), error.details() or ""
    if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
        cause = details.rpartition("last error: ")[2]
        return Unreachable(f"cannot reach the controller at {address}: {cause}")
    if code == grpc.StatusCode.UNAUTHENTICATED:
        return Refused(details)
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return ArcfleetError(
            f"the controller at {address} is too old for this: its operator must upgrade it"
        )
    kinds = (kind for kind, status in STATUS_OF_ERROR.items() if status == code)
    return next(kinds, ArcfleetError)(details)
