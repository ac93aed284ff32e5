"""Slurm's topology.yaml, which holds several named topologies: trees, blocks, rings and tori."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from topomap.base.errors import notice, quoted
from topomap.base.input_file import InputFile
from topomap.base.limits import MAX_HOSTS, MAX_YAML_DEPTH
from topomap.machine.fabric import Fabric
from topomap.machine.fabrics.builder import Cell, FabricBuilder, Unit, add_blocks, add_rings, add_torus, add_tree

_OPENING = re.compile(r"""^[-\s\[{]{0,80}["']?topology["']?\s*:""", re.MULTILINE)
_HINT = "see the manual page topology.yaml(5)"
_TRUE = ("true", "yes", "on")

_Names = str | list[str]
_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_HOSTS)]


class _Unit(msgspec.Struct):
    switch: str = ""
    block: str = ""
    ring: str = ""
    nodes: _Names = ""
    children: _Names = ""


class _Point(msgspec.Struct, frozen=True):
    x: _Count
    y: _Count
    z: _Count


class _Region(msgspec.Struct):
    anchor: _Point
    dims: _Point
    nodes: _Names


class _Torus(msgspec.Struct):
    dims: _Point
    nodes: _Names = ""
    regions: list[_Region] = []


class _Shape(msgspec.Struct):
    switches: list[_Unit] = []
    blocks: list[_Unit] = []
    block_sizes: list[_Count] = []
    rings: list[_Unit] = []
    toruses: list[_Torus] = []


class _Topology(msgspec.Struct):
    topology: str
    cluster_default: str = ""
    tree: _Shape | None = None
    block: _Shape | None = None
    ring: _Shape | None = None
    torus3d: _Shape | None = None


def recognises(file: InputFile) -> bool:
    return bool(_OPENING.search("\n".join(text for _, text in file.head(20))))


def read(file: InputFile, name: str | None = None) -> Fabric:
    """The topology of that name, or else the cluster's default."""
    topology = _choose(file, _load(file), name)
    shapes = [shape for shape in (topology.tree, topology.block, topology.ring, topology.torus3d) if shape]
    if len(shapes) != 1:
        problem = f"topology {quoted(topology.topology)} is not one tree, block, ring or torus3d"
        raise file.error(problem, f"if it is flat, leave out --fabric, or choose another as {file}:NAME")
    shape, builder = shapes[0], FabricBuilder(file)
    add_tree(builder, _units(file, shape.switches))
    add_blocks(builder, _units(file, shape.blocks), shape.block_sizes)
    add_rings(builder, _units(file, shape.rings))
    for torus in shape.toruses:
        add_torus(builder, _sides(torus.dims), _torus_cells(builder, torus))
    return builder.fabric()


def _load(file: InputFile) -> list[_Topology]:
    import yaml

    # The base loader builds only strings, lists and dictionaries, so a node called 001 or no keeps its name.
    loader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        depth = 0
        for event in yaml.parse(file.text, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_YAML_DEPTH or isinstance(event, yaml.AliasEvent):
                problem = "this is nested too deeply" if depth > MAX_YAML_DEPTH else "YAML aliases are not followed"
                line = event.start_mark.line + 1 if event.start_mark else None
                raise file.error(problem, "write the topology out plainly", line)
        document = yaml.load(file.text, loader)
        return msgspec.convert(document if isinstance(document, list) else [document], list[_Topology], strict=False)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise file.error(f"this is not valid YAML: {error.problem}", "check indents and brackets", line) from None
    except (yaml.YAMLError, msgspec.ValidationError, UnicodeError) as error:
        raise file.error(f"this is not a Slurm topology: {quoted(error, 200)}", _HINT) from None


def _choose(file: InputFile, topologies: list[_Topology], name: str | None) -> _Topology:
    names = quoted(", ".join(topology.topology for topology in topologies))
    defaults = [topology for topology in topologies if topology.cluster_default.lower() in _TRUE]
    fitting = (defaults or topologies) if name is None else [t for t in topologies if t.topology == name]
    if not fitting:
        raise file.error(f"there is no topology {quoted(name or '')} here", f"choose from {names}")
    if name is None and len(topologies) > 1:
        notice(f"{file}: using topology {quoted(fitting[0].topology)} of {names}; give FILE:NAME for another")
    return fitting[0]


def _units(file: InputFile, units: Sequence[_Unit]) -> list[Unit]:
    if not all(unit.switch or unit.block or unit.ring for unit in units):
        raise file.error("a switch, block or ring has no name", _HINT)
    return [Unit(unit.switch or unit.block or unit.ring, _joined(unit.nodes), _joined(unit.children)) for unit in units]


def _joined(names: _Names) -> str:
    return names if isinstance(names, str) else ",".join(names)


def _sides(point: _Point) -> Cell:
    """In the order z, y, x, because x varies fastest along a list of nodes."""
    return point.z, point.y, point.x


def _torus_cells(builder: FabricBuilder, torus: _Torus) -> dict[Cell, str]:
    cells: dict[Cell, str] = {}
    for region in torus.regions or [_Region(_Point(0, 0, 0), torus.dims, torus.nodes)]:
        names = builder.expand(_joined(region.nodes))
        axes = [
            range(start, start + side) for start, side in zip(_sides(region.anchor), _sides(region.dims), strict=True)
        ]
        outside = any(axis.stop > side for axis, side in zip(axes, _sides(torus.dims), strict=True))
        if outside or len(names) != math.prod(map(len, axes)):
            raise builder.file.error(f"the nodes {quoted(region.nodes)} do not fill their place in the torus", _HINT)
        cells.update(zip(itertools.product(*axes) if names else (), names, strict=True))
    return cells
