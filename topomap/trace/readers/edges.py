"""Edge lists: one row for each pair, as `src,dst,bytes,messages`."""

import re

import numpy as np

from topomap.base.errors import quoted
from topomap.base.text.file import InputFile
from topomap.base.text.header import Header, find_header, role_of
from topomap.base.text.numbers import NumberArray, is_number
from topomap.base.text.table import Numbers, TextTable
from topomap.base.text.units import size_in_bytes
from topomap.trace.readers.entries import Entries, announce
from topomap.trace.readers.options import ReadOptions
from topomap.trace.tables import UNKNOWN
from topomap.trace.traffic import Traffic

_VOCABULARY = {
    "src": "source from sender send origin rank rank1 row i u tx",
    "dst": "dest destination to receiver recv target tgt peer rank2 col column j v rx",
    "bytes": "byte nbytes size volume weight w traffic data amount value kb mb gb kib mib gib",
    "messages": "message msgs msg nmsgs count counts msgcount messagecount calls sends",
}
_ROLES = tuple(_VOCABULARY)
_COLUMNS_HINT = "name the columns src, dst, bytes and messages, or list them in order, as in --columns src,dst,-,bytes"
_STATED_RANKS = re.compile(r"(?:n|num_?)?ranks\s*[:=\s]\s*([0-9]{1,18})\s*", re.IGNORECASE)


def named_header(table: TextTable) -> Header | None:
    return find_header(table, _VOCABULARY, ("src", "dst"))


def has_ranks(table: TextTable) -> bool:
    """Whether the rows join numbers, and not names."""
    header = named_header(table)
    ends = (header.columns["src"], header.columns["dst"]) if header else (0, 1)
    rows = [row.cells for row in table.head if not header or row.line >= header.first_line]
    joined = [row for row in rows if all(end < len(row) and is_number(row[end]) for end in ends)]
    # A list of cables may begin with its figures, but then has two names.
    return not rows or any(header or sum(bool(cell) and not is_number(cell) for cell in row) < 2 for row in joined)


def read(file: InputFile, options: ReadOptions) -> Traffic:
    table = TextTable(file, options.decimal_mark)
    header = _given_header(table, options.columns) if options.columns else named_header(table) or _by_position(table)
    columns = _with_weight(file, header)
    numbers = table.numbers(header.first_line, len(header.names), list(columns.values()))
    entries = _entries(file, numbers, list(columns))
    if "bytes" in columns and (unit := size_in_bytes(header.names[columns["bytes"]]) or 1) > 1:
        entries = _in_bytes(entries, unit)
    elif "bytes" in columns:
        _announce_other_unit(table, header, header.names[columns["bytes"]])
    ranks = _stated_ranks(table, header) or options.ranks
    return entries.traffic(ranks, first_rank(entries, options.one_based, ranks))


def first_rank(entries: Entries, one_based: bool | None, ranks: int | None) -> int:
    """0 or 1. A file that names rank 1 and not rank 0 could count either way, which the user must settle."""
    if one_based is not None:
        return int(one_based)
    lowest = min(entries.src.min(), entries.dst.min())
    if lowest >= 1 and ranks is None:
        entries.check_ranks(None)
        hint = "pass --one-based if the file counts from 1, or --zero-based if rank 0 is silent"
        if lowest == 1:
            entry = int(np.argmax((entries.src == 1) | (entries.dst == 1)))
            raise entries.error(entry, "the lowest rank here is 1, so ranks may count from 1 and not from 0", hint)
        announce(entries.path, f"the lowest rank here is {lowest:.0f}; counting from 0 ({hint})")
    return 0


def _unnamed_layout(table: TextTable) -> tuple[list[str], int]:
    """The names above the first row of numbers (empty if there are none), and that row's line."""
    start = table.first_numeric_row()
    if start is None:
        last = table.head[-1]
        problem = f"{quoted(' '.join(last.cells))} is not a pair of ranks, and no row before it is"
        hint = "check that this file is traffic, such as a trace, a matrix or rows like 0,1,4096"
        raise table.file.error(problem, hint, last.line)
    row = table.head[start]
    above = table.head[start - 1] if start else None
    names = above.cells[: row.width] if above and above.width == row.width else [""] * row.width
    return names, row.line


def _given_header(table: TextTable, listed: str) -> Header:
    names, first_line = _unnamed_layout(table)
    given = [name.strip() for name in listed.split(",")]
    roles = [name for name in given if name != "-"]
    if not {"src", "dst"} <= set(roles) <= set(_ROLES) or len(set(roles)) < len(roles):
        raise table.file.error(f"--columns {quoted(listed)} is not a list of columns", _COLUMNS_HINT)
    columns = {role: given.index(role) for role in roles}
    return Header(names if len(names) == len(given) else given, columns, first_line)


def _by_position(table: TextTable) -> Header:
    names, first_line = _unnamed_layout(table)
    if not 2 <= len(names) <= len(_ROLES):
        raise table.file.error(f"cannot tell what these {len(names)} columns hold", _COLUMNS_HINT, first_line)
    roles = _ROLES[: len(names)]
    if any(role_of(name, _VOCABULARY) not in (None, role) for name, role in zip(names, roles, strict=True)):
        raise table.file.error(f"cannot tell the two ranks among the columns {quoted(','.join(names))}", _COLUMNS_HINT)
    if any(names) or "messages" in roles:
        columns = f"columns {quoted(','.join(names))}" if any(names) else "four columns"
        announce(table.file, f"taking the {columns} as {','.join(roles)}; see --columns")
    return Header(names, {role: column for column, role in enumerate(roles)}, first_line)


def _with_weight(file: InputFile, header: Header) -> dict[str, int]:
    """The header's columns, with a lone unknown one as the weight if none is named so."""
    if "bytes" in header.columns:
        return header.columns
    used = header.columns.values()
    spare = [column for column, name in enumerate(header.names) if column not in used and name not in ("", "-")]
    if len(spare) > 1:
        raise file.error(f"cannot tell the bytes among the columns {quoted(','.join(header.names))}", _COLUMNS_HINT)
    if spare:
        announce(file, f"taking the column {quoted(header.names[spare[0]])} as bytes; see --columns")
        return {**header.columns, "bytes": spare[0]}
    announce(file, f"there is no column of bytes, so each {'message' if len(used) > 2 else 'row'} counts as one byte")
    return header.columns


def _entries(file: InputFile, numbers: Numbers, roles: list[str]) -> Entries:
    columns: dict[str, NumberArray] = {}
    for position, role in enumerate(roles):
        values, blank = numbers.values[:, position], numbers.blank[:, position]
        if blank.any() and (role != "messages" or "bytes" not in roles):
            line = int(numbers.lines[blank.argmax()])
            raise file.error(f"this row has no value for {role}", "fill it in, or remove the row", line)
        columns[role] = np.where(blank, UNKNOWN, values) if role == "messages" else values
    weights = columns.get("bytes", columns.get("messages", np.ones(len(numbers.lines), np.int64)))
    return Entries(file, columns["src"], columns["dst"], weights, columns.get("messages"), numbers.lines)


def _in_bytes(entries: Entries, unit: int) -> Entries:
    too_large = np.abs(entries.weights) >= 2**63 // unit
    entries.refuse(too_large, entries.weights, "the size {} does not fit in 64 bits as bytes", "check the unit")
    weights = entries.weights * unit
    # A part of a byte is an artefact of the larger unit, and no sign that the weights are relative.
    whole = np.where(weights > 0, np.maximum(1, np.rint(weights)), weights) if weights.dtype.kind == "f" else weights
    return Entries(entries.path, entries.src, entries.dst, whole, entries.messages, entries.lines)


def _above_data(table: TextTable, header: Header) -> list[str]:
    titles = [(row.line, " ".join(row.cells)) for row in table.head]
    return [text for line, text in (*table.comments, *titles) if line < header.first_line]


def _announce_other_unit(table: TextTable, header: Header, name: str) -> None:
    """Only a unit of bytes in the column's own name is applied."""
    if size_in_bytes(name):
        return
    larger = [text for text in _above_data(table, header) if (size_in_bytes(text) or 1) > 1]
    for text in [name] if "bit" in name.lower() else larger[:1]:
        announce(table.file, f"{quoted(text)} names another unit, but the sizes are read as bytes")


def _stated_ranks(table: TextTable, header: Header) -> int | None:
    """The count in a line such as `# ranks: 64` above the data."""
    return next(
        (int(match[1]) for text in _above_data(table, header) if (match := _STATED_RANKS.fullmatch(text))), None
    )
