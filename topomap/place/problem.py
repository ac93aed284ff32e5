"""What a matching engine is given: who talks to whom, and what it costs to talk between any two slots."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from topomap.base.values import ArrayValue, Floats, Int32s
from topomap.trace.flows import Flows, require_length


@dataclass(frozen=True, eq=False)
class ChildCosts(ArrayValue):
    """Square matrices of costs from each child of a vertex to each other child, in the children's order."""

    per_byte: Floats
    per_message: Floats


@dataclass(frozen=True, eq=False)
class SlotTree(ArrayValue):
    """A machine as a tree whose leaves are slots for one rank each.

    Vertices are numbered depth first, parents before children, so the root is 0 with parent -1, and the leaves in
    vertex order are slots 0, 1, 2 and so on. Branches may differ in size and depth.

    A flow between two slots costs `bytes × per_byte[v] + messages × per_message[v]`, where v is the vertex at which
    their paths part. Where the machine is no tree (a torus, measured sites, NUMA hops), `matrices[v]` gives the true
    costs between the children of v, and the vertex's own figures are their mean.

    `level[v]` indexes `levels`, and names what the children of v are, which is the boundary that such a flow crosses:
    "switch", "host", "package", "numa", "l3", "core" and the like.
    """

    parent: Int32s
    per_byte: Floats
    per_message: Floats
    level: Int32s
    levels: tuple[str, ...]
    matrices: Mapping[int, ChildCosts] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_length(len(self.parent), self.per_byte, self.per_message, self.level)

    @functools.cached_property
    def leaves(self) -> Int32s:
        """The vertex of each slot."""
        is_leaf = np.ones(len(self.parent), bool)
        is_leaf[self.parent[1:]] = False
        return np.flatnonzero(is_leaf).astype(np.int32)


@dataclass(frozen=True, eq=False)
class Problem(ArrayValue):
    """There are at least as many slots as ranks; with more, the engine chooses which stay empty.

    If `within` is given, each rank must end below the vertex `within[rank]`, which is 0 for a free rank.
    """

    flows: Flows
    tree: SlotTree
    within: Int32s | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_length(self.flows.ranks, self.within)
