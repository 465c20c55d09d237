"""What the agent, the controller and the client agree on."""

import os

__version__ = "0.2.0"

# gRPC reads these at import. Its fork handlers can abort a child before exec, and its log lines
# would land in the user's terminal.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
