"""Reads of the enrolled rigs, and of what each has run."""

from sqlalchemy import ColumnElement, Connection, Text, func, select

from arcfleet_controller.store.search import holds, storable
from arcfleet_controller.store.tables import jobs, members, rigs, trials
from arcfleet_controller.view import Listing, PastTrial
from arcfleet_proto.states import Role
from arcfleet_proto.v1.control_pb2 import RigStatus
from arcfleet_proto.v1.rig_pb2 import RigInfo

_FIRST_PART = Listing()


def enrolled_rigs(connection: Connection) -> list[RigStatus]:
    query = (
        select(members.c.name, rigs.c.info, rigs.c.last_seen)
        .outerjoin(rigs, rigs.c.name == members.c.name)
        .where(members.c.role == Role.RIG, members.c.token_hash.is_not(None))
    )
    return [
        RigStatus(name=name, info=info and RigInfo.FromString(info), last_seen=last_seen)
        for name, info, last_seen in connection.execute(query)
    ]


def was_revoked(connection: Connection, rig: str) -> bool:
    gone = members.c.role == Role.RIG, members.c.token_hash.is_(None)
    query = select(members.c.name).where(members.c.name == storable(rig), *gone)
    return connection.scalar(query) is not None


def rig_history(
    connection: Connection, rig: str, listing: Listing = _FIRST_PART
) -> list[PastTrial]:
    shown = trials.c.variant, trials.c.outcome, trials.c.cause, trials.c.ended_at
    outcome = func.replace(trials.c.outcome, "_", " ", type_=Text)
    query = (
        select(trials.c.id, trials.c.job_id, jobs.c.name, *shown)
        .join(jobs, jobs.c.id == trials.c.job_id)
        .where(run_by(rig), holds(listing.text, jobs.c.name, trials.c.variant, outcome))
        .order_by(trials.c.ended_at.desc())
        .offset(listing.skip)
        .limit(listing.most)
    )
    return [PastTrial(row[0], str(row[1]), *row[2:]) for row in connection.execute(query)]


def run_by(rig: str) -> ColumnElement[bool]:
    """A name that is given out again belongs to another machine from the moment that it joins."""
    joined_at = select(members.c.joined_at).where(members.c.name == rig).scalar_subquery()
    return (trials.c.rig == rig) & (trials.c.ended_at >= joined_at)
