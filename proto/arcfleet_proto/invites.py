"""An invite: one word that holds an address, a certificate's fingerprint and a secret."""

import base64
import hashlib
import re
from dataclasses import dataclass

from arcfleet_proto.errors import BadInput

_PREFIX = "arcfleet1_"
_FINGERPRINT_BYTES = 32
SECRET_BYTES = 16
_CHECKSUM_BYTES = 3
# The roles that an invite can be for, and how each uses it.
COMMAND_OF_ROLE = {"rig": "arcfleet agent join", "submitter": "arcfleet login"}


@dataclass(frozen=True)
class Invite:
    address: str
    fingerprint: str
    secret: str

    def __str__(self) -> str:
        body = bytes.fromhex(self.fingerprint + self.secret) + self.address.encode()
        return _PREFIX + base64.urlsafe_b64encode(_checksum(body) + body).decode().rstrip("=")

    @classmethod
    def parse(cls, word: str) -> "Invite":
        word = word.strip()
        if not word.startswith(_PREFIX):
            raise BadInput(f"that is not an invite: an invite is one word that begins {_PREFIX}")
        try:
            data = base64.urlsafe_b64decode(word.removeprefix(_PREFIX) + "==")
        except ValueError:
            data = b""
        body = data[_CHECKSUM_BYTES:]
        if _checksum(body) != data[:_CHECKSUM_BYTES]:
            raise BadInput("the invite is damaged or cut short: copy the whole word again")
        end = _FINGERPRINT_BYTES + SECRET_BYTES
        address = body[end:].decode(errors="replace")
        return cls(address, body[:_FINGERPRINT_BYTES].hex(), body[_FINGERPRINT_BYTES:end].hex())


def fingerprint(certificate: str) -> str:
    import ssl  # here, since the running agent goes without it

    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest()


def split_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]{1,253})):([0-9]{1,5})", address)
    if not match or int(match[3]) > 65535:
        raise BadInput(f"{address!r} is not HOST:PORT, as in 127.0.0.1:7443 or [::1]:7443")
    return match[1] or match[2], int(match[3])


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:_CHECKSUM_BYTES]
