"""The shapes that Slurm describes, in topology.conf or topology.yaml, as graphs."""

import graphlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from topomap.base.errors import notice, quoted
from topomap.base.input_file import InputFile
from topomap.machine.fabrics.builder import FabricBuilder, host, switch

Cell = tuple[int, ...]


@dataclass(frozen=True)
class Unit:
    """A switch, block or ring. `nodes` and `children` are unexpanded lists."""

    name: str
    nodes: str = ""
    children: str = ""
    line: int | None = None


def add_tree(builder: FabricBuilder, file: InputFile, switches: Sequence[Unit]) -> None:
    """There may be several roots, and a node or switch may lie under several switches."""
    _add_nodes(builder, file, switches)
    defined = {unit.name for unit in switches}
    below: dict[str, list[str]] = {}
    for unit in switches:
        with file.located(unit.line):
            below[unit.name] = builder.expand(unit.children)
        for child in below[unit.name]:
            if child not in defined:
                problem = f"switch {quoted(child)}, under {quoted(unit.name)}, is not defined"
                raise file.error(problem, "define it, or check that the file is not cut short", unit.line)
            builder.link(switch(unit.name), switch(child))
    try:
        graphlib.TopologicalSorter(below).prepare()
    except graphlib.CycleError as error:
        looped = next(unit for unit in switches if unit.name == error.args[1][0])
        problem = f"switch {quoted(looped.name)} lies under itself"
        raise file.error(problem, "list only the switches below each one", looped.line) from None


def add_blocks(builder: FabricBuilder, file: InputFile, blocks: Sequence[Unit], sizes: Sequence[int]) -> None:
    """Each block is a switch. Each larger size joins neighbouring blocks, and one switch joins whatever remains."""
    _add_nodes(builder, file, blocks)
    if any(size < 1 for size in sizes) or any(b <= a or b % a for a, b in itertools.pairwise(sizes)):
        raise file.error(f"the block sizes {quoted(list(sizes))} do not nest", "make each a multiple of the one before")
    level = [switch(block.name) for block in blocks]
    for depth, fan_in in enumerate([*(b // a for a, b in itertools.pairwise(sizes)), len(level)]):
        if len(level) < 2:
            return
        groups = [level[start : start + fan_in] for start in range(0, len(level), fan_in)]
        level = [switch(f"blocks-{depth + 1}-{number}", depth) for number in range(len(groups))]
        for parent, group in zip(level, groups, strict=True):
            for child in group:
                builder.link(parent, child)


def add_rings(builder: FabricBuilder, file: InputFile, rings: Sequence[Unit]) -> None:
    for ring in rings:
        with file.located(ring.line):
            names = builder.expand(ring.nodes)
            add_torus(builder, (len(names),), {(position,): name for position, name in enumerate(names)})


def add_torus(builder: FabricBuilder, sides: Sequence[int], names: Mapping[Cell, str]) -> None:
    """Joins each host to its next neighbour along each axis, around the ends too."""
    for name in names.values():
        builder.add(host(name))
    for cell, name in names.items():
        for axis, side in enumerate(sides):
            if neighbour := names.get((*cell[:axis], (cell[axis] + 1) % side, *cell[axis + 1 :])):
                builder.link(host(name), host(neighbour))


def _add_nodes(builder: FabricBuilder, file: InputFile, units: Sequence[Unit]) -> None:
    nodes: dict[str, list[str]] = {}
    for unit in units:
        if unit.name in nodes:
            raise file.error(f"{quoted(unit.name)} is defined twice", "join the two definitions", unit.line)
        with file.located(unit.line):
            nodes[unit.name] = builder.expand(unit.nodes)
    for above, names in nodes.items():
        builder.add(switch(above))
        for name in names:
            builder.link(switch(above), host(name))
    if empty := [unit.name for unit in units if not unit.nodes and not unit.children]:
        notice(f"{file}: nothing is listed under {quoted(', '.join(empty))}")
