"""Finds a table's header among its titles and comments, and each wanted column under any of its usual names."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from topomap.base.errors import notice, quoted
from topomap.text.numbers import is_number, is_unit, without_units
from topomap.text.rows import BLANKS, Row
from topomap.text.table import TextTable

Vocabulary = Mapping[str, str]
"""For each role that a column may play, its other names, with blanks between: in lower case and without units."""

Roles = list[str | None]

_FILLERS = frozenset(["rank", "id", "process", "proc", "task", "mpi", "world", "total", "sum", "sent", "num", "number"])
_FILLERS |= {"of", "in", "n", "no", "link", "name"}
_UNITLESS = frozenset(["rank", "ranks", "id", "count", "messages", "msgs", "name", "text", "units"])
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")


@dataclass(frozen=True)
class Header:
    """`names` includes each column's unit, if a row of units follows. The data begins at `first_line`."""

    names: list[str]
    columns: dict[str, int]
    first_line: int


def find_header(table: TextTable, roles_of: Callable[[list[str]], Roles], required: Sequence[str]) -> Header | None:
    """The first row that names all the required columns, or else a comment that does, as `numpy.savetxt` writes."""
    width = table.head[-1].width
    commented = [table.split(number, text) for number, text in reversed(table.comments)]
    if table.counted:
        commented = [Row(row.line, [*row.cells[1:], *row.cells[:1]]) for row in commented]
    start = table.first_numeric_row()
    above = table.head[:start]
    end_line = table.head[start or 0].line
    for row in [*above, *(row for row in commented if row.width == width and row.line < end_line)]:
        if set(required) <= set(roles_of(row.cells[: row.width])):
            return header_at(table, row, roles_of)
    return None


def header_at(table: TextTable, row: Row, roles_of: Callable[[list[str]], Roles]) -> Header:
    row = _with_upper_level(table, row)
    if _has_row_names(table, row):
        row = Row(row.line, ["", *row.cells])
    return _with_units(table, row, _columns(table, row, roles_of(row.cells[: row.width])))


def _with_upper_level(table: TextTable, row: Row) -> Row:
    """After grouping, pandas names the keys on one line and the values on the line above."""
    upper = next((other.cells for other in table.head if other.line == row.line - 1), [])
    if len(upper) == len(row.cells) and not any(upper[: row.width]):
        return Row(row.line, row.cells[: row.width] + upper[row.width :])
    return row


def _has_row_names(table: TextTable, header: Row) -> bool:
    """Whether each row begins with a name that has no heading, as R writes a table, and as R and pandas print one."""
    below = [row for row in table.head if row.line > header.line and row.cells != header.cells]
    if not below or any(row.width != header.width + 1 for row in below) or len(header.cells) > header.width:
        return False
    written, first = table.text_of(header), table.text_of(below[0])
    set_in = len(written) - len(written.lstrip()) > len(first) - len(first.lstrip()) + len(below[0].cells[0])
    if set_in or (first.startswith('"') and not all(f'"{cell}"' in first for cell in below[0].cells)):
        return True
    counting = [row.cells[0] for row in below] == [str(number + 1) for number in range(len(below))]
    if counting and (header.width > 2 or not is_number(below[0].cells[1])):
        notice(f"{table.file}: taking the first column, which has no heading, for the numbers of the rows")
        return True
    return False


def words_of(name: str) -> list[str]:
    """In lower case, from `Source Rank`, `source_rank` or `sourceRank` alike."""
    return [word.lower() for word in _WORD.findall(name)]


def role_of(name: str, vocabulary: Vocabulary) -> str | None:
    """The role of a column called, say, `Source Rank`, `totalBytes` or `latency (us)`."""
    if is_number(name):
        return None
    for text in (name, without_units(name)):
        words = words_of(text)
        for key in ("".join(words), "".join(word for word in words if word not in _FILLERS)):
            for role, names in vocabulary.items():
                if key == role or key in names.split():
                    return role
    return None


def _columns(table: TextTable, row: Row, roles: Roles) -> dict[str, int]:
    columns = {}
    for role in dict.fromkeys(filter(None, roles)):
        fitting = [column for column, other in enumerate(roles) if other == role]
        exact = [column for column in fitting if row.cells[column].lower() == role]
        if len(exact or fitting) > 1:
            first, second = (quoted(row.cells[column]) for column in (exact or fitting)[:2])
            raise table.file.error(
                f"both {first} and {second} could be the column of {role}",
                f"call just one of them {role!r}; for traffic, --columns says which is which",
                row.line,
            )
        columns[role] = (exact or fitting)[0]
    return columns


def _with_units(table: TextTable, row: Row, columns: dict[str, int]) -> Header:
    names = row.cells[: row.width]
    below = next((other for other in table.head if other.line > row.line), None)
    if below is None or not all(map(is_unit_cell, below.cells)):
        return Header(names, columns, row.line + 1)
    units = below.cells + [""] * len(names)
    return Header([f"{name} {unit}".strip() for name, unit in zip(names, units, strict=False)], columns, below.line + 1)


def is_unit_cell(cell: str) -> bool:
    bracketed = cell.startswith(("(", "[")) and cell.endswith((")", "]")) and not is_number(cell[1:-1])
    return cell in BLANKS or bracketed or is_unit(cell) or cell.lower() in _UNITLESS
