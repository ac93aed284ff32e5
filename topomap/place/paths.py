"""Where the paths of two slots part, and what it costs to go that way."""

import numpy as np

from topomap.base.values import Floats, Int32s
from topomap.place.problem import SlotTree


def lineages(tree: SlotTree) -> Int32s:
    """A column for each slot: the vertices from the root down to it. A shallow slot repeats its own vertex."""
    upwards = [tree.leaves]
    while upwards[-1].any():
        upwards.append(np.maximum(tree.parent[upwards[-1]], 0))
    stacked = np.array(upwards)
    depth = np.count_nonzero(stacked, axis=0)
    return np.take_along_axis(stacked, np.maximum(depth - np.arange(len(upwards))[:, None], 0), axis=0)


def path_costs(tree: SlotTree, a: Int32s, b: Int32s) -> tuple[Floats, Floats]:
    """The cost of a byte and of a message from each slot of `a` to the slot of `b`, which is another."""
    lineage = lineages(tree)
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
