"""From the text of a job file to its plan. Nothing here asks the network: see `pinning`."""

from arcfleet_controller.spec import model, pins, pull_requests, selectors, suites, tracks, tuning
from arcfleet_controller.spec.measures import Measures
from arcfleet_controller.spec.overrides import Layer, Stack
from arcfleet_controller.spec.sizes import round_sizes
from arcfleet_controller.spec.variants import entries
from arcfleet_controller.strategies import strategy_of
from arcfleet_proto import documents, engines
from arcfleet_proto.bounds import MAX_ROUND_BYTES
from arcfleet_proto.documents import Lines
from arcfleet_proto.probes import kind_of, needs_model
from arcfleet_proto.v1.plan_pb2 import Bisect, JobPlan, Theory, Variant

# Variants times selectors, and their size in all.
MAX_CONFIGS = 4000
MAX_PLAN_BYTES = 8 << 20


def read_plan(text: str, file_name: str) -> JobPlan:
    """Raises BadInput with the file and the line."""
    document = documents.parse(text, file_name, model.Job)
    job, lines = tuning.with_probes(document.value), document.lines
    if not job.timeout:
        raise lines.error(("timeout",), "it must be more than 0")
    measures = Measures(job, lines)
    deciding = [measures.deciding(name, ("compare", "metric")) for name in job.compare.metric]
    rigs = selectors.read(job, lines)
    variants, test = _variants(job, [layers for _, layers in rigs], measures, lines), None
    if job.pull_request:
        variants, test = pull_requests.doubled(job, variants, lines)
        deciding = deciding or pull_requests.deciding(measures)
    plan = JobPlan(
        name=job.name,
        description=job.description or "",
        priority=job.priority,
        timeout=job.timeout,
        wait_for_rigs=job.wait_for_rigs,
        selectors=[selector for selector, _ in rigs],
        variants=variants,
        probes=measures.probes,
        checks=suites.checks(job.check.prompts),
        answers=suites.known_answers(),
        min_draft_acceptance=job.check.min_draft_acceptance,
        max_kld=job.check.max_kld,
        deciding=dict.fromkeys(deciding or measures.main),
        margin=job.compare.margin,
        rounds=job.rounds,
        theory=Theory(**job.theory.model_dump()) if job.theory else None,
        bisect=Bisect(**job.bisect.model_dump()) if job.bisect else None,
        tune=tuning.section(job.tune, lines) if job.tune else None,
        pull_request=test,
    )
    if job.track:
        tracks.check(job, plan, lines)
    _check_quality(plan, lines)
    configs = (config for variant in plan.variants for config in variant.configs)
    if not needs_model(plan.probes) and not all(config.HasField("model") for config in configs):
        del plan.checks[:], plan.answers[:]
    strategy_of(plan).complete_plan(measures.names, lines)
    size = max(round_sizes(plan, index).shared for index in range(len(plan.selectors)))
    if size > MAX_ROUND_BYTES:
        cause = f"one round takes {size >> 20} MiB, and at most {MAX_ROUND_BYTES >> 20} can be sent"
        raise lines.error((), f"{cause}; use fewer variants or fewer prompts")
    return plan


def _check_quality(plan: JobPlan, lines: Lines) -> None:
    compares = any(kind_of(probe).against_control for probe in plan.probes)
    if plan.HasField("max_kld") and not compares:
        raise lines.error(("check", "max_kld"), "nothing measures it; add `quality` to `measure`")
    if compares and len(plan.variants) < 2 and not plan.HasField("tune"):
        cause = "`quality` compares variants with their control, so it needs two or more"
        raise lines.error(("measure",), f"{cause}, and cannot be used in a bisection or a track")


def _variants(
    job: model.Job, of_rigs: list[list[Layer]], measures: Measures, lines: Lines
) -> list[Variant]:
    own = Layer(job, ())
    under = [[own, *layers] for layers in of_rigs]
    planned = entries(job, lines)
    if len(planned) * len(under) > MAX_CONFIGS:
        cause = f"{len(planned)} variants for each of {len(under)} selectors are too many"
        raise lines.error(("rigs",), f"{cause}; the limit is {MAX_CONFIGS:,} in all")
    bench_program = engines.default().bench_program
    has_bench = any(bench_program in kind_of(probe).programs for probe in measures.probes)
    variants, size = [], 0
    for entry in planned:
        variant = Variant(
            name=entry.name,
            cell=entry.cell,
            timed=entry.timed,
            expect=measures.expectations([own, *entry.layers]),
            control=entry.control,
            baselines=entry.baselines,
        )
        for layers in under:
            stack = Stack([*layers, *entry.layers], lines)
            if job.pull_request:
                stack.build_from(pull_requests.repository(job, lines), job.pull_request.base)
            config = stack.config(
                for_bench=has_bench and entry.timed, needs_model=needs_model(measures.probes)
            )
            pins.apply(job.pinned, config)
            variant.configs.append(config)
        if (size := size + variant.ByteSize()) > MAX_PLAN_BYTES:
            raise lines.error(
                (), f"its variants come to over {MAX_PLAN_BYTES >> 20} MiB, the limit"
            )
        variants.append(variant)
    return variants
