"""The manual's commands, job files, policies and links."""

import os
import re
import subprocess

import click
import pytest

from arcfleet.main import main
from arcfleet_agent.policy.file import read_policy
from arcfleet_controller.spec.plan import read_plan
from tests.simulation.repository import make_repository
from tests.support.manual import PAGES, POLICY_PAGES, ROOT, commands_in, examples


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
    texts = [block.values[1] for block in blocks("sh")]
    unit = (ROOT / "deploy" / "arcfleet-controller.service").read_text()
    commands = [
        words for text in [*texts, unit.split("ExecStart=")[1]] for words in commands_in(text)
    ]
    assert len(commands) > 30
    for words in commands:
        parse(words)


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
