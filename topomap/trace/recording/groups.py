"""Groups, and the collectives and topologies on them, put together from what each member recorded of itself."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from topomap.base.values import Int32s, Int64s
from topomap.trace.recording import layout
from topomap.trace.recording.cells import Cells, Records
from topomap.trace.recording.layout import CellType
from topomap.trace.recording.timing import TimeAxis
from topomap.trace.row_groups import RowGroups, sum_by
from topomap.trace.tables import OPERATIONS, CartesianTopology, Collective, Edges, GraphTopology, Group


@dataclass(frozen=True)
class Communicators:
    groups: tuple[Group, ...]
    collectives: tuple[Collective, ...]
    grids: tuple[CartesianTopology, ...]
    graphs: tuple[GraphTopology, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Memberships:
    """The GROUP cells of the groups that are known in full, and the group of each."""

    groups: tuple[Group, ...]
    cells: Cells
    group: Int64s


def read_groups(records: Records, ranks: int, axis: TimeAxis | None) -> Communicators:
    # What a rank does on its own is no traffic, and would make a group for every rank.
    shared = records.cells[CellType.GROUP].take(records.cells[CellType.GROUP].y > 1)
    memberships = _memberships(records, shared, ranks)
    collectives = tuple(_collectives(records, memberships, axis))
    notes = []
    if len(memberships.cells) < len(shared):
        notes.append("Collectives are left out where some members of the communicator recorded none.")
    if any(collective.operation == "alltoallv" for collective in collectives):
        notes.append("Where a rank's Alltoallv had more than 512 receivers, its bytes are spread evenly over all.")
    return Communicators(
        memberships.groups, collectives, _grids(records, memberships), _graphs(records, memberships), tuple(notes)
    )


def _memberships(records: Records, cells: Cells, ranks: int) -> _Memberships:
    rank = records.rank_of(cells)
    groups: list[Group] = []
    group = np.full(len(cells), -1)
    for rows in RowGroups(ranks - cells.y, cells.count != layout.WORLD_DIGEST, cells.count).rows():
        first = rows[0]
        positions, row_at = np.unique(cells.x[rows], return_index=True)
        members = np.arange(ranks, dtype=np.int32) if cells.count[first] == layout.WORLD_DIGEST else rank[rows[row_at]]
        if len(members) == cells.y[first] and 0 <= positions[0] <= positions[-1] < len(members):
            group[rows] = len(groups)
            groups.append(Group(members, int(cells.amount[first])))
    return _Memberships(tuple(groups), cells.take(group >= 0), group[group >= 0])


def _collectives(records: Records, memberships: _Memberships, axis: TimeAxis | None) -> Iterator[Collective]:
    cells = records.cells[CellType.COLLECTIVE]
    cells, membership = cells.take(cells.count > 0).owned_by(memberships.cells)
    group, position = memberships.group[membership], memberships.cells.x[membership]
    same = RowGroups(cells.phase, group, cells.detail, cells.x + 1, cells.y)
    by_interval = None if axis is None else _calls_by_interval(records, cells, position, same, axis)
    for number, rows in enumerate(same.rows()):
        first = rows[0]
        operation, members = OPERATIONS[cells.detail[first]], memberships.groups[group[first]]
        size = len(members.members)
        calls, sent = (sum_by(position[rows], column[rows], size) for column in (cells.count, cells.amount))
        if operation == "alltoallv":
            sent = np.rint(sent / members.peer_counts()).astype(np.int64)
        # A size bucket means that all members agree, even if some were killed before they could say so.
        is_alike = cells.y[first] > 0 or (sent == sent[0]).all()
        yield Collective(
            operation=operation,
            group=int(group[first]),
            root=int(cells.x[first]),
            phase=int(cells.phase[first]),
            calls=int(calls.max()),
            bytes=sent.max(keepdims=True) if is_alike else sent,
            calls_by_interval=None if by_interval is None else by_interval[number],
        )


def _calls_by_interval(records: Records, cells: Cells, position: Int32s, same: RowGroups, axis: TimeAxis) -> Int64s:
    """A row for each collective. Where several members kept a timeline, that of the last one counts."""
    intervals, row = records.cells[CellType.INTERVAL].owned_by(cells)
    collective = same.group_of_row[row]
    keeper = np.zeros(len(same), np.int32)
    np.maximum.at(keeper, collective, position[row])
    calls = np.zeros((len(same), axis.intervals), np.int64)
    np.add.at(calls, (collective, axis.interval_of(intervals)), intervals.count * (position[row] == keeper[collective]))
    return calls


def _declarations(records: Records, cell_type: CellType, memberships: _Memberships) -> Iterator[tuple[int, Cells]]:
    """The group and the cells of each topology."""
    cells, membership = records.cells[cell_type].owned_by(memberships.cells)
    group = memberships.group[membership]
    return ((int(group[rows[0]]), cells.take(rows)) for rows in RowGroups(group, cells.detail).rows())


def _grids(records: Records, memberships: _Memberships) -> tuple[CartesianTopology, ...]:
    distinct = {}
    for group, axes in _declarations(records, CellType.AXIS, memberships):
        # There are fewer cells if the rank was killed meanwhile, and more if the job was run twice.
        if len(axes) >= (count := axes.count[0]):
            shape = (group, tuple(axes.x[:count].tolist()), tuple((axes.y[:count] != 0).tolist()))
            distinct[shape] = CartesianTopology(*shape)
    return tuple(distinct.values())


def _graphs(records: Records, memberships: _Memberships) -> tuple[GraphTopology, ...]:
    distinct = {}
    for group, cells in _declarations(records, CellType.EDGE, memberships):
        src = records.rank_of(cells)
        edges = Edges(src, cells.x, cells.y).take(np.lexsort((cells.x, src)))
        distinct[group, np.stack([edges.src, edges.dst, edges.weight]).tobytes()] = GraphTopology(group, edges)
    return tuple(distinct.values())
