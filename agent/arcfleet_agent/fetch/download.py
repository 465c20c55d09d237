"""One file from the Hugging Face hub: resumed, bounded in size and in silence, and checked.

The hub's own download starts again from nothing in each process, and checks no hash.
Importing this is slow.
"""

import math
import re
import time
from pathlib import Path

import httpx2
import huggingface_hub as hub
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from arcfleet_agent.fetch import hashes
from arcfleet_agent.fetch.cache import DownloadLimits, Progress
from arcfleet_proto import hub_errors
from arcfleet_proto.outcomes import Outcome, TrialEnded
from arcfleet_proto.states import Stage
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.trial_pb2 import Model, ModelFile

# Seconds of rate limits that are waited out with no progress. The hub's window is five minutes.
_LONGEST_WAIT = 900.0
_SHA256 = re.compile('"?([0-9a-f]{64})"?')


def owners_copies(model: Model, file: ModelFile) -> list[Path]:
    """Lists where the owner's own Hugging Face cache may hold the file."""
    found = hub.try_to_load_from_cache(model.repo, file.path, revision=model.revision)
    copies = [Path(found)] if isinstance(found, str) else []
    if file.sha256:
        repository = Path(hub.constants.HF_HUB_CACHE, "--".join(["models", *model.repo.split("/")]))
        copies.append(repository / "blobs" / file.sha256)
    return copies


def download(
    model: Model, file: ModelFile, partial: Path, progress: Progress, limits: DownloadLimits
) -> str:
    """Completes `partial` and returns its SHA-256. What is wrong is fetched once more."""
    url = hub.hf_hub_url(model.repo, file.path, revision=model.revision)
    for _ in range(2):
        partial.touch()
        told = _complete(url, file, partial, progress, limits)
        # The controller is not told a gated file's hash, but an owner who has logged in is.
        expected = file.sha256 or told
        digest = hashes.of_file(partial, progress, file.path)
        if expected in ("", digest):
            return digest
        partial.unlink()
    evidence = f"its SHA-256 is {digest}, not {expected}"
    raise TrialEnded(Outcome.RIG_ERROR, f"the download of {file.path} is corrupt", evidence)


def _complete(
    url: str, file: ModelFile, partial: Path, progress: Progress, limits: DownloadLimits
) -> str:
    """Returns the file's SHA-256 as the hub gave it, if it did."""
    furthest, pauses, waited, told = partial.stat().st_size, list(limits.pauses), 0.0, ""
    while partial.stat().st_size < file.size:
        try:
            told = _append(url, file, partial, progress, limits)
            trouble = "it ended early"
        except httpx2.TimeoutException:
            trouble = f"it stalled for {limits.silence:g} s"
        except httpx2.HTTPStatusError as error:
            who = "the hub's CDN" if error.response.history else "the hub"
            trouble = f"{who} answered {error.response.status_code}"
            if pause := hub_errors.pause(error.response, waited):
                if (waited := waited + pause) > _LONGEST_WAIT:
                    cause = f"cannot download {file.path}: {trouble}; try in {pause:.0f} s"
                    raise TrialEnded(Outcome.RIG_ERROR, cause) from error
                _wait(pause, file, progress)
                continue
        except httpx2.HTTPError as error:
            trouble = one_line(str(error))
        if partial.stat().st_size > furthest:
            furthest, pauses, waited = partial.stat().st_size, list(limits.pauses), 0.0
        elif pauses:
            time.sleep(pauses.pop(0))
        else:
            raise TrialEnded(Outcome.RIG_ERROR, f"cannot download {file.path}: {trouble}")
    return told


def _wait(seconds: float, file: ModelFile, progress: Progress) -> None:
    for left in range(math.ceil(seconds), 0, -1):
        progress(Stage.DOWNLOAD, f"{file.path}: the hub's rate limit ends in {left} s", 0, 0)
        time.sleep(1)


def _append(
    url: str, file: ModelFile, partial: Path, progress: Progress, limits: DownloadLimits
) -> str:
    headers = build_hf_headers(library_name="arcfleet") | {"Accept-Encoding": "identity"}
    start = partial.stat().st_size
    if file.size - start > limits.request_size:
        headers["Range"] = f"bytes={start}-{start + limits.request_size - 1}"
    elif start:
        headers["Range"] = f"bytes={start}-"
    request = hub.get_session().stream(
        "GET", url, headers=headers, timeout=limits.silence, follow_redirects=True
    )
    with request as response:
        if hub_errors.is_refusal(response):
            raise TrialEnded(
                Outcome.SKIPPED,
                f"the hub does not give {file.path} to this rig ({response.status_code}); "
                "for a gated model its owner must run `hf auth login`",
            )
        response.raise_for_status()
        with partial.open("ab" if response.status_code == 206 else "wb") as output:
            for chunk in response.iter_bytes():
                if output.tell() + len(chunk) > file.size:
                    partial.unlink()
                    cause = f"{file.path} is larger than its pinned {file.size} bytes"
                    raise TrialEnded(Outcome.RIG_ERROR, cause)
                output.write(chunk)
                progress(Stage.DOWNLOAD, file.path, output.tell(), file.size)
    tags = (each.headers.get("X-Linked-Etag", "") for each in (*response.history, response))
    return next((found[1] for found in map(_SHA256.fullmatch, tags) if found), "")
