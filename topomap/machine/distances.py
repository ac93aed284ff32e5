"""Square matrices of costs: plain ones between slots, and latencies between named hosts or locations."""

import re
from dataclasses import dataclass

import numpy as np

from topomap.base.archive import DAMAGE, parse_npy
from topomap.base.errors import notice, quoted
from topomap.base.files import StrPath
from topomap.base.input_file import NPY_MAGIC, InputFile
from topomap.base.values import ArrayValue, Floats
from topomap.machine.fabric import Fabric, HostMatrix, Links
from topomap.text.matrix import Matrix, find_layout, read_matrix
from topomap.text.numbers import is_number, times_in_ns
from topomap.text.table import TextTable

_ROUND_TRIP = re.compile(r"(?<![a-z])(?:rtts?|round.?trip|ping(?!.?pong))(?![a-z])", re.IGNORECASE)
_ONE_WAY = re.compile(r"(?<![a-z])one.?way", re.IGNORECASE)
_CAPTION_HINT = "say it in the first cell, as in one_way_us or rtt_ms"


@dataclass(frozen=True, eq=False)
class Distances(ArrayValue):
    """The cost from each row to each column, finite and not negative. `labels` is empty if the file has none."""

    matrix: Floats
    labels: tuple[str, ...] = ()


def read_distances(path: StrPath) -> Distances:
    """Reads text or a .npy file. A triangle is mirrored; a full matrix is kept as it is, symmetric or not."""
    file = InputFile.of(path)
    if file.data.startswith(NPY_MAGIC):
        return Distances(_zeros_mirrored(file, _read_npy(file)))
    matrix = read_matrix(TextTable(file))
    return Distances(_completed(file, matrix), matrix.labels)


def _completed(file: InputFile, matrix: Matrix) -> Floats:
    """The values, each empty cell filled from across the diagonal."""
    missing = matrix.blank & matrix.blank.T
    np.fill_diagonal(missing, False)
    for row, column in np.argwhere(missing)[:1]:
        problem = f"there is no value between row {row + 1} and column {column + 1}, in either direction"
        raise file.error(problem, "fill in the whole matrix, or one whole triangle", int(matrix.lines[row]))
    return _zeros_mirrored(file, np.where(matrix.blank, matrix.values.T, matrix.values).astype(np.float64))


def _zeros_mirrored(file: InputFile, values: Floats) -> Floats:
    upper, lower = np.triu(values, 1), np.tril(values, -1)
    if upper.any() == lower.any():
        return values
    notice(f"{file}: one triangle holds only zeros, so the other is mirrored")
    return values + upper.T + lower.T


def _read_npy(file: InputFile) -> Floats:
    hint = "save a square array of finite numbers, none of them negative"
    try:
        values = parse_npy(file.data).astype(np.float64)
    except DAMAGE as error:
        raise file.error(f"this NumPy file is cut short, damaged or not numeric ({error})", hint) from error
    if values.ndim != 2 or not 0 < values.shape[0] == values.shape[1]:
        raise file.error(f"this array has the shape {values.shape}", hint)
    for value in values[~np.isfinite(values) | (values < 0)][:1]:
        raise file.error(f"{value} is not a distance", hint)
    return values


def is_latency_matrix(file: InputFile) -> bool:
    layout = find_layout(TextTable(file))
    if layout is None or not (layout.labelled or layout.header):
        return False
    cells = [cell for row in layout.rows[:3] for cell in row.cells[1:]]
    return layout.labelled_both_ways or sum(map(is_number, cells)) > max(3, len(cells) // 4)


def read_latencies(file: InputFile) -> Fabric:
    """The unit, and whether these are round trips, stand in the corner cell, a title, a comment or the file's name."""
    matrix = read_matrix(TextTable(file))
    if not matrix.labels:
        raise file.error("this matrix does not name its hosts", "begin each row with a host's name")
    captions = (matrix.corner, "\n".join(matrix.titles), file.path.name)
    latency_ns = _completed(file, matrix) * _unit_ns(file, captions) / _ways(file, captions)
    return Fabric(matrix.labels, (), Links.empty(), HostMatrix(latency_ns, np.full_like(latency_ns, np.nan)))


def _unit_ns(file: InputFile, captions: tuple[str, ...]) -> float:
    """The first caption that names a unit decides."""
    for caption in captions:
        units = times_in_ns(caption)
        if len(units) > 1:
            raise file.error(f"{quoted(caption)} could give more than one unit of time", _CAPTION_HINT)
        if units:
            return units.pop()
    raise file.error("nothing gives the unit of these latencies", _CAPTION_HINT)


def _ways(file: InputFile, captions: tuple[str, ...]) -> int:
    for caption in captions:
        one_way, round_trip = _ONE_WAY.search(caption), _ROUND_TRIP.search(caption)
        if one_way and round_trip:
            raise file.error(f"{quoted(caption)} could mean one-way times or round trips", _CAPTION_HINT)
        if one_way or round_trip:
            return 2 if round_trip else 1
    return 1
