"""Reads node files. A collector replaces its file in one step, but a crash or a bad copy may leave holes in it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import numpy.typing as npt

from topomap.base.errors import TopomapError
from topomap.base.limits import MAX_RANKS
from topomap.base.values import Bools, Int32s, Int64s, Table, Uint8s
from topomap.trace.recording import layout
from topomap.trace.recording.layout import CellType, Flag
from topomap.trace.row_groups import RowGroups

# The timelines of a larger trace are made coarser as they are read, down to a sixteenth of their intervals.
_CELLS_AT_FULL_DETAIL = 1 << 22
_MOST_HALVINGS = 4

COLLECTORS_NAME = re.compile(r"[0-9a-f]{16}\.(node|draft)")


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


class NodeHeaders(NamedTuple):
    settled: bool
    processes: npt.NDArray[np.void]


def is_node_file(path: Path) -> bool:
    """A renamed copy counts, and so does a file that cannot be read. Mesh generators use the suffix too."""
    if path.suffix != ".node" or path.name.startswith(".") or path.is_dir():
        return False
    if COLLECTORS_NAME.fullmatch(path.name):
        return True
    try:
        with path.open("rb") as file:
            return file.read(len(layout.MAGIC)) == layout.MAGIC
    except OSError:
        return True


def read_headers(path: Path) -> NodeHeaders:
    with _opened(path) as file:
        return _headers(file, path)


def read_records(paths: Sequence[Path]) -> Records:
    """The records of all files, except those that a later or sounder copy of the same process replaces."""
    total_cells = sum(map(_size_bytes, paths)) // layout.CELL.itemsize
    halvings = min((total_cells // _CELLS_AT_FULL_DETAIL).bit_length(), _MOST_HALVINGS)
    headers: list[npt.NDArray[np.void]] = []
    damaged_in: list[npt.NDArray[np.object_]] = []
    parts: dict[CellType, list[Cells]] = {cell_type: [] for cell_type in CellType}
    first_process = first_id = 0
    for path in paths:
        with _opened(path) as file:
            processes = _headers(file, path).processes
            raw = np.frombuffer(file.read(), layout.CELL)
        is_damaged = _damaged(raw, processes)
        damaged_in.append(np.where(is_damaged, path.name, "").astype(object))
        if is_damaged.any():
            raw, processes = raw[np.repeat(~is_damaged, processes["cells"])], processes.copy()
            processes["cells"][is_damaged] = 0
        for cell_type, cells in _by_type(raw, processes, first_process, first_id).items():
            parts[cell_type].append(_halved(cells, halvings) if cell_type == CellType.INTERVAL else cells)
        headers.append(processes)
        first_process, first_id = first_process + len(processes), first_id + len(raw)
    joined = {cell_type: Cells.concat(parts.pop(cell_type)) for cell_type in CellType}
    records = Records(np.concatenate(headers), joined, np.concatenate(damaged_in))
    is_sound = (records.damaged_in == "").astype(np.int8)
    copies = RowGroups(records.processes["identity"], is_sound, records.processes["seen_ns"])
    identity, _, _ = copies.keys()
    return records.keeping(np.sort(copies.first_row[np.append(identity[1:] != identity[:-1], True)]))


def missing_ranks(processes: npt.NDArray[np.void]) -> npt.NDArray[np.intp]:
    """The ranks of the largest job that have no record, or fewer than another rank if the job ran several times."""
    ranks = int(processes["ranks"].max())
    of_job = processes[processes["ranks"] == ranks]
    _, first_copy = np.unique(of_job["identity"], return_index=True)
    runs = np.bincount(of_job["rank"][first_copy], minlength=ranks)
    return np.flatnonzero(runs < runs.max())


def _size_bytes(path: Path) -> int:
    with _opened(path) as file:
        return file.seek(0, os.SEEK_END)


def _opened(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise TopomapError(f"cannot read this: {error.strerror}", hint="check its permissions", path=path) from error


def _headers(file: BinaryIO, path: Path) -> NodeHeaders:
    damaged = TopomapError(
        "this node file is cut short or damaged",
        hint="copy it again from where it was written, or delete it to read the other hosts' files",
        path=path,
    )
    left_bytes = file.seek(0, os.SEEK_END) - file.seek(0) - layout.NODE_HEADER.itemsize
    if left_bytes < 0:
        raise damaged
    node = np.frombuffer(file.read(layout.NODE_HEADER.itemsize), layout.NODE_HEADER)[0]
    if node["magic"] == layout.MAGIC and node["version"] > layout.VERSION:
        raise TopomapError("a newer topomap wrote this node file", hint="upgrade topomap", path=path)
    header_bytes = int(node["processes"]) * layout.PROCESS_HEADER.itemsize
    if node["magic"] != layout.MAGIC or not 0 < header_bytes <= left_bytes:
        raise damaged
    processes = np.frombuffer(file.read(header_bytes), layout.PROCESS_HEADER)
    is_sound = (processes["rank"] >= 0) & (processes["rank"] < processes["ranks"]) & (processes["ranks"] <= MAX_RANKS)
    if not is_sound.all() or header_bytes + int(processes["cells"].sum()) * layout.CELL.itemsize != left_bytes:
        raise damaged
    return NodeHeaders(bool(node["settled"]), processes)


def _damaged(raw: npt.NDArray[np.void], processes: npt.NDArray[np.void]) -> Bools:
    """Whether each process has a cell of zeros, which no tracer writes, or a checksum that does not fit."""
    ends = np.cumsum(processes["cells"], dtype=np.int64)
    zeroed = np.flatnonzero((raw["type"] == CellType.CPUS) & (raw["count"] == 0))
    damaged: Bools = np.bincount(np.searchsorted(ends, zeroed, side="right"), minlength=len(processes)) > 0
    words = raw.view("<u8").reshape(-1, layout.CELL.itemsize // 8)
    for row in np.flatnonzero(processes["flags"] & np.uint32(layout.HAS_CHECKSUM)).tolist():
        own = words[ends[row] - int(processes["cells"][row]) : ends[row]]
        damaged[row] |= own[-1:].tolist() != [[layout.CHECKSUM_CELL, 0, int(own[:-1].sum()), 0]]
    return damaged


def _by_type(
    raw: npt.NDArray[np.void], processes: npt.NDArray[np.void], first_process: int, first_id: int
) -> dict[CellType, Cells]:
    counts = processes["cells"].astype(np.int64)
    process = np.repeat(np.arange(len(processes), dtype=np.int32), counts)
    first_id_of_process = first_id + np.cumsum(counts) - counts
    types = np.ascontiguousarray(raw["type"])
    tables = {}
    for cell_type in CellType:
        rows = np.flatnonzero(types == cell_type)
        if not len(rows):
            continue
        cells, process_of_cell = raw.take(rows), process[rows]
        tables[cell_type] = Cells(
            process=process_of_cell + first_process,
            id=rows + first_id,
            owner=first_id_of_process[process_of_cell] + cells["owner"],
            phase=cells["phase"].astype(np.int32),
            **{name: cells[name] for name in ("detail", "x", "y", "count", "amount")},
        )
    return tables


def _halved(intervals: Cells, halvings: int) -> Cells:
    if not halvings:
        return intervals
    log2_ns = int(intervals.detail.max()) + halvings
    interval = intervals.x >> (log2_ns - intervals.detail.astype(np.int32))
    same = RowGroups(intervals.owner, interval)
    return replace(
        intervals.take(same.first_row),
        detail=np.full(len(same), log2_ns),
        x=interval[same.first_row],
        count=same.sum(intervals.count),
        amount=same.sum(intervals.amount),
    )
