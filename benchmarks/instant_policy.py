"""Installs the simulated engine of `instant_engine` and a model, as a rig's owner would."""

import shutil
import sys
from pathlib import Path

from tests.simulation import models
from tests.support import paced_server

# As with a real build, a rig asks for it once and keeps the answer.
_HELP = r"-m, --model FILE\n--port PORT\n--seed SEED\n"


def furnish(folder: Path, load_seconds: float = 0, sandbox: bool = True) -> Path:
    """Returns the policy that offers them as `{local: instant}` and `local:m.gguf`."""
    (engine := folder / "engine").mkdir()
    shutil.copy(Path(__file__).with_name("instant_engine.py"), engine)
    shutil.copy(paced_server.__file__, engine)
    python = Path(sys.executable).resolve()
    load = f'case "$*" in *--port*) sleep {load_seconds};; esac\n' if load_seconds else ""
    (engine / "llama-server").write_text(
        f'#!/bin/sh\n[ "$1" != --help ] || exec printf -- "{_HELP}"\n'
        f'[ "$1" != --version ] || exit\necho "launched $(date +%s.%N)"\n{load}'
        f'exec {python} -S {engine}/instant_engine.py "$@"\n'
    )
    (engine / "llama-server").chmod(0o755)
    (folder / "models").mkdir()
    (folder / "models" / "m.gguf").write_bytes(models.dense(4 << 30, layers=8))
    own = f"{{type: llama.cpp, path: {engine}, backend: cpu, reads: [{sys.base_prefix}]}}"
    policy = folder / "policy.yaml"
    policy.write_text(
        f"model_dirs: [{folder / 'models'}]\nengines: {{instant: {own}}}\n"
        f"sandbox: {str(sandbox).lower()}\n"
    )
    return policy
