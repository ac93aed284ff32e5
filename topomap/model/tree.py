"""`SlotTree`: a machine as a tree of slots, and what it costs to send between any two of them."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt

from topomap.base.values import ArrayValue, Floats, Int32s
from topomap.machine.cluster import AbstractTree
from topomap.system.matcher import INT32, INT64, POINTER, Struct, fields_of, struct_array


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
    their paths part. Where the machine is no tree (a torus, distant locations, NUMA hops), `matrices[v]` gives the true
    costs between the children of v, and the vertex's own costs are their mean.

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
        if {column.shape for column in (self.per_byte, self.per_message, self.level)} != {self.parent.shape}:
            raise ValueError("the columns of the tree differ in length")

    def check(self) -> None:
        """Raises ValueError for a stored one that has been edited into nonsense."""
        above, vertices = self.parent[1:], np.arange(1, len(self.parent))
        if not ((above >= 0) & (above < vertices)).all() or self.level.max() >= len(self.levels):
            raise ValueError("a vertex of the tree has no parent before it, or no level")

    @functools.cached_property
    def leaves(self) -> Int32s:
        """The vertex of each slot."""
        is_leaf = np.ones(len(self.parent), bool)
        is_leaf[self.parent[1:]] = False
        return np.flatnonzero(is_leaf).astype(np.int32)

    def branching(self) -> tuple[dict[int, list[int]], list[int]]:
        """The children of each vertex that has any, parents first; and by vertex, the number of slots below it."""
        children: dict[int, list[int]] = {}
        for child, parent in enumerate(self.parent[1:].tolist(), 1):
            children.setdefault(parent, []).append(child)
        slots = [1] * len(self.parent)
        for vertex, below in reversed(children.items()):
            slots[vertex] = sum(map(slots.__getitem__, below))
        return children, slots

    def top_branches(self) -> Int32s:
        """By slot: the position, among the children of the root, of the one that holds it."""
        return (np.searchsorted(np.flatnonzero(self.parent == 0), self.leaves, "right") - 1).astype(np.int32)


def _lineages(tree: SlotTree) -> Int32s:
    """A column for each slot: the vertices from the root down to it. A shallow slot repeats its own vertex."""
    upwards = [tree.leaves]
    while upwards[-1].any():
        upwards.append(np.maximum(tree.parent[upwards[-1]], 0))
    stacked = np.array(upwards)
    depth = np.count_nonzero(stacked, axis=0)
    return np.take_along_axis(stacked, np.maximum(depth - np.arange(len(upwards))[:, None], 0), axis=0)


def path_costs(tree: SlotTree, a: Int32s, b: Int32s) -> tuple[Floats, Floats]:
    """The cost of a byte and of a message from each slot of `a` to the slot of `b`, which is another."""
    lineage = _lineages(tree)
    shared = np.zeros(len(a), np.int32)
    for vertices in lineage[1:]:
        shared += vertices[a] == vertices[b]
    fork = lineage[shared, a]
    per_byte, per_message = tree.per_byte[fork], tree.per_message[fork]
    if tree.matrices:
        position = _positions_among_siblings(tree)
        start, end = position[lineage[shared + 1, a]], position[lineage[shared + 1, b]]
        order = np.argsort(fork)
        bounds = np.searchsorted(fork[order], [[vertex, vertex + 1] for vertex in tree.matrices])
        for costs, (first, last) in zip(tree.matrices.values(), bounds.tolist(), strict=True):
            rows = order[first:last]
            per_byte[rows] = costs.per_byte[start[rows], end[rows]]
            per_message[rows] = costs.per_message[start[rows], end[rows]]
    return per_byte, per_message


def _positions_among_siblings(tree: SlotTree) -> Int32s:
    order = np.argsort(tree.parent, kind="stable")
    parents = tree.parent[order]
    position = np.empty(len(order), np.int32)
    position[order] = np.arange(len(order)) - np.searchsorted(parents, parents)
    return position


class _Tree(Struct):
    _fields_ = (("vertices", INT32), *fields_of(POINTER, "parent per_byte per_message"))


class _Matrix(Struct):
    _fields_ = (*fields_of(INT64, "size layers"), *fields_of(POINTER, "per_byte per_message cluster"))


class _Machine(Struct):
    _fields_ = fields_of(POINTER, "tree matrix_of_vertex matrices")


def tree_struct(tree: SlotTree) -> Struct:
    return _Tree.of(vertices=len(tree.parent), parent=tree.parent, per_byte=tree.per_byte, per_message=tree.per_message)


def machine_struct(tree: SlotTree, clusters_of: Callable[[ChildCosts], Int32s] | None = None) -> Struct:
    """`clusters_of` gives the `cluster` rows of a matrix, which only a search needs."""
    # Identical hosts share their matrices, and there may be many thousands of them.
    distinct = {id(costs): costs for costs in tree.matrices.values()}
    index_of = {key: index for index, key in enumerate(distinct)}
    matrix_of_vertex = np.full(len(tree.parent), -1, np.int32)
    matrix_of_vertex[list(tree.matrices)] = [index_of[id(costs)] for costs in tree.matrices.values()]
    matrices = []
    for costs in distinct.values():
        cluster = clusters_of(costs) if clusters_of else None
        layers = 0 if cluster is None else len(cluster)
        matrices.append(_Matrix.of(size=len(costs.per_byte), layers=layers, cluster=cluster, **vars(costs)))
    return _Machine.of(
        tree=tree_struct(tree), matrix_of_vertex=matrix_of_vertex, matrices=struct_array(_Matrix, matrices)
    )


def tree_of_distances(matrix: npt.ArrayLike) -> SlotTree:
    """A root whose slots are the rows of a square matrix of costs per byte. The diagonal is ignored."""
    per_byte = np.array(matrix, np.float64)
    np.fill_diagonal(per_byte, 0)
    slots = len(per_byte)
    mean = per_byte.sum() / max(slots * (slots - 1), 1)
    root = Subtree("slot", (Subtree("slot"),) * slots, mean, 0, ChildCosts(per_byte, np.zeros(per_byte.shape)))
    return root.flattened()[0]


@dataclass(frozen=True)
class Subtree:
    """A `SlotTree` while it is being built. The fields are those of its top vertex, and `item` tells leaves apart."""

    level: str
    children: tuple["Subtree", ...] = ()
    per_byte: float = 0
    per_message: float = 0
    matrix: ChildCosts | None = None
    item: int = 0

    def flattened(self, levels: tuple[str, ...] = ()) -> tuple[SlotTree, Int32s]:
        """Also gives the `item` of each leaf. Unless given, the levels are listed as they occur."""
        vertices: list[Subtree] = []
        parents, pending = [], [(self, -1)]
        while pending:
            vertex, parent = pending.pop()
            pending += [(child, len(vertices)) for child in reversed(vertex.children)]
            vertices.append(vertex)
            parents.append(parent)
        levels = levels or tuple(dict.fromkeys(vertex.level for vertex in vertices))
        tree = SlotTree(
            parent=np.array(parents),
            per_byte=np.array([vertex.per_byte for vertex in vertices]),
            per_message=np.array([vertex.per_message for vertex in vertices]),
            level=np.array([levels.index(vertex.level) for vertex in vertices]),
            levels=levels,
            matrices={index: vertex.matrix for index, vertex in enumerate(vertices) if vertex.matrix is not None},
        )
        return tree, np.array([vertex.item for vertex in vertices if not vertex.children], np.int32)


def even_tree(shape: AbstractTree) -> SlotTree:
    parent, depth = np.full(1, -1, np.int32), np.zeros(1, np.int32)
    for arity in reversed(shape.arities):
        # A new root goes above `arity` copies of the tree so far.
        copies = parent + 1 + len(parent) * np.arange(arity, dtype=np.int32)[:, None]
        copies[:, 0] = 0
        parent, depth = np.insert(copies, 0, -1), np.insert(np.tile(depth + 1, arity), 0, 0)
    names = tuple(f"level {level + 1}" for level in range(len(shape.arities)))
    return SlotTree(parent, np.r_[shape.costs, 0][depth], np.zeros(len(depth)), depth.clip(max=len(names) - 1), names)


def pruned(tree: SlotTree, slots: Int32s) -> SlotTree:
    """The part of a tree without matrices that leads to these slots."""
    keep = np.zeros(len(tree.parent), bool)
    vertices = tree.leaves[slots]
    while len(vertices):
        keep[vertices] = True
        vertices = np.unique(tree.parent[vertices[vertices > 0]])
    renumbered = np.cumsum(keep) - 1
    parent = np.r_[-1, renumbered[tree.parent[keep][1:]]]
    return SlotTree(parent, tree.per_byte[keep], tree.per_message[keep], tree.level[keep], tree.levels)
