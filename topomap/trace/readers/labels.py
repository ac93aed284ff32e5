"""What the labels and captions of a matrix of traffic say: which ranks it holds, and which of its axes sends.

A pivot table of pandas, R or a spreadsheet is a labelled matrix that leaves out the rows and columns of silent ranks.
"""

import itertools
import re
from dataclasses import dataclass, replace

import numpy as np

from topomap.base.errors import quoted
from topomap.base.input_file import InputFile
from topomap.text.header import words_of
from topomap.text.matrix import Matrix, MatrixLayout, plain_label, titles_of
from topomap.text.numbers import NumberArray, is_number
from topomap.text.rows import ABSENT, Row, is_total
from topomap.text.table import TextTable
from topomap.trace.readers.edge_columns import end_of
from topomap.trace.readers.entries import announce, check_rank_count
from topomap.trace.readers.options import ReadOptions

RANK_LABEL = re.compile(
    r"(?P<prefix>rank|r|p|proc|process|task|pe|v|x|src|dst|from|to|source|dest|sender|receiver|\[,?)?"
    r"[ _#-]?(?P<rank>[0-9]{1,9})(?:,?\])?",
    re.IGNORECASE,
)

_AXES = {"row": "row", "col": "column", "column": "column"}
_LINKING = frozenset(["are", "is", "the", "in", "on", "by", "index", "rank", "ranks"])
_PREPOSITIONS = frozenset(["from", "to"])
_INDEXES = re.compile(r"[(\[]\s*([a-z]+)\s*(?:,|\]\s*\[)\s*([a-z]+)\s*[)\]]", re.IGNORECASE)
_LONE_PREPOSITION = re.compile(r"[:=]\s*(?:from|to)\W*$", re.IGNORECASE)
_DOWN_ARROW = "\u2193"
_RIGHT_ARROWS = ("\u2192", "->")
_VERBS = {"sending": "src", "sent": "src", "receive": "dst", "receiving": "dst", "received": "dst"}
_TOO_WIDE_FOR_EDGES = 5


@dataclass(frozen=True)
class Pivot(MatrixLayout):
    """`corner` names the rows first. `labels` are those of the columns, which a column of totals may follow."""

    corner: str
    labels: tuple[str, ...]


def find_pivot(table: TextTable) -> Pivot | None:
    """A table whose rows and columns are labelled with rising ranks in one style, though not always the same."""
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
    return bool(_ends_named(corner)) or not {"rank", "ranks", "peer", "labels"}.isdisjoint(words_of(corner))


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


def ranks_of_labels(file: InputFile, labels: tuple[str, ...], size: int) -> NumberArray:
    """The rank of each row or column. Labels that number them, from 0 or from 1, count for more than their order."""
    numbers = [int(match["rank"]) for label in labels if (match := RANK_LABEL.fullmatch(label))]
    if len(numbers) < size:
        return np.arange(size)
    base = min(numbers)
    if base > 1 or sorted(numbers) != list(range(base, base + size)):
        raise file.error(
            f"the {size} labels run from {base} to {max(numbers)}, so some ranks are missing or repeated",
            "give each rank one row and one column, or write an edge list",
        )
    return np.array([number - base for number in numbers])


def ranks_of_pivot(file: InputFile, matrix: Matrix, options: ReadOptions) -> tuple[NumberArray, NumberArray, int]:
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


def _end(word: str) -> str | None:
    """Names such as `row` and `v`, which stand for an end in an edge list, say nothing of a matrix's direction."""
    word = word.lower().removesuffix("s")
    return None if len(word) < 2 or word in _AXES else _VERBS.get(word) or end_of(word)


def _ends_named(caption: str) -> list[str]:
    return [end for word in words_of(caption) if (end := _end(word))]


def _with_axes_named(title: str) -> list[str]:
    """The title's words. After `M[i][j]` or `(i, j)`, `i` stands for a row and `j` for a column."""
    indexes = _INDEXES.search(title)
    axes = {indexes[1].lower(): "row", indexes[2].lower(): "column"} if indexes else {}
    if indexes and max(map(len, axes)) > 1:
        # Only as the indexes of a matrix do two names, as in `M[dst][src]`, say anything about its axes.
        title, axes = f"row {indexes[1]} column {indexes[2]}" if "[" in indexes[0] else title, {}
    elif indexes:
        title = title[indexes.end() :]
    return [axes.get(word, word) for word in words_of(title) if word not in _LINKING]


def _said_in(title: str) -> dict[str, bool]:
    """Whether the columns send, by each phrase such as `rows are receivers` or `sender: column`."""
    words = _with_axes_named(title)
    said, position = {}, 0
    while position + 1 < len(words):
        pair = words[position : position + 2]
        axes, ends = (
            [_AXES[name] for word in pair if (name := word.removesuffix("s")) in _AXES],
            _ends_named(" ".join(pair)),
        )
        # In "row to column", `to` does not describe the row.
        if axes and ends and (pair[1] != "to" or "from" in words[position:]):
            said[" ".join(pair)] = (axes[0] == "row") == (ends[0] == "dst")
            position += 1
        position += 1
    # Alone, a preposition is just prose, as in "4 columns from LAMMPS".
    if len(said) == 1 and _PREPOSITIONS.intersection(next(iter(said)).split()):
        return said if _LONE_PREPOSITION.search(title) else {}
    return said


def columns_send(file: InputFile, matrix: Matrix) -> bool:
    """Rows send, unless the labels, a title such as `rows: receivers` or a corner such as `to\\from` say otherwise."""
    said: dict[str, bool] = {}
    for labels, sending in ((matrix.row_labels, "dst"), (matrix.column_labels, "src")):
        said |= {label: end == sending for label in labels[:1] for end in _ends_named(label)}
    for title in matrix.titles:
        said |= _said_in(title)
    # The first name in a corner is that of the rows, unless an arrow says so. A lone name counts for least.
    parts = sorted(re.split(r"[/\\]", matrix.corner), key=lambda part: _DOWN_ARROW not in part)
    if (corner := _ends_named(" ".join(parts))) and (len(corner) > 1 or not said):
        names_columns = len(corner) == 1 and matrix.corner.endswith(_RIGHT_ARROWS)
        said[matrix.corner] = corner[0] == ("src" if names_columns else "dst")
    turned, usual = ([text for text, answer in said.items() if answer is wanted] for wanted in (True, False))
    if turned and usual:
        problem = f"by {quoted(usual[0])} the rows send, and by {quoted(turned[0])} the columns do"
        raise file.error(problem, "keep one of the two", int(matrix.lines[0]))
    if turned:
        told = f"going by {quoted(turned[0])}, the columns send and the rows receive"
        announce(file, f"{told}; if the rows send, write from\\to in its place")
    return bool(turned)
