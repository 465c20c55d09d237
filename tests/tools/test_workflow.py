"""The shipped workflow: real actionlint reads it, and its steps run with real gh and arcfleet.

GitHub is a mock on a socket file. It imitates the REST API's "Get repository content" and its
three calls on issue comments. The step that installs arcfleet is left out.
"""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from arcfleet_proto.home import home
from tests.pull_requests.conftest import fleet  # noqa: F401
from tests.pull_requests.fleet import JOB
from tests.support.manual import ROOT
from tests.support.real import program
from tests.support.repository import NAME

WORKFLOW = ROOT / "deploy" / "pull-request-workflow.yml"
BOT = {"login": "github-actions[bot]"}


def test_actionlint_and_shellcheck_find_nothing():
    shellcheck = program("shellcheck", "shellcheck")
    line = [program("actionlint", "actionlint"), "-shellcheck", shellcheck, WORKFLOW]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_no_step_checks_anything_out_or_has_an_expression_in_its_script():
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["judge"]["steps"]
    assert [
        step for step in steps if "uses" in step or re.search(r"\$\{\{|git ", step["run"])
    ] == []


class GitHub(BaseHTTPRequestHandler):
    def do_GET(self):
        address, comments = urlsplit(self.path), self.server.comments
        if self.path == f"/repos/{NAME}/contents/.github/arcfleet.yaml":
            is_raw = self.headers["Accept"] == "application/vnd.github.raw+json"
            self.answer(200, JOB if is_raw else json.dumps({"encoding": "base64"}))
        elif address.path == f"/repos/{NAME}/issues/7/comments":
            query = parse_qs(address.query)
            page, size = int(query.get("page", [1])[0]), int(query.get("per_page", [30])[0])
            later = f"http://api.github.localhost{address.path}?per_page={size}&page={page + 1}"
            link = f'<{later}>; rel="next"' if comments[page * size :] else ""
            self.answer(200, json.dumps(comments[(page - 1) * size : page * size]), link)
        else:
            self.answer(404, '{"message": "Not Found"}')

    def do_POST(self):
        comments = self.server.comments
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["body"]
        edited = re.fullmatch(rf"/repos/{NAME}/issues/comments/(\d+)", self.path)
        if len(body) > 65_536:
            self.answer(422, '{"message": "Validation Failed"}')
        elif self.command == "PATCH" and edited:
            [comment] = (each for each in comments if each["id"] == int(edited[1]))
            comment["body"] = body
            self.answer(200, json.dumps(comment))
        elif (self.command, self.path) == ("POST", f"/repos/{NAME}/issues/7/comments"):
            comments.append({"id": 3_000_000_000 + len(comments), "user": BOT, "body": body})
            self.answer(201, json.dumps(comments[-1]))
        else:
            self.answer(404, '{"message": "Not Found"}')

    do_PATCH = do_POST

    def answer(self, status, text, link=""):
        if self.headers["Authorization"] != "token made-up":
            status, text = 401, '{"message": "Bad credentials"}'
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Link", link)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def github(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gh")
    (folder / "config.yml").write_text(f'version: "1"\nhttp_unix_socket: {folder}/socket\n')
    with ThreadingUnixStreamServer(str(folder / "socket"), GitHub) as server:
        server.comments, server.config = [], folder
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def run_workflow(github, folder, head):
    """Runs the steps as a runner does, and gives their exit statuses and the log."""
    folder.mkdir()
    context = {
        "github.repository": NAME,
        "github.event.pull_request.number": "7",
        "github.event.pull_request.base.ref": "master",
        "github.event.pull_request.head.sha": head,
        "github.token": "made-up",
        "github.server_url": "https://github.com",
        "github.run_id": "55",
        "runner.temp": str(folder),
        "secrets.ARCFLEET_LOGIN": (home() / "login.json").read_text(),
    }
    programs = Path(sys.executable).parent, program("gh", "gh").parent, os.environ["PATH"]
    runner = {
        "PATH": ":".join(map(str, programs)),
        "HOME": str(folder),
        "GH_CONFIG_DIR": str(github.config),
        "GH_HOST": "github.localhost",
        "GH_NO_UPDATE_NOTIFIER": "1",
        "GH_TELEMETRY": "false",
    }
    job, statuses, log = yaml.safe_load(WORKFLOW.read_text())["jobs"]["judge"], [], ""
    for step in job["steps"][1:]:
        if any(statuses) and step.get("if") != "${{ !cancelled() }}":
            continue
        env = {
            name: re.sub(r"\$\{\{ (\S+) \}\}", lambda found: context[found[1]], value)
            for name, value in (job["env"] | step["env"]).items()
        }
        shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(shell, env=runner | env, cwd=folder, capture_output=True, text=True)
        statuses.append(done.returncode)
        log += done.stdout + done.stderr
    return statuses, log


def test_the_labelled_commit_is_judged_and_one_comment_is_kept(github, fleet, tmp_path):  # noqa: F811
    others = [{"id": n, "user": BOT, "body": "Another workflow's."} for n in range(120)]
    others[0] |= {"user": {"login": "author"}, "body": "<!-- arcfleet -->\nAll is well."}
    github.comments += map(dict, others)
    labelled = fleet.push(7, "slow")
    fleet.push(7, "pushed after the label", onto=labelled)

    statuses, log = run_workflow(github, tmp_path / "first", labelled)
    assert statuses == [0, 1, 0], log
    tested = {pull.commit for spec in fleet.ran for pull in spec.config.engine.pull_requests}
    assert tested == {labelled}
    assert "slower on B70" in github.comments[-1]["body"].splitlines()[1]
    assert re.match(r"::stop-commands::(\w+)\n.*Job 1 is in.*\n::\1::\n$", log, re.DOTALL)
    assert fleet.controller.admin.credentials.token not in log

    fleet.push(7, "rewritten")
    statuses, log = run_workflow(github, tmp_path / "second", labelled)
    assert (statuses, "is not in pull request 7" in log) == ([0, 2, 0], True), log
    assert github.comments[:-1] == others
    assert f"could not judge commit {labelled}" in github.comments[-1]["body"]
