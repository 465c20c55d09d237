"""The examples in the README and the manual."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
POLICY_PAGES = ("policy.md", "volunteering.md")


def examples(name, language):
    [page] = (page for page in PAGES if page.name == name)
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands_in(text):
    lines = re.findall(r"^\W*(?:\S*/)?arcfleet (.*)", text.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(re.split(r" [>|&]", line)[0], comments=True) for line in lines]


def commands(name):
    return commands_in("".join(examples(name, "sh")))


def job_files():
    """By the job's name. A tuning job has no rounds to cut short, and a track has its own test."""
    pages = (page.name for page in PAGES if page.name not in POLICY_PAGES)
    texts = (text for page in pages for text in examples(page, "yaml"))
    return {
        re.match("name: (.+)", text)[1]: text
        for text in texts
        if not re.search("\n(tune|track):", text)
    }
