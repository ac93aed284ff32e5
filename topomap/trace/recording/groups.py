"""Groups, and the collectives and topologies on them, put together from what each member recorded of itself."""

from collections.abc import Iterator, Sequence

import numpy as np

from topomap.base.values import Int32s, Int64s
from topomap.trace.recording import layout
from topomap.trace.recording.layout import CellType
from topomap.trace.recording.node_files import Cells, Records
from topomap.trace.recording.timing import TimeAxis
from topomap.trace.row_groups import RowGroups, sum_by
from topomap.trace.tables import OPERATIONS, CartesianTopology, Collective, Edges, GraphTopology, Group


class Communicators:
    """`groups` are those that are known in full."""

    def __init__(self, records: Records, ranks: int) -> None:
        # What a rank does on its own is no traffic, and would make a group for every rank.
        cells = records.cells[CellType.GROUP].take(records.cells[CellType.GROUP].y > 1)
        world, rank, group = np.arange(ranks, dtype=np.int32), records.rank_of(cells), np.full(len(cells), -1)
        self.groups: list[Group] = []
        for rows in RowGroups(ranks - cells.y, cells.count != layout.WORLD_DIGEST, cells.count).rows():
            first = rows[0]
            positions, row_at = np.unique(cells.x[rows], return_index=True)
            members = world if cells.count[first] == layout.WORLD_DIGEST else rank[rows[row_at]]
            if len(members) == cells.y[first] and 0 <= positions[0] <= positions[-1] < len(members):
                group[rows] = len(self.groups)
                self.groups.append(Group(members, int(cells.amount[first])))
        self._records, self._all_known = records, (group >= 0).all()
        self._memberships, self._group_of = cells.take(group >= 0), group[group >= 0]

    def collectives(self, axis: TimeAxis | None) -> Iterator[Collective]:
        cells, membership = self._records.counted(CellType.COLLECTIVE).owned_by(self._memberships)
        group, position = self._group_of[membership], self._memberships.x[membership]
        same = RowGroups(cells.phase, group, cells.detail, cells.x + 1, cells.y)
        by_interval = None if axis is None else _calls_by_interval(self._records, cells, position, same, axis)
        for number, rows in enumerate(same.rows()):
            first = rows[0]
            operation, members = OPERATIONS[cells.detail[first]], self.groups[group[first]]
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

    def notes(self, collectives: Sequence[Collective]) -> Iterator[str]:
        if not self._all_known:
            yield "Collectives are left out where some members of the communicator recorded none."
        if any(collective.operation == "alltoallv" for collective in collectives):
            yield "Where a rank's Alltoallv had more than 512 receivers, its bytes are spread evenly over all."

    def grids(self) -> tuple[CartesianTopology, ...]:
        distinct = {}
        for group, axes in self._declarations(CellType.AXIS):
            # There are fewer cells if the rank was killed meanwhile, and more if the job was run twice.
            if len(axes) >= (count := axes.count[0]):
                shape = (group, tuple(axes.x[:count].tolist()), tuple((axes.y[:count] != 0).tolist()))
                distinct[shape] = CartesianTopology(*shape)
        return tuple(distinct.values())

    def graphs(self) -> tuple[GraphTopology, ...]:
        distinct = {}
        for group, cells in self._declarations(CellType.EDGE):
            src = self._records.rank_of(cells)
            edges = Edges(src, cells.x, cells.y).take(np.lexsort((cells.x, src)))
            distinct[group, np.stack([edges.src, edges.dst, edges.weight]).tobytes()] = GraphTopology(group, edges)
        return tuple(distinct.values())

    def _declarations(self, cell_type: CellType) -> Iterator[tuple[int, Cells]]:
        """The group and the cells of each topology."""
        cells, membership = self._records.cells[cell_type].owned_by(self._memberships)
        group = self._group_of[membership]
        return ((int(group[rows[0]]), cells.take(rows)) for rows in RowGroups(group, cells.detail).rows())


def _calls_by_interval(records: Records, cells: Cells, position: Int32s, same: RowGroups, axis: TimeAxis) -> Int64s:
    """A row for each collective. Where several members kept a timeline, that of the last one counts."""
    intervals, row = records.cells[CellType.INTERVAL].owned_by(cells)
    collective = same.group_of_row[row]
    keeper = np.zeros(len(same), np.int32)
    np.maximum.at(keeper, collective, position[row])
    calls = np.zeros((len(same), axis.intervals), np.int64)
    np.add.at(calls, (collective, axis.interval_of(intervals)), intervals.count * (position[row] == keeper[collective]))
    return calls
