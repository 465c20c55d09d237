"""Lists the default engine's releases that conda-forge has built."""

import asyncio
import math
import re
from pathlib import Path

from arcfleet_proto.engines import DEFAULT_ENGINE, DEFAULT_REPOSITORY, default
from arcfleet_proto.errors import BadInput, Unreachable
from arcfleet_proto.home import write_durably
from arcfleet_proto.text import one_line

CHANNEL = "conda-forge"
_TIME_LIMIT = 180.0
_LIST = "releases.txt"


def published(
    cache_dir: Path, time_limit: float = _TIME_LIMIT, channel: str = CHANNEL
) -> list[str]:
    """Lists them oldest first."""
    # Slow to import, and most jobs never need it.
    from rattler import Gateway
    from rattler.exceptions import GatewayError

    query = Gateway(cache_dir=cache_dir).query(
        [channel], ["linux-64"], [DEFAULT_ENGINE], recursive=False
    )
    try:
        found = asyncio.run(asyncio.wait_for(query, time_limit))
    except (GatewayError, TimeoutError) as error:
        cause = one_line(str(error)) or "no answer in time"
        raise Unreachable(
            f"cannot list the {DEFAULT_ENGINE} releases on conda-forge: {cause}"
        ) from None
    builds = ((str(record.version), str(record.build)) for records in found for record in records)
    versions = {version for version, build in builds if build.startswith("cpu")}
    if not (names := sorted({*map(_name, versions)} - {""}, key=_rank)):
        raise Unreachable(f"conda-forge lists no release of {DEFAULT_ENGINE}")
    write_durably(cache_dir / _LIST, "\n".join(names).encode())
    return names


def seen_before(cache_dir: Path) -> set[str]:
    """These are known to exist without a request."""
    listed = cache_dir / _LIST
    return {*default().known_releases, *(listed.read_text().split() if listed.exists() else ())}


def require(release: str, releases: list[str], place: str) -> None:
    """Raises BadInput, with the nearest releases, unless this is one of them."""
    if release in releases:
        return
    wanted = _rank(release)
    # Between equally distant ones, and from a version to a build number, the newer is nearer.
    newest_first = releases[::-1]
    close = sorted(newest_first, key=lambda each: _distance(wanted, _rank(each)))[:3]
    raise BadInput(
        f"{place}: conda-forge has no {DEFAULT_ENGINE} {release}; the nearest are "
        f"{', '.join(close)}. Any other tag can be built with `git: {DEFAULT_REPOSITORY}`"
    )


def before(release: str, releases: list[str]) -> str:
    require(release, releases, "pinned.latest")
    if release == releases[0]:
        raise BadInput(f"engine.release: conda-forge has no {DEFAULT_ENGINE} before {release}")
    return releases[releases.index(release) - 1]


def between(old: str, new: str, releases: list[str]) -> list[str]:
    for end in (old, new):
        require(end, releases, "bisect")
    if releases.index(old) > releases.index(new):
        raise BadInput(f"bisect: `old` ({old}) is later than `new` ({new})")
    return releases[releases.index(old) : releases.index(new) + 1]


def _name(version: str) -> str:
    """Returns the engine's tag for a package's version, or nothing."""
    if version.isdecimal():
        return f"b{version}"
    # The first packages were numbered 0.0.BUILD, which is no tag.
    match = re.fullmatch(r"(?:1!)?((?!0\.0\.)\d+\.\d+\.\d+)", version)
    return f"v{match[1]}" if match else ""


def _rank(release: str) -> tuple[bool, int]:
    """Versions rank after build numbers, which came first."""
    number = 0
    for part in release[1:].split("."):
        number = number * 10_000 + int(part)
    return release.startswith("v"), number


def _distance(wanted: tuple[bool, int], other: tuple[bool, int]) -> float:
    return abs(wanted[1] - other[1]) if wanted[0] == other[0] else math.inf
