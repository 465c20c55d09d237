"""Changes to what has already run: a job is deleted or reopened, or a rig gets another name."""

from sqlalchemy import Connection, delete, func, insert, select, union, update

from arcfleet_controller.store import job_queries, rig_queries
from arcfleet_controller.store.tables import (
    deleted_jobs,
    jobs,
    late_results,
    members,
    results,
    rigs,
    seats,
    trial_briefs,
    trials,
)
from arcfleet_proto.errors import BadInput, NotFound
from arcfleet_proto.names import check_member_name
from arcfleet_proto.outcomes import COUNTED
from arcfleet_proto.states import OPEN_STATES, JobState, Role
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.control_pb2 import JobStatus
from arcfleet_proto.v1.plan_pb2 import Extension, JobPlan


def ended_job(connection: Connection, job_id: str) -> JobStatus:
    """Raises BadInput for a job of which more may still come."""
    # Here and below, so that the Scheduler starts, and a kept job is read, without pydantic.
    from arcfleet_controller.store import track_changes

    job = job_queries.job_status(connection, job_id)
    if job.state in OPEN_STATES:
        raise BadInput(f"job {job.id} is {job.state}: wait, or `arcfleet cancel {job.id}` first")
    awaited = select(trials.c.rig).where(trials.c.job_id == int(job.id), trials.c.awaited)
    if rig := connection.scalar(awaited.limit(1)):
        raise BadInput(f"{rig} is still stopping job {job.id}: try again in a minute")
    track_changes.require_no_open_run(connection, job.id)
    return job


def delete_job(connection: Connection, job_id: str) -> None:
    from arcfleet_controller.store import track_changes

    number = int(job_id)
    own_trials = select(trials.c.id).where(trials.c.job_id == number)
    for table in (late_results, trial_briefs):
        connection.execute(delete(table).where(table.c.trial_id.in_(own_trials)))
    track_changes.forget_job(connection, job_id)
    for table in (results, trials, seats):
        connection.execute(delete(table).where(table.c.job_id == number))
    connection.execute(delete(jobs).where(jobs.c.id == number))
    connection.execute(insert(deleted_jobs).values(id=number))


def rigs_to_extend(connection: Connection, job_id: str) -> list[str]:
    """Returns the rigs that have measured something in the job, and are still enrolled."""
    seated = select(seats.c.rig).where(seats.c.job_id == int(job_id))
    enrolled = select(members.c.name).where(
        members.c.name.in_(seated), members.c.token_hash.is_not(None)
    )
    measured = select(trials.c.id).where(
        trials.c.job_id == int(job_id), trials.c.outcome.in_(sorted(COUNTED))
    )
    return [
        name
        for name in connection.scalars(enrolled).all()
        if connection.scalar(measured.where(rig_queries.run_by(name)).limit(1))
    ]


def reopen_job(connection: Connection, job_id: str, rounds: int, rig_names: list[str]) -> None:
    number, (_, plan) = int(job_id), job_queries.source_and_plan(connection, job_id)
    last = connection.scalar(select(func.max(trials.c.round)).where(trials.c.job_id == number))
    plan.extension.CopyFrom(Extension(rounds=rounds, after_round=last))
    reopened = {"state": JobState.QUEUED.value, "reason": "", "ended_at": None}
    reopened_job = update(jobs).where(jobs.c.id == number).values(reopened)
    connection.execute(
        reopened_job.values(plan=plan.SerializeToString(), summarised=False, pruned=False)
    )
    own_seats = update(seats).where(seats.c.job_id == number)
    connection.execute(own_seats.values(open=False))
    vacant = own_seats.where(seats.c.rig == "", seats.c.reason == "")
    connection.execute(vacant.values(reason="a seat was still vacant when the job first ended"))
    connection.execute(own_seats.where(seats.c.rig.in_(rig_names)).values(open=True, reason=""))


def check_renaming(connection: Connection, old: str, new: str) -> None:
    check_member_name(new)
    old = one_line(old, 80)
    if not _is_enrolled(connection, old) and not _jobs_of_rig(connection, old):
        raise NotFound(f"no rig is named {old}: see `arcfleet rigs`")
    for name in (members.c.name, seats.c.rig, trials.c.rig):
        if connection.scalar(select(name).where(func.lower(name) == new.lower(), name != old)):
            raise BadInput(f"the name {new} is taken, by a member or by a rig in earlier jobs")
    if new == old:
        raise BadInput(f"that rig is already named {new}")


def rename_rig(connection: Connection, old: str, new: str) -> None:
    """Call `check_renaming` first. An earlier machine that had the name keeps its own jobs."""
    from arcfleet_controller.store import track_changes

    own = _jobs_of_rig(connection, old)
    for number in own:
        for table in (seats, trials, results):
            named = update(table).where(table.c.job_id == number, table.c.rig == old)
            connection.execute(named.values(rig=new))
        _rename_in_job(connection, number, old, new)
    if _is_enrolled(connection, old):
        track_changes.rename_rig(connection, old, new, own)
        for table in (members, rigs):
            connection.execute(update(table).where(table.c.name == old).values(name=new))


def _rename_in_job(connection: Connection, number: int, old: str, new: str) -> None:
    columns = jobs.c.plan, jobs.c.spent, jobs.c.policies
    row = connection.execute(select(*columns).where(jobs.c.id == number)).one()
    plan, names = JobPlan.FromString(row.plan), {old: new}
    for selector in plan.selectors:
        if selector.name.lower() == old.lower():
            selector.name = new
    changed = {
        "plan": plan.SerializeToString(),
        # The texts of its results may name the rig.
        "summarised": False,
        "spent": row.spent and [names.get(name, name) for name in row.spent],
        "policies": row.policies and {names.get(k, k): v for k, v in row.policies.items()},
    }
    connection.execute(update(jobs).where(jobs.c.id == number), changed)


def _is_enrolled(connection: Connection, name: str) -> bool:
    active = members.c.role == Role.RIG, members.c.token_hash.is_not(None)
    return bool(connection.scalar(select(members.c.name).where(members.c.name == name, *active)))


def _jobs_of_rig(connection: Connection, name: str) -> list[int]:
    seated = jobs.c.id.in_(select(seats.c.job_id).where(seats.c.rig == name))
    kept = select(jobs.c.id).where(jobs.c.policies.is_not(None), seated)
    if not _is_enrolled(connection, name):
        return list(connection.scalars(kept))
    awaited = trials.c.awaited & (trials.c.rig == name)
    run = select(trials.c.job_id).where(rig_queries.run_by(name) | awaited)
    unfinished = select(jobs.c.id).where(jobs.c.state.in_(OPEN_STATES))
    return list(connection.scalars(union(kept, run, unfinished)))
