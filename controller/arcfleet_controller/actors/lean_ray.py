"""Leaves out five Python processes that Ray starts and the controller never asks for anything.

They serve the autoscaler, the dashboard, forwarded logs, metrics and runtime environments, and took
a third of the controller's start. `ray.init` has no switch for them, so this reaches into Ray.
"""

from typing import Any

from ray._private import services
from ray._private.node import Node
from ray._private.ray_constants import PROCESS_TYPE_RAYLET

# The raylet must have two agents that live as long as it does. It holds their input open.
_IDLE_AGENT = "sh -c 'read line'"
# The last value of a flag counts. The raylet would wait for an agent whose port is 0.
_RAYLET_FLAGS = (
    f"--dashboard_agent_command={_IDLE_AGENT}",
    f"--runtime_env_agent_command={_IDLE_AGENT}",
    "--metrics-agent-port=-1",
    "--metrics_export_port=-1",
    "--dashboard_agent_listen_port=-1",
    "--runtime_env_agent_port=-1",
    # The two actors and the first analysis start side by side.
    "--num_prestart_python_workers=3",
    "--maximum_startup_concurrency=4",
)
_start_process = services.start_ray_process


def leave_out_unused_processes() -> None:
    for starter in ("start_monitor", "start_api_server", "start_log_monitor"):
        setattr(Node, starter, lambda *_, **__: None)
    services.start_ray_process = _start_without_agents


def _start_without_agents(command: list[str], process_type: str, *rest: Any, **options: Any) -> Any:
    flags = _RAYLET_FLAGS if process_type == PROCESS_TYPE_RAYLET else ()
    return _start_process([*command, *flags], process_type, *rest, **options)
