"""A matrix of latencies between hosts or sites, with their names on its rows or columns."""

import re

import numpy as np

from topomap.base.text.file import InputFile
from topomap.base.text.matrix import find_layout, read_matrix
from topomap.base.text.numbers import is_number
from topomap.base.text.table import TextTable
from topomap.base.text.units import time_in_ns
from topomap.machine.distances import completed
from topomap.machine.fabric import Fabric, HostMatrix, Links

_ROUND_TRIP = re.compile(r"(?<![a-z])(?:rtts?|round.?trip|ping)(?![a-z])", re.IGNORECASE)


def recognises(file: InputFile) -> bool:
    layout = find_layout(TextTable(file))
    if layout is None or not (layout.labelled or layout.header):
        return False
    cells = [cell for row in layout.rows[:3] for cell in row.cells[1:]]
    return layout.labelled_both_ways or sum(map(is_number, cells)) > max(3, len(cells) // 4)


def read(file: InputFile) -> Fabric:
    """The unit, and whether these are round trips, stand in the corner cell, a title, a comment or the file's name."""
    matrix = read_matrix(TextTable(file))
    if not matrix.labels:
        raise file.error("this matrix does not name its hosts", "begin each row with a host's name")
    captions = (*matrix.caption, file.path.name)
    unit_ns = next(filter(None, map(time_in_ns, captions)), None)
    if unit_ns is None:
        hint = "say it in the first cell or in a comment, as in latency_us for one way or rtt_ms for round trips"
        raise file.error("nothing gives the unit of these latencies", hint)
    ways = 2 if any(map(_ROUND_TRIP.search, captions)) else 1
    latency_ns = completed(file, matrix) * unit_ns / ways
    return Fabric(matrix.labels, (), Links.empty(), HostMatrix(latency_ns, np.full_like(latency_ns, np.nan)))
