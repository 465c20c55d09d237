"""Names for the engines and models that a rig fetches: a key for caches and a label for people."""

import hashlib

from arcfleet_proto.v1.trial_pb2 import Config, Engine, Model


def key(artifact: Engine | Model) -> str:
    """Equal for two requests that ask for the same bytes, however they were written."""
    if isinstance(artifact, Model):
        parts = [artifact.local, artifact.repo, artifact.revision]
        parts += [file.path for file in artifact.files]
    else:
        parts = [artifact.local, artifact.release, artifact.git, artifact.commit, artifact.backend]
        parts += [artifact.image_digest or artifact.image]
        parts += [pull.commit for pull in artifact.pull_requests]
        parts += [f"{name}={value}" for name, value in sorted(artifact.cmake.items())]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def keys(config: Config) -> tuple[str, ...]:
    return key(config.engine), key(config.model), key(config.draft_model)


def label(artifact: Engine | Model) -> str:
    if isinstance(artifact, Model):
        return artifact.written
    if artifact.local:
        return f"local:{artifact.local}"
    if artifact.image:
        return f"{artifact.type} {artifact.image}"
    version = artifact.release or artifact.commit[:9] or artifact.ref
    pulls = "".join(f"+#{pull.number}" for pull in artifact.pull_requests)
    return " ".join(filter(None, [artifact.type, version + pulls, artifact.backend]))
