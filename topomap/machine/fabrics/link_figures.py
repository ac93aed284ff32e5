"""The figures in a list of links: rates as network people write them, latencies, and counts of parallel cables."""

import math
import re

from topomap.base.errors import quoted
from topomap.base.text.header import Header, words_of
from topomap.base.text.rows import ABSENT, Row
from topomap.base.text.table import TextTable
from topomap.base.text.units import is_unit, rate_in_bytes_per_s, time_in_ns
from topomap.machine.fabrics.infiniband import named_rate

FIGURES = ("bandwidth", "latency", "round trip", "cables")

_QUANTITY = re.compile(r"(.*[0-9.])\s*([^0-9]*)")
_SEVERAL = re.compile(r"([0-9]{1,4})\s*[xX\u00d7*]\s*([0-9].*)")
_REMARK = re.compile(r"(?<=\S)\s*\(.*\)$")
# 100G, 100GbE and 100 Gbit are all bits a second. 100GB, with its capital B, is left in doubt.
_SHORT_RATE = re.compile(r"(?<![^\W\d_])([MGTgt])(?:b|bits?|Bit|bE|BE|be|E|ig|igE|igabits?)?(?![^\W\d_]|/)")
_OF_ALL_CABLES = frozenset(["total", "sum", "aggregate"])


def with_full_rate_unit(text: str) -> str:
    return _SHORT_RATE.sub(r"\1b/s", text)


def _rate_unit(text: str) -> float | None:
    return rate_in_bytes_per_s(text) or rate_in_bytes_per_s(with_full_rate_unit(text))


def _split(cell: str) -> tuple[int, str, str]:
    """The three parts of `2x100G`, of which the first and the last may be missing."""
    if len(cell) > 100:
        return 1, cell, ""
    several = _SEVERAL.fullmatch(cell)
    count, rest = (int(several[1]), several[2]) if several else (1, cell)
    match = _QUANTITY.fullmatch(_REMARK.sub("", rest) if "(" in rest else rest)
    if match and (not match[2] or is_unit(match[2]) or _SHORT_RATE.fullmatch(match[2])):
        return count, match[1], match[2]
    return 1, cell, ""


class LinkFigures:
    """A figure's unit is that in its cell, or else that in the header. One that is not given is NaN."""

    def __init__(self, table: TextTable, header: Header) -> None:
        self._table, self._header = table, header
        self._columns = {role: column for role, column in header.columns.items() if role in FIGURES}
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
        rate = named_rate(cell) if "DR" in cell and _split(cell)[1] == cell else math.nan
        if math.isnan(rate):
            rate = self._figure(row, "bandwidth", "100Gb/s")
        return rate * (self.cables(row) if self._rate_is_of_one_cable else 1)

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
        value = count * self._table.number(digits, row.line, self._mark)
        is_rate = role == "bandwidth"
        scale = (_rate_unit if is_rate else time_in_ns)(unit or self._header.names[self._columns[role]])
        if scale is None or value < 0 or (value == 0 if is_rate else count != 1):
            problem = f"{quoted(cell)} is not a {role} with a unit"
            raise self._table.file.error(problem, f"write it like {example}, or put the unit in the header", row.line)
        return value * scale
