"""Branches, tags, pull requests and short commits, to commits.

Names are read from the remote's list of refs. Short commits and ranges need its history, which
is kept in a bare mirror of the commits alone, without trees or files.
"""

import hashlib
import os
import re
import signal
import subprocess
import time
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from arcfleet_proto.documents import nearest
from arcfleet_proto.errors import ArcfleetError, BadInput, Unreachable
from arcfleet_proto.names import repository_url
from arcfleet_proto.text import one_line

_SETTINGS = (
    # A submitter must not borrow the operator's credentials.
    *("credential.helper=", "core.askPass=", "gc.auto=0", "maintenance.auto=false"),
    *("http.lowSpeedLimit=1000", "http.lowSpeedTime=30"),
)
_NOT_PASSED_ON = re.compile(r"GIT_(?!CONFIG|SSL_|EXEC_PATH).*|SSH_ASKPASS")
# GitHub asks for a password rather than say that a repository does not exist.
_NO_SUCH_REPOSITORY = re.compile(
    "repository .*not found|could not read Username|not appear to be a git repository", re.I
)
_HEX = re.compile("[0-9a-f]{4,40}")
# Shorter ones may well be tags, such as b10423.
_SURELY_A_COMMIT = 7
_LIST_TIME_LIMIT = 60.0


class Repository:
    def __init__(self, name: str, mirrors: Path, deadline: float) -> None:
        self._name = name
        self._url = repository_url(name)
        self._folder = mirrors.absolute() / hashlib.sha256(self._url.encode()).hexdigest()[:16]
        self._deadline = deadline
        self._fetched = False

    def commit(self, ref: str) -> str:
        prefix = ref.lower() if _HEX.fullmatch(ref.lower()) else ""
        if len(prefix) >= _SURELY_A_COMMIT and (known := self._in_mirror(prefix)):
            return known
        for name in (ref, f"refs/tags/{ref}", f"refs/heads/{ref}"):
            if name in self._refs:
                # An annotated tag is listed a second time, with the commit that it points to.
                return self._refs.get(f"{name}^{{}}", self._refs[name])
        if prefix and (known := self._fetched_commit(prefix)):
            return known
        names = [
            name.split("/", 2)[2]
            for name in self._refs
            if name.startswith(("refs/heads/", "refs/tags/")) and not name.endswith("^{}")
        ]
        raise BadInput(f"{self._name} has no branch, tag or commit {ref!r}; {nearest(ref, names)}")

    def pull_request(self, number: int) -> str:
        if not (head := self._refs.get(f"refs/pull/{number}/head")):
            raise BadInput(f"{self._name} has no pull request {number}")
        return head

    def first_parents(self, old: str, new: str) -> list[str]:
        """Lists the commits from `old` to `new`, both included. A merged branch is one step."""
        for end in (old, new):
            if not self._fetched_commit(end):
                raise BadInput(f"bisect: {end} is on no branch or tag of {self._name}")
        if self._git("rev-list", "-1", old, f"^{new}"):
            cause = f"`old` ({old[:9]}) is not an ancestor of `new` ({new[:9]})"
            raise BadInput(f"bisect: {cause}; `old` is the earlier one, whether good or bad")
        between = ("--first-parent", "--reverse", f"{old}..{new}")
        descendants = set(self._git("rev-list", "--ancestry-path", f"{old}..{new}").split())
        return [old, *(c for c in self._git("rev-list", *between).split() if c in descendants)]

    def subjects(self, old: str, new: str) -> dict[str, str]:
        """Gives the first line of the message of each commit that `first_parents` adds to `old`."""
        log = self._git("rev-list", "--first-parent", "--format=%H %s", f"{old}..{new}")
        lines = (line.partition(" ") for line in log.split("\n"))
        return {commit: one_line(subject, 100) for commit, _, subject in lines}

    def subject_in_pull_request(self, number: int, commit: str) -> str:
        """Gives the first line of its message. Raises BadInput if the pull request lacks it."""
        self.pull_request(number)
        head = f"refs/pull/{number}/head"
        self._fetch(f"+{head}:{head}")
        if commit not in self._git("rev-list", head).split():
            cause = f"commit {commit[:9]} is not in pull request {number} of {self._name}"
            raise BadInput(f"{cause}, which may have been rewritten since")
        return one_line(self._git("rev-list", "-1", "--format=%s", commit).partition("\n")[2], 100)

    def before_merge(self, number: int, head: str, base: str) -> str | None:
        """If `base` already has the pull request, gives the commit before that, or "" if unknown.

        A squashed one is known only by the number that GitHub puts in the subject.
        """
        if not self._fetched_commit(base):
            raise BadInput(f"the base {base} is on no branch or tag of {self._name}")
        log = self._git("rev-list", "--first-parent", "--format=%P\t%s", base, f"^{head}")
        merge = rf"^(\w+)[\w ]*\t(?:Merge pull request #{number} |.*\(#{number}\)$)"
        if parents := re.findall(merge, log, re.MULTILINE):
            return str(parents[-1])
        return None if self._git("rev-list", "-1", head, f"^{base}") else ""

    def carried(self, head: str, base: str) -> int:
        """Counts the commits of other branches that merging `head` brings onto `base`."""
        others = ("for-each-ref", "--no-contains", head, "--format=^%(objectname)", "refs/heads")
        brought = ("rev-list", "--count", head, f"^{base}")
        return int(self._git(*brought)) - int(self._git(*brought, *self._git(*others).split()))

    @cached_property
    def _refs(self) -> dict[str, str]:
        listing = self._git("ls-remote", "--", self._url, limit=_LIST_TIME_LIMIT)
        pairs = (line.partition("\t") for line in listing.splitlines())
        return {name: commit for commit, _, name in pairs}

    def _fetched_commit(self, prefix: str) -> str:
        if not self._fetched and not self._in_mirror(prefix):
            self._fetch()
        return self._in_mirror(prefix)

    def _in_mirror(self, prefix: str) -> str:
        if not (self._folder / "fetched").exists():
            return ""
        # Listed rather than asked for, since git would fetch an object that a mirror lacks.
        listed = self._git("rev-list", "--branches", "--tags")
        found = [commit for commit in listed.split() if commit.startswith(prefix)]
        if len(found) > 1:
            some = ", ".join(commit[:12] for commit in found[:5])
            raise BadInput(f"{prefix!r} begins several commits of {self._name}: {some}")
        return found[0] if found else ""

    def _fetch(self, *others: str) -> None:
        # Whoever holds the lock has a deadline too.
        with FileLock(self._folder / "writer"):
            # We alone write here, so these were left by a git that was killed.
            for leftover in (*self._folder.rglob("*.lock"), *self._folder.rglob("tmp_*")):
                leftover.unlink()
            self._git("init", "--quiet", "--bare")
            self._git("config", "remote.origin.url", self._url)
            refspecs = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", *others)
            self._git("fetch", "--quiet", "--prune", "--filter=tree:0", "origin", *refspecs)
            (self._folder / "fetched").touch()
        self._fetched = True

    def _git(self, *arguments: str, limit: float = float("inf")) -> str:
        env = {k: v for k, v in os.environ.items() if not _NOT_PASSED_ON.fullmatch(k)}
        env |= {"GIT_DIR": str(self._folder), "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        argv = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments]
        try:
            done = _run(argv, env, min(limit, self._deadline - time.monotonic()))
        except FileNotFoundError:
            raise ArcfleetError(
                "the controller needs git to pin `engine.git`: install it"
            ) from None
        except subprocess.TimeoutExpired:
            raise Unreachable(f"{self._url} did not answer in time") from None
        if done.returncode and _NO_SUCH_REPOSITORY.search(done.stderr):
            raise BadInput(f"there is no public repository at {self._url}")
        if done.returncode:
            raise Unreachable(f"git {arguments[0]} failed for {self._url}: {one_line(done.stderr)}")
        return done.stdout


def _run(argv: list[str], env: dict[str, str], limit: float) -> subprocess.CompletedProcess[str]:
    with subprocess.Popen(
        argv,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=limit)
        except BaseException:
            # Git leaves the network to helpers, which would outlive it.
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(argv, process.returncode, output, errors)
