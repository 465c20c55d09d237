"""Keeps what a large fleet asks of the Gateway within what one process can serve."""

import logging
import resource

from arcfleet_proto.v1.agent_pb2 import Heartbeat, ToAgent

_log = logging.getLogger(__name__)
# With more busy rigs than this, each gathers its live data so that only so many send in a second.
_SENDERS_A_SECOND = 250
# The pause shortens slowly, so that a fleet that dials again is not let loose all at once.
_KEPT_EACH_SECOND = 0.98
# These are for clients, pages, the store and Ray.
_SPARE_FILES = 200


class FleetLoad:
    # This answers each rig's heartbeat.
    heartbeat: ToAgent

    def __init__(self, enrolled: int) -> None:
        self._busy = 0.0
        self._has_warned = False
        self.update(enrolled, busy=enrolled)

    def update(self, enrolled: int, busy: int) -> None:
        """Call it each second."""
        self._busy = max(busy, self._busy * _KEPT_EACH_SECOND)
        pause = self._busy / _SENDERS_A_SECOND
        self.heartbeat = ToAgent(heartbeat=Heartbeat(live_pause=pause if pause > 1 else 0))
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if enrolled + _SPARE_FILES > files and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "%d rigs are enrolled, and each needs an open file, but the controller may open "
                "only %d. Raise `ulimit -Hn`, or LimitNOFILE in its service, to %d or more",
                *(enrolled, files, enrolled + _SPARE_FILES),
            )
