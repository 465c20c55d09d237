import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.real import program

_ROOT = Path(__file__).parents[2]
# The namespace's processes end with it, whatever the test leaves behind.
_UNSHARE = [
    "unshare",
    "--map-root-user",
    "--net",
    "--uts",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
]


def run_with_only_loopback(module, *args):
    """Runs `python -m MODULE` where no packet can leave, and insists that it succeeds."""
    if subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs namespaces: sysctl kernel.apparmor_restrict_unprivileged_userns=0")
    script = '"$0" link set lo up && "$@"; exit $?'
    command = ["sh", "-c", script, program("ip", "iproute2"), sys.executable, "-m", module, *args]
    done = subprocess.run([*_UNSHARE, *command], cwd=_ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
