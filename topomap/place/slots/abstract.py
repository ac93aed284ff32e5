"""The slots of `--tree`, which has no hosts or CPUs."""

import math

import numpy as np

from topomap.base.values import Int32s
from topomap.machine.cluster import AbstractTree
from topomap.place.problem import SlotTree


def even_tree(shape: AbstractTree) -> SlotTree:
    sizes = [1]
    for arity in reversed(shape.arities):
        sizes.insert(0, 1 + arity * sizes[0])
    parent = np.full(sizes[0], -1, np.int32)
    level = np.full(sizes[0], len(shape.arities) - 1, np.int32)
    per_byte = np.zeros(sizes[0])
    vertices = np.zeros(1, np.int64)
    for depth, (arity, cost) in enumerate(zip(shape.arities, shape.costs, strict=True)):
        level[vertices], per_byte[vertices] = depth, cost
        children = vertices[:, None] + 1 + np.arange(arity) * sizes[depth + 1]
        parent[children] = vertices[:, None]
        vertices = children.ravel()
    names = tuple(f"level {depth + 1}" for depth in range(len(shape.arities)))
    return SlotTree(parent, per_byte, np.zeros(sizes[0]), level, names)


def spread_slots(shape: AbstractTree, ranks: int) -> Int32s:
    """`ranks` slots, in order, that load the branches of every level as evenly as can be."""
    remaining, slots = np.arange(ranks), np.zeros(ranks, np.int64)
    for depth, arity in enumerate(shape.arities):
        remaining, branch = np.divmod(remaining, arity)
        slots += branch * math.prod(shape.arities[depth + 1 :])
    return np.sort(slots).astype(np.int32)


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


def dealt(shape: AbstractTree, slots: Int32s) -> Int32s:
    """The same slots in the order in which ranks get them if they are dealt over the top level's branches."""
    branch = slots // math.prod(shape.arities[1:])
    position = np.arange(len(slots)) - np.searchsorted(branch, branch)
    return slots[np.lexsort((branch, position))]
