"""The calls that list the targets of notices, and try one."""

from pathlib import Path

from arcfleet_controller.gateway.guard import ADMINS, SUBMITTERS, Context, Guard
from arcfleet_controller.notices.courier import Courier
from arcfleet_controller.store.database import Database
from arcfleet_proto.v1.notices_pb2 import ListTargetsRequest, TargetList, TargetRef
from arcfleet_proto.v1.notices_pb2_grpc import NoticesServicer


class NoticeService(NoticesServicer):
    def __init__(self, database: Database, courier: Courier, targets_file: Path) -> None:
        self._guard = Guard(database)
        self._courier = courier
        self._targets_file = targets_file

    async def ListTargets(self, request: ListTargetsRequest, context: Context) -> TargetList:
        async with self._guard.admit(context, SUBMITTERS):
            return TargetList(targets=await self._courier.targets(), file=str(self._targets_file))

    async def TryTarget(self, request: TargetRef, context: Context) -> TargetRef:
        async with self._guard.admit(context, ADMINS):
            await self._courier.try_target(request.name)
            return request
