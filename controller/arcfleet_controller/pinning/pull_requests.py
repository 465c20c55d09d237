"""Makes sure that the two builds of a pull request's job differ by that pull request."""

from arcfleet_controller.pinning.git import Repository
from arcfleet_proto.errors import BadInput
from arcfleet_proto.v1.plan_pb2 import JobPlan


def check_pull_request(plan: JobPlan, repository: Repository) -> None:
    """Completes `plan.pull_request` once the variants are pinned. Raises BadInput."""
    test = plan.pull_request
    engines = [c.engine for v in plan.variants if v.name in test.variants for c in v.configs]
    test.head = engines[0].pull_requests[-1].commit
    test.subject = repository.subject_in_pull_request(test.number, test.head)
    for base, ref in {engine.commit: engine.ref for engine in engines}.items():
        before = repository.before_merge(test.number, test.head, base)
        if before is not None:
            raise BadInput(
                f"pull request {test.number} is already in {ref or 'the default branch'}, so both "
                "builds would be the same. Give a commit from before it as the base"
                + (f": --base {before[:12]}" if before else ", with --base")
            )
        test.carried = max(test.carried, repository.carried(test.head, base))
