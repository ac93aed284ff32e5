"""Dense matrices as text: a row for each sender and a column for each receiver."""

import re
from dataclasses import replace

import numpy as np

from topomap.base.errors import quoted
from topomap.base.text.file import InputFile
from topomap.base.text.matrix import Layout, Matrix, find_layout, read_matrix
from topomap.base.text.numbers import NumberArray, is_number
from topomap.base.text.rows import BLANKS, Row
from topomap.base.text.table import TextTable
from topomap.base.text.units import size_in_bytes
from topomap.trace.readers.arrays import dense_entries, matrix_traffic
from topomap.trace.readers.edges import named_header
from topomap.trace.readers.entries import announce
from topomap.trace.readers.options import ReadOptions
from topomap.trace.traffic import Traffic

_RANK_LABEL = re.compile(r"(?:rank|r|p|proc|process|task|pe|v|x|src|dst|from|to)?[ _#-]?([0-9]{1,9})", re.IGNORECASE)
_WIDEST_EDGE_LIST = 4


def recognises(file: InputFile) -> bool:
    """Tells a matrix from an edge list, and raises TopomapError for a small square that could be either."""
    table = TextTable(file)
    layout = find_layout(table)
    if layout is not None and (layout.labelled_both_ways or _is_numbered(layout)):
        return True
    if layout is None or named_header(table):
        return False
    rows = layout.rows
    widths = [row.width for row in rows]
    width = max(widths)
    triangular = len(rows) > 1 and sorted(widths) == list(range(1, width + 1)) and 1 in (widths[0], widths[-1])
    if layout.labelled or triangular or widths[0] > _WIDEST_EDGE_LIST or widths[:3] == [1, 2, 3]:
        return True
    return _has_empty_cells_for_zeros(rows) or _is_small_square(file, rows, width)


def _has_empty_cells_for_zeros(rows: list[Row]) -> bool:
    """Such a matrix may begin with a row as short as an edge. Its cells and its diagonal tell it from an edge list."""
    enough_cells = all(len(row.cells) >= len(rows) > _WIDEST_EDGE_LIST for row in rows)
    return enough_cells and max(row.width for row in rows) > 2 and _is_hollow(rows)


def _is_hollow(rows: list[Row]) -> bool:
    return all(len(row.cells) > rank and _is_zero(row.cells[rank]) for rank, row in enumerate(rows))


def _is_small_square(file: InputFile, rows: list[Row], width: int) -> bool:
    """Whether rows that are narrow enough for an edge list are a matrix, or one that lost its last row."""
    if width < 2 or not all(cell in BLANKS or is_number(cell) for row in rows for cell in row.cells):
        return False
    if len(rows) > width or any(len(row.cells) < width for row in rows):
        return False
    hollow = _is_hollow(rows)
    if len(rows) < width:
        return hollow and len(rows) == 3
    if (hollow and width != 3) or any(cell in BLANKS for row in rows for cell in row.cells[:2]):
        return True
    raise file.error(
        f"these {width} rows of {width} numbers could be a matrix or an edge list",
        "pass --format matrix or --format edges",
    )


def _is_zero(cell: str) -> bool:
    return cell in BLANKS or (is_number(cell) and not cell.lower().partition("e")[0].strip("0.,"))


def _is_numbered(layout: Layout) -> bool:
    """Whether ranks head the columns of a small matrix, by name or as a row `0,1,2` above a zero diagonal."""
    if layout.header:
        names = layout.header.cells[: layout.header.width]
        return len(names) > 2 and all(_RANK_LABEL.fullmatch(name) for name in names)
    first, *rows = layout.rows
    if first.cells[: first.width] != [str(rank) for rank in range(len(rows))] or len(rows) < 3:
        return False
    return _is_hollow(rows)


def has_foreign_labels(file: InputFile) -> bool:
    """Whether the rows are labelled with something other than ranks, such as hosts or sites."""
    layout = find_layout(TextTable(file))
    return layout is not None and layout.labelled and not _RANK_LABEL.fullmatch(layout.rows[0].cells[0])


def read(file: InputFile, options: ReadOptions) -> Traffic:
    matrix = read_matrix(TextTable(file, options.decimal_mark))
    if matrix.blank.any():
        _announce_gaps(file, matrix)
    for text in [text for text in (matrix.corner, *matrix.titles) if (size_in_bytes(text) or 1) > 1][:1]:
        announce(file, f"{quoted(text)} names a larger unit, but a matrix is read as bytes")
    entries = dense_entries(matrix.values, file)
    senders = _ranks_of(file, matrix.labels, len(matrix.values))
    receivers = _ranks_of(file, matrix.column_labels or matrix.labels, len(matrix.values))
    entries = replace(entries, src=senders[entries.src], dst=receivers[entries.dst], lines=matrix.lines[entries.src])
    return matrix_traffic(entries, len(matrix.values))


def _announce_gaps(file: InputFile, matrix: Matrix) -> None:
    """An empty diagonal or an empty triangle is a way of writing; other empty cells may be lost values."""
    for half in (np.triu(matrix.blank, 1), np.tril(matrix.blank, -1)):
        if 0 < half.sum() < len(half) * (len(half) - 1) // 2:
            line = matrix.lines[half.any(axis=1).argmax()]
            announce(file, f"empty cells, as on line {line}, are read as no traffic")
            return


def _ranks_of(file: InputFile, labels: tuple[str, ...], size: int) -> NumberArray:
    """The rank of each row or column. Labels that number them, from 0 or from 1, count for more than their order."""
    numbers = [int(match[1]) for label in labels if (match := _RANK_LABEL.fullmatch(label))]
    if len(numbers) < size:
        return np.arange(size)
    base = min(numbers)
    if base > 1 or sorted(numbers) != list(range(base, base + size)):
        raise file.error(
            f"the {size} labels run from {base} to {max(numbers)}, so some ranks are missing or repeated",
            "give each rank one row and one column, or write an edge list",
        )
    return np.array([number - base for number in numbers])
