"""What this machine has for running trials and, for each thing that it lacks, how to mend that."""

import json
import os
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from arcfleet_agent.fetch.toolchains import CONTAINER_CLIENTS, SYSTEM_PATH, TOOLS
from arcfleet_agent.hardware import discovery, host, pci, query
from arcfleet_agent.hardware.capture import capture
from arcfleet_agent.hardware.deadline import all_within
from arcfleet_agent.hardware.remedies import install
from arcfleet_agent.hardware.sources import Sources
from arcfleet_agent.hardware.versions import DEFAULT_ONEAPI
from arcfleet_agent.policy.file import read_policy
from arcfleet_agent.policy.rules import Policy
from arcfleet_agent.sandbox import check as sandbox
from arcfleet_agent.scrub import Scrubber
from arcfleet_proto.errors import BadInput
from arcfleet_proto.plain import plain
from arcfleet_proto.units import show
from arcfleet_proto.v1.rig_pb2 import Card, RigInfo

_QUERY_DEADLINE = 3.0
_KERNEL_LOG = "sudo dmesg | grep -E 'xe |i915 '  # says why"
_CARD_MENDS = {
    discovery.NO_ACCESS: 'sudo usermod -aG render "$USER"  # then log out and in again',
    discovery.NO_DRIVER: f"{_KERNEL_LOG}; a new card needs a new kernel and firmware",
    discovery.NO_NODE: f"{_KERNEL_LOG}; in a container, pass --device /dev/dri",
    discovery.WEDGED: "sudo reboot",
    discovery.SILENT: "sudo reboot",
}
_RESIZABLE_BAR = (
    "systemctl reboot --firmware-setup  # turn on Above 4G Decoding and Resizable BAR, and CSM off"
)


@dataclass(frozen=True)
class Finding:
    subject: str
    # A note is for what only some jobs need, or what only limits the readings.
    status: Literal["ok", "note", "missing"]
    found: str
    mend: str = ""


def diagnose(policy_path: Path) -> list[Finding]:
    sources = Sources.from_environment()
    policy, of_policy = _read(policy_path)
    rig = discovery.discover(sources, policy.toolchains)
    return [
        *_machine(sources, rig, policy, policy_path),
        *(finding for card in rig.gpus for finding in _card(sources, card, policy)),
        *(_gpu_software(sources, rig, policy, policy_path) if rig.gpus else ()),
        *_tools(sources, rig, policy),
        _sandbox(policy),
        of_policy,
    ]


def capture_json(policy_path: Path) -> str:
    """The raw readings beside what was made of them, with nothing that names the owner."""
    sources, scrubber = Sources.from_environment(), Scrubber.for_this_machine()
    rig = discovery.discover(sources, _read(policy_path)[0].toolchains)
    rig.ClearField("machine")
    scrubber.message(rig)
    readings = capture(sources, scrubber.text)
    return json.dumps({"schema": 1, "rig": plain(rig), **readings}, indent=1)


def _edit(policy_path: Path, advice: str) -> str:
    return f"${{EDITOR:-nano}} {shlex.quote(str(policy_path))}  # {advice}"


def _read(path: Path) -> tuple[Policy, Finding]:
    try:
        policy = read_policy(path)
    except BadInput as error:
        mend = _edit(path, "the rig takes no work until this is mended")
        return Policy(), Finding("policy", "missing", str(error), mend)
    return policy, Finding("policy", "ok", str(path) if path.exists() else "the defaults")


def _machine(sources: Sources, rig: RigInfo, policy: Policy, path: Path) -> Iterator[Finding]:
    system = [rig.versions.get("os", ""), f"Linux {rig.versions.get('kernel', '')}"]
    yield Finding("system", "ok", ", ".join(filter(None, [*system, "simulated" * rig.simulated])))
    yield Finding("processor", "ok", f"{rig.cpu}, {rig.cpus} core{'s' * (rig.cpus != 1)}")
    available = host.memory(sources).available or 0
    memory = f"{show(rig.ram, 'B')}, {show(available, 'B')} available"
    if available > policy.keep_free_ram:
        yield Finding("memory", "ok", memory)
    else:
        memory += f", and the policy keeps {show(policy.keep_free_ram, 'B')} free"
        yield Finding("memory", "missing", memory, _edit(path, "lower keep_free_ram"))
    if host.on_battery(sources) and not policy.when.on_battery:
        yield Finding("power", "note", "on battery: the rig takes no work until it is plugged in")
    addresses = [card.address for card in rig.gpus]
    for absent in (address for address in policy.gpus or () if address not in addresses):
        advice = f"gpus: [{', '.join(addresses)}]"
        found = f"the policy offers {absent}, and no Intel GPU is there"
        yield Finding("GPU", "missing", found, _edit(path, advice))
    if not rig.gpus:
        yield Finding("GPU", "note", "no Intel GPU: this rig takes jobs for the CPU")


def _card(sources: Sources, card: Card, policy: Policy) -> Iterator[Finding]:
    subject = f"GPU {card.address}"
    if card.problem:
        found = f"{card.product} ({card.pci_id}): {card.problem}"
        yield Finding(subject, "missing", found, _CARD_MENDS[card.problem])
    else:
        memory = show(card.vram, "B") if card.vram else "unified memory" * card.unified
        withheld = policy.gpus is not None and card.address not in policy.gpus
        facts = (card.driver, memory, card.link, "not offered by the policy" * withheld)
        found = ", ".join([f"{card.product} ({card.pci_id})", *filter(None, facts)])
        yield Finding(subject, "ok", found)
        if _hides_use(sources, card):
            found = f"{card.address}: the driver hides it, so only the engine's own share is read"
            mend = "uname -r  # xe shows it from Linux 6.18 on" if card.driver == "xe" else ""
            yield Finding("memory in use", "note", found, mend)
    if card.resizable_bar:
        yield Finding("Resizable BAR", "ok", f"on for {card.address}")
    elif card.HasField("resizable_bar"):
        effect = "SYCL and vLLM will not see it" if card.driver == "xe" else "it will be slow"
        yield Finding(
            "Resizable BAR", "missing", f"off for {card.address}: {effect}", _RESIZABLE_BAR
        )


def _hides_use(sources: Sources, card: Card) -> bool:
    def ask() -> bool:
        device = pci.device(sources, card.address)
        try:
            memory = device and query.card_memory(device)
        except OSError:
            return True
        return not memory or (memory.vram_used is None and memory.pinned_ram is None)

    return bool(all_within(_QUERY_DEADLINE, [ask])[0])


def _gpu_software(sources: Sources, rig: RigInfo, policy: Policy, path: Path) -> Iterator[Finding]:
    for subject, part, purpose in (
        ("compute runtime", "compute_runtime", "SYCL"),
        ("Mesa", "mesa", "Vulkan"),
    ):
        if part in rig.versions:
            yield Finding(subject, "ok", rig.versions[part])
        else:
            found = f"not installed: {purpose} needs it"
            yield Finding(subject, "missing", found, install(sources, subject))
    script, version = policy.toolchains.get("sycl"), rig.versions.get("oneapi")
    if script and script.is_file():
        yield Finding("oneAPI", "ok", version or str(script))
    elif script:
        found = f"the policy names {script}, which is not there"
        yield Finding("oneAPI", "missing", found, _edit(path, "correct toolchains.sycl"))
    elif version:
        found = f"{version} is installed, but the policy does not offer it for SYCL builds"
        mend = _edit(path, f"toolchains: {{sycl: {DEFAULT_ONEAPI}}}")
        yield Finding("oneAPI", "missing", found, mend)
    else:
        found = "not installed: SYCL builds need it"
        yield Finding("oneAPI", "missing", found, install(sources, "oneAPI"))


def _absent(backend: str, policy: Policy) -> list[str]:
    """An owner's toolchain script brings its own tools."""
    tools = () if backend in policy.toolchains else TOOLS[backend]
    return [tool for tool in tools if not shutil.which(tool, path=SYSTEM_PATH)]


def _tools(sources: Sources, rig: RigInfo, policy: Policy) -> Iterator[Finding]:
    for_cpu = _absent("cpu", policy)
    lacking = {"build tools": for_cpu + ["git"] * (not shutil.which("git"))}
    if rig.gpus:
        vulkan = [tool for tool in _absent("vulkan", policy) if tool not in for_cpu]
        headers = "vulkan" in policy.toolchains or sources.glob("/usr/include/vulkan/vulkan.h")
        lacking["Vulkan build tools"] = vulkan + ["vulkan.h"] * (not headers)
    for subject, tools in lacking.items():
        if tools:
            found = f"no {', '.join(tools)}: jobs that build from git need them"
            yield Finding(subject, "missing", found, install(sources, subject))
        else:
            yield Finding(subject, "ok", "installed")
    yield _containers(sources, needed=bool(policy.allow.images or policy.task_dirs))


def _containers(sources: Sources, needed: bool) -> Finding:
    subject = "container engine"
    engine = next(filter(shutil.which, CONTAINER_CLIENTS), None)
    sockets = sources.glob("/run/docker.sock") + sources.glob(
        f"/run/user/{os.getuid()}/docker.sock"
    )
    # Podman has no service, and may be installed under Docker's name.
    needs_socket = not (shutil.which("podman") or os.environ.get("DOCKER_HOST"))
    if engine is None:
        found, mend = "none: only vLLM images and tasks need one", install(sources, subject)
    elif needs_socket and not sockets:
        found, mend = "Docker's service is not running", "sudo systemctl enable --now docker"
    elif needs_socket and not any(os.access(socket, os.W_OK) for socket in sockets):
        found = "this user may not use Docker"
        mend = 'sudo usermod -aG docker "$USER"  # that group is as powerful as root'
    else:
        return Finding(subject, "ok", engine)
    return Finding(subject, "missing" if needed else "note", found, mend)


def _sandbox(policy: Policy) -> Finding:
    if found := sandbox.obstacle(policy):
        return Finding("sandbox", "missing" if policy.sandbox else "note", *found)
    return Finding("sandbox", "ok", "bubblewrap runs")
