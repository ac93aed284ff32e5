"""A square matrix in a table: full or triangular, with or without labels on its rows and columns."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from topomap.base.errors import notice, quoted
from topomap.text.header import is_unit_cell
from topomap.text.numbers import NumberArray, is_number, parse_number
from topomap.text.rows import ABSENT, BLANKS, Row, is_total
from topomap.text.table import Numbers, TextTable

_NOT_LABELS = frozenset(["nan", "inf", "-inf", "infinity", "na", "n/a", "#n/a"])


@dataclass(frozen=True, eq=False)
class Matrix(Numbers):
    """Columns are in the order of the rows.

    A unit may stand in the `corner` cell, or in the `titles`, which include comments and a row of units.
    """

    row_labels: tuple[str, ...] = ()
    column_labels: tuple[str, ...] = ()
    corner: str = ""
    titles: tuple[str, ...] = ()

    @property
    def labels(self) -> tuple[str, ...]:
        return self.row_labels or self.column_labels

    def columns(self, chosen: slice | list[int]) -> "Matrix":
        return replace(self, values=self.values[:, chosen], blank=self.blank[:, chosen])

    def padded(self, rows: tuple[int, int], columns: tuple[int, int]) -> "Matrix":
        """With this many empty rows and columns before and after."""
        values, blank = np.pad(self.values, (rows, columns)), np.pad(self.blank, (rows, columns), constant_values=1)
        return replace(self, values=values, blank=blank, lines=np.pad(self.lines, rows, mode="edge"))


@dataclass(frozen=True)
class MatrixLayout:
    """`rows` are the first rows of numbers, which begin with a label if `labelled`."""

    header: Row | None
    rows: list[Row]
    labelled: bool

    @property
    def labelled_both_ways(self) -> bool:
        """Whether the first row's label also heads a column, as it does in no other kind of table."""
        return bool(
            self.header and self.labelled and self.rows[0].cells[0].lower() in map(str.lower, self.header.cells)
        )


def find_layout(table: TextTable) -> MatrixLayout | None:
    """None if the table does not begin with rows of numbers."""
    start = table.first_numeric_row()
    if start is None:
        return None
    head = table.head
    if _is_numbered_header(table, head[start : start + 3]):
        return MatrixLayout(head[start], head[start + 1 :], labelled=True)
    labelled = all(_is_label(row.cells[0]) for row in head[start:] if row.cells)
    while labelled and start and _is_shorter_labelled_row(head[start - 1], head[start]):
        start -= 1
    width = max(row.width for row in head[start:])
    named = (row for row in reversed(head[:start]) if _could_head(row, width, head[start]))
    header = next(named, None)
    if header and not labelled and (header.cells[0] == "" or header.width == width - 1):
        labelled = is_number(head[start].cells[0]) and len(head) - start != width
    return MatrixLayout(header, head[start:], labelled)


def _is_label(cell: str) -> bool:
    return cell not in BLANKS and not is_number(cell) and cell.lower() not in _NOT_LABELS


def plain_label(label: str) -> str:
    """One spelling for a label that is a number, which a spreadsheet may format and numactl ends with a colon."""
    try:
        return str(parse_number(label.removesuffix(":").replace(",", ".")))
    except ValueError:
        return label


def _could_head(row: Row, width: int, first: Row) -> bool:
    """A header is about as wide as the rows, or else has the first row's label among its names."""
    if row.width < max(2, width - 1) or _gives_one_unit(row):
        return False
    return row.width <= width + 1 or (_is_label(first.cells[0]) and first.cells[0] in row.cells)


def _gives_one_unit(row: Row) -> bool:
    cells = row.cells[1 : row.width]
    return len(cells) > 1 and len(set(cells)) == 1 and is_unit_cell(cells[0])


def _is_shorter_labelled_row(row: Row, below: Row) -> bool:
    """The top of a lower triangle has too few numbers to be known as data by itself."""
    values = row.cells[1 : row.width]
    return row.width == below.width - 1 and all(cell in BLANKS or is_number(cell) for cell in values)


def _is_numbered_header(table: TextTable, rows: list[Row]) -> bool:
    """Whether the first row numbers the columns, as `,0,1,2` does above rows that begin with their own numbers."""
    if (
        len(rows) < 2
        or min(row.width for row in rows) < 1
        or not all(is_number(plain_label(row.cells[0])) for row in rows[1:])
    ):
        return False
    first, second = [plain_label(cell) for cell in rows[0].cells[: rows[0].width]], rows[1].cells
    labels = [plain_label(row.cells[0]) for row in rows[1:]]
    if is_number(first[0]):
        one_short = all(row.width == len(first) + 1 for row in rows[1:]) and len(rows) > 2
        return one_short and first[:2] == labels
    if not set(labels) <= set(first[1:]) or len(set(first)) < len(first):
        return False
    # A symmetric matrix has the same numbers in its first row and column too, so it can pass for a labelled one.
    if first[0].lower() in _NOT_LABELS or not all(map(str.isdecimal, labels)):
        return False
    if first[0] not in BLANKS or labels[0] == "0" or second[1:2] not in ([""], ["-"]):
        return True
    if first[1:] == [str(number) for number in range(1, len(first))]:
        raise table.file.error(
            "this row could number the columns, or be the first of a matrix with an empty diagonal",
            "put a word in the first cell if it numbers the columns, and 0 if it does not",
            rows[0].line,
        )
    return False


def read_matrix(table: TextTable) -> Matrix:
    """Raises TopomapError unless the table is a square matrix of numbers, none of them negative."""
    layout = find_layout(table)
    if layout is None:
        raise table.file.error("there are no rows of numbers here", "give a square matrix", table.head[0].line)
    matrix = _squared(table, _read_body(table, layout), layout)
    for row in np.flatnonzero((matrix.values < 0).any(axis=1))[:1]:
        problem = f"{matrix.values[row].min()} is negative"
        raise table.file.error(problem, "give values of zero or more", int(matrix.lines[row]))
    if matrix.row_labels and all(map(str.isdecimal, matrix.row_labels)) and not {"0", "1"} & set(matrix.row_labels):
        notice(f"{table.file}: taking the first column for labels; if it holds values, put 0 in the first cell")
    corner = layout.header.cells[0] if layout.header and layout.labelled else ""
    return replace(_aligned(table, matrix), corner=corner, titles=titles_of(table, layout))


def titles_of(table: TextTable, layout: MatrixLayout) -> tuple[str, ...]:
    titles = [" ".join(row.cells) for row in table.head if row.line < layout.rows[0].line and row != layout.header]
    return (*titles, *(text for _, text in table.comments))


def _read_body(table: TextTable, layout: MatrixLayout) -> Matrix:
    first_line, skip = layout.rows[0].line, int(layout.labelled)
    lengths = {len(row.cells) for row in layout.rows}
    widths = [row.width - skip for row in table.rows(first_line)] if len(lengths) > 1 else []
    steps = {after - before for before, after in itertools.pairwise(widths)}
    triangular = steps in ({1}, {-1}) and min(widths) <= 1
    width = max(widths) + skip if triangular else layout.rows[0].width if widths else lengths.pop()
    if width <= skip:
        raise table.file.error("this row has a label and no numbers", "give a square matrix", first_line)
    blanks = ABSENT if layout.labelled_both_ways else BLANKS
    numbers = table.numbers(first_line, width, range(skip, width), ragged=triangular, blanks=blanks)
    if not layout.labelled and len(numbers.lines) < width:
        numbers = _with_empty_rows(table, numbers)
    if triangular and steps == {-1}:
        numbers = _right_aligned(numbers)
    labels = tuple(plain_label(row.cells[0]) for row in table.rows(first_line)) if layout.labelled else ()
    return Matrix(numbers.values, numbers.blank, numbers.lines, labels)


def _with_empty_rows(table: TextTable, numbers: Numbers) -> Numbers:
    """Counts rows of bare separators, if that makes a square with an empty diagonal and nothing else does."""
    rows, width = numbers.values.shape
    if not numbers.values[:, rows:].any() and not np.diagonal(numbers.values).any():
        return numbers
    empty = [line for line, text in table.file.lines() if text.replace(" ", "") == table.separator * (width - 1)]
    lines = np.sort(np.concatenate([numbers.lines, np.array(empty, np.int64)]))
    if len(lines) != width:
        return numbers
    values, blank = np.zeros((width, width), numbers.values.dtype), np.ones((width, width), bool)
    filled = np.searchsorted(lines, numbers.lines)
    values[filled], blank[filled] = numbers.values, numbers.blank
    return numbers if np.diagonal(values).any() else Numbers(values, blank, lines)


def _right_aligned(numbers: Numbers) -> Numbers:
    """Moves the rows of an upper triangle, which were typed flush left, to their columns."""
    values, blank = (
        np.array([np.roll(row, shift) for shift, row in enumerate(array)]) for array in (numbers.values, numbers.blank)
    )
    return Numbers(values, blank, numbers.lines)


def _squared(table: TextTable, matrix: Matrix, layout: MatrixLayout) -> Matrix:
    filled = np.flatnonzero(~matrix.blank.all(axis=0))
    columns = max(int(filled.max(initial=0)) + 1, min(matrix.values.shape))
    if matrix.values.shape[1] == len(matrix.values) - 1 and matrix.row_labels and matrix.blank[[0, -1]].all(1).any():
        # A labelled triangle without its diagonal, whose first or last row is a bare label.
        matrix = matrix.padded((0, 0), (0, 1) if matrix.blank[0].all() else (1, 0))
    else:
        matrix = matrix.columns(slice(columns))
    matrix = _without_numbering(matrix) if layout.header is None else matrix
    rows, columns = matrix.values.shape
    if rows != columns:
        raise table.file.error(
            f"this matrix has {rows:,} rows and {columns:,} columns",
            "make it square: remove any totals, and check that the file is not cut short",
        )
    if rows > 2 and matrix.blank[:, 0].all() and not matrix.blank[:, 1:].any():
        raise table.file.error("the first column is empty", "remove it, or fill it with labels or with zeros")
    names = [plain_label(cell) for cell in layout.header.cells[: layout.header.width]] if layout.header else []
    if len(names) - rows in (0, 1):
        return replace(matrix, column_labels=tuple(names[-rows:]))
    if layout.labelled_both_ways:
        problem = f"the header names {len(names) - 1:,} columns, and there are {rows:,} rows"
        raise table.file.error(problem, "check that the file is not cut short")
    return matrix if matrix.labels else _with_diagonal(table, matrix)


def _without_numbering(matrix: Matrix) -> Matrix:
    """Takes a first row or column that only counts the others, and is one too many, for labels."""
    values = matrix.values
    rows, columns = values.shape
    if rows == columns + 1 and _counts(values[0]):
        labels = tuple(str(int(number)) for number in values[0])
        return Matrix(values[1:], matrix.blank[1:], matrix.lines[1:], matrix.row_labels[1:], labels)
    # A matrix that lost its last row has a column too many as well, but its zero diagonal lies further left.
    if columns == rows + 1 and not matrix.row_labels and _counts(values[:, 0]) and not np.diagonal(values, 1).any():
        labels = tuple(str(int(number)) for number in values[:, 0])
        return Matrix(values[:, 1:], matrix.blank[:, 1:], matrix.lines, labels)
    return matrix


def _counts(numbers: NumberArray) -> bool:
    return len(numbers) > 1 and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())


def _with_diagonal(table: TextTable, matrix: Matrix) -> Matrix:
    """Enlarges a triangle that was written without its diagonal, which shows by not being its one lowest value."""
    size = len(matrix.values)
    if not matrix.blank.any():
        return matrix
    above = np.triu(np.ones((size, size), bool), 1)
    lower, upper = (np.array_equal(matrix.blank, half) for half in (above, above.T))
    diagonal = np.diagonal(matrix.values)
    if not (lower or upper) or not diagonal.any():
        return matrix
    if diagonal.min() == diagonal.max() < matrix.values[above.T if lower else above].min():
        return matrix
    notice(
        f"{table.file}: taking this triangle to have no diagonal, and so {size + 1} rows; if it has one, fill it out"
    )
    return matrix.padded((1, 0), (0, 1)) if lower else matrix.padded((0, 1), (1, 0))


def _aligned(table: TextTable, matrix: Matrix) -> Matrix:
    """Puts the columns in the order of the rows, if they carry the same labels."""
    rows, columns = ([label.casefold() for label in labels] for labels in (matrix.row_labels, matrix.column_labels))
    for labels in (rows, columns):
        seen: set[str] = set()
        for label in labels:
            if label in seen or is_total(label):
                problem = f"the label {quoted(label)} " + ("is used twice" if label in seen else "marks totals")
                raise table.file.error(problem, "keep one row and one column for each, and no totals")
            seen.add(label)
    position = {label: column for column, label in enumerate(columns)}
    strangers = [row for row, label in enumerate(rows) if label not in position]
    if len(strangers) == len(rows) or rows == columns:
        return matrix
    if strangers:
        problem = f"row {quoted(matrix.row_labels[strangers[0]])} has no column"
        raise table.file.error(problem, "give rows and columns the same labels", int(matrix.lines[strangers[0]]))
    order = [position[label] for label in rows]
    return replace(matrix.columns(order), column_labels=matrix.row_labels)
