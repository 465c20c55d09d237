"""Tells a rig's stand-ins how to behave, over a socket that they can reach from the sandbox.

It imitates no upstream program: it holds the faults and the noise that a test plants.
"""

import json
import os
import random
import socketserver
import threading
from dataclasses import asdict, dataclass
from typing import Literal

# Hangs are dealt from a shuffled pack of this many starts, so that a short run has the asked rate.
_PACK = 8


@dataclass
class Conditions:
    """May be changed while the rig runs: each engine reads them as it starts."""

    # Tokens come this many times faster than in life.
    speedup: float = 1
    # Loading, prompts and llama-bench take this many times less.
    wait_speedup: float = 1
    # What garbles SYCL's MTP output: a commit, or the B70.
    guilty: Literal["commit", "card"] = "commit"
    # The share of starts that never become ready.
    hang_rate: float = 0
    fault: Literal["", "no_device", "wrong_card", "drops_graphs"] = ""
    # The deviation of speed from one start to the next.
    noise: float = 0.001
    seed: int = 0


class Driver:
    def __init__(self, name, machine, library, conditions):
        self.conditions = conditions
        self.starts = self.hangs = self._dealt = 0
        self._name, self._machine, self._library = name, machine, library

    def __enter__(self):
        driver = self

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                said = self.rfile.readline()
                if said == b"hang\n":
                    # For kernel/trial_clock.py.
                    (driver._machine.root / "engine-hung").touch()
                start = driver._next_start() if said == b"start\n" else {}
                self.wfile.write(json.dumps(driver._describe() | start).encode())

        folder = os.open(self._library, os.O_PATH)
        # By way of the folder's descriptor, since a socket's path may hold only 107 bytes.
        self._server = socketserver.UnixStreamServer(f"/proc/self/fd/{folder}/driver.sock", Handler)
        os.close(folder)
        threading.Thread(target=self._server.serve_forever, args=(0.2,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _describe(self):
        machine = {"root": str(self._machine.root), "available": self._machine.available()}
        return asdict(self.conditions) | machine

    def _next_start(self):
        seed = f"{self.conditions.seed} {self._name}"
        pack, place = divmod(self._dealt, _PACK)
        rank = random.Random(f"{seed} pack {pack}").sample(range(_PACK), _PACK)[place]
        hangs = rank < self.conditions.hang_rate * _PACK
        factor = random.Random(f"{seed} {self.starts}").lognormvariate(0, self.conditions.noise)
        self.starts += 1
        self.hangs += hangs
        self._dealt += self.conditions.hang_rate > 0
        return {"factor": factor, "hangs": hangs}
