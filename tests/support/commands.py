import json
import os
import subprocess
import sys


def command_line(*words):
    return [sys.executable, "-m", "arcfleet", *map(str, words)]


def arcfleet(*words, home=None, env=None, status=0, cwd=None):
    """Runs the command as a process of its own, and insists on its exit status."""
    environment = os.environ | (env or {}) | ({"ARCFLEET_HOME": str(home)} if home else {})
    done = subprocess.run(
        command_line(*words), env=environment, cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def arcfleet_json(*words, **options):
    return json.loads(arcfleet(*words, "--format", "json", **options).stdout)
