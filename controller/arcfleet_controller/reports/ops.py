"""The tests of kernels, in sentences and tables."""

from collections import defaultdict
from collections.abc import Iterator

from arcfleet_controller.analysis.ops import FailingCase, OpsSummary, summarise_ops
from arcfleet_controller.reports.blocks import Block, FindingBlock, Section, plain_table
from arcfleet_controller.reports.plain_words import Speaker
from arcfleet_controller.reports.report import Report, VariantResult
from arcfleet_controller.reports.wording import counted, grouped, listed
from arcfleet_proto.v1.trial_pb2 import OpTests

_CASES_SHOWN = 5
_IN_THE_BASELINE = {True: "new", False: "not new", None: "not compared"}


def ops_cause(tests: OpTests) -> str:
    summary = summarise_ops(tests)
    wrong = listed(row.name for row in summary.operations if row.failed)
    crashed = listed(row.name for row in summary.operations if row.crashed)
    ran = counted(summary.passed + summary.failed + summary.crashed, "kernel test")
    if not wrong:
        return f"{summary.crashed} of {ran} crashed, in {crashed}"
    also = f"; {summary.crashed} crashed, in {crashed}" if crashed else ""
    return f"{summary.failed} of {ran} failed, in {wrong}{also}"


def ops_evidence(tests: OpTests) -> str:
    wrong_first = sorted(tests.faults, key=lambda fault: fault.crashed)
    return next((f"{fault.case}: {fault.error}" for fault in wrong_first), "")


def ops_sentences(say: Speaker) -> Iterator[str]:
    """Says what each variant changed, and then which passed everything."""
    clean: dict[str, list[str]] = defaultdict(list)
    for where, result, ops in _alike(say):
        if ops.baseline and (ops.failing or ops.mended):
            yield f"Against {ops.baseline} on {where}, {result.variant} {_changes(ops)}."
        if "ops_passed" in {name.rpartition(".")[2] for name in result.metrics} and not ops.failing:
            clean[result.variant].append(f"{where} ({ops.passed:,})")
    for variant, rigs in clean.items():
        yield f"{variant} passed every kernel test that ran on {listed(rigs)}."


def _alike(say: Speaker) -> Iterator[tuple[str, VariantResult, OpsSummary]]:
    """Like rigs on which the same cases passed and failed are told once."""

    def likeness(found: tuple[VariantResult, OpsSummary]) -> object:
        result, ops = found
        cases = tuple((each.case, each.new) for each in ops.failing), tuple(ops.mended)
        return say.kind_of(result.rig), result.variant, ops.passed, cases

    for same in grouped(((r, r.ops) for r in say.report.results if r.ops), likeness):
        yield say.named(result.rig for result, _ in same), *same[0]


def _changes(ops: OpsSummary) -> str:
    new = sum(case.new is True for case in ops.failing)
    unknown = ops.failed + ops.crashed - sum(case.new is not None for case in ops.failing)
    parts = [f"breaks {counted(new, 'kernel test')}", f"mends {len(ops.mended) or 'none'}"]
    return listed([*parts, *([f"fails {unknown} that could not be compared"] if unknown else [])])


def ops_section(report: Report) -> Section:
    found = list(_alike(Speaker(report)))
    rows = [
        (
            where,
            result.variant,
            ops.device,
            *(f"{n:,}" for n in (ops.passed, ops.failed, ops.crashed, ops.unsupported)),
            str(sum(case.new is True for case in ops.failing)) if ops.baseline else "–",
            str(len(ops.mended)) if ops.baseline else "–",
        )
        for where, result, ops in found
    ]
    header = ("rig", "variant", "device", "passed", "failed", "crashed", "unsupported")
    blocks: list[Block] = [plain_table((*header, "new", "mended"), rows, labels=2)] if rows else []
    for where, result, ops in found:
        if ops.failing or ops.mended:
            blocks.append(_cases(f"{result.variant} on {where}", ops))
    return Section("Kernel tests", blocks)


def _cases(title: str, ops: OpsSummary) -> FindingBlock:
    lines = [_failing(case, ops) for case in ops.failing[:_CASES_SHOWN]]
    lines += [f"Mended: {case}" for case in ops.mended[:_CASES_SHOWN]]
    more = len(ops.failing) + len(ops.mended) - len(lines)
    if ops.crashed:
        lines.append("After a crash, the other cases of that operation are not run.")
    if more:
        lines.append(f"The JSON report has {counted(more, 'more case')}.")
    return FindingBlock(title, lines)


def _failing(case: FailingCase, ops: OpsSummary) -> str:
    mark = f" ({_IN_THE_BASELINE[case.new]})" if ops.baseline else ""
    return f"{'Crashed' if case.crashed else 'Failed'}{mark}: {case.case}: {case.error}"
