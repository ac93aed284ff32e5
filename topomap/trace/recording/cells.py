"""The cells of many processes as columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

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

    def counted(self, cell_type: CellType) -> Cells:
        """The cells of one type that counted anything."""
        return self.cells[cell_type].take(self.cells[cell_type].count > 0)

    def keeping(self, rows: npt.NDArray[np.intp]) -> "Records":
        """The records of some processes, given in ascending order."""
        if len(rows) == len(self.processes):
            return self
        kept = {}
        for cell_type, cells in self.cells.items():
            own = cells.take(np.isin(cells.process, rows))
            kept[cell_type] = replace(own, process=np.searchsorted(rows, own.process).astype(np.int32))
        return Records(self.processes[rows], kept, self.damaged_in[rows])

    def flagged(self, flag: Flag) -> Bools:
        flagged: Bools = self.processes["flags"] & int(flag) != 0
        return flagged
