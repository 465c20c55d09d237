"""Invites and members. Secrets and tokens are stored only as hashes."""

import hashlib
import itertools
import secrets
import time

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from arcfleet_controller.store.tables import invites, members
from arcfleet_proto.errors import BadInput, NotFound, Refused
from arcfleet_proto.invites import COMMAND_OF_ROLE, SECRET_BYTES
from arcfleet_proto.v1.agent_pb2 import JoinReply
from arcfleet_proto.v1.control_pb2 import AccessList, InviteStatus, Member

ADMIN = "admin"
_MEMBER = select(members.c.name, members.c.role).where(members.c.token_hash == bindparam("hash"))


def create_invite(
    connection: Connection, name: str, role: str, uses: int, lifetime: float
) -> tuple[InviteStatus, str]:
    """Returns the invite and its secret, which cannot be had again."""
    secret = secrets.token_hex(SECRET_BYTES)
    row = {"id": f"invite:{secrets.token_hex(4)}", "name": name, "role": role}
    expires_at = time.time() + lifetime
    connection.execute(
        insert(invites).values(
            **row, secret_hash=_hash(secret), uses_left=uses, expires_at=expires_at
        )
    )
    status = InviteStatus(id=row["id"], name=name, role=role, uses_left=uses, expires_at=expires_at)
    return status, secret


def redeem(connection: Connection, secret: str, role: str, wished_name: str) -> JoinReply:
    this = invites.c.secret_hash == _hash(secret)
    invite = connection.execute(select(invites).where(this).with_for_update()).first()
    if invite is None:
        raise Refused("the controller does not know this invite: it may have been revoked")
    if invite.uses_left <= 0:
        raise Refused("this invite has already been used: ask for a new one")
    if invite.expires_at < time.time():
        raise Refused("this invite has expired: ask for a new one")
    if role != invite.role:
        raise BadInput(f"this invite is for a {invite.role}: use `{COMMAND_OF_ROLE[invite.role]}`")
    connection.execute(update(invites).where(this).values(uses_left=invites.c.uses_left - 1))
    # The operator may give a revoked member's name out again; a volunteer cannot wish for it.
    name = _free_name(connection, invite.name or wished_name or role, reuse=bool(invite.name))
    return JoinReply(name=name, role=role, token=issue_token(connection, name, role))


def issue_token(connection: Connection, name: str, role: str) -> str:
    token = secrets.token_urlsafe(32)
    connection.execute(delete(members).where(members.c.name == name))
    connection.execute(
        insert(members).values(name=name, role=role, token_hash=_hash(token), joined_at=time.time())
    )
    return token


def member_of(connection: Connection, token: str) -> Member | None:
    row = connection.execute(_MEMBER, {"hash": _hash(token)}).first()
    return Member(name=row.name, role=row.role) if row else None


def revoke(connection: Connection, name: str) -> str:
    """Returns what was revoked: a role, or "invite"."""
    if connection.execute(delete(invites).where(invites.c.id == name)).rowcount:
        return "invite"
    if name == ADMIN:
        raise BadInput("admin is the controller's own account, and cannot be revoked")
    active = (members.c.name == name) & members.c.token_hash.is_not(None)
    role: str | None = connection.scalar(select(members.c.role).where(active))
    if role is not None:
        connection.execute(update(members).where(active).values(token_hash=None))
        return role
    unused = (invites.c.name == name) & (invites.c.uses_left > 0)
    if name and connection.execute(delete(invites).where(unused)).rowcount:
        return "invite"
    raise NotFound(f"no rig, submitter or invite is named {name}: see `arcfleet invite --list`")


def listing(connection: Connection) -> AccessList:
    usable = (invites.c.uses_left > 0) & (invites.c.expires_at > time.time())
    shown = [column for column in invites.c if column.name != "secret_hash"]
    open_invites = connection.execute(select(*shown).where(usable).order_by(invites.c.expires_at))
    active = connection.execute(
        select(members.c.name, members.c.role, members.c.joined_at)
        .where(members.c.token_hash.is_not(None))
        .order_by(members.c.name)
    )
    return AccessList(
        invites=[InviteStatus(**row._asdict()) for row in open_invites],
        members=[Member(**row._asdict()) for row in active],
    )


def _free_name(connection: Connection, wanted: str, reuse: bool) -> str:
    name = func.lower(members.c.name)
    query = select(name).where(name.startswith(wanted.lower()[:56], autoescape=True))
    taken = set(
        connection.scalars(query.where(members.c.token_hash.is_not(None)) if reuse else query)
    )
    numbered = (f"{wanted[:56]}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([wanted], numbered) if name.lower() not in taken)


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
