import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from arcfleet_proto.errors import BadInput, Unreachable
from tests.support.repository import github_at


class Upstream:
    """c0 - c1 - merge - c3 on main, with `side` merged in and a pull request on c1."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True)
        self.git("init", "-q", "--bare", "-b", "main")
        self.git("config", "uploadpack.allowFilter", "true")
        self._tree = self.git("mktree")
        self.c0 = self.commit("c0")
        self.c1 = self.commit("c1", self.c0)
        self.side = self.commit("side", self.c0)
        self.merge = self.commit("merge", self.c1, self.side)
        self.c3 = self.commit("c3", self.merge, ref="refs/heads/main")
        self.pull = self.commit("pull", self.c1, ref="refs/pull/7/head")
        self.git("tag", "-a", "-m", "release", "b10423", self.c1)

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        command = ["git", "-C", self.folder, *identity, *arguments]
        return subprocess.check_output(command, input="", text=True).strip()

    def commit(self, message, *parents, ref=None):
        options = [word for parent in parents for word in ("-p", parent)]
        commit = self.git("commit-tree", "-m", message, *options, self._tree)
        if ref:
            self.git("update-ref", ref, commit)
        return commit


def redirect(monkeypatch, address):
    for name, value in github_at(address).items():
        monkeypatch.setenv(name, value)


@pytest.fixture(autouse=True)
def upstream(tmp_path, monkeypatch):
    redirect(monkeypatch, (tmp_path / "forge").as_uri())
    return Upstream(tmp_path / "forge" / "org" / "repo")


def job(engine="", rest="", git="org/repo"):
    return f"name: job  # why\nengine: {{git: {git}, {engine}}}\nmodel: local:m.gguf\n{rest}"


def commits(plan):
    return [variant.configs[0].engine.commit for variant in plan.variants]


def test_every_kind_of_ref(pinned, upstream):
    refs = f"[main, b10423, refs/heads/main, {upstream.side[:7]}, {upstream.c0.upper()}, null]"
    plan = pinned(job("pr: 7", f"matrix: {{engine.ref: {refs}}}"))
    u = upstream
    assert commits(plan) == [u.c3, u.c1, u.c3, u.side, u.c0, u.c3]
    engine = plan.variants[0].configs[0].engine
    assert (engine.ref, engine.pull_requests[0].commit) == ("main", u.pull)


def test_the_pinned_file_runs_the_same_commits_after_they_move(pinned, upstream):
    text = job("ref: main, pr: 7", "args: {fa: on}\n")
    first = pinned(text)
    moved = upstream.commit("later", upstream.c3, ref="refs/heads/main")
    upstream.commit("rewritten", upstream.c1, ref="refs/pull/7/head")
    assert commits(pinned(text)) == [moved]
    assert first.pinned_source.startswith(text)
    assert pinned(first.pinned_source).variants == first.variants


def test_a_commit_seen_before_needs_no_network_and_a_new_one_is_fetched(pinned, upstream):
    pinned(job(f"ref: {upstream.c0[:8]}"))
    later = upstream.commit("later", upstream.c3, ref="refs/heads/main")
    assert commits(pinned(job(f"ref: {later[:8]}"))) == [later]
    upstream.folder.rename(upstream.folder.with_name("gone"))
    assert commits(pinned(job(f"ref: {upstream.c1[:8]}"))) == [upstream.c1]
    assert commits(pinned(job(f"ref: {'a' * 40}"))) == ["a" * 40]


def test_bisect_follows_first_parents(pinned, upstream):
    text = job(rest=f"bisect: {{old: {upstream.c0[:7]}, new: main, watch: hung}}")
    plan = pinned(text)
    assert commits(plan) == [upstream.c0, upstream.c1, upstream.merge, upstream.c3]
    assert [variant.name for variant in plan.variants] == [c[:12] for c in commits(plan)]
    assert [variant.subject for variant in plan.variants[1:]] == ["c1", "merge", "c3"]
    upstream.commit("later", upstream.c3, ref="refs/heads/main")
    assert pinned(plan.pinned_source).variants == plan.variants


def test_bisect_from_a_merged_branch_holds_only_its_descendants(pinned, upstream):
    plan = pinned(job(rest=f"bisect: {{old: {upstream.side}, new: main, watch: hung}}"))
    assert commits(plan) == [upstream.side, upstream.merge, upstream.c3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (job("ref: mian"), "did you mean 'main'"),
        (job("ref: 1234567"), "no branch, tag or commit '1234567'"),
        (job("pr: 8"), "no pull request 8"),
        (job(git="org/other"), "no public repository"),
        (job(rest="bisect: {old: main, new: b10423, watch: hung}"), "not an ancestor"),
        (job(rest="bisect: {old: main, new: HEAD, watch: hung}"), "holds 1"),
        (job(rest=f"bisect: {{old: {'a' * 40}, new: main, watch: hung}}"), "on no branch"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_does_not_exist_is_bad_input(pinned, text, message):
    with pytest.raises(BadInput, match=message):
        pinned(text)


def test_submissions_can_share_a_new_mirror(pinned, upstream):
    with ThreadPoolExecutor(4) as pool:
        plans = list(pool.map(pinned, [job(f"ref: {upstream.c1[:7]}")] * 4))
    assert [commits(plan) for plan in plans] == [[upstream.c1]] * 4


def test_a_failing_or_silent_server_is_unreachable(pinned, server, monkeypatch):
    server.answer = lambda _: (503, {}, "")
    redirect(monkeypatch, server.url)
    with pytest.raises(Unreachable, match="503"):
        pinned(job())
    with socket.create_server(("127.0.0.1", 0)) as silent:
        redirect(monkeypatch, f"http://127.0.0.1:{silent.getsockname()[1]}")
        # The server never answers, so the limit is reached however fast the machine is.
        with pytest.raises(Unreachable, match=r"in time|took more"):
            pinned(job(), time_limit=0.2)
