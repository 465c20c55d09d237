"""The examples in the README and the manual."""

import re
import shlex
from itertools import groupby, takewhile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
POLICY_PAGES = ("policy.md", "volunteering.md")
# Every command that a test has claimed, with its program.
CLAIMED = set()


def examples(name, language):
    [page] = (page for page in PAGES if page.name == name)
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands_in(text):
    """Gives each command's words, less comments and redirections."""
    for line in text.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        for is_joint, command in groupby(words, lambda word: word in ("|", "&&", "||", ";", "&")):
            if not is_joint:
                yield tuple(takewhile(lambda word: not word.startswith(">"), command))


def commands(name):
    return list(commands_in("".join(examples(name, "sh"))))


def claim(name, beginning="arcfleet", but=()):
    """Gives the arguments of the page's commands that begin so, all of which the caller must run.

    Call it when the test's module is imported: test_docs.py then sees what no test has claimed.
    """
    found = [
        words
        for words in commands(name)
        if (line := " ".join(words)).startswith(beginning) and not line.startswith(but)
    ]
    CLAIMED.update(found)
    return [list(words[1:]) for words in found]


def job_files():
    """By the job's name. A tuning job has no rounds to cut short, and a track has its own test."""
    pages = (page.name for page in PAGES if page.name not in POLICY_PAGES)
    texts = (text for page in pages for text in examples(page, "yaml"))
    return {
        re.match("name: (.+)", text)[1]: text
        for text in texts
        if not re.search("\n(tune|track):", text)
    }
