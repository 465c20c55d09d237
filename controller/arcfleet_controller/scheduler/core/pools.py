"""The rigs that fit each demand, kept ready so that no decision has to search the fleet."""

from collections.abc import Hashable, Iterator
from enum import IntEnum
from typing import NamedTuple
from weakref import WeakValueDictionary

from arcfleet_controller.scheduler.core.matching import Demand
from arcfleet_proto.v1.rig_pb2 import RigInfo


class Presence(IntEnum):
    OFFLINE = 0
    # It takes no round now.
    CONNECTED = 1
    PRESENT = 2


class _Group(NamedTuple):
    kind: str
    # The owner's policy will probably refuse the job on a rig that is not willing.
    willing: bool
    presence: Presence


class Pool:
    def __init__(self, demand: Demand) -> None:
        self._demand = demand
        self._group_of: dict[str, _Group] = {}
        self._groups: dict[_Group, set[str]] = {}

    def __len__(self) -> int:
        return len(self._group_of)

    def has(self, name: str, kind: str = "") -> bool:
        """An empty kind is any."""
        return name in self._group_of and kind in ("", self._group_of[name].kind)

    def is_willing(self, name: str) -> bool:
        return name in self._group_of and self._group_of[name].willing

    def names(
        self, kind: str = "", at_least: Presence = Presence.OFFLINE, *, willing_only: bool = False
    ) -> Iterator[str]:
        for group, names in self._groups.items():
            wanted = group.presence >= at_least and (group.willing or not willing_only)
            if wanted and kind in ("", group.kind):
                yield from names

    def update_rig(self, name: str, kind: str, info: RigInfo, presence: Presence) -> None:
        if not self._demand.takes_name(name):
            return
        self.remove_rig(name)
        fit = self._demand.fit(name, info)
        if not fit.misses:
            self._add(name, _Group(kind, not fit.doubt, presence))

    def set_presence(self, name: str, presence: Presence) -> None:
        if group := self.remove_rig(name):
            self._add(name, _Group(group.kind, group.willing, presence))

    def remove_rig(self, name: str) -> _Group | None:
        if group := self._group_of.pop(name, None):
            self._groups[group].remove(name)
            if not self._groups[group]:
                del self._groups[group]
        return group

    def _add(self, name: str, group: _Group) -> None:
        self._group_of[name] = group
        self._groups.setdefault(group, set()).add(name)


class Pools:
    """Jobs that ask the same of a rig share one pool."""

    def __init__(self) -> None:
        self._rigs: dict[str, tuple[str, RigInfo]] = {}
        self._presence: dict[str, Presence] = {}
        # A pool lasts as long as some job holds it.
        self._pools: WeakValueDictionary[Hashable, Pool] = WeakValueDictionary()

    def obtain(self, demand: Demand) -> Pool:
        if (pool := self._pools.get(demand.key)) is None:
            pool = self._pools[demand.key] = Pool(demand)
            for name, (kind, info) in self._rigs.items():
                pool.update_rig(name, kind, info, self._presence[name])
        return pool

    def update_rig(self, name: str, kind: str, info: RigInfo) -> None:
        self._rigs[name] = kind, info
        presence = self._presence.setdefault(name, Presence.OFFLINE)
        for pool in self._pools.values():
            pool.update_rig(name, kind, info, presence)

    def set_presence(self, name: str, presence: Presence) -> None:
        if self._presence[name] != presence:
            self._presence[name] = presence
            for pool in self._pools.values():
                pool.set_presence(name, presence)

    def remove_rig(self, name: str) -> None:
        del self._rigs[name], self._presence[name]
        for pool in self._pools.values():
            pool.remove_rig(name)
