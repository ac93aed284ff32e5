"""Collects named hosts, switches and cables, and numbers them as a `Fabric` wants."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from topomap.base.errors import TopomapError
from topomap.base.limits import MAX_HOSTS
from topomap.machine.fabric import Fabric, Links
from topomap.system.hostlist import expand_hostlist


class Vertex(NamedTuple):
    """`identity` tells apart switches that share a name."""

    is_switch: bool
    name: str
    identity: Hashable = None


def host(name: str) -> Vertex:
    return Vertex(False, name)


def switch(name: str, identity: Hashable = None) -> Vertex:
    return Vertex(True, name, identity)


class FabricBuilder:
    """Its errors name no file: see `InputFile.located`."""

    def __init__(self) -> None:
        self._numbers: dict[Vertex, int] = {}
        self._cables: dict[tuple[int, int], tuple[float, float]] = {}
        self._names_left = MAX_HOSTS

    def expand(self, hostlist: str) -> list[str]:
        """Expands a list against one budget for the whole file, so that many short lines cannot fill the memory."""
        names = expand_hostlist(hostlist, limit=self._names_left)
        self._names_left -= len(names)
        return names

    def add(self, vertex: Vertex) -> int:
        return self._numbers.setdefault(vertex, len(self._numbers))

    def link(self, a: Vertex, b: Vertex, bandwidth_bytes_per_s: float = math.nan, latency_ns: float = math.nan) -> None:
        """A cable beside an earlier one adds its bandwidth, and the pair has the lower latency."""
        first, second = sorted((self.add(a), self.add(b)))
        if first == second:
            return
        if earlier := self._cables.get((first, second)):
            bandwidth_bytes_per_s += earlier[0]
            latency_ns = float(np.fmin(latency_ns, earlier[1]))
        self._cables[first, second] = (bandwidth_bytes_per_s, latency_ns)

    def fabric(self) -> Fabric:
        hosts = tuple(vertex.name for vertex in self._numbers if not vertex.is_switch)
        switches = tuple(vertex.name for vertex in self._numbers if vertex.is_switch)
        if not hosts:
            raise TopomapError("this network has no named host", hint="check that the file is complete")
        is_switch = np.array([vertex.is_switch for vertex in self._numbers])
        position = np.where(is_switch, len(hosts) + np.cumsum(is_switch), np.cumsum(~is_switch)) - 1
        a, b = np.sort(position[np.array(list(self._cables), int).reshape(-1, 2)], axis=1).T
        bandwidth, latency = np.array(list(self._cables.values()), float).reshape(-1, 2).T
        return Fabric(hosts, switches, Links(a, b, bandwidth, latency).take(np.lexsort((b, a))))
