"""The manual's commands, job files, policies and links."""

import importlib
import os
import re
import subprocess

import click
import pytest

from arcfleet.main import main
from arcfleet_agent.policy.file import read_policy
from arcfleet_controller.spec.plan import read_plan
from tests.simulation.repository import make_repository
from tests.support.manual import CLAIMED, PAGES, POLICY_PAGES, ROOT, commands, commands_in, examples

# How the commands that no test runs begin, and why none does.
NOT_RUN = {
    "make test": "These run the tests, as .ci/run does.",
    "make demo": "It takes several minutes.",
    "make simulate": "It sets up .venv, and then runs a command that is tested.",
    "pipx ": "It changes the user's home. tools/test_wheel.py tests what it would install.",
    "sudo apt install ": "It changes the machine.",
    "systemctl --user ": "No test may reach the real service manager.",
    "docker compose ": "It needs Docker's daemon and the images.",
}


def blocks(language):
    return [
        pytest.param(page, text, id=f"{page.name}:{number}")
        for page in PAGES
        for number, text in enumerate(examples(page.name, language))
    ]


def parse(words):
    """Click's own parsing, with no check that the files named exist."""
    command = main
    while isinstance(command, click.Group) and not words[0].startswith("-"):
        command, words = command.get_command(click.Context(command), words[0]), words[1:]
        assert command is not None
    try:
        command.make_context(command.name, words)
    except click.BadParameter as error:
        assert re.search("does not exist|No such file", error.message)
    except click.exceptions.Exit as done:
        assert done.exit_code == 0


@pytest.mark.parametrize(("page", "text"), blocks("yaml"))
def test_every_yaml_block_is_a_whole_job_or_policy(page, text, tmp_path):
    if page.name in POLICY_PAGES:
        (tmp_path / "policy.yaml").write_text(text)
        assert read_policy(tmp_path / "policy.yaml").disk > 0
    else:
        assert read_plan(text, page.name).variants


def test_every_command_parses():
    unit = (ROOT / "deploy" / "arcfleet-controller.service").read_text()
    found = [*commands_in(re.search(r"ExecStart=\S*/(.*)", unit)[1])]
    found += [words for page in PAGES for words in commands(page.name) if words[0] == "arcfleet"]
    assert len(found) > 30
    for _, *words in found:
        parse(words)


def test_every_command_is_run_by_a_test():
    for file in (ROOT / "tests").glob("*/*.py"):
        if re.search(r"\bclaim\(.*\.md", file.read_text()):
            importlib.import_module(f"tests.{file.parent.name}.{file.stem}")
    left = [
        (page.name, " ".join(words))
        for page in PAGES
        for words in commands(page.name)
        if words not in CLAIMED
    ]
    assert [each for each in left if not each[1].startswith(tuple(NOT_RUN))] == []
    assert [start for start in NOT_RUN if not any(line.startswith(start) for _, line in left)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_command_hides_in_another_kind_of_block(page):
    assert not re.search(
        r"^ +```sh|^ *```(bash|shell|console)|^    arcfleet ", page.read_text(), re.M
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_pinned_commits_in_the_manual_are_the_simulations(tmp_path):
    command = ["git", "ls-remote", "https://github.com/ggml-org/llama.cpp"]
    refs = subprocess.check_output(command, env=os.environ | make_repository(tmp_path).env)
    pinned = re.findall(rb"llama.cpp[@#]\w+: (\w{40})", (ROOT / "docs/jobs.md").read_bytes())
    assert len(pinned) == 2 and all(commit in refs for commit in pinned)
