"""The calls that submitters and admins make."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from arcfleet_controller import analysis_tasks
from arcfleet_controller.gateway.fleet_service import FleetService
from arcfleet_controller.gateway.guard import ADMINS, SUBMITTERS, Context, Guard
from arcfleet_controller.gateway.overview import Overview
from arcfleet_controller.pinning import pin
from arcfleet_controller.reports.standing import ABSENCES
from arcfleet_controller.settings import ControllerSettings
from arcfleet_controller.spec.plan import read_plan
from arcfleet_controller.store import access, job_queries, rig_queries
from arcfleet_proto.errors import ArcfleetError, BadInput, NotFound, Unreachable
from arcfleet_proto.invites import COMMAND_OF_ROLE, Invite, split_address
from arcfleet_proto.names import check_member_name
from arcfleet_proto.states import Absence, Role
from arcfleet_proto.text import NAME, one_line
from arcfleet_proto.v1 import control_pb2 as wire
from arcfleet_proto.v1.control_pb2_grpc import ControlServicer
from arcfleet_proto.v1.plan_pb2 import JobPlan

_MOST_JOBS_LISTED = 10_000
_MOST_USES = 10_000
_DAY = 86400.0
_LONGEST_INVITE = 366 * _DAY


class ControlService(ControlServicer):
    def __init__(
        self,
        settings: ControllerSettings,
        fingerprint: str,
        overview: Overview,
        fleet: FleetService,
    ) -> None:
        self._settings = settings
        self._fingerprint = fingerprint
        self._overview = overview
        self._fleet = fleet
        self._database, self._live, self._relay = overview.database, overview.live, overview.relay
        self._guard = Guard(overview.database)
        # Pinning can wait minutes on the network, and must not take the threads that check tokens.
        self._pinners = ThreadPoolExecutor(4, "pin")

    async def Submit(self, request: wire.SubmitRequest, context: Context) -> wire.JobStatus:
        async with self._guard.admit(context, SUBMITTERS) as member:
            if not NAME.fullmatch(request.submission):
                request.submission = secrets.token_hex(16)
            plan = await asyncio.get_running_loop().run_in_executor(
                self._pinners, self._plan, request
            )
            for selector in plan.selectors:
                selector.any_vendor = request.any_card
            terms = request, plan, member.name, list(self._live.rigs)
            return await self._relay.ask(lambda scheduler: scheduler.submit(*terms))

    async def GetJob(self, request: wire.JobRef, context: Context) -> wire.JobStatus:
        async with self._guard.admit(context, SUBMITTERS):
            return await self._overview.job(await self._job_id(request.id))

    async def ListJobs(self, request: wire.ListJobsRequest, context: Context) -> wire.JobList:
        async with self._guard.admit(context, SUBMITTERS):
            limit = min(request.limit or _MOST_JOBS_LISTED, _MOST_JOBS_LISTED)
            found = await self._overview.jobs(limit, request.name, list(request.states))
            return wire.JobList(jobs=found)

    async def CancelJob(self, request: wire.JobRef, context: Context) -> wire.JobStatus:
        async with self._guard.admit(context, SUBMITTERS) as member:
            return await self._relay.ask(lambda scheduler: scheduler.cancel(request.id, member))

    async def RerunJob(self, request: wire.RerunRequest, context: Context) -> wire.JobStatus:
        async with self._guard.admit(context, SUBMITTERS) as member:
            job_id = await self._id_of_fleet_job(request.id)
            source, plan = await self._database.read(job_queries.source_and_plan, job_id)
            plan.ClearField("extension")
            again = wire.SubmitRequest(source=source, enrolled_only=request.enrolled_only)
            is_sound = NAME.fullmatch(request.submission)
            again.submission = request.submission if is_sound else secrets.token_hex(16)
            terms = again, plan, member.name, list(self._live.rigs)
            return await self._relay.ask(lambda scheduler: scheduler.submit(*terms))

    async def ExtendJob(self, request: wire.ExtendRequest, context: Context) -> wire.JobStatus:
        async with self._guard.admit(context, SUBMITTERS) as member:
            terms = await self._id_of_fleet_job(request.id), request.rounds, member
            return await self._relay.ask(lambda scheduler: scheduler.extend(*terms))

    async def DeleteJob(self, request: wire.JobRef, context: Context) -> wire.JobStatus:
        async with self._guard.admit(context, SUBMITTERS) as member:
            job = await self._relay.ask(lambda scheduler: scheduler.delete(request.id, member))
            self._overview.renderer.empty()
            self._overview.tracks.forget()
            self._live.forget_job(job.id)
            await self._relay.read_results()
            return job

    async def RenameRig(self, request: wire.RenameRequest, context: Context) -> wire.RenameReply:
        async with self._guard.admit(context, ADMINS):
            # A caller who hangs up must not leave the rig without a name.
            await asyncio.shield(self._fleet.rename(one_line(request.old, 80), request.new))
            self._overview.tracks.forget()
            return wire.RenameReply()

    async def GetReport(self, request: wire.ReportRequest, context: Context) -> wire.Document:
        async with self._guard.admit(context, SUBMITTERS):
            job_id = await self._job_id(request.job_id)
            return await self._overview.report(job_id, request.format, request.trial_id)

    async def GetLogs(
        self, request: wire.LogsRequest, context: Context
    ) -> AsyncIterator[wire.LogText]:
        async with self._guard.admit(context, SUBMITTERS):
            check = partial(self._guard.check, context, SUBMITTERS)
            job_id = await self._job_id(request.job_id)
            async for log in self._overview.stream_logs(job_id, request.follow, check):
                yield log

    async def ListRigs(self, request: wire.ListRigsRequest, context: Context) -> wire.RigList:
        async with self._guard.admit(context, SUBMITTERS):
            if not request.name:
                return wire.RigList(rigs=self._overview.rigs())
            if await self._database.read(rig_queries.was_revoked, request.name):
                raise NotFound(f"no rig is named {request.name} now: {ABSENCES[Absence.REVOKED]}")
            return wire.RigList(rigs=[self._live.find(request.name)])

    async def Diff(self, request: wire.DiffRequest, context: Context) -> wire.Document:
        async with self._guard.admit(context, SUBMITTERS):
            return await self._overview.renderer.render("diff", partial(self._diff, request))

    async def CreateInvite(
        self, request: wire.InviteRequest, context: Context
    ) -> wire.InviteStatus:
        async with self._guard.admit(context, ADMINS):
            address = request.address or self._settings.public_address
            split_address(address)
            if request.name:
                check_member_name(request.name)
            role = request.role or Role.RIG
            uses, lifetime = request.uses or 1, request.lifetime or _DAY
            if role not in COMMAND_OF_ROLE:
                raise BadInput("an invite is for a rig or a submitter")
            if uses > _MOST_USES or not 0 < lifetime <= _LONGEST_INVITE:
                raise BadInput(f"an invite has at most {_MOST_USES} uses and lasts at most a year")
            terms = request.name, role, uses, lifetime
            status, secret = await self._database.write(access.create_invite, *terms)
            status.invite = str(Invite(address, self._fingerprint, secret))
            return status

    async def ListAccess(
        self, request: wire.ListAccessRequest, context: Context
    ) -> wire.AccessList:
        async with self._guard.admit(context, ADMINS):
            return await self._database.read(access.listing)

    async def Revoke(self, request: wire.RevokeRequest, context: Context) -> wire.RevokeReply:
        async with self._guard.admit(context, ADMINS):
            return wire.RevokeReply(revoked=await self._fleet.revoke(one_line(request.name, 80)))

    async def _job_id(self, id_or_name: str) -> str:
        if id_or_name.isdigit():
            return id_or_name
        return await self._database.read(job_queries.job_id_of, id_or_name)

    async def _id_of_fleet_job(self, id_or_name: str) -> str:
        job = await self._database.read(job_queries.job_status, await self._job_id(id_or_name))
        if job.one_machine:
            raise BadInput(f"job {job.id} ran on the controller's machine alone: ask for it there")
        return job.id

    async def _diff(self, request: wire.DiffRequest, run: analysis_tasks.Runner) -> wire.Document:
        names = request.a, request.b
        if any(name in self._live.rigs for name in names):
            rigs = [self._live.find(name) for name in names]
            if silent := [rig.name for rig in rigs if not rig.HasField("info")]:
                raise ArcfleetError(f"{silent[0]} has not yet said what it is")
            return wire.Document(text=await run(analysis_tasks.rigs_apart, *rigs, request.format))
        if unknown := [name for name in names if not name.isdigit()]:
            raise NotFound(f"{one_line(unknown[0], 80)} is neither a rig's name nor a job's id")
        jobs = [await self._database.read(job_queries.stored_job, name) for name in names]
        return wire.Document(text=await run(analysis_tasks.jobs_apart, *jobs, request.format))

    def _plan(self, request: wire.SubmitRequest) -> JobPlan:
        plan = read_plan(request.source, one_line(request.file_name, 200) or "the job")
        try:
            return pin(plan, request.source, self._settings.folder / "pins")
        except Unreachable as error:
            # As it is, the client would take it for the controller that cannot be reached.
            raise ArcfleetError(str(error)) from error
