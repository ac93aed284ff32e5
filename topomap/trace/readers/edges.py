"""Edge lists: one row for each pair, as `src,dst,bytes,messages`."""

import re

import numpy as np

from topomap.base.errors import quoted
from topomap.base.input_file import InputFile
from topomap.base.units import counted
from topomap.text.header import Header
from topomap.text.numbers import is_number, size_in_bytes
from topomap.text.table import TextTable
from topomap.trace.readers.edge_amounts import read_entries
from topomap.trace.readers.edge_columns import SIZE_ROLES, given_header, header_by_position, named_header, with_weight
from topomap.trace.readers.entries import Entries, announce, first_rank
from topomap.trace.readers.options import ReadOptions
from topomap.trace.traffic import Traffic

_RANKS_PER_ROW = 64
_STATED_RANKS = re.compile(r"(?:n|num_?)?ranks\s*[:=\s]\s*([0-9]{1,18})\s*", re.IGNORECASE)


def has_ranks(table: TextTable) -> bool:
    """Whether the rows join numbers, and not names."""
    header = named_header(table)
    ends = (header.columns["src"], header.columns["dst"]) if header else (0, 1)
    rows = [row.cells for row in table.head if not header or row.line >= header.first_line]
    joined = [row for row in rows if all(end < len(row) and is_number(row[end]) for end in ends)]
    # A list of cables may begin with its measurements, but then has two names.
    return not rows or any(header or sum(bool(cell) and not is_number(cell) for cell in row) < 2 for row in joined)


def read(file: InputFile, options: ReadOptions) -> Traffic:
    table = TextTable(file, options.decimal_mark, counts=not options.columns)
    if table.counted and _is_only_padded(table):
        table = TextTable(file, options.decimal_mark)
    named = given_header(table, options.columns) if options.columns else named_header(table)
    header = with_weight(file, named or header_by_position(table))
    entries = read_entries(table, header, settled=bool(options.columns))
    for role in SIZE_ROLES:
        if role in header.columns:
            _announce_other_unit(table, header, header.names[header.columns[role]])
            break
    ranks = _stated_ranks(table, header) or options.ranks
    traffic = entries.traffic(ranks, first_rank(entries, options.one_based, ranks))
    if not named and ranks is None:
        _announce_sparse_ranks(entries)
    return traffic


def _is_only_padded(table: TextTable) -> bool:
    """Whether rows that look like those of `uniq -c` are distinct pairs, with sizes far too large for ranks."""
    rows = [[row.cells[-1], *row.cells[:2]] for row in table.head if row.width > 2]
    if len(rows) < len(table.head) or not all(cell.isdecimal() for row in rows for cell in row):
        return False
    numbers = np.array(rows, float)
    distinct = len(np.unique(numbers[:, :2], axis=0)) == len(rows)
    return distinct and bool(numbers[:, 2].max() > _RANKS_PER_ROW * (numbers[:, :2].max() + 1))


def _announce_sparse_ranks(entries: Entries) -> None:
    """Without a header, a column of bytes can stand where ranks are expected, and make a vast and silent job."""
    highest = max(entries.src.max(), entries.dst.max())
    if highest > _RANKS_PER_ROW * len(entries.src):
        doubt = f"only {counted(len(entries.src), 'row')} name ranks up to {highest:,.0f}"
        announce(entries.path, f"{doubt}; if the first two columns are not ranks, pass --columns or --format matrix")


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
