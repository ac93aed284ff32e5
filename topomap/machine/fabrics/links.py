"""A plain list of cables, `a,b[,bandwidth,latency]`, for any shape of network: a torus, a dragonfly, a mesh."""

import math
import re
from collections.abc import Callable, Iterator

from topomap.base.errors import TopomapError, quoted
from topomap.base.text.file import InputFile
from topomap.base.text.header import Header, find_header
from topomap.base.text.matrix import find_layout
from topomap.base.text.numbers import is_number
from topomap.base.text.rows import BLANKS, Row
from topomap.base.text.table import TextTable
from topomap.base.text.units import is_unit, rate_in_bytes_per_s, time_in_ns
from topomap.machine.fabric import Fabric
from topomap.machine.fabrics.builder import FabricBuilder, Vertex

_VOCABULARY = {
    "a": "src source from end1 node1 host1 nodea hosta child host node u",
    "b": "dst dest destination target to end2 node2 host2 nodeb hostb parent switch v",
    "bandwidth": "bw rate speed capacity",
    "latency": "lat delay oneway onewaylatency",
    "round trip": "rtt ping roundtrip roundtriptime",
}
_BY_POSITION = ("a", "b", "bandwidth", "latency")
_UNITS: dict[str, tuple[Callable[[str], float | None], str]] = {
    "bandwidth": (rate_in_bytes_per_s, "100Gb/s"),
    "latency": (time_in_ns, "1.5us"),
    "round trip": (time_in_ns, "3us"),
}
_QUANTITY = re.compile(r"(.*[0-9.])\s*([^0-9]*)")
_WITH_COUNT = re.compile(r"=|[:*][0-9]+(?::|$)")
_BLANK_IN_NAME = re.compile(r"[^,\s]\s")
_DECLARATION = re.compile(r"switches\s*[:=]\s*(.*)", re.IGNORECASE)
_SWITCH_NAME = re.compile(r"(?:switch|sw|leaf|spine|core|router|root)(?![a-z])", re.IGNORECASE)


def _named_header(table: TextTable) -> Header | None:
    return find_header(table, _VOCABULARY, ("a", "b"))


def recognises(file: InputFile) -> bool:
    """A cable joins two names, where a host file has a name and a count, and traffic has two numbers."""
    table = TextTable(file)
    layout = find_layout(table)
    if layout and layout.labelled_both_ways:
        return False
    header = _named_header(table)
    a, b = (header.columns["a"], header.columns["b"]) if header else (0, 1)
    rows = [row.cells for row in table.head if not header or row.line >= header.first_line][-3:]
    if header and not header.columns.keys().isdisjoint(_UNITS):
        return True
    ends = [cells[end] if end < len(cells) else "" for cells in rows for end in (a, b)]
    # One row of names alone is more likely a list of hosts.
    enough = header or len(rows) > 1 or "".join(rows[0][2:3])[:1].isdigit()
    return bool(enough) and all(
        end not in BLANKS and not _WITH_COUNT.search(end) and not is_number(end) for end in ends
    )


def read(file: InputFile) -> Fabric:
    table = TextTable(file)
    header = _named_header(table) or _by_position(table)
    builder = FabricBuilder()
    is_switch = _switch_test(table, header, builder)
    figures = [column for role, column in header.columns.items() if role in _UNITS]
    mark = table.decimal_mark(
        (row.line, _split_quantity(row.cells[column])[0])
        for row in table.rows(header.first_line)
        for column in figures
        if column < len(row.cells)
    )
    for row in table.rows(header.first_line):
        table.check_width(row, len(header.names))
        bandwidth, one_way, round_trip = (_figure(table, header, row, role, mark) for role in _UNITS)
        latency = round_trip / 2 if math.isnan(one_way) else one_way
        with file.located(row.line):
            for a, b in _cables(builder, row.cells[header.columns["a"]], row.cells[header.columns["b"]]):
                builder.link(Vertex(is_switch(a), a), Vertex(is_switch(b), b), bandwidth, latency)
    with file.located():
        return builder.fabric()


def _cables(builder: FabricBuilder, *ends: str) -> Iterator[tuple[str, str]]:
    """Each end is a name or a host list."""
    for end in ends:
        if _BLANK_IN_NAME.search(end):
            raise TopomapError(f"{quoted(end)} has a blank in it", hint="write a name, or a list such as n[01-04]")
    a, b = map(builder.expand, ends)
    if not a or not b or (len(a) != len(b) and min(len(a), len(b)) > 1):
        hint = "join one name to a list, or two lists of the same length; remove rows of totals"
        raise TopomapError(f"the two ends of this row have {len(a)} and {len(b)} names", hint=hint)
    return ((a[cable % len(a)], b[cable % len(b)]) for cable in range(max(len(a), len(b))))


def _by_position(table: TextTable) -> Header:
    first = table.head[0]
    if (
        not 2 <= first.width <= len(_BY_POSITION)
        or table.head[-1].width > first.width
        or first.width > len(table.head[-1].cells)
    ):
        hint = "put the header a,b,bandwidth,latency above the cables, and begin a title with #"
        raise table.file.error(
            f"cannot tell what the columns of {quoted(','.join(first.cells))} hold", hint, first.line
        )
    roles = list(_BY_POSITION[: first.width])
    return Header(roles, {role: column for column, role in enumerate(roles)}, first.line)


def _switch_test(table: TextTable, header: Header, builder: FabricBuilder) -> Callable[[str], bool]:
    """Switches are those listed in a comment `# switches: LIST`, or else those under a heading or a name like one."""
    declared = [(line, match[1]) for line, text in table.comments if (match := _DECLARATION.fullmatch(text))]
    column = header.columns["b"]
    rows = table.rows(header.first_line) if _SWITCH_NAME.match(header.names[column]) else ()
    in_column = {row.cells[column]: row.line for row in rows if column < len(row.cells)}
    names: set[str] = set()
    for line, listed in declared or [(line, listed) for listed, line in in_column.items()]:
        with table.file.located(line):
            names.update(builder.expand(listed))
    return lambda name: name in names or (not declared and bool(_SWITCH_NAME.match(name)))


def _split_quantity(cell: str) -> tuple[str, str]:
    match = _QUANTITY.fullmatch(cell) if len(cell) < 100 else None
    return (match[1], match[2]) if match and (not match[2] or is_unit(match[2])) else (cell, "")


def _figure(table: TextTable, header: Header, row: Row, role: str, mark: str) -> float:
    """In bytes a second or nanoseconds, by the unit in the cell or else in the header; NaN if not given."""
    column = header.columns.get(role)
    if column is None or row.cells[column] in BLANKS:
        return math.nan
    digits, unit = _split_quantity(row.cells[column])
    value = table.number(digits, row.line, mark)
    read_unit, example = _UNITS[role]
    scale = read_unit(unit or header.names[column])
    if scale is None or value < 0 or (value == 0 and role == "bandwidth"):
        problem = f"{quoted(row.cells[column])} is not a {role} with a unit"
        raise table.file.error(problem, f"write it like {example}, or put the unit in the header", row.line)
    return value * scale
