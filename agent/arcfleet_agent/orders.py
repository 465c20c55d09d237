"""A survey gets a request and answers once. A trial gets an order and sends framed messages."""

import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from arcfleet_agent.policy.rules import Policy
from arcfleet_proto.v1.agent_pb2 import FromAgent

FRAME_HEADER = struct.Struct("<I")


class Order(NamedTuple):
    """It is pickled to a trial's standard input, which stays open for as long as it may run."""

    # Serialised TrialSpecs: all of a round to prepare, or the one to run.
    specs: tuple[bytes, ...]
    prepare_only: bool
    policy: Policy
    # A serialised RigInfo, with only the cards on offer now.
    rig: bytes
    state_dir: Path
    cache_dir: Path


class SurveyRequest(NamedTuple):
    policy_path: Path
    # A policy that was named, or that has been seen, must not give way to the defaults.
    must_exist: bool
    # Serialised TrialSpecs, to be checked against the policy.
    specs: tuple[bytes, ...] = ()


@dataclass(frozen=True)
class Survey:
    # A serialised RigInfo, with the cards and processors that the policy offers.
    rig: bytes = b""
    # None refuses all work.
    policy: Policy | None = None
    # Why there is no policy: for the controller, and in full for the owner alone.
    problem: str = ""
    detail: str = ""
    # Trial id -> why the policy forbids it.
    refusals: dict[str, str] = field(default_factory=dict)


def frame(message: FromAgent) -> bytes:
    data = message.SerializeToString()
    return FRAME_HEADER.pack(len(data)) + data
