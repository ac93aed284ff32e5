"""The timing tables of a trace, from its records."""

from typing import NamedTuple

import numpy as np

from topomap.base.values import Int64s
from topomap.trace.recording import layout
from topomap.trace.recording.layout import CellType, Flag
from topomap.trace.recording.node_files import Cells, Records
from topomap.trace.row_groups import RowGroups
from topomap.trace.tables import Bursts, CallTimes, Gaps, Spans, Timeline, Timing

_NS_PER_S = 1e9


class TimeAxis(NamedTuple):
    """Each stream widened its own intervals as time passed. The widest of them serve for all."""

    log2_ns: int
    intervals: int

    def interval_of(self, cells: Cells) -> Int64s:
        return cells.x.astype(np.int64) >> (self.log2_ns - cells.detail.astype(np.int64))


def time_axis(records: Records) -> TimeAxis | None:
    """None unless every process was timed. The axis covers the whole run, pauses included."""
    if not records.flagged(Flag.TIMED).all():
        return None
    spans, cells = records.cells[CellType.SPAN], records.cells[CellType.INTERVAL]
    end_ns = int(np.bincount(spans.process, _span_ns(records)).max(initial=0))
    log2_ns = max(int(cells.detail.max(initial=layout.FIRST_LOG2_NS)), (end_ns // layout.INTERVALS).bit_length())
    last_used = int(TimeAxis(log2_ns, layout.INTERVALS).interval_of(cells).max(initial=0))
    if last_used >= layout.INTERVALS:
        raise ValueError(f"there are more than {layout.INTERVALS} intervals of time")
    return TimeAxis(log2_ns, max(last_used, end_ns >> log2_ns) + 1)


def read_timing(records: Records, axis: TimeAxis, flows: Cells, pair_of_flow: Int64s) -> Timing:
    cells = records.cells[CellType.SPAN]
    same = RowGroups(records.rank_of(cells), cells.phase)
    spans = same.table(Spans, same.sum(_span_ns(records)) / _NS_PER_S)

    cells, same = _by_rank_phase_and_detail(records, CellType.CALLS)
    calls = same.table(CallTimes, same.sum(cells.count), same.sum(cells.amount) / _NS_PER_S)

    cells, same = _by_rank_phase_and_detail(records, CellType.GAPS)
    gaps = same.table(Gaps, same.sum(cells.count))

    cells, flow = records.cells[CellType.INTERVAL].owned_by(flows)
    same = RowGroups(pair_of_flow[flow], axis.interval_of(cells))
    timeline = same.table(Timeline, same.sum(cells.amount), same.sum(cells.count))
    timeline = timeline.take(timeline.messages > 0)

    cells, flow = records.cells[CellType.IDLE_GAPS].owned_by(flows)
    same = RowGroups(pair_of_flow[flow])
    bursts = same.table(Bursts, same.max(flows.amount[flow]), same.max(cells.amount) / _NS_PER_S, same.sum(cells.count))

    return Timing(2**axis.log2_ns / _NS_PER_S, axis.intervals, spans, calls, timeline, gaps, bursts)


def _span_ns(records: Records) -> Int64s:
    """A span that was never closed lasts until its process was last seen."""
    spans = records.cells[CellType.SPAN]
    still_open_ns = np.maximum(records.processes["seen_ns"][spans.process] - spans.count, 0)
    return spans.amount + np.where(spans.count > 0, still_open_ns, 0)


def _by_rank_phase_and_detail(records: Records, cell_type: CellType) -> tuple[Cells, RowGroups]:
    """The cells that counted anything, and their groups."""
    cells = records.counted(cell_type)
    return cells, RowGroups(records.rank_of(cells), cells.phase, cells.detail)
