"""Exchanges of ranks that leave the cost as it is: between sibling subtrees of the same shape and costs."""

import numpy as np

from topomap.base.values import Int32s
from topomap.model.tree import SlotTree


class Symmetry:
    def __init__(self, tree: SlotTree) -> None:
        self._tree = tree
        count = len(tree.parent)
        parents = tree.parent.tolist()
        self._children: list[list[int]] = [[] for _ in range(count)]
        for vertex in range(1, count):
            self._children[parents[vertex]].append(vertex)
        self._first_slot = np.searchsorted(tree.leaves, np.arange(count)).tolist()
        self._slots, self._shape = [1] * count, [0] * count
        shapes: dict[object, int] = {}
        costs = list(zip(tree.per_byte.tolist(), tree.per_message.tolist(), strict=True))
        for vertex in reversed(range(1, count)):  # the root has no siblings, and may have a huge matrix
            if children := self._children[vertex]:
                between = tree.matrices.get(vertex)
                key = (
                    costs[vertex],
                    between and between.per_byte.tobytes() + between.per_message.tobytes(),
                    *map(self._shape.__getitem__, children),
                )
                self._shape[vertex] = shapes.setdefault(key, len(shapes) + 1)
                self._slots[vertex] = sum(map(self._slots.__getitem__, children))

    def exchangeable(self) -> list[Int32s]:
        """Each set of siblings that may be permuted, outermost first, as a table with the slots of one in each row."""
        tables = []
        for vertex, children in enumerate(self._children):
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
