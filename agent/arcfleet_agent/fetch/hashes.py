"""Identifies what ran by its bytes, since `--version` and file names say too little."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from arcfleet_agent.fetch.cache import Progress
from arcfleet_proto.states import HASHING, Stage

_BLOCK = 4 << 20
_PAPERS = ("", ".md", ".pdf", ".png", ".jpg", ".gif", ".svg")


def of_file(path: Path, progress: Progress, name: str = "") -> str:
    digest, size = hashlib.sha256(), path.stat().st_size
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            digest.update(block)
            progress(Stage.DOWNLOAD, HASHING + (name or path.name), file.tell(), size)
    return digest.hexdigest()


def combined(hashes: Sequence[str]) -> str:
    """One file keeps its own SHA-256, so that `sha256sum` and the hub agree with the report."""
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def telling(names: Iterable[PurePath]) -> list[PurePath]:
    """Picks the files that make the model, which leaves out a README and a clone's .git."""
    return sorted(
        name
        for name in names
        if name.suffix.lower() not in _PAPERS and not any(p.startswith(".") for p in name.parts)
    )


def of_files(paths: Iterable[Path], progress: Progress) -> str:
    return combined([of_file(path, progress) for path in paths])
