import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from arcfleet.main import main


def run_check(tmp_path, content, *options):
    path = tmp_path / "replies.jsonl"
    path.write_bytes(content)
    return CliRunner().invoke(main, ["check", str(path), *options])


def test_command_answers_each_line_in_order(tmp_path):
    content = (
        b'\xef\xbb\xbf{"Prompt": "Hi", "TEXT": "Hello!"}\r\n\r\n{"prompt": "Hi", "text": null}'
    )
    result = run_check(tmp_path, content, "--format", "json")
    assert json.loads(result.stdout) == [
        {"ok": True, "reason": ""},
        {"ok": False, "reason": "empty reply"},
    ]
    assert result.exit_code == 1
    assert run_check(tmp_path, content).stdout == "line 3: empty reply\n"
    assert run_check(tmp_path, b'{"text": "Hello!"}\n').exit_code == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"text": "cut', "not JSON"),
        (b"[" * 100_000, "deeply nested"),
        (b'["text"]', "JSON object"),
        (b'{"prompt": "Hi"}', '"text" is missing'),
        (b'{"text": 5}', '"text" must be a string'),
    ],
    ids=lambda value: str(value)[:20],
)
def test_command_names_the_bad_line(tmp_path, line, message):
    result = run_check(tmp_path, b'{"text": "Hello!"}\n' + line)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "line 2" in result.stderr
    assert message in result.stderr


def test_command_refuses_an_empty_or_missing_file(tmp_path):
    assert run_check(tmp_path, b"\n").exit_code == 2
    assert CliRunner().invoke(main, ["check", str(tmp_path / "absent")]).exit_code == 2


def test_command_needs_none_of_the_controllers_packages():
    code = (
        "import sys, arcfleet.commands.check; print({'scipy', 'numpy', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
