"""Builds a `Fabric` from named hosts, switches and cables, and from whole trees, blocks, rings and tori."""

import graphlib
import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from topomap.base.errors import notice, quoted
from topomap.base.input_file import InputFile
from topomap.base.limits import MAX_HOSTS
from topomap.machine.fabric import Fabric, Links
from topomap.system.hostlist import expand_hostlist

Cell = tuple[int, ...]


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
    """Numbers the vertices as a `Fabric` wants them. Its errors name `file`."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        self._numbers: dict[Vertex, int] = {}
        self._cables: dict[tuple[int, int], tuple[float, float]] = {}
        self._names_left = MAX_HOSTS

    def expand(self, hostlist: str, line: int | None = None) -> list[str]:
        """Expands a list against one budget for the whole file, so that many short lines cannot fill the memory."""
        with self.file.located(line):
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
            raise self.file.error("this network has no named host", "check that the file is complete")
        is_switch = np.array([vertex.is_switch for vertex in self._numbers])
        position = np.where(is_switch, len(hosts) + np.cumsum(is_switch), np.cumsum(~is_switch)) - 1
        a, b = np.sort(position[np.array(list(self._cables), int).reshape(-1, 2)], axis=1).T
        bandwidth, latency = np.array(list(self._cables.values()), float).reshape(-1, 2).T
        return Fabric(hosts, switches, Links(a, b, bandwidth, latency).take(np.lexsort((b, a))))


@dataclass(frozen=True)
class Unit:
    """A switch, block or ring. `nodes` and `children` are unexpanded lists."""

    name: str
    nodes: str = ""
    children: str = ""
    line: int | None = None


def add_tree(builder: FabricBuilder, switches: Sequence[Unit]) -> None:
    """There may be several roots, and a node or switch may lie under several switches."""
    _add_nodes(builder, switches)
    defined = {unit.name for unit in switches}
    below: dict[str, list[str]] = {}
    for unit in switches:
        below[unit.name] = builder.expand(unit.children, unit.line)
        for child in below[unit.name]:
            if child not in defined:
                problem = f"switch {quoted(child)}, under {quoted(unit.name)}, is not defined"
                raise builder.file.error(problem, "define it, or check that the file is not cut short", unit.line)
            builder.link(switch(unit.name), switch(child))
    try:
        graphlib.TopologicalSorter(below).prepare()
    except graphlib.CycleError as error:
        looped = next(unit for unit in switches if unit.name == error.args[1][0])
        problem = f"switch {quoted(looped.name)} lies under itself"
        raise builder.file.error(problem, "list only the switches below each one", looped.line) from None


def add_blocks(builder: FabricBuilder, blocks: Sequence[Unit], sizes: Sequence[int]) -> None:
    """Each block is a switch. Each larger size joins neighbouring blocks, and one switch joins whatever remains."""
    _add_nodes(builder, blocks)
    if any(size < 1 for size in sizes) or any(b <= a or b % a for a, b in itertools.pairwise(sizes)):
        raise builder.file.error(
            f"the block sizes {quoted(list(sizes))} do not nest", "make each a multiple of the one before"
        )
    level = [switch(block.name) for block in blocks]
    for depth, fan_in in enumerate([*(b // a for a, b in itertools.pairwise(sizes)), len(level)]):
        if len(level) < 2:
            return
        groups = [level[start : start + fan_in] for start in range(0, len(level), fan_in)]
        level = [switch(f"blocks-{depth + 1}-{number}", depth) for number in range(len(groups))]
        for parent, group in zip(level, groups, strict=True):
            for child in group:
                builder.link(parent, child)


def add_rings(builder: FabricBuilder, rings: Sequence[Unit]) -> None:
    for ring in rings:
        names = builder.expand(ring.nodes, ring.line)
        add_torus(builder, (len(names),), {(position,): name for position, name in enumerate(names)})


def add_torus(builder: FabricBuilder, sides: Sequence[int], names: Mapping[Cell, str]) -> None:
    """Joins each host to its next neighbour along each axis, around the ends too."""
    for name in names.values():
        builder.add(host(name))
    for cell, name in names.items():
        for axis, side in enumerate(sides):
            if neighbour := names.get((*cell[:axis], (cell[axis] + 1) % side, *cell[axis + 1 :])):
                builder.link(host(name), host(neighbour))


def _add_nodes(builder: FabricBuilder, units: Sequence[Unit]) -> None:
    nodes: dict[str, list[str]] = {}
    for unit in units:
        if unit.name in nodes:
            raise builder.file.error(f"{quoted(unit.name)} is defined twice", "join the two definitions", unit.line)
        nodes[unit.name] = builder.expand(unit.nodes, unit.line)
    for above, names in nodes.items():
        builder.add(switch(above))
        for name in names:
            builder.link(switch(above), host(name))
    if empty := [unit.name for unit in units if not unit.nodes and not unit.children]:
        notice(f"{builder.file}: nothing is listed under {quoted(', '.join(empty))}")
