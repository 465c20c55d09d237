"""Runs the agent. `arcfleet agent run` replaces itself with this, to shed its own imports."""

import sys

if __name__ == "__main__":
    # gRPC brings its own TLS. asyncio and hashlib would load OpenSSL as well, a tenth of the idle
    # agent's memory, and both do without it when it is absent. Nor does shutil need to compress.
    sys.modules.update(dict.fromkeys(("ssl", "_hashlib", "bz2", "lzma")))  # type: ignore[arg-type]
    from arcfleet_agent.supervisor.supervisor import main
    from arcfleet_agent.supervisor.tuning import Tuning

    sys.exit(main(Tuning()))
