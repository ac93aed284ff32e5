"""Pivot tables of pandas, R and spreadsheets: a row for each rank that sends, and a column for each that receives."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from topomap.base.errors import quoted
from topomap.base.input_file import InputFile
from topomap.text.header import words_of
from topomap.text.matrix import Matrix, MatrixLayout, plain_label, titles_of
from topomap.text.numbers import NumberArray, is_number
from topomap.text.rows import ABSENT, Row, is_total
from topomap.text.table import TextTable
from topomap.trace.readers.axes import RANK_LABEL, ends_named
from topomap.trace.readers.entries import announce, check_rank_count
from topomap.trace.readers.options import ReadOptions

_TOO_WIDE_FOR_EDGES = 5


@dataclass(frozen=True)
class Pivot(MatrixLayout):
    """`corner` names the rows first. `labels` are those of the columns, which a column of totals may follow."""

    corner: str
    labels: tuple[str, ...]


def find_pivot(table: TextTable) -> Pivot | None:
    """A table whose rows and columns are labelled alike with rising ranks, though not always with the same."""
    end = table.first_numeric_row()
    for position, header in enumerate(table.head[: None if end is None else end + 1]):
        if header.width and (pivot := _pivot_below(table, header, table.head[position + 1 :])):
            return pivot
    return None


def _pivot_below(table: TextTable, header: Row, rows: list[Row]) -> Pivot | None:
    written = table.text_of(header)
    corner, *labels = map(plain_label, header.cells[: header.width])
    # R leaves out the corner, and pandas prints a blank one.
    if RANK_LABEL.fullmatch(corner) and written.startswith(('"', " ")):
        corner, labels = "", [corner, *labels]
    width = 1 + len(labels)
    labels = labels[:-1] if labels and is_total(labels[-1]) else labels
    if not labels or is_number(corner) or not RANK_LABEL.fullmatch(labels[0]):
        return None
    # With two lines of header, pandas names the columns in the corner and the rows below it.
    if rows and rows[0].width == 1 and not RANK_LABEL.fullmatch(rows[0].cells[0]):
        corner, rows = f"{rows[0].cells[0]}\\{corner}", rows[1:]
    rows = [row for row in rows if row.cells != header.cells and not is_total(row.cells[0])]
    if not rows or any(not row.width <= width <= len(row.cells) for row in rows):
        return None
    of_rows = [plain_label(row.cells[0]) for row in rows]
    if not (_rise_alike(labels, labels[0]) and _rise_alike(of_rows, labels[0])):
        return None
    if not (_names_an_axis(corner) or written.startswith('""') or _mostly_shared(of_rows, labels, corner, rows)):
        return None
    return Pivot(header, rows, True, corner, tuple(labels))


def _rise_alike(labels: list[str], model: str) -> bool:
    first, *matches = (RANK_LABEL.fullmatch(label) for label in (model, *labels))
    ranks = [int(match["rank"]) for match in matches if first and match and match["prefix"] == first["prefix"]]
    return len(ranks) == len(labels) and all(a < b for a, b in itertools.pairwise(ranks))


def _names_an_axis(corner: str) -> bool:
    return bool(ends_named(corner)) or not {"rank", "ranks", "peer", "labels"}.isdisjoint(words_of(corner))


def _mostly_shared(of_rows: list[str], of_columns: list[str], corner: str, rows: list[Row]) -> bool:
    """Without this, a table of numbers whose first cell is empty or damaged would pass for a pivot table."""
    if corner in ABSENT and _rank(of_rows[0]) and rows[0].cells[1] in (*ABSENT, "0") and len(rows) == len(of_columns):
        return False
    return 2 * len(set(of_rows) & set(of_columns)) > min(len(of_rows), len(of_columns)) > 1


def _rank(label: str) -> int:
    match = RANK_LABEL.fullmatch(label)
    return int(match["rank"]) if match else -1


def read_pivot(table: TextTable, pivot: Pivot) -> Matrix:
    """A matrix that need not be square, without the totals."""
    assert pivot.header
    first_line, columns = pivot.rows[0].line, range(1, 1 + len(pivot.labels))
    width = columns.stop + is_total(pivot.header.cells[pivot.header.width - 1])
    numbers = table.numbers(first_line, width, columns, blanks=ABSENT)
    labels = [plain_label(row.cells[0]) for row in table.rows(first_line)]
    kept = len(labels) - is_total(labels[-1])
    seen: set[int] = set()
    for label, line in zip(labels[:kept], numbers.lines.tolist(), strict=False):
        if (rank := _rank(label)) < 0 or rank in seen:
            problem = f"the label {quoted(label)} " + ("is not a rank" if rank < 0 else "is used twice")
            raise table.file.error(problem, "keep one row for each rank", line)
        seen.add(rank)
    matrix = Matrix(numbers.values[:kept], numbers.blank[:kept], numbers.lines[:kept], tuple(labels[:kept]))
    return replace(matrix, column_labels=pivot.labels, corner=pivot.corner, titles=titles_of(table, pivot))


def ranks_of(file: InputFile, matrix: Matrix, options: ReadOptions) -> tuple[NumberArray, NumberArray, int]:
    """The rank of each row and of each column, and the size of the job."""
    rows, columns = (np.array([*map(_rank, labels)]) for labels in (matrix.row_labels, matrix.column_labels))
    named = np.union1d(rows, columns)
    lowest, highest = int(named[0]), int(named[-1])
    if lowest <= 1 and len(rows) == len(columns) == highest + 1 - lowest:
        return rows - lowest, columns - lowest, len(rows)
    from_one = lowest == 1 and highest == len(named) and options.ranks in (None, highest)
    base = int(from_one if options.one_based is None else options.one_based)
    ranks = options.ranks or highest + 1 - base
    check_rank_count(ranks, file)
    if lowest < base or highest >= ranks + base:
        problem = f"the labels run from {lowest} to {highest}, which does not fit {ranks:,} ranks counted from {base}"
        raise file.error(problem, "check --ranks and --one-based", int(matrix.lines[0]))
    if options.ranks is None and not _names_an_axis(matrix.corner):
        _check_is_pivot(file, matrix, rows, columns)
    if min(len(rows), len(columns)) < ranks and options.ranks is None:
        told = f"the labels run from {lowest} to {highest}, and some ranks lack a row or a column"
        announce(file, f"{told}; counting from {base}, and taking that for no traffic")
    return rows - base, columns - base, ranks


def _check_is_pivot(file: InputFile, matrix: Matrix, rows: NumberArray, columns: NumberArray) -> None:
    """Refuses the two kinds of square matrix, and the edge list from pandas, that look like a pivot table."""
    hollow = not np.diagonal(matrix.values).any()
    only_numbered = rows[-1] < len(rows) and columns[-1] < len(columns)
    if only_numbered and not hollow and len(columns) < min(len(rows), _TOO_WIDE_FOR_EDGES):
        problem = f"these {len(rows):,} rows could be a pivot table, or an edge list with numbered rows and columns"
        hint = "head the columns of an edge list src,dst,bytes; for a pivot table, pass --ranks"
        raise file.error(problem, hint, int(matrix.lines[0]))
    if len(rows) < len(columns) and np.array_equal(rows, columns[: len(rows)]):
        problem = f"this matrix has {len(rows):,} rows and {len(columns):,} columns"
        hint = "check that the file is not cut short; if the last ranks send nothing, pass --ranks"
        raise file.error(problem, hint, int(matrix.lines[-1]))
    if len(rows) == len(columns) and set(rows - columns) in ({1}, {-1}) and hollow:
        problem = f"the rows are labelled from {rows[0]} and the columns from {columns[0]}"
        hint = "label both alike; if the labels are the true ranks, pass --ranks"
        raise file.error(problem, hint, int(matrix.lines[0]))
