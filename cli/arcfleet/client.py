"""The Python client. Answers are the messages of v1/*.proto; errors are ArcfleetErrors."""

import json
import os
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import grpc

from arcfleet_proto import home, local_controller
from arcfleet_proto.connection import Credentials, enrol, explain
from arcfleet_proto.errors import Unreachable
from arcfleet_proto.invites import Invite
from arcfleet_proto.states import Role
from arcfleet_proto.v1 import control_pb2 as wire
from arcfleet_proto.v1.control_pb2_grpc import ControlStub
from arcfleet_proto.v1.notices_pb2 import ListTargetsRequest, TargetList, TargetRef
from arcfleet_proto.v1.notices_pb2_grpc import NoticesStub
from arcfleet_proto.v1.tracks_pb2 import (
    AcceptReply,
    AddTrackRequest,
    ListTracksRequest,
    ShowTrackRequest,
    TrackRef,
    TrackStatus,
)
from arcfleet_proto.v1.tracks_pb2_grpc import TracksStub

_Answer = TypeVar("_Answer")
_LOGIN_FILE = "login.json"
_CALL_LIMIT = 120.0
# The first job from a large repository waits for the controller to mirror it.
_SUBMIT_LIMIT = 1800.0
_STARTUP_PATIENCE = 120.0
_RESTART_PATIENCE = 600.0


class Client:
    def __init__(self, credentials: Credentials | None = None) -> None:
        """By default: the controller that runs on this machine, or the one last logged in to."""
        self.credentials = credentials or _find_credentials()
        self._channel = self.credentials.channel()
        self._stub = ControlStub(self._channel)
        self._tracks = TracksStub(self._channel)
        self._notices = NoticesStub(self._channel)

    @classmethod
    def login(cls, invite: str) -> Self:
        credentials = enrol(Invite.parse(invite), Role.SUBMITTER)
        credentials.save(home.home() / _LOGIN_FILE)
        return cls(credentials)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def submit(
        self, job: str | os.PathLike[str], *, dry_run: bool = False, enrolled_only: bool = False
    ) -> wire.JobStatus:
        """Submits the job file at this path."""
        from arcfleet_proto.documents import read_text

        text, name = read_text(Path(job)), os.fspath(job)
        return self.submit_text(text, name, dry_run=dry_run, enrolled_only=enrolled_only)

    def submit_text(
        self,
        text: str,
        file_name: str = "",
        *,
        dry_run: bool = False,
        enrolled_only: bool = False,
        any_card: bool = False,
    ) -> wire.JobStatus:
        """With `any_card`, reference rigs join the job although no selector asks for them."""
        request = wire.SubmitRequest(
            source=text,
            file_name=_encodable(file_name),
            dry_run=dry_run,
            enrolled_only=enrolled_only,
            any_card=any_card,
            submission=secrets.token_hex(16),
        )
        # The reply may be lost after the job was made; the same request then finds that job.
        return self._patiently(lambda: self._call(self._stub.Submit, request, _SUBMIT_LIMIT), 3.0)

    def pr(
        self,
        pull_request: int | str,
        job: str | os.PathLike[str],
        *,
        base: str = "",
        head: str = "",
        dry_run: bool = False,
    ) -> wire.JobStatus:
        """Submits the job file to run with and without a pull request, a number or an address.

        The job's report then has the verdicts, under `pull_request`.
        """
        from arcfleet_controller.spec.pull_requests import with_pull_request
        from arcfleet_proto.documents import read_text

        name = os.fspath(job)
        text = with_pull_request(read_text(Path(job)), name, pull_request, base, head)
        return self.submit_text(text, name, dry_run=dry_run, enrolled_only=True)

    def status(self, job_id: str) -> wire.JobStatus:
        return self._call(self._stub.GetJob, wire.JobRef(id=job_id))

    def watch(self, job_id: str, every: float = 0.25) -> Iterator[wire.JobStatus]:
        """The job's status, again and again until it ends. It outlasts a controller's restart."""
        status = self.status(job_id)
        # A name may come to stand for a newer job.
        job_id = status.id
        while True:
            yield status
            if status.HasField("ended_at"):
                return
            time.sleep(every + len(status.rigs) / 500)
            status = self._patiently(lambda: self.status(job_id), _RESTART_PATIENCE)

    def wait(self, job_id: str, timeout: float | None = None) -> wire.JobStatus:
        began = time.monotonic()
        for status in self.watch(job_id):
            late = timeout is not None and time.monotonic() - began > timeout
            if late and not status.HasField("ended_at"):
                raise TimeoutError(f"job {job_id} is still {status.state}")
        return status

    def jobs(
        self, limit: int = 50, name: str = "", states: Sequence[str] = ()
    ) -> list[wire.JobStatus]:
        request = wire.ListJobsRequest(limit=limit, name=name, states=states)
        return list(self._call(self._stub.ListJobs, request).jobs)

    def rerun(self, job_id: str, *, enrolled_only: bool = False) -> wire.JobStatus:
        """Queues a new job with the same pinned plan."""
        request = wire.RerunRequest(
            id=job_id, submission=secrets.token_hex(16), enrolled_only=enrolled_only
        )
        return self._patiently(lambda: self._call(self._stub.RerunJob, request), 3.0)

    def extend(self, job_id: str, rounds: int) -> wire.JobStatus:
        """Reopens an ended job for more rounds on the same rigs."""
        return self._call(self._stub.ExtendJob, wire.ExtendRequest(id=job_id, rounds=rounds))

    def delete(self, job_id: str) -> wire.JobStatus:
        """Deletes an ended job for good, and returns its last status."""
        return self._call(self._stub.DeleteJob, wire.JobRef(id=job_id))

    def rename_rig(self, old: str, new: str) -> None:
        self._call(self._stub.RenameRig, wire.RenameRequest(old=old, new=new))

    def cancel(self, job_id: str) -> wire.JobStatus:
        return self._call(self._stub.CancelJob, wire.JobRef(id=job_id))

    def report(self, job_id: str) -> dict[str, Any]:
        """The JSON report."""
        return dict(json.loads(self.document(job_id, "json").text))

    def document(self, job_id: str, format: str = "text", trial_id: str = "") -> wire.Document:
        request = wire.ReportRequest(job_id=job_id, format=format, trial_id=trial_id)
        return self._call(self._stub.GetReport, request)

    def logs(self, job_id: str, follow: bool = False) -> Iterator[wire.LogText]:
        request = wire.LogsRequest(job_id=job_id, follow=follow)
        with self._explained():
            yield from self._stub.GetLogs(request, metadata=self.credentials.metadata)

    def rigs(self, name: str = "") -> list[wire.RigStatus]:
        return list(self._call(self._stub.ListRigs, wire.ListRigsRequest(name=name)).rigs)

    def diff(self, a: str, b: str, format: str = "text") -> str:
        return self._call(self._stub.Diff, wire.DiffRequest(a=a, b=b, format=format)).text

    def add_track(self, file: str | os.PathLike[str]) -> TrackStatus:
        """Adds the track at this path. One of the same name is replaced, and keeps its history."""
        from arcfleet_proto.documents import read_text

        return self.add_track_text(read_text(Path(file)), os.fspath(file))

    def add_track_text(self, text: str, file_name: str = "") -> TrackStatus:
        request = AddTrackRequest(source=text, file_name=_encodable(file_name))
        return self._call(self._tracks.AddTrack, request, _SUBMIT_LIMIT)

    def tracks(self) -> list[TrackStatus]:
        return list(self._call(self._tracks.ListTracks, ListTracksRequest()).tracks)

    def track(self, name: str) -> TrackStatus:
        return self._call(self._tracks.GetTrack, TrackRef(name=_encodable(name)))

    def show_track(self, name: str) -> dict[str, Any]:
        """Returns its standings, findings, versions and points, as in JSON."""
        return dict(json.loads(self.track_document(name, "json")))

    def track_document(self, name: str, format: str = "text") -> str:
        request = ShowTrackRequest(name=_encodable(name), format=format)
        return self._call(self._tracks.ShowTrack, request).text

    def run_track(self, name: str, *, wait: bool = False) -> TrackStatus:
        """Starts a run, unless one is open."""
        status = self._call(self._tracks.RunTrack, TrackRef(name=_encodable(name)))
        if wait:
            [status] = deque(self.watch_track(name), maxlen=1)
        return status

    def watch_track(self, name: str, every: float = 0.25) -> Iterator[TrackStatus]:
        """Gives the status until the open run has ended. It outlasts a controller's restart."""
        number = None
        while True:
            yield (status := self._patiently(lambda: self.track(name), _RESTART_PATIENCE))
            number = number or status.runs
            if not status.running or status.runs != number:
                return
            time.sleep(every)

    def pause_track(self, name: str) -> TrackStatus:
        return self._call(self._tracks.PauseTrack, TrackRef(name=_encodable(name)))

    def resume_track(self, name: str) -> TrackStatus:
        return self._call(self._tracks.ResumeTrack, TrackRef(name=_encodable(name)))

    def remove_track(self, name: str) -> TrackStatus:
        """Removes the track and its history for good, and returns its last status."""
        return self._call(self._tracks.RemoveTrack, TrackRef(name=_encodable(name)))

    def accept_track(self, name: str) -> AcceptReply:
        """Takes the open findings as the new normal."""
        return self._call(self._tracks.AcceptTrack, TrackRef(name=_encodable(name)))

    def targets(self) -> TargetList:
        return self._call(self._notices.ListTargets, ListTargetsRequest())

    def try_target(self, name: str) -> None:
        """Sends a test notice, and raises an error if the target does not take it."""
        self._call(self._notices.TryTarget, TargetRef(name=_encodable(name)))

    def invite(
        self,
        name: str = "",
        role: str = Role.RIG,
        uses: int = 1,
        lifetime: float = 0,
        address: str = "",
    ) -> wire.InviteStatus:
        request = wire.InviteRequest(
            name=name, role=role, uses=uses, lifetime=lifetime, address=address
        )
        return self._call(self._stub.CreateInvite, request)

    def access(self) -> wire.AccessList:
        return self._call(self._stub.ListAccess, wire.ListAccessRequest())

    def revoke(self, name: str) -> str:
        return self._call(self._stub.Revoke, wire.RevokeRequest(name=name)).revoked

    def _call(
        self, method: Callable[..., _Answer], request: object, limit: float = _CALL_LIMIT
    ) -> _Answer:
        with self._explained():
            return method(request, metadata=self.credentials.metadata, timeout=limit)

    def _patiently(self, call: Callable[[], _Answer], seconds: float) -> _Answer:
        deadline = None
        while True:
            try:
                return call()
            except Unreachable:
                deadline = deadline or time.monotonic() + seconds
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise explain(error, self.credentials.address) from error


def _encodable(text: str) -> str:
    """A command line can hold bytes that are not UTF-8, which protobuf refuses."""
    return text.encode(errors="replace").decode()


def _find_credentials() -> Credentials:
    folder, login = home.controller_dir(), home.home() / _LOGIN_FILE
    deadline = time.monotonic() + _STARTUP_PATIENCE
    while local_controller.is_running(folder):
        if local_controller.pages_address(folder) or time.monotonic() > deadline:
            return Credentials.load(folder / local_controller.ADMIN_FILE)
        time.sleep(0.1)
    if login.exists():
        return Credentials.load(login)
    raise Unreachable(
        "cannot reach a controller: none is running on this machine (`arcfleet serve`), "
        "and you have logged in to none (`arcfleet login INVITE`)"
    )
