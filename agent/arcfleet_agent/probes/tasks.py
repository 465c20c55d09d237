"""The `tasks` probe: an agent, run by Harbor, works through a suite against the trial's server."""

import ipaddress
import json
import re
import shutil
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from arcfleet_agent.engines.base import RECIPE_PORT, Command, EngineRunner, shell_line
from arcfleet_agent.engines.containers import ContainerClient, OwnedContainers
from arcfleet_agent.engines.endpoint import MAX_BODY, Endpoint
from arcfleet_agent.engines.log_lines import last_line
from arcfleet_agent.policy.folders import confined
from arcfleet_agent.probes.harbor import read_task
from arcfleet_agent.probes.session import Session
from arcfleet_agent.trial.engine_host import TrialProgram
from arcfleet_proto.metrics import prefixed
from arcfleet_proto.outcomes import Outcome, TrialEnded
from arcfleet_proto.probes.tasks import AGENTS, TaskStatus, agent_problem
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.trial_pb2 import Probe, TaskResult

_MAX_TASKS = 500
_GRACE = 5.0
# The last keeps LiteLLM from downloading a price list at each start.
_ENV = {"HARBOR_TELEMETRY": "0", "DO_NOT_TRACK": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
# Each agent reads one of these.
_URL_NAMES = ("LLM_BASE_URL", "OPENAI_BASE_URL", "OPENAI_API_BASE")
_KEY_NAMES = ("LLM_API_KEY", "OPENAI_API_KEY")
_GATEWAY = ("network", "inspect", "bridge", "--format", "{{(index .IPAM.Config 0).Gateway}}")
_USUAL_GATEWAY = "172.17.0.1"
_MAX_CONNECTIONS = 64


@dataclass(frozen=True)
class _Suite:
    harbor: str
    docker: ContainerClient
    tasks: list[Path]


def admit(probe: Probe, engine: EngineRunner) -> _Suite:
    options, rig = probe.tasks, engine.provisions
    if problem := agent_problem(options.agent):
        raise TrialEnded(Outcome.SKIPPED, problem)
    folder = confined(options.suite.removeprefix("local:"), rig.policy.task_dirs)
    found = [*folder.glob("task.toml")] or sorted(folder.glob("*/task.toml"))
    if not 0 < len(found) <= _MAX_TASKS:
        cause = f"{options.suite} holds {len(found)} tasks; a suite needs 1 to {_MAX_TASKS}"
        raise TrialEnded(Outcome.SKIPPED, cause)
    harbor = shutil.which("harbor")
    if not harbor:
        raise TrialEnded(Outcome.SKIPPED, "Harbor is not on this rig's PATH")
    return _Suite(
        harbor, ContainerClient.find(rig.state_dir, ["docker"]), [x.parent for x in found]
    )


def measure(probe: Probe, session: Session) -> None:
    suite, endpoint = admit(probe, session.host.engine), session.server()
    gateway, phase = _gateway(suite.docker), prefixed(probe, "tasks")
    base, model = endpoint.route("").rstrip("/"), session.host.engine.model_name
    url = f"http://{_USUAL_GATEWAY}:{RECIPE_PORT}{base}"
    options = _options(probe, model, url)
    session.add_to_recipe(f"# with the server reachable at Docker's bridge, {_USUAL_GATEWAY}:")
    line = ["harbor", "run", "-p", probe.tasks.suite.removeprefix("local:"), *options]
    session.add_to_recipe(shell_line(_environment(url, ""), line))
    tasks = []
    with ExitStack() as stack:
        try:
            port = stack.enter_context(_relay(gateway, endpoint))
        except OSError as error:
            cause = f"cannot listen on Docker's bridge for the task containers: {error.strerror}"
            raise TrialEnded(Outcome.RIG_ERROR, cause) from error
        stack.enter_context(_beside_containers(session))
        stack.enter_context(session.phase(phase, len(suite.tasks)))
        url = f"http://{gateway}:{port}{base}"
        options, env = _options(probe, model, url), _environment(url, endpoint.key)
        session.log.hide(endpoint.key)
        for done, folder in enumerate(suite.tasks):
            session.report(phase, one_line(folder.name), done, len(suite.tasks))
            tasks.append(_run_task(session, suite, folder, options, env))
            tasks[-1].name = prefixed(probe, tasks[-1].name)
            session.result.tasks.append(tasks[-1])
            session.host.confirm_alive()
    for name, value in summarise(tasks).items():
        session.result.metrics[prefixed(probe, name)] = value


def summarise(tasks: list[TaskResult]) -> dict[str, float]:
    """Takes geometric means, so that two trials' ratio is the mean of their tasks' ratios."""
    ran = [task for task in tasks if task.status != TaskStatus.NOT_RUN]
    metrics = {
        name: geometric_mean(times)
        for name in ("agent_time", "wall_time")
        if (times := [seconds for task in ran if (seconds := getattr(task, name))])
    }
    if graded := [task for task in ran if task.status != TaskStatus.UNGRADED]:
        metrics["pass_rate"] = sum(task.status == TaskStatus.PASSED for task in graded) / len(
            graded
        )
    return metrics


def _gateway(docker: ContainerClient) -> str:
    try:
        address = ipaddress.IPv4Address(docker.ask(*_GATEWAY))
    except ValueError as error:
        raise TrialEnded(Outcome.RIG_ERROR, "Docker does not say where its bridge is") from error
    return str(address)


@contextmanager
def _beside_containers(session: Session) -> Iterator[None]:
    """The agent's tools may keep the machine busy and the engine quiet for a long time."""
    session.watch.counts_other_load = False
    with session.limits.expecting_silence():
        yield
    session.watch.counts_other_load = True


def _options(probe: Probe, model: str, url: str) -> list[str]:
    version = probe.tasks.version
    # Harbor reads a value as JSON first, which would make 3.1 of 3.10.
    version = json.dumps(version) if re.fullmatch(r"\d+(\.\d+)?", version) else version
    argv = ["-a", probe.tasks.agent, "-m", f"openai/{model}"]
    argv += ["--ak", f"version={version}"] if version else []
    agent = AGENTS[probe.tasks.agent]
    argv += ["--ak", f"api_base={url}"] if agent.takes_api_base else []
    argv += ["--api-format", "openai_chat_completions"] if agent.needs_api_format else []
    return [*argv, "-e", "docker", "-n", "1", "-k", "1", "-r", "0", "-q"]


def _environment(url: str, key: str) -> dict[str, str]:
    return _ENV | dict.fromkeys(_URL_NAMES, url) | dict.fromkeys(_KEY_NAMES, key or "none")


def _run_task(
    session: Session, suite: _Suite, task: Path, options: list[str], env: dict[str, str]
) -> TaskResult:
    work = session.host.engine.provisions.state_dir / "harbor"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, work, ignore_errors=True)
        owned = OwnedContainers(suite.docker, "task", _GRACE)
        stack.callback(owned.release, _GRACE)
        overlay = work / "labels.yaml"
        overlay.write_text(json.dumps({"services": {"main": {"labels": owned.labels}}}))
        argv = [suite.harbor, "run", "-p", str(task), *options, "-o", str(work)]
        argv += ["--job-name", owned.name, "--extra-docker-compose", str(overlay)]
        command = Command(argv, suite.docker.env | env, writes=(work,), leaves_daemons=True)
        harbor = TrialProgram(command, session.log, session.limits, None)
        stack.callback(harbor.stop, _GRACE)
        # Its exit status does not say how the task went.
        session.limits.call(harbor.wait)
        result = read_task(one_line(task.name), _saved_result(work / owned.name))
        if not result.checksum and result.status == TaskStatus.NOT_RUN:
            result.detail = one_line(f"{result.detail}: {last_line(harbor.output())}")
        return result


def _saved_result(job: Path) -> bytes:
    for path in job.glob("*/result.json"):
        with path.open("rb") as file:
            return file.read(MAX_BODY)
    return b""


@contextmanager
def _relay(host: str, endpoint: Endpoint) -> Iterator[int]:
    """Lets containers reach a server that listens only on its own loopback. Yields the port."""
    with socket.create_server((host, 0)) as listener:
        threading.Thread(target=_accept, args=(listener, endpoint), daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def _accept(listener: socket.socket, endpoint: Endpoint) -> None:
    places = threading.Semaphore(_MAX_CONNECTIONS)

    def serve(client: socket.socket) -> None:
        with suppress(OSError), client, endpoint.dial() as server:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_copy, args=(client, server), daemon=True).start()
            _copy(server, client)
        places.release()

    with suppress(OSError):
        while places.acquire():
            threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
