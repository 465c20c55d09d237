"""Gets models from the hub and the owner's folders. A file that is here already is linked."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from arcfleet_agent.fetch import hashes, records
from arcfleet_agent.fetch.cache import Cache, DownloadLimits, record_of, seal, size_of
from arcfleet_agent.fetch.headers import model_facts
from arcfleet_agent.fetch.records import Record
from arcfleet_agent.policy.folders import locate
from arcfleet_proto import artifacts, checkpoints
from arcfleet_proto.v1.trial_pb2 import Model, ModelFacts, ModelFile


class Weights(NamedTuple):
    path: Path  # a GGUF file, the first part of a split one, or a folder
    hash: str
    facts: ModelFacts
    reads: tuple[Path, ...]
    recipe: tuple[str, ...]
    recipe_path: str


def hub_model(model: Model, cache: Cache, limits: DownloadLimits) -> Weights:
    folder = cache.use("models", artifacts.key(model))
    record = cache.once(folder, lambda: _assemble(model, folder, cache, limits))
    if any(file.sha256 not in ("", record["hashes"][file.path]) for file in model.files):
        with cache.writing(folder):
            record = _assemble(model, folder, cache, limits)
    paths = [file.path for file in model.files]
    hashed = paths if _entry(model) else map(str, hashes.telling(map(Path, paths)))
    name = f"models/{model.repo}"
    fetch = ["hf", "download", model.repo, *paths, "--revision", model.revision]
    return Weights(
        path=folder / "files" / _entry(model),
        hash=hashes.combined([record["hashes"][path] for path in hashed]),
        facts=ModelFacts(**record["facts"]),
        reads=(folder / "files", *(folder / "files" / path for path in paths)),
        recipe=(shlex.join([*fetch, "--local-dir", name]),),
        recipe_path=str(Path(name, _entry(model))),
    )


def _entry(model: Model) -> str:
    """The engine is pointed at a GGUF file, or else the whole folder."""
    first = model.files[0].path
    return first if first.lower().endswith(".gguf") else ""


def _assemble(model: Model, folder: Path, cache: Cache, limits: DownloadLimits) -> Record:
    from arcfleet_agent.fetch.download import download

    found = {file.path: _adopt(model, file, folder, cache) for file in model.files}
    missing = [file for file in model.files if not found[file.path]]
    if missing:
        total = sum(file.size for file in missing)
        cache.make_room(max(0, total - size_of(folder / "partial")), model.written)
    (folder / "partial").mkdir(exist_ok=True)
    for file in missing:
        partial = folder / "partial" / records.name_for(file.path, file.size)
        found[file.path] = download(model, file, partial, cache.progress, limits)
        partial.replace(folder / "files" / file.path)
    files = [folder / "files" / file.path for file in model.files]
    record = {"hashes": found, "facts": model_facts(folder / "files" / _entry(model), files)}
    return seal(folder, record, files)


def _adopt(model: Model, file: ModelFile, folder: Path, cache: Cache) -> str:
    """Puts a sound copy from this machine in the file's place, if there is one: its hash."""
    from arcfleet_agent.fetch.download import owners_copies

    place = folder / "files" / file.path
    place.parent.mkdir(parents=True, exist_ok=True)
    if digest := _sound(place, file, cache):
        return digest
    place.unlink(missing_ok=True)
    for copy in (*owners_copies(model, file), *_our_copies(file, cache)):
        if digest := _sound(copy, file, cache):
            if copy.resolve().is_relative_to(cache.root.resolve() / "models"):
                place.hardlink_to(copy)
            else:
                place.symlink_to(copy.resolve())
            return digest
    return ""


def _our_copies(file: ModelFile, cache: Cache) -> Iterator[Path]:
    """A new revision of a repository mostly holds the same weights as the last."""
    for other in cache.root.glob("models/*"):
        record = records.recall(record_of(other)) or {"hashes": {}}
        yield from (other / "files" / p for p, h in record["hashes"].items() if h == file.sha256)


def _sound(copy: Path, file: ModelFile, cache: Cache) -> str:
    if not copy.is_file() or copy.stat().st_size != file.size:
        return ""
    digest = hashes.of_file(copy, cache.progress, file.path)
    return digest if file.sha256 in ("", digest) else ""


def local_model(name: str, folders: Sequence[Path], cache: Cache) -> Weights:
    path, entries = locate(name, folders, "model_dirs")
    if path.is_dir():
        names = (entry.relative_to(path) for entry in entries if entry.is_file())
        files = [path / name for name in hashes.telling(names)]
    else:
        files = entries
    note = cache.note("model", path, files)
    record = records.recall(note) or _describe(path, files, note, cache)
    facts = record["facts"]
    if checkpoints.duplicates([file.name for file in files]):
        # A note from an earlier release counts both copies.
        facts = model_facts(path, files)
    shown = str(PurePosixPath("models", name.removeprefix("local:")))
    return Weights(
        path=path,
        hash=record["hash"],
        facts=ModelFacts(**facts),
        reads=(path, *(entry for entry in entries if entry.is_symlink() or not path.is_dir())),
        recipe=(f"# put the model with SHA-256 {record['hash']} at {shlex.quote(shown)}",),
        recipe_path=shown,
    )


def _describe(path: Path, files: list[Path], note: Path, cache: Cache) -> Record:
    stamps = records.stamps(files)
    record = {"hash": hashes.of_files(files, cache.progress), "facts": model_facts(path, files)}
    return records.remember(note, record, stamps)
