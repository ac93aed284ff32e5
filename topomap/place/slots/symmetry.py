"""Exchanges of ranks that leave the cost as it is: between sibling subtrees of the same shape and costs."""

import numpy as np

from topomap.base.values import Int32s
from topomap.model.tree import SlotTree


class Symmetry:
    def __init__(self, tree: SlotTree) -> None:
        self._tree = tree
        self._children, self._slots = tree.branching()
        self._first_slot = np.searchsorted(tree.leaves, np.arange(len(tree.parent)))
        self._shape = [0] * len(tree.parent)
        shapes: dict[object, int] = {}
        for vertex in list(self._children)[:0:-1]:  # the root has no siblings, and may have a huge matrix
            between = tree.matrices.get(vertex)
            key = (
                tree.per_byte[vertex],
                tree.per_message[vertex],
                between and between.per_byte.tobytes() + between.per_message.tobytes(),
                *map(self._shape.__getitem__, self._children[vertex]),
            )
            self._shape[vertex] = shapes.setdefault(key, len(shapes) + 1)

    def exchangeable(self) -> list[Int32s]:
        """Each set of siblings that may be permuted, outermost first, as a table with the slots of one in each row."""
        tables = []
        for vertex, children in self._children.items():
            alike: dict[int, list[int]] = {}
            for child in () if vertex in self._tree.matrices else children:
                alike.setdefault(self._shape[child], []).append(child)
            tables += [
                np.array([self._span(child) for child in group], np.int32) for group in alike.values() if group[1:]
            ]
        return tables

    def bring(self, slot: Int32s, *, rank: int, vertex: int) -> Int32s:
        """The slot of each rank, after `rank` has moved towards `vertex` as far as free exchanges allow."""
        occupant = np.argsort(slot)
        path = [vertex]
        while path[-1]:
            path.append(int(self._tree.parent[path[-1]]))
        for above, wanted in zip(path[::-1], path[-2::-1], strict=False):
            held = int(np.flatnonzero(occupant == rank)[0])
            holder = next(child for child in self._children[above] if held in self._span(child))
            if holder != wanted and (above in self._tree.matrices or self._shape[holder] != self._shape[wanted]):
                break
            here, there = self._span(holder), self._span(wanted)
            occupant[here], occupant[there] = occupant[there], occupant[here]
        return np.argsort(occupant).astype(np.int32)

    def _span(self, vertex: int) -> range:
        return range(self._first_slot[vertex], self._first_slot[vertex] + self._slots[vertex])
