"""A stranger's machine: its own network, no way in, a user that is not root, and private names."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from arcfleet_proto.home import controller_dir
from arcfleet_proto.local_controller import pages_address
from tests.agent.harness import ANY_TIME
from tests.support import real
from tests.support.processes import running
from tests.support.waiting import until

pytestmark = pytest.mark.slow

USER, UID, HOST = "quillfeather", 54321, "attic-tower-7"
TOKEN = "hf_" + "PlantedByTheTest" * 2
CONTROLLER, RIG, PORT = "10.77.0.1", "10.77.0.2", 7443
ARCFLEET = [sys.executable, "-P", "-m", "arcfleet"]
JOB = """\
name: from-afar
engine: {local: mine}
model: local:tiny.gguf
args: {threads: 1, ctx-size: 1024}
measure: [{serve: {max_tokens: 8, repeats: 1}}]
rounds: 1
"""


def run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def networks():
    """The starts of commands that run beside the controller, and on the rig."""
    if os.getuid() or not all(map(shutil.which, ["ip", "bwrap", "setpriv"])):
        pytest.skip("needs root, and: apt install iproute2 bubblewrap util-linux")
    holder = ["unshare", "--net", "sh", "-c", "echo && exec sleep 600"]
    with ExitStack() as stack:
        ends = [stack.enter_context(running(holder, stdout=subprocess.PIPE)) for _ in range(2)]
        assert all(end.stdout.readline() for end in ends)
        near, far = (["nsenter", f"--net=/proc/{end.pid}/ns/net"] for end in ends)
        run(
            [
                *near,
                "ip",
                "link",
                "add",
                "wan",
                "type",
                "veth",
                "peer",
                "wan",
                "netns",
                str(ends[1].pid),
            ]
        )
        up = "link set lo up\nlink set wan up\n"
        run([*far, "ip", "-batch", "-"], input=f"{up}address add {RIG}/24 dev wan\n")
        # As behind a home router: only answers from the controller's port have a way to the rig.
        answers = f"route add {RIG} dev wan table 7\nrule add sport {PORT} table 7\n"
        run(
            [*near, "ip", "-batch", "-"],
            input=f"{up}address add {CONTROLLER}/32 dev wan\n{answers}",
        )
        yield near, far


def furnish(home):
    """The owner's engine is the real one, behind a script that logs all that is private."""
    (home / "bin").mkdir(parents=True)
    (home / "models").mkdir()
    shutil.copy(real.model_file(), home / "models/tiny.gguf")
    (home / "bin/llama-server").write_text(
        f'#!/bin/sh\necho "built by {USER} on {HOST} in {home} with {TOKEN}" >&2\n'
        f'exec {real.llama_bin()}/llama-server "$@"\n'
    )
    (home / "bin/llama-server").chmod(0o755)
    policy = home / ".local/share/arcfleet/agent/policy.yaml"
    policy.parent.mkdir(parents=True)
    mine = f"{{type: llama.cpp, path: ~/bin, backend: cpu, reads: [{real.llama_bin().parent}]}}"
    policy.write_text(
        f"{ANY_TIME}keep_free_ram: 0\nmodel_dirs: [~/models]\nengines: {{mine: {mine}}}\n"
    )
    for path in (home, *home.rglob("*")):
        os.chown(path, UID, UID)
    (home.parent / "passwd").write_text(f"{USER}:x:{UID}:{UID}::{home}:/bin/sh\n")


def as_volunteer(home):
    """Folders closed to others are masked in a private mount namespace; none is opened up."""
    shown = [Path(sys.base_prefix), Path(sys.prefix), Path(__file__).parents[2], real.cache_dir()]
    closed = {up for path in (*shown, home) for up in path.parents if not up.stat().st_mode & 1}
    options = ["--dev-bind", "/", "/", "--die-with-parent", "--unshare-uts", "--hostname", HOST]
    for folder in sorted(closed):
        options += ["--tmpfs", folder]
    for path in (*shown, home):
        options += [word for up in reversed(path.parents[:-1]) for word in ("--dir", up)]
        options += ["--bind" if path == home else "--ro-bind", path, path]
    options += ["--ro-bind", home.parent / "passwd", "/etc/passwd", "--chdir", home]
    drop = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups", "--inh-caps=-all"]
    variables = [f"HOME={home}", f"PATH={os.defpath}", f"ARCFLEET_LOCK={home}/machine.lock"]
    return ["bwrap", *options, *drop, "--pdeathsig=TERM", "env", "-i", *variables]


def stored_bytes():
    """Every file of the controller's, and every value in its database, which pages may split."""
    found = [path.read_bytes() for path in controller_dir().iterdir() if path.is_file()]
    (file,) = controller_dir().glob("*.db")
    with closing(sqlite3.connect(file)) as database:
        for (table,) in database.execute("select name from sqlite_master where type = 'table'"):
            for row in database.execute(f"select * from {table}"):
                for value in row:
                    found.append(value if isinstance(value, bytes) else str(value).encode())
    return b"\n".join(found)


def test_a_volunteer_behind_a_router_completes_a_job_and_gives_nothing_away(networks, tmp_path):
    near, far = networks
    home = tmp_path / "people" / USER
    furnish(home)
    volunteer, operator = [*far, *as_volunteer(home)], [*near, *ARCFLEET]
    assert run([*volunteer, "sh", "-c", "id -un; uname -n"]).split() == [USER, HOST]
    assert subprocess.run([*near, "ip", "route", "get", RIG], capture_output=True).returncode
    (tmp_path / "job.yaml").write_text(JOB)

    with running([*operator, "serve", f"--listen={CONTROLLER}:{PORT}", "--http=127.0.0.1:0"]):
        until(lambda: pages_address(controller_dir()), seconds=240)
        invite = run([*operator, "invite"]).split()[-1]
        run([*volunteer, *ARCFLEET, "agent", "join", invite])
        saved = json.loads((home / ".local/share/arcfleet/agent/credentials.json").read_text())
        with running([*volunteer, *ARCFLEET, "agent", "run"]) as agent:
            submit = ["submit", tmp_path / "job.yaml", "--wait", "--format=json"]
            report = json.loads(run([*operator, *submit]))
            listening = run([*far, "ss", "--listening", "--tcp", "--udp", "--no-header"])
            run([*volunteer, *ARCFLEET, "agent", "leave"])
            agent.wait(60)

    assert [each["outcomes"] for each in report["results"]] == [{"ok": 1}]
    assert listening == ""
    assert not (home / ".local/share/arcfleet").exists()
    stored = stored_bytes()
    assert b"built by [user] on [host] in ~ with [secret]" in stored
    private = [USER, HOST, str(home.parent), TOKEN, saved["token"]]
    assert [word for word in private if word.encode() in stored] == []
