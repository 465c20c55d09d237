"""The simulated rigs under the real controller and real agents."""

import hashlib
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from arcfleet.local import LocalFleet
from tests.simulation import models
from tests.simulation.driver import Conditions
from tests.simulation.repository import make_repository
from tests.simulation.rigs import IMAGE, Rig
from tests.support.hub import Hub

SPED_UP = Conditions(speedup=30, wait_speedup=500)
USUAL_KINDS = ("b390", "b60", "b70", "h100")


class SimulatedFleet:
    """A context manager with `client`, `http`, `repository` and `rigs` (`sim-KIND` -> Rig).

    A kind that is listed again gives `sim-KIND-2`, and so on.
    All that it makes stays in `folder`, and nothing that it starts reaches beyond loopback.
    """

    def __init__(self, folder, kinds=USUAL_KINDS, conditions=SPED_UP):
        self._folder, self._kinds, self._conditions = folder, kinds, conditions

    def __enter__(self):
        with ExitStack() as stack:
            self.rigs = {}
            for place, kind in enumerate(self._kinds):
                earlier = self._kinds[:place].count(kind)
                name = f"sim-{kind}-{earlier + 1}" if earlier else f"sim-{kind}"
                conditions = replace(self._conditions)
                self.rigs[name] = stack.enter_context(
                    Rig(self._folder / name, name, kind, conditions)
                )
            self.repository, self.env = simulated_sources(self._folder, stack)
            self.local = stack.enter_context(LocalFleet(self._folder / "home", self.env))
            self.client, self.http = self.local.client, self.local.http
            for name, rig in self.rigs.items():
                self.local.add_rig(name, rig.policy, rig.env)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()


def simulated_sources(folder, stack):
    """The repository, and the environment that sends git, the hub's client and pinning here."""
    repository = make_repository(folder / "github")
    hub = stack.enter_context(Hub())
    for name, files in models.HUB.items():
        hub.add(name, {file: make() for file, make in files.items()})
    return repository, repository.env | {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(folder / "huggingface"),
        "ARCFLEET_REGISTRY_MIRROR": stack.enter_context(_registry()),
        "ARCFLEET_CACHE": str(folder / "cache"),
        "no_proxy": "127.0.0.1",
    }


class _Manifests(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200 if self.path.startswith(f"/v2/{IMAGE}/manifests/") else 404)
        digest = hashlib.sha256(self.path.encode()).hexdigest()
        self.send_header("Docker-Content-Digest", f"sha256:{digest}")
        self.end_headers()

    def do_GET(self):
        self.send_error(404)

    def log_message(self, *_):
        pass


@contextmanager
def _registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Manifests) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
