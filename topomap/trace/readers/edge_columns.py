"""What each column of an edge list holds, by its name, by its position or by the user's word."""

import re
from dataclasses import replace

from topomap.base.errors import quoted
from topomap.base.input_file import InputFile
from topomap.text.header import Header, Roles, find_header, role_of, words_of
from topomap.text.numbers import size_in_bytes, times_in_ns, without_units
from topomap.text.table import TextTable
from topomap.trace.readers.entries import announce

PER_MESSAGE = "bytes_per_message"
RECEIVED_BYTES = "bytes_received"
RECEIVED_MESSAGES = "messages_received"
SIZE_ROLES = ("bytes", PER_MESSAGE, RECEIVED_BYTES)

_ENDS = {
    "src": "source from sender send origin rank1 row i u tx",
    "dst": "dest destination to receiver recv target tgt rank2 col column j v rx",
    # These two stand for whichever end has no column of its own.
    "rank": "myrank me self local",
    "peer": "partner neighbor neighbour remote other",
}
_AMOUNTS = {
    "bytes": "byte nbytes size volume weight w traffic data amount value total sum kb mb gb kib mib gib",
    "messages": "message msgs msg nmsgs count counts cnt msgcount messagecount calls ncalls sends nsends nmessages",
    PER_MESSAGE: "avg average mean avgsize meansize msgsize messagesize msglen avgbytes typesize",
}
_BY_POSITION = ("src", "dst", "bytes", "messages")
_VAGUE = ("rank", "peer", None, None)
_SENT = frozenset(["sent", "send", "tx", "out"])
_RECEIVED = frozenset(["received", "receive", "recv", "recvd", "rcvd", "rx"])
_SIZE = frozenset(["size", "sizes", "length", "len"])
_TOTAL = frozenset(["total", "sum"])
_MEAN = frozenset(["avg", "average", "mean", "per", "each", "type", "datatype", "element", "elem"])
_MESSAGE = frozenset(["msg", "msgs", "message", "messages", "call"])
_ABOUT_BYTES = _SIZE | _TOTAL | _MEAN | _MESSAGE | {"count", "num", "number", "of", "in", "n", "data", "payload"}
_TALLIES = frozenset(["n", "num", "number", "freq", "frequency", "occurrences"])
_NEVER_BYTES = frozenset(["tag", "time", "timestamp", "datatype", "dtype", "type", "comm", "op", "event", "phase"])
_DATATYPE = re.compile(r"(?:mpi|data|d|mpi_?data)[_ ]?type\b", re.IGNORECASE)
_HINT = "name the columns src, dst, bytes and messages, or list them in order, as in --columns src,dst,-,bytes"


def named_header(table: TextTable) -> Header | None:
    return find_header(table, _roles, ("src", "dst"))


def end_of(name: str) -> str | None:
    """Which of the two ends the name stands for, if it says so: "src" or "dst" as in a header."""
    return role if (role := role_of(name, _ENDS)) in ("src", "dst") else None


def is_bare_size(name: str) -> bool:
    """Whether the name leaves open if this is the size of one message or of all."""
    words = set(words_of(name))
    return bool(words & _SIZE) and not words & _TOTAL


def is_bare_count(name: str) -> bool:
    """Whether the name leaves open what is counted."""
    words = words_of(name)
    return words[:1] in (["count"], ["cnt"]) and _MESSAGE.isdisjoint(words)


def is_own_rank(name: str) -> bool:
    """Whether this is the rank that wrote the row, which may have sent or received."""
    return role_of(name, _ENDS) == "rank"


def _roles(names: list[str]) -> Roles:
    amounts = [_amount_role(name) for name in names]
    ends = [None if amount else role_of(name, _ENDS) for name, amount in zip(names, amounts, strict=True)]
    ways = [column for column, name in enumerate(names) if name.lower() in _SENT | _RECEIVED]
    # Alone, `send` and `recv` are the two ranks. Beside two other columns of ranks they are what passed.
    if len({end for column, end in enumerate(ends) if end and column not in ways}) > 1:
        for column in ways:
            ends[column], amounts[column] = None, "bytes" if names[column].lower() in _SENT else RECEIVED_BYTES
    # Alone, these may be any weight: R calls every sum of a cross table Freq.
    if not set(SIZE_ROLES).isdisjoint(amounts) and "messages" not in amounts:
        amounts = ["messages" if name.lower() in _TALLIES else role for name, role in zip(names, amounts, strict=True)]
    for vague, choices in (("rank", ("src", "dst")), ("peer", ("dst", "src"))):
        free = next((end for end in choices if end not in ends), None)
        ends = [free if end == vague else end for end in ends]
    return [end or amount for end, amount in zip(ends, amounts, strict=True)]


def _amount_role(name: str) -> str | None:
    words = words_of(without_units(name).replace("/", " per "))
    in_bytes = len(name) > 1 and bool(size_in_bytes(name)) and not times_in_ns(name)
    received = bool(_RECEIVED.intersection(words)) or words_of(name)[1:][-1:] == ["in"]
    rest = [word for word in words if word not in _SENT | _RECEIVED and (word != "in" or not received)]
    if (in_bytes or _SIZE.intersection(rest)) and _ABOUT_BYTES.issuperset(rest):
        of_one = _MEAN.intersection(rest) or (_MESSAGE.intersection(rest) and is_bare_size(name))
        role: str | None = PER_MESSAGE if of_one else "bytes"
    else:
        role = role_of(" ".join(rest), _AMOUNTS)
    if received and role:
        return {"bytes": RECEIVED_BYTES, "messages": RECEIVED_MESSAGES}.get(role)
    return role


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


def given_header(table: TextTable, listed: str) -> Header:
    names, first_line = _unnamed_layout(table)
    given = [name.strip() for name in listed.split(",")]
    roles = [name for name in given if name != "-"]
    if not {"src", "dst"} <= set(roles) <= {*_BY_POSITION, PER_MESSAGE} or len(set(roles)) < len(roles):
        raise table.file.error(f"--columns {quoted(listed)} is not a list of columns", _HINT)
    columns = {role: given.index(role) for role in roles}
    return Header(names if len(names) == len(given) else given, columns, first_line)


def header_by_position(table: TextTable) -> Header:
    names, first_line = _unnamed_layout(table)
    if not 2 + table.counted <= len(names) <= len(_BY_POSITION):
        raise table.file.error(f"cannot tell what these {len(names)} columns hold", _HINT, first_line)
    roles = list(_BY_POSITION[: len(names)])
    if table.counted:
        roles = [*("src", "dst", PER_MESSAGE)[: len(names) - 1], "messages"]
        announce(table.file, f"taking this for the output of uniq -c: counts of {','.join(roles[:-1])}; see --columns")
        return Header(names, {role: column for column, role in enumerate(roles)}, first_line)
    named = [_amount_role(name) or role_of(name, _ENDS) for name in names]
    if any(found not in (None, role, vague) for found, role, vague in zip(named, roles, _VAGUE, strict=False)):
        raise table.file.error(f"cannot tell the two ranks among the columns {quoted(','.join(names))}", _HINT)
    if table.head[0].cells == [str(column) for column in range(len(names))] and len(names) > 2:
        announce(table.file, "taking the first row for a pair; if it only numbers the columns, remove it")
    if any(names) or "messages" in roles:
        columns = f"columns {quoted(','.join(names))}" if any(names) else "four columns"
        announce(table.file, f"taking the {columns} as {','.join(roles)}; see --columns")
    return Header(names, {role: column for column, role in enumerate(roles)}, first_line)


def datatype_column(header: Header) -> int | None:
    """That of a log of calls whose sizes are only a count and the name of a type."""
    if not any(map(is_bare_count, header.names)) or not header.columns.keys().isdisjoint(SIZE_ROLES):
        return None
    return next((column for column, name in enumerate(header.names) if _DATATYPE.match(name)), None)


def with_weight(file: InputFile, header: Header) -> Header:
    """The header with a lone unknown column as the weight, if none is named so."""
    if not header.columns.keys().isdisjoint(SIZE_ROLES) or datatype_column(header) is not None:
        return header
    used = header.columns.values()
    spare = [
        column
        for column, name in enumerate(header.names)
        if column not in used and name not in ("", "-") and name.lower() not in _NEVER_BYTES
    ]
    if len(spare) > 1:
        raise file.error(f"cannot tell the bytes among the columns {quoted(','.join(header.names))}", _HINT)
    if spare:
        announce(file, f"taking the column {quoted(header.names[spare[0]])} as bytes; see --columns")
        return replace(header, columns={**header.columns, "bytes": spare[0]})
    announce(file, f"there is no column of bytes, so each {'message' if len(used) > 2 else 'row'} counts as one byte")
    return header
