"""Matrix Market files, coordinate or array. A symmetric one stands for the whole matrix, so both directions count."""

import re

import numpy as np

from topomap.base.errors import quoted
from topomap.base.input_file import InputFile
from topomap.text.rows import content
from topomap.text.table import TextTable
from topomap.trace.readers.entries import Entries, matrix_traffic, square_size
from topomap.trace.readers.options import ReadOptions
from topomap.trace.traffic import Traffic

_BANNER = re.compile(
    r"%%?matrixmarket\s+matrix\s+(coordinate|array)\s+(real|double|integer|unsigned-integer|pattern)\s+(general|symmetric)"
)
_SIZES = re.compile(r"([0-9]{1,18})\s+([0-9]{1,18})(?:\s+([0-9]{1,18}))?\s*")


def _banner(file: InputFile) -> tuple[int, str] | None:
    return next((line for line in file.head(1) if line[1].startswith("%") and "matrixmarket" in line[1].lower()), None)


def recognises(file: InputFile) -> bool:
    return _banner(file) is not None


def read(file: InputFile, options: ReadOptions) -> Traffic:
    line, text = _banner(file) or (1, "")
    banner = _BANNER.fullmatch(text.lower())
    if not banner:
        hint = "write %%MatrixMarket matrix, coordinate or array, real, integer or pattern, and general or symmetric"
        raise file.error(f"{quoted(text)} is not the banner of a matrix of traffic", hint, line)
    sparse, symmetric = banner[1] == "coordinate", banner[3] == "symmetric"
    line, text = next(iter(file.head(1, ("%", "#"))), (line, ""))
    sizes = _SIZES.fullmatch(content(text))
    if not sizes or sparse != bool(sizes[3]):
        raise file.error(f"{quoted(text)} is not the matrix's size", "give rows, columns and, if sparse, entries", line)
    ranks = square_size((int(sizes[1]), int(sizes[2])), file)
    count = int(sizes[3]) if sparse else ranks * (ranks + 1) // 2 if symmetric else ranks * ranks
    entries = _entries(file, line, count, width=1 if not sparse else 2 if banner[2] == "pattern" else 3)
    if sparse:
        entries.check_ranks(ranks, base=1)
        src, dst = entries.src - 1, entries.dst - 1
    else:
        dst, src = np.triu_indices(ranks) if symmetric else np.divmod(np.arange(count), ranks)
    entries = Entries(file, src, dst, entries.weights, None, entries.lines)
    return _mirrored(entries).traffic(ranks) if symmetric else matrix_traffic(entries.take(entries.weights != 0), ranks)


def _entries(file: InputFile, size_line: int, count: int, width: int) -> Entries:
    """The first two columns as ranks and the last as weights, of which a pattern has none."""
    table = TextTable(file, ".")
    if table.head[-1].line == size_line:
        values, lines = np.empty((0, width), np.int64), np.empty(0, np.int64)
    else:
        numbers = table.numbers(size_line + 1, width, range(width))
        values, lines = numbers.values, numbers.lines
        for row in np.flatnonzero(numbers.blank.any(axis=1))[:1]:
            raise file.error("a number is missing here", "complete the entry", int(lines[row]))
    if len(values) != count:
        problem = f"the header promises {count:,} entries, and {len(values):,} follow"
        raise file.error(problem, "the file may be cut short", size_line)
    weights = np.ones(count, np.int64) if width == 2 else values[:, -1]
    return Entries(file, values[:, 0], values[:, min(1, width - 1)], weights, None, lines)


def _mirrored(entries: Entries) -> Entries:
    if (entries.src > entries.dst).any():
        problem = "this entry lies above the diagonal of a symmetric matrix, and others lie below it"
        entries.refuse(entries.src < entries.dst, entries.src, problem, "give one triangle, or call it general")
    return entries.followed_by(entries.take(entries.src != entries.dst).reversed())
