"""Grouping the rows of a table by integer columns, and adding up each group exactly."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from topomap.base.values import Int64s


class RowGroups:
    """Rows that agree in some integer columns. Groups are numbered in the order of those columns."""

    def __init__(self, *keys: npt.NDArray[Any]) -> None:
        self._order = _sorting_order(keys)
        is_first = np.zeros(len(self._order), bool)
        is_first[:1] = True
        for key in keys:
            ordered = key[self._order]
            is_first[1:] |= ordered[1:] != ordered[:-1]
        self._starts = np.flatnonzero(is_first)
        self.first_row: Int64s = self._order[self._starts]
        self.group_of_row: Int64s = np.empty(len(self._order), np.int64)
        self.group_of_row[self._order] = np.cumsum(is_first) - 1

    def __len__(self) -> int:
        return len(self._starts)

    def sum(self, values: Int64s) -> Int64s:
        return np.add.reduceat(values[self._order], self._starts)

    def max(self, values: Int64s) -> Int64s:
        return np.maximum.reduceat(values[self._order], self._starts)

    def rows(self) -> list[Int64s]:
        """The rows of each group, in their first order."""
        return np.split(self._order, self._starts[1:]) if len(self) else []


def _sorting_order(keys: tuple[npt.NDArray[Any], ...]) -> Int64s:
    """One sort of a packed key is several times as quick as a sort for each column."""
    sizes = [int(key.max(initial=0)) + 1 for key in keys]
    if math.prod(sizes) < 1 << 62 and all(key.min(initial=0) >= 0 for key in keys):
        return np.argsort(np.ravel_multi_index(keys, sizes), kind="stable")
    return np.lexsort(keys[::-1])
