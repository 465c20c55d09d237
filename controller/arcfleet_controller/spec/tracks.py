"""Checks that a job can be a track, and says what it follows."""

from arcfleet_controller.spec import addresses, model, pins
from arcfleet_proto.documents import Lines
from arcfleet_proto.text import NAME
from arcfleet_proto.v1.plan_pb2 import JobPlan
from arcfleet_proto.v1.trial_pb2 import Engine

_OTHER_VARIANTS = ("variants", "matrix", "one_at_a_time", "bisect", "tune", "pull_request")


def check(job: model.Job, plan: JobPlan, lines: Lines) -> None:
    if not NAME.fullmatch(job.name):
        cause = "a track's name has up to 63 letters, digits, dots, dashes and underscores"
        raise lines.error(("name",), cause)
    for key in _OTHER_VARIANTS:
        if getattr(job, key):
            cause = "a track's variants are its versions: add a track for each configuration"
            raise lines.error((key,), cause)
    engines = [config.engine for config in plan.variants[0].configs]
    if any(engine.pull_requests for engine in engines):
        raise lines.error(("engine", "pr"), "a track follows a branch: see `arcfleet pr`")
    # Each owner may have another name for their engine.
    if len({None if engine.local else follows(engine) for engine in engines}) > 1:
        cause = "a track follows one branch, release or image, on every rig"
        raise lines.error(("rigs",), cause)


def follows(engine: Engine) -> str:
    if engine.git:
        return pins.ref_key(engine.git, engine.ref)
    return engine.release or engine.image or f"local:{engine.local}"


def lineage(engine: Engine) -> tuple[str, ...]:
    """Versions of one lineage can be compared, so they may share a history."""
    image = addresses.image_parts(engine.image) if engine.image else {}
    return engine.type, engine.git, engine.local, image.get("registry", ""), image.get("name", "")
