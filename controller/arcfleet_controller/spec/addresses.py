"""Reads the names of models, repositories, releases and images. None of them can be a path."""

import re
from urllib.parse import parse_qs, unquote

from arcfleet_controller.spec.mistakes import OWN_MODEL
from arcfleet_proto.engines import DEFAULT_REPOSITORY
from arcfleet_proto.names import DIGEST, repository_url
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.trial_pb2 import Engine, Model

LATEST = "latest"
PREVIOUS = "previous"
# Each is also a key of a job's `pinned` section.
MOVING_RELEASES = (LATEST, PREVIOUS)

_PART = r"\w[\w.-]{0,99}"
_FILE = r"\w[\w.+=, ()-]{0,199}(?:/\w[\w.+=, ()-]{0,199}){0,7}"
_HUB = re.compile(
    rf"(?i:hf)://(?P<repo>{_PART}/{_PART})(?:@(?P<revision>refs/pr/\d+|{_PART}))?"
    rf"(?:/(?P<file>{_FILE})|:(?P<quant>{_PART})|/)?",
    re.ASCII,
)
_HUB_PAGE = re.compile(
    rf"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/(?P<repo>{_PART}/{_PART})"
    r"(?:/(?:blob|resolve|tree)/(?P<revision>refs/pr/\d+|[^/?#]+)(?:/(?P<file>[^?#]+))?"
    rf"|(?P<quant>:{_PART}))?/?(?:\?(?P<query>[^#]*))?(?:#.*)?",
    re.ASCII,
)
_BARE_REPO = re.compile(rf"{_PART}/{_PART}(?::{_PART})?", re.ASCII)
_PATH = re.compile(r"(?i)(?:[/~.]|[a-z]:\\|file:).*|[^:]*\.gguf")
_PULL_REQUEST = re.compile(
    rf"(?:(?:https?://)?(?:www\.)?github\.com/)?({_PART}/{_PART})(?:/pull/|#)(\d+)(?:[/?#].*)?",
    re.ASCII,
)
_LOCAL = re.compile(rf"(?i:local):(?P<local>{_FILE})")
_GITHUB = re.compile(rf"(?:https://github\.com/)?({_PART}/{_PART}?)(?:\.git)?/?", re.ASCII)
_HTTPS = re.compile(rf"https://{_PART}(?::\d{{1,5}})?(?:/[\w~][\w.~-]{{0,99}}){{1,8}}/?", re.ASCII)
_IMAGE = re.compile(
    r"(?:(?P<registry>localhost(?::\d{1,5})?|[a-z0-9][a-z0-9-]*(?:(?:\.[a-z0-9-]+)+(?::\d{1,5})?"
    r"|:\d{1,5}))/)?(?P<name>[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*)"
    rf"(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>{DIGEST.pattern}))?",
    re.ASCII,
)


def model(text: str) -> Model:
    text = _as_hub_address(text)
    match = _HUB.fullmatch(text) or _LOCAL.fullmatch(text)
    if not match:
        if _PATH.fullmatch(text):
            raise ValueError(f"{one_line(text, 120)!r} is no model's address; {OWN_MODEL}")
        raise ValueError(
            f"{one_line(text, 120)!r} is no model's address: write hf://ORG/REPO[@REV], alone or "
            "with /FILE or :QUANT, or local:NAME for a name inside the owner's model folders"
        )
    found = Model(written=text)
    for part, value in match.groupdict("").items():
        setattr(found, part, value)
    return found


def _as_hub_address(text: str) -> str:
    """Respells what a browser's address bar holds, and a bare ORG/REPO:QUANT."""
    if page := _HUB_PAGE.fullmatch(text):
        revision = f"@{unquote(page['revision'])}" if page["revision"] not in (None, "main") else ""
        shown = parse_qs(page["query"] or "").get("show_file_info", [""])[0]
        file = unquote(page["file"] or "") or shown
        return f"hf://{page['repo']}{revision}{f'/{file}' if file else page['quant'] or ''}"
    is_repo = _BARE_REPO.fullmatch(text) and not _PATH.fullmatch(text)
    return f"hf://{text}" if is_repo else text


def pull_request(text: str) -> tuple[str, str] | None:
    """Returns the repository and the number, if the text is a pull request's address."""
    match = _PULL_REQUEST.fullmatch(text.strip())
    return (match[1], match[2]) if match else None


def task_suite(text: str) -> str:
    match = _LOCAL.fullmatch(text)
    if not match:
        raise ValueError("write local:NAME, for a name inside the owner's task folders")
    return f"local:{match['local']}"


def repository(text: str) -> str:
    """Returns ORG/REPO for GitHub, however it was written, or else the https address."""
    if match := _GITHUB.fullmatch(text):
        return match[1]
    if not _HTTPS.fullmatch(text):
        raise ValueError("write ORG/REPO on GitHub, or an https address with no password in it")
    return text.rstrip("/")


def ref(text: str) -> str:
    if not re.fullmatch(r"\w[\w./+-]{0,199}", text, re.ASCII) or ".." in text:
        raise ValueError(f"{one_line(text, 80)!r} is not a branch, a tag or a commit")
    return text


def release(text: str) -> str:
    if text.lower() in MOVING_RELEASES:
        return text.lower()
    if match := re.fullmatch(r"[vV]?([0-9]{1,4})\.([0-9]{1,4})\.([0-9]{1,4})", text):
        return "v" + ".".join(str(int(part)) for part in match.groups())
    if not (match := re.fullmatch("[bB]?([1-9][0-9]{0,8})", text)):
        cause = "is not a release: write it like b9222 or v1.0.0, or latest or previous"
        raise ValueError(f"{one_line(text, 80)!r} {cause}")
    return f"b{match[1]}"


def image_parts(text: str) -> dict[str, str]:
    """`registry`, `name`, `tag` and `digest`, each empty where it is not written."""
    if len(text) > 400 or not (match := _IMAGE.fullmatch(text)):
        cause = "is not an image: write [REGISTRY/]NAME[:TAG][@sha256:DIGEST]"
        raise ValueError(f"{one_line(text, 80)!r} {cause}")
    return match.groupdict("")


def image(text: str) -> str:
    image_parts(text)
    return text


def link_of(engine: Engine) -> str:
    """Gives the page of a pinned engine's commit or release, if it has one."""
    if engine.commit:
        return f"{repository_url(engine.git).removesuffix('.git')}/commit/{engine.commit}"
    if engine.release:
        return f"{repository_url(DEFAULT_REPOSITORY)}/releases/tag/{engine.release}"
    return ""
