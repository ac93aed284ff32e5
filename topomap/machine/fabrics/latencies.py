"""A matrix of latencies between hosts or sites, with their names on its rows or columns."""

import re

import numpy as np

from topomap.base.errors import quoted
from topomap.base.input_file import InputFile
from topomap.machine.distances import completed
from topomap.machine.fabric import Fabric, HostMatrix, Links
from topomap.text.matrix import find_layout, read_matrix
from topomap.text.numbers import is_number
from topomap.text.table import TextTable
from topomap.text.units import times_in_ns

_ROUND_TRIP = re.compile(r"(?<![a-z])(?:rtts?|round.?trip|ping(?!.?pong))(?![a-z])", re.IGNORECASE)
_ONE_WAY = re.compile(r"(?<![a-z])one.?way", re.IGNORECASE)
_HINT = "say it in the first cell, as in one_way_us or rtt_ms"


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
    captions = (matrix.corner, "\n".join(matrix.titles), file.path.name)
    latency_ns = completed(file, matrix) * _unit_ns(file, captions) / _ways(file, captions)
    return Fabric(matrix.labels, (), Links.empty(), HostMatrix(latency_ns, np.full_like(latency_ns, np.nan)))


def _unit_ns(file: InputFile, captions: tuple[str, ...]) -> float:
    """The first caption that names a unit decides."""
    for caption in captions:
        units = times_in_ns(caption)
        if len(units) > 1:
            raise file.error(f"{quoted(caption)} could give more than one unit of time", _HINT)
        if units:
            return units.pop()
    raise file.error("nothing gives the unit of these latencies", _HINT)


def _ways(file: InputFile, captions: tuple[str, ...]) -> int:
    for caption in captions:
        one_way, round_trip = _ONE_WAY.search(caption), _ROUND_TRIP.search(caption)
        if one_way and round_trip:
            raise file.error(f"{quoted(caption)} could mean one-way times or round trips", _HINT)
        if one_way or round_trip:
            return 2 if round_trip else 1
    return 1
