"""Reads and writes the `pinned` section, which says what each name meant at submission."""

from collections.abc import Mapping

import yaml

from arcfleet_controller.spec import addresses
from arcfleet_controller.spec.model import Pinned
from arcfleet_proto import names
from arcfleet_proto.v1.trial_pb2 import Config, Model

DEFAULT_REF = "HEAD"
DEFAULT_REVISION = "main"


def ref_key(repository: str, ref: str) -> str:
    return f"{repository}@{ref or DEFAULT_REF}"


def pull_key(repository: str, number: int) -> str:
    return f"{repository}#{number}"


def model_key(model: Model) -> str:
    return f"{model.repo}@{addresses.model(model.written).revision or DEFAULT_REVISION}"


def known_commit(repository: str, ref: str, pinned: Pinned) -> str:
    if names.COMMIT.fullmatch(ref.lower()):
        return ref.lower()
    return pinned.commits.get(ref_key(repository, ref), "")


def apply(pinned: Pinned, config: Config) -> None:
    """Fills in all that is known without asking anyone."""
    engine = config.engine
    if engine.release in addresses.MOVING_RELEASES:
        engine.release = getattr(pinned, engine.release) or engine.release
    if engine.git:
        engine.commit = known_commit(engine.git, engine.ref, pinned)
    for pull in engine.pull_requests:
        pull.commit = pinned.commits.get(pull_key(engine.git, pull.number), "")
    if engine.image:
        written = addresses.image_parts(engine.image)["digest"]
        engine.image_digest = written or pinned.images.get(engine.image, "")
    for model in (config.model, config.draft_model):
        if model.repo:
            model.revision = pinned.models.get(model_key(model), model.revision)


def with_pins(source: str, pinned: Pinned) -> str:
    """Returns the job file with this `pinned` section, and all other values as typed."""
    return with_section(source, "pinned", pinned.model_dump(exclude_defaults=True))


def with_section(source: str, key: str, section: Mapping[str, object], *dropped: str) -> str:
    """Returns the job file with this section under `key`, and without the keys in `dropped`."""
    source = source.removeprefix("\ufeff")
    if not section:
        return source
    addition = yaml.safe_dump({key: section}, sort_keys=False, width=1000)
    root = _mapping(source)
    others = [pair for pair in root.value if _key(pair[0]) not in (key, *dropped)]
    if others == root.value and _can_be_appended_to(root, source):
        # This keeps the comments.
        return source.replace("\r\n", "\n") + addition
    root.value = others + _mapping(addition).value
    root.flow_style = False
    _spell_out_nulls(root)
    return yaml.serialize(root, Dumper=yaml.BaseDumper, allow_unicode=True, width=1000)


def _key(node: yaml.Node) -> str:
    return str(node.value).strip().lower().replace("-", "_")


def _mapping(text: str) -> yaml.MappingNode:
    root = yaml.compose(text, yaml.CBaseLoader)
    assert isinstance(root, yaml.MappingNode)
    return root


def _can_be_appended_to(root: yaml.MappingNode, source: str) -> bool:
    runs_to_the_end = source.endswith("\n") and root.end_mark.line == source.count("\n")
    return runs_to_the_end and not root.flow_style and root.start_mark.column == 0


def _spell_out_nulls(node: yaml.Node) -> None:
    """Inside braces, an absent value would be written as an empty text."""
    if isinstance(node, yaml.ScalarNode):
        node.value = node.value if node.value or node.style else "null"
        return
    for item in node.value:
        _spell_out_nulls(item[1] if isinstance(node, yaml.MappingNode) else item)
