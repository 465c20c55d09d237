"""Installs the programs that arcfleet is measured beside, each in an environment of its own."""

import json
import subprocess
import sys
from pathlib import Path

from arcfleet_agent.fetch.cache import locked
from tests.support.real import cache_dir

PACKAGES = {
    "buildbot": "buildbot==4.3.0 buildbot-www==4.3.0 buildbot-worker==4.3.0",
    "llama-benchy": "llama-benchy==0.4.0",
    "optuna": "optuna==5.1.0",
    "otava": "apache-otava==0.8.0",
}


def programs(peer: str) -> Path:
    """Gives the folder of its commands. The environment is kept in the cache."""
    folder = cache_dir() / "peers" / peer
    installed = folder / "installed"
    with locked(folder.with_suffix(".lock")):
        if not (installed.exists() and installed.read_text() == PACKAGES[peer]):
            print(f"Installing {PACKAGES[peer]} in {folder}.", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            install = [folder / "bin" / "pip", "install", "--quiet", "--disable-pip-version-check"]
            subprocess.run([*install, *PACKAGES[peer].split()], check=True)
            installed.write_text(PACKAGES[peer])
    return folder / "bin"


def ask(peer: str, question: object) -> list:
    """Runs `PEER_peer.py` in the peer's environment, with JSON on its input and output."""
    command = [programs(peer) / "python", "-P", Path(__file__).with_name(f"{peer}_peer.py")]
    return json.loads(subprocess.check_output(command, input=json.dumps(question), text=True))
