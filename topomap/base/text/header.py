"""Finds a table's header among its titles and comments, and each wanted column under any of its usual names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from topomap.base.errors import quoted
from topomap.base.text.numbers import is_number
from topomap.base.text.rows import BLANKS, Row
from topomap.base.text.table import TextTable
from topomap.base.text.units import is_unit, without_units

Vocabulary = Mapping[str, str]
"""For each role that a column may play, its other names, with blanks between: in lower case and without units."""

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


def find_header(table: TextTable, vocabulary: Vocabulary, required: Sequence[str]) -> Header | None:
    """The first row that names all the required columns, or else a comment that does, as `numpy.savetxt` writes."""
    width = table.head[-1].width
    commented = [table.split(number, text) for number, text in reversed(table.comments)]
    start = table.first_numeric_row()
    above = table.head[:start]
    end_line = table.head[start or 0].line
    for row in [*above, *(row for row in commented if row.width == width and row.line < end_line)]:
        roles = [role_of(name, vocabulary) for name in row.cells[: row.width]]
        if all(role in roles for role in required):
            return _with_units(table, row, _columns(table, row, roles))
    return None


def role_of(name: str, vocabulary: Vocabulary) -> str | None:
    """The role of a column called, say, `Source Rank`, `totalBytes` or `latency (us)`."""
    if is_number(name):
        return None
    for text in (name, without_units(name)):
        words = [word.lower() for word in _WORD.findall(text)]
        for key in ("".join(words), "".join(word for word in words if word not in _FILLERS)):
            for role, names in vocabulary.items():
                if key == role or key in names.split():
                    return role
    return None


def _columns(table: TextTable, row: Row, roles: list[str | None]) -> dict[str, int]:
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
