"""The figures in a list of links: rates as network people write them, latencies, and counts of parallel cables."""

import math
import re

from topomap.base.errors import notice, quoted
from topomap.machine.fabrics.infiniband import named_rate
from topomap.text.header import Header, words_of
from topomap.text.rows import ABSENT, Row
from topomap.text.table import TextTable
from topomap.text.units import is_unit, rate_in_bytes_per_s, time_in_ns

MEASURES = ("bandwidth", "latency", "round trip")

_QUANTITY = re.compile(r"(.*[0-9.])\s*([^0-9]*)")
_TIMES = r"\s*[xX\u00d7*]\s*"
_SEVERAL = re.compile(rf"(?P<count>[0-9]{{1,4}}){_TIMES}(?P<rest>[0-9].*|[A-Z]DR.*)")
_SEVERAL_AFTER = re.compile(rf"(?P<rest>.*?\w)\s*\(?{_TIMES}(?P<count>[0-9]{{1,4}})\)?")
# Before a bare generation such as HDR, InfiniBand's own number is that of one cable's lanes.
_NAMED_RATE = re.compile(r"(?:(?:(?P<lanes>1|2|4|8|12)[xX]\s?)?(?:FDR10|[A-Z]DR)|[A-Z]DR[1-8]00)(?: IB| InfiniBand)?")
_LANES_AFTER = re.compile(r"^(FDR10|[A-Z]DR) \(?(?:[xX]([0-9]+)|([0-9]+)[xX])\)?$")
_REMARK = re.compile(r"(?<=\S)\s*\(.*\)$")
_COUNT_IN_REMARK = re.compile(r"\(x?[0-9]{1,2}[^0-9]*\)$")
# 100G, 100GbE and 100 Gbit are all bits a second. 100GB, with its capital B, is left in doubt.
_SHORT_RATE = re.compile(r"(?<![^\W\d_])([MGTgt])(?:b|bits?|Bit|bE|BE|be|E|ig|igE|igabits?)?(?![^\W\d_]|/)")
_OF_ALL_CABLES = frozenset(["total", "sum", "aggregate"])


def with_full_rate_unit(text: str) -> str:
    return _SHORT_RATE.sub(r"\1b/s", text)


def _rate_unit(text: str) -> float | None:
    return rate_in_bytes_per_s(text) or rate_in_bytes_per_s(with_full_rate_unit(text))


def _split(cell: str) -> tuple[int, str, str]:
    """The three parts of `2x100G` or `100G x2`, of which the count and the unit may be missing."""
    if len(cell) > 100:
        return 1, cell, ""
    cell = _LANES_AFTER.sub(r"\2\3x\1", cell)
    is_one_cable = _NAMED_RATE.fullmatch(_REMARK.sub("", cell))
    several = None if is_one_cable else _SEVERAL.fullmatch(cell) or _SEVERAL_AFTER.fullmatch(cell)
    count, rest = (int(several["count"]), several["rest"]) if several else (1, cell)
    rest = _REMARK.sub("", rest) if "(" in rest else rest
    if _NAMED_RATE.fullmatch(rest):
        return count, "", rest
    match = _QUANTITY.fullmatch(rest)
    if match and (not match[2] or is_unit(match[2]) or _SHORT_RATE.fullmatch(match[2])):
        return count, match[1], match[2]
    return 1, cell, ""


def _doubt(cell: str, count: int, unit: str) -> str:
    """What in a rate may count cables, and is not read so."""
    if (named := _NAMED_RATE.fullmatch(unit)) and named["lanes"] in ("2", "8", "12"):
        return f"taking {quoted(unit)} for one cable of {named['lanes']} lanes"
    if count == 1 and "(" in cell and _COUNT_IN_REMARK.search(cell):
        return f"ignoring the remark in {quoted(cell)}"
    return ""


class LinkFigures:
    """A figure's unit is that in its cell, or else that in the header. One that is not given is NaN."""

    def __init__(self, table: TextTable, header: Header) -> None:
        self._table, self._header = table, header
        self._columns = {role: column for role, column in header.columns.items() if role in (*MEASURES, "cables")}
        self._mark = table.decimal_mark(
            (row.line, _split(row.cells[column])[1])
            for row in table.rows(header.first_line)
            for column in self._columns.values()
            if column < len(row.cells)
        )
        name = header.names[self._columns["bandwidth"]] if "bandwidth" in self._columns else ""
        self._rate_is_of_one_cable = _OF_ALL_CABLES.isdisjoint(words_of(name))

    def cables(self, row: Row) -> int:
        if not (cell := self._cell(row, "cables")):
            return 1
        count = self._table.number(cell.strip("xX\u00d7 "), row.line, self._mark)
        if count < 0 or not isinstance(count, int):
            raise self._table.file.error(f"{quoted(cell)} is not a count of cables", "give a whole number", row.line)
        return count

    def bandwidth_bytes_per_s(self, row: Row) -> float:
        """That of all the row's cables."""
        cell = self._cell(row, "bandwidth")
        count, digits, unit = _split(cell)
        rate = math.nan if digits else count * named_rate(unit)
        if math.isnan(rate):
            rate = self._figure(row, "bandwidth", "100Gb/s")
        if doubt := _doubt(cell, count, unit):
            notice(f"{self._table.file}: {doubt}; give parallel cables a column cables")
        # In `8x100G` beside a count of 8, the same cables are counted twice.
        cables = self.cables(row)
        return rate * cables if self._rate_is_of_one_cable and cables != count else rate

    def latency_ns(self, row: Row) -> float:
        one_way, round_trip = self._figure(row, "latency", "1.5us"), self._figure(row, "round trip", "3us")
        return round_trip / 2 if math.isnan(one_way) else one_way

    def _cell(self, row: Row, role: str) -> str:
        cell = row.cells[self._columns[role]] if role in self._columns else ""
        return "" if cell in ABSENT else cell

    def _figure(self, row: Row, role: str, example: str) -> float:
        if not (cell := self._cell(row, role)):
            return math.nan
        count, digits, unit = _split(cell)
        value = count * self._table.number(digits or cell, row.line, self._mark)
        is_rate = role == "bandwidth"
        scale = (_rate_unit if is_rate else time_in_ns)(unit or self._header.names[self._columns[role]])
        if scale is None or value < 0 or (value == 0 if is_rate else count != 1):
            problem = f"{quoted(cell)} is not a {role} with a unit"
            raise self._table.file.error(problem, f"write it like {example}, or put the unit in the header", row.line)
        return value * scale
