"""Sums up the tests of a variant's kernels, and holds them against its baseline's."""

from collections.abc import Iterable
from dataclasses import dataclass

from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.probes.ops import case_key
from arcfleet_proto.v1.trial_pb2 import OpTests, TrialResult


@dataclass(frozen=True)
class OperationRow:
    name: str
    passed: int
    failed: int
    unsupported: int
    crashed: int


@dataclass(frozen=True)
class FailingCase:
    case: str
    error: str
    crashed: bool
    # True if the baseline passes it, False if it fails there too, None if that is not known.
    new: bool | None


@dataclass(frozen=True)
class OpsSummary:
    device: str
    passed: int
    failed: int
    unsupported: int
    crashed: int
    operations: list[OperationRow]
    failing: list[FailingCase]
    # The variant that it was held against, if that one ran the tests on this rig.
    baseline: str | None
    # These fail in the baseline and pass here. A case that is no longer run is not mended.
    mended: list[str]


def ops_outcome(tests: OpTests) -> Outcome | None:
    if any(row.failed for row in tests.operations):
        return Outcome.WRONG_OUTPUT
    return Outcome.CRASHED if any(row.crashed for row in tests.operations) else None


def worst_tests(results: Iterable[TrialResult]) -> OpTests | None:
    """A kernel may fail only at times, so a later pass hides nothing."""
    found = [result.ops for result in results if result.ops.operations]
    return max(found, key=severity, default=None)


def severity(tests: OpTests) -> tuple[int, int]:
    return len(tests.faults), len(tests.passed)


def summarise_ops(ours: OpTests, baseline: str = "", theirs: OpTests | None = None) -> OpsSummary:
    before = theirs or OpTests()
    passed, passed_before = set(ours.passed), set(before.passed)
    failed_before = {fault.case for fault in before.faults}

    def is_new(case: str) -> bool | None:
        return False if case in failed_before else case_key(case) in passed_before or None

    rows = [
        OperationRow(row.name, row.passed, row.failed, row.unsupported, row.crashed)
        for row in ours.operations
    ]
    failing = [FailingCase(f.case, f.error, f.crashed, is_new(f.case)) for f in ours.faults]
    return OpsSummary(
        device=ours.device,
        passed=sum(row.passed for row in rows),
        failed=sum(row.failed for row in rows),
        unsupported=sum(row.unsupported for row in rows),
        crashed=sum(row.crashed for row in rows),
        operations=rows,
        failing=sorted(failing, key=lambda case: not case.new),
        baseline=baseline if theirs else None,
        mended=[fault.case for fault in before.faults if case_key(fault.case) in passed],
    )
