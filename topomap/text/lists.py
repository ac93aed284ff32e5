"""Lines that each hold any count of numbers, as the adjacency lists of graph formats do."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from topomap.base.input_file import InputFile
from topomap.text.numbers import Number, NumberArray, as_array, parse_number
from topomap.text.rows import content, is_comment

_PLAIN = b"0123456789 \t\n"
# NumPy's parser saturates instead of failing, so values near the top of its range are left to `parse_number`.
_PLAIN_LIMIT = 10**18


@dataclass(frozen=True, eq=False)
class NumberLists:
    """All numbers in order. Line `lines[i]` holds `counts[i]` of them; blank lines are kept, and comments are not."""

    values: NumberArray
    counts: npt.NDArray[np.int64]
    lines: npt.NDArray[np.int64]

    def line_of(self, position: int) -> int:
        """The line that holds `values[position]`."""
        return int(self.lines[np.searchsorted(np.cumsum(self.counts), position, side="right")])


def read_lists(file: InputFile, first_line: int) -> NumberLists:
    """Trailing blank lines are dropped."""
    end = len(file.text.rstrip())
    last_line = file.text.count("\n", 0, end) + 1
    parts = [NumberLists(*np.empty((3, 0), np.int64))]
    for number, block in file.blocks(first_line):
        if number > last_line:
            break
        parts.append(_plain_block(number, block) or _any_block(file, number, block))
    lines = np.concatenate([part.lines for part in parts])
    kept = np.searchsorted(lines, last_line, side="right")
    counts = np.concatenate([part.counts for part in parts])
    return NumberLists(np.concatenate([part.values for part in parts]), counts[:kept], lines[:kept])


def _plain_block(first: int, block: str) -> NumberLists | None:
    data = block.encode(errors="replace")
    if data.translate(None, _PLAIN):
        return None
    codes = np.frombuffer(data, np.uint8)
    digit = codes >= ord("0")
    number_ends = np.flatnonzero(digit[:-1] & ~digit[1:])
    counts = np.diff(np.searchsorted(number_ends, np.flatnonzero(codes == ord("\n"))), prepend=0)
    values = np.fromstring(block, np.int64, sep=" ") if len(number_ends) else np.empty(0, np.int64)
    if values.max(initial=0) >= _PLAIN_LIMIT:
        return None
    return NumberLists(values, counts, np.arange(first, first + len(counts)))


def _any_block(file: InputFile, first: int, block: str) -> NumberLists:
    values: list[Number] = []
    counts, lines = [], []
    for number, line in enumerate(block.split("\n")[:-1], first):
        if is_comment(line):
            continue
        cells = content(line).split()
        try:
            values.extend(map(parse_number, cells))
        except ValueError as error:
            raise file.error(str(error), "write plain numbers with blanks between them", number) from None
        counts.append(len(cells))
        lines.append(number)
    return NumberLists(as_array(values), np.array(counts, np.int64), np.array(lines, np.int64))
