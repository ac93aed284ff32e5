"""The cells of many processes as columns, and the two things done with them: joining and grouping."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from topomap.base.values import Bools, Int32s, Int64s, Table, Uint8s
from topomap.trace.recording.layout import CellType, Flag


@dataclass(frozen=True, eq=False)
class Cells(Table):
    """Cells of one type. `process` indexes `Records.processes`, and `owner` is the `id` of another cell."""

    process: Int32s
    id: Int64s
    owner: Int64s
    detail: Uint8s
    phase: Int32s
    x: Int32s
    y: Int32s
    count: Int64s
    amount: Int64s

    def owned_by(self, owners: "Cells") -> tuple["Cells", Int64s]:
        """The cells whose owner is among `owners`, which are in order of id, and the row of each one's owner."""
        row = np.searchsorted(owners.id, self.owner)
        found = np.append(owners.id, -1)[row] == self.owner
        return (self, row) if found.all() else (self.take(found), row[found])


@dataclass(frozen=True)
class Records:
    """What the processes of one job recorded. `processes` holds their headers.

    `damaged_in` has, for each process, the name of its file if its cells are damaged, and otherwise an empty text.
    """

    processes: npt.NDArray[np.void]
    cells: Mapping[CellType, Cells]
    damaged_in: npt.NDArray[np.object_]

    def rank_of(self, cells: Cells) -> Int32s:
        return self.processes["rank"][cells.process]

    def flagged(self, flag: Flag) -> Bools:
        flagged: Bools = self.processes["flags"] & int(flag) != 0
        return flagged


class Grouping:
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
