"""Keeps the folders of downloads and builds, which agents share, under a quota."""

import fcntl
import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from arcfleet_agent.fetch import records
from arcfleet_agent.fetch.records import Record
from arcfleet_proto.outcomes import Outcome, TrialEnded
from arcfleet_proto.units import show

DISK_FULL = "the disk under the cache is full"
# Each folder directly inside one of these is an item: counted, and evicted whole.
_KINDS = ("engines", "models", "sources", "logits")
_RECORD = "record.json"
# Left free for the spool and for the owner; less on a small disk.
_SPARE, _SPARE_SHARE = 1 << 30, 0.02

# It takes the stage, a detail, how much is done, and the total (0 if unknown).
Progress = Callable[[str, str, int, int], None]
# It takes whole lines, each with its newline.
Log = Callable[[str], None]
_Sizes = dict[int, int]  # inode -> bytes, so that a file linked into two items counts once


@contextmanager
def locked(path: Path) -> Iterator[None]:
    with _lock_file(path) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def finished_keys(root: Path) -> list[str]:
    """Lists the keys of the engines and models that are ready."""
    found = (*root.glob(f"*/*/{_RECORD}"), *root.glob(f"engines/*/*/{_RECORD}"))
    return sorted({path.relative_to(root).parts[1] for path in found})


def record_of(folder: Path) -> Path:
    return folder / _RECORD


def seal(folder: Path, record: Record, files: Iterable[Path]) -> Record:
    """Marks the folder as finished, for as long as those files stay as they are."""
    # Machines do go down under trials: the record must not reach the disk before the files.
    subprocess.run(["sync", "--file-system", folder], env={"PATH": os.defpath}, check=False)
    return records.remember(record_of(folder), record, records.stamps(files))


def remove(folder: Path) -> None:
    """The record goes first, so that half a folder never passes for a whole one."""
    for record in (record_of(folder), *folder.glob(f"*/{_RECORD}")):
        record.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


class DownloadLimits(NamedTuple):
    silence: float = 60.0
    # Seconds before each further try. A try that gets further than any before starts them again.
    pauses: tuple[float, ...] = (0.0, 1.0, 4.0)
    # The hub serves no more than 50 GB in one answer.
    request_size: int = 16 << 30


class Cache:
    """One process's use of the cache, and how it reports on that."""

    def __init__(
        self, root: Path, quota: int, keep: Iterable[str], progress: Progress, log: Log
    ) -> None:
        self.root = root
        self.quota = quota
        self.progress = progress
        self.log = log
        self._keep = set(keep)
        self._held = ExitStack()

    def close(self) -> None:
        self._held.close()

    def use(self, kind: str, name: str) -> Path:
        """Returns an item's folder, which nobody evicts until this cache is closed."""
        self._keep.add(name)
        self._held.enter_context(self.borrow(kind, name))
        return self.root / kind / name

    @contextmanager
    def borrow(self, kind: str, name: str) -> Iterator[Path]:
        folder = self.root / kind / name
        with _lock_file(self._lock(folder, "use")) as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            os.utime(file.fileno())
            yield folder

    def once(self, folder: Path, make: Callable[[], Record]) -> Record:
        """Returns the folder's record. Of all who find none, one makes it and the others wait."""
        if found := records.recall(record_of(folder)):
            return found
        with self.writing(folder):
            return records.recall(record_of(folder)) or make()

    @contextmanager
    def writing(self, folder: Path) -> Iterator[None]:
        with locked(self._lock(folder, "write")):
            yield

    def note(self, *subject: object) -> Path:
        """Says where to keep a record about files that are the owner's."""
        return self.root / "notes" / f"{records.name_for(*subject)}.json"

    def make_room(self, needed: int, what: str) -> None:
        """Evicts what was used longest ago, but only if that makes enough room."""
        items = {item: _sizes(item) for kind in _KINDS for item in self.root.glob(f"{kind}/*")}
        used, disk = _total(items.values()), shutil.disk_usage(self.root)
        free = disk.free - min(_SPARE, int(disk.total * _SPARE_SHARE))
        may_stay = min(self.quota, used + free) - needed
        with ExitStack() as claims:
            victims: dict[Path, _Sizes] = {}
            for item in sorted(items, key=self._last_used):
                if _total(items.values()) <= may_stay:
                    break
                if item.name not in self._keep and self._claim(item, claims):
                    victims[item] = items.pop(item)
            if _total(items.values()) > may_stay:
                raise self._no_room(what, needed, _total(items.values()), disk.free)
            for item, sizes in reversed(victims.items()):
                # A small item, or one whose files another shares, may not have to go after all.
                if _total([sizes, *items.values()]) <= may_stay:
                    items[item] = sizes
                    continue
                self.log(f"evicting {item.parent.name}/{item.name} to make room\n")
                remove(item)

    def _no_room(self, what: str, needed: int, staying: int, free: int) -> TrialEnded:
        if needed + staying > self.quota:
            return TrialEnded(
                Outcome.SKIPPED,
                f"{what} and what else is in use need {show(needed + staying, 'B')}, over the "
                f"owner's quota of {show(self.quota, 'B')}; a larger `disk:` would allow it",
            )
        return TrialEnded(
            Outcome.RIG_ERROR,
            f"{DISK_FULL}: only {show(free, 'B')} is free, too little for {what}",
        )

    def _claim(self, item: Path, claims: ExitStack) -> bool:
        file = claims.enter_context(_lock_file(self._lock(item, "use")))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _last_used(self, item: Path) -> int:
        lock = self._lock(item, "use")
        return lock.stat().st_mtime_ns if lock.exists() else 0

    def _lock(self, folder: Path, purpose: str) -> Path:
        return self.root / "locks" / ".".join([*folder.relative_to(self.root).parts, purpose])


def size_of(folder: Path) -> int:
    return _total([_sizes(folder)])


def _lock_file(path: Path) -> IO[bytes]:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("ab")


def _sizes(folder: Path) -> _Sizes:
    """Links are not followed: they lead to the owner's files."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                status = os.lstat(os.path.join(parent, name))
                sizes[status.st_ino] = status.st_size
    return sizes


def _total(items: Iterable[_Sizes]) -> int:
    return sum({inode: size for sizes in items for inode, size in sizes.items()}.values())
