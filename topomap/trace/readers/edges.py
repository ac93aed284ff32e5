"""Edge lists: one row for each pair, as `src,dst,bytes,messages`.

Their numbers may also be sizes of single messages, a log of calls, or what each rank received.
"""

import re
from dataclasses import replace

import numpy as np
import numpy.typing as npt

from topomap.base.errors import quoted
from topomap.base.input_file import InputFile
from topomap.base.limits import MAX_RANKS
from topomap.base.units import counted
from topomap.text.header import Header, words_of
from topomap.text.numbers import NumberArray, is_number, size_in_bytes
from topomap.text.rows import Row
from topomap.text.table import TextTable
from topomap.trace.readers.edge_columns import (
    PER_MESSAGE,
    RECEIVED_BYTES,
    RECEIVED_MESSAGES,
    SIZE_ROLES,
    datatype_column,
    given_header,
    header_by_position,
    is_bare_count,
    is_bare_size,
    is_own_rank,
    named_header,
    with_weight,
)
from topomap.trace.readers.entries import Entries, announce, first_rank
from topomap.trace.readers.options import ReadOptions
from topomap.trace.tables import UNKNOWN
from topomap.trace.traffic import Traffic

_RANKS_PER_ROW = 64
_STATED_RANKS = re.compile(r"(?:n|num_?)?ranks\s*[:=\s]\s*([0-9]{1,18})\s*", re.IGNORECASE)

_DATATYPES = {
    1: "byte char packed character int8_t uint8_t",
    2: "short int16_t uint16_t",
    4: "int unsigned float integer real logical real4 int32_t uint32_t",
    8: "long long_long long_long_int double double_precision real8 integer8 complex int64_t uint64_t",
    16: "double_complex c_double_complex complex16",
}
_OF_A_CALL = frozenset(["tag", "timestamp", "ts", "datatype", "dtype", "type", "comm", "communicator"])
_SEND = r"(?:mpi_?)?(?:i?[bsr]?send|sent|tx)(?:_init)?"
_RECEIVE = r"(?:mpi_?)?(?:i?m?recv|received?|rx)(?:_init)?"
_EVENT = re.compile(rf"{_SEND}|{_RECEIVE}|mpi_(?:put|get|accumulate|sendrecv)", re.IGNORECASE)
_RECEIPT = re.compile(rf"{_RECEIVE}|r|in", re.IGNORECASE)
_COMPLETION = re.compile(r"(?:mpi_?)?(?:wait|test|i?m?probe)[a-z]*", re.IGNORECASE)
_DIRECTIONS = ({"s", "r"}, {"in", "out"})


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
    entries = _read_entries(table, header, settled=bool(options.columns))
    if size_role := next((role for role in SIZE_ROLES if role in header.columns), None):
        _announce_other_unit(table, header, header.names[header.columns[size_role]])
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


def _read_entries(table: TextTable, header: Header, *, settled: bool) -> Entries:
    """If `settled`, the user has said what the columns hold, and their names and values raise no doubt."""
    if "bytes" in header.columns:  # a total makes the mean beside it needless, and so its gaps do no harm
        header = replace(header, columns={role: at for role, at in header.columns.items() if role != PER_MESSAGE})
    names = {role: header.names[column] for role, column in header.columns.items()}
    values, lines = _read_columns(table, header)
    size_role = next((role for role in SIZE_ROLES if role in values), "")
    messages = values.get(RECEIVED_MESSAGES if size_role == RECEIVED_BYTES else "messages", values.get("messages"))
    weights = values.get(size_role, np.ones(len(lines), np.int64) if messages is None else messages)
    entries = Entries(table.file, values["src"], values["dst"], weights, messages, lines)
    entries = _in_bytes(entries, names.get(size_role, ""))
    if size_role == PER_MESSAGE:
        entries = _times_messages(entries, names[size_role])
    if settled:
        return entries
    if (column := datatype_column(header)) is not None:
        sizes = np.array([_datatype_bytes(table, row, column) for row in table.rows(header.first_line)])
        entries = replace(_multiplied(entries, sizes), messages=np.ones(len(lines), np.int64))
    counts_anything = is_bare_count(names.get("messages", ""))
    if size_role == "bytes" and messages is not None and (counts_anything or is_bare_size(names["bytes"])):
        entries = _as_totals(entries, names["bytes"])
    if size_role and counts_anything:
        entries = _without_counts_of_elements(entries, header)
    if size_role == RECEIVED_BYTES:
        return entries.reversed() if is_own_rank(names["src"]) else entries
    if RECEIVED_BYTES in values:
        received = replace(entries, weights=values[RECEIVED_BYTES], messages=values.get(RECEIVED_MESSAGES))
        return _with_unlisted_senders(entries, _in_bytes(received, names[RECEIVED_BYTES]).reversed())
    return _each_message_once(entries, table, header)


def _read_columns(table: TextTable, header: Header) -> tuple[dict[str, NumberArray], npt.NDArray[np.int64]]:
    numbers = table.numbers(header.first_line, len(header.names), list(header.columns.values()))
    optional = {RECEIVED_MESSAGES, *(("messages", RECEIVED_BYTES) if "bytes" in header.columns else ())}
    values: dict[str, NumberArray] = {}
    for position, role in enumerate(header.columns):
        column, blank = numbers.values[:, position], numbers.blank[:, position]
        if role not in optional and blank.any():
            line = int(numbers.lines[blank.argmax()])
            raise table.file.error(f"this row has no value for {role}", "fill it in, or remove the row", line)
        values[role] = np.where(blank, UNKNOWN, column) if role in ("messages", RECEIVED_MESSAGES) else column
    return values, numbers.lines


def _in_bytes(entries: Entries, name: str) -> Entries:
    unit = size_in_bytes(name) or 1
    return entries if unit == 1 else _multiplied(entries, unit)


def _multiplied(entries: Entries, factor: int | NumberArray) -> Entries:
    too_large = np.abs(entries.weights) >= (2**63 - 1) // np.maximum(factor, 1)
    entries.refuse(too_large, entries.weights, "the size {} does not fit in 64 bits as bytes", "check the unit")
    weights = entries.weights * factor
    # A part of a byte is an artefact of a larger unit or of a mean, and no sign that the weights are relative.
    whole = np.where(weights > 0, np.maximum(1, np.rint(weights)), weights) if weights.dtype.kind == "f" else weights
    return replace(entries, weights=whole)


def _times_messages(entries: Entries, name: str) -> Entries:
    if entries.messages is not None:
        entries.refuse(entries.messages < 0, entries.messages, "this row has no count of messages", "fill it in")
        return _multiplied(entries, entries.messages)
    if not is_bare_size(name) or {"avg", "average", "mean"}.intersection(words_of(name)):
        announce(entries.path, f"no column counts the messages of {quoted(name)}, so each row is taken for one")
    return entries


def _as_totals(entries: Entries, name: str) -> Entries:
    """Beside a count, `size` may be that of one message. It must be, if a message would have less than a byte."""
    counts = entries.messages
    assert counts is not None
    if counts.max() <= 1:
        return entries
    too_small = (entries.weights > 0) & (entries.weights < counts)
    if is_bare_size(name) and too_small.any() and entries.weights.dtype.kind == "i":
        told = f"{quoted(name)} is less than the count of messages, so it is taken for the size of each"
        announce(entries.path, f"{told}; if it is their total, call it bytes")
        return _times_messages(entries, name)
    if is_bare_size(name) or (2 * too_small.sum() >= len(counts) and entries.weights.dtype.kind == "i"):
        told = f"taking {quoted(name)} for the total of a row's messages"
        announce(entries.path, f"{told}; if it is the size of each, call it {PER_MESSAGE}")
    return entries


def _without_counts_of_elements(entries: Entries, header: Header) -> Entries:
    """In a log of calls, `count` is MPI's argument: the elements of one message, which divide its bytes evenly."""
    counts = entries.messages
    assert counts is not None
    if counts.max() <= 1 or counts.min() < 0:
        return entries
    each, leftover = np.divmod(entries.weights, np.maximum(counts, 1))
    if leftover.any():
        return entries
    words = {word for name in header.names for word in words_of(name)}
    repeats = len(np.unique(_pair_keys(entries))) < len(counts)
    # A summary has a column of time too, and one row for each pair.
    is_log = bool(words & _OF_A_CALL) or (repeats and not words.isdisjoint(("time", "t")))
    like_elements = bool(np.isin(each[counts > 0], list(_DATATYPES)).all())
    if is_log and like_elements:
        told = "taking each row for one message, and 'count' for its elements"
        announce(entries.path, f"{told}; if it counts messages, call it messages")
        return replace(entries, messages=np.ones(len(counts), np.int64))
    if is_log or like_elements or repeats:
        announce(entries.path, "taking 'count' for messages; if it counts one message's elements, skip it in --columns")
    return entries


def _datatype_bytes(table: TextTable, row: Row, column: int) -> int:
    name = row.cells[column].lower().removeprefix("mpi_").removeprefix("unsigned_")
    for size, names in _DATATYPES.items():
        if name in names.split():
            return size
    problem = f"the size of the datatype {quoted(row.cells[column])} is not known"
    raise table.file.error(problem, "add a column of bytes", row.line)


def _pair_keys(entries: Entries) -> NumberArray:
    keys: NumberArray = entries.src * (MAX_RANKS + 1) + entries.dst
    return keys


def _with_unlisted_senders(sent: Entries, received: Entries) -> Entries:
    """A sender's own rows say what it sent. Its peers speak for it if it has none, or if each pair has only one row."""
    sent.check_ranks(None)
    unlisted = (received.weights != 0) & ~np.isin(_pair_keys(received), _pair_keys(sent))
    one_row_per_pair = (sent.src <= sent.dst).all() or (sent.src >= sent.dst).all()
    wanted = unlisted & (one_row_per_pair | ~np.isin(received.src, sent.src))
    assert sent.lines is not None
    for line in sent.lines[unlisted & ~wanted][:1]:
        announce(sent.path, f"line {line} has bytes received that the sender's rows lack; only what was sent is read")
    return sent.followed_by(received.take(wanted))


def _event_column(table: TextTable, header: Header) -> int | None:
    first_rows = [row.cells for row in table.head if row.line >= header.first_line and row.cells != header.names]
    for column, cells in enumerate(zip(*first_rows, strict=False)):
        if any(map(_EVENT.fullmatch, cells)) or {cell.lower() for cell in cells} in _DIRECTIONS:
            return column
    return None


def _each_message_once(entries: Entries, table: TextTable, header: Header) -> Entries:
    """A log of events has each message as a send, as a receive, and in the calls that wait for these."""
    column = _event_column(table, header)
    if column is None:
        return entries
    events = [row.cells[column] for row in table.rows(header.first_line)]
    receives, waits = (np.array([bool(kind.fullmatch(event)) for event in events]) for kind in (_RECEIPT, _COMPLETION))
    sends = ~(receives | waits)
    if not sends.any():
        received = entries.take(receives)
        return received.reversed() if is_own_rank(header.names[header.columns["src"]]) else received
    if not sends.all():
        announce(entries.path, f"leaving out the rows that {quoted(header.names[column])} marks as receives or waits")
    return entries.take(sends)
