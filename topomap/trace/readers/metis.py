"""METIS graphs: a header `vertices edges [flags [constraints]]`, then each vertex's neighbours, counted from 1."""

import itertools
import re
from dataclasses import dataclass

import numpy as np

from topomap.base.errors import TopomapError
from topomap.base.input_file import InputFile
from topomap.text.lists import NumberLists, read_lists
from topomap.text.rows import content
from topomap.trace.readers.entries import Entries, check_rank_count
from topomap.trace.readers.graphs import undirected_traffic
from topomap.trace.readers.options import ReadOptions
from topomap.trace.traffic import Traffic

_HEADER = re.compile(r"0*([1-9][0-9]{0,17})\s+([0-9]{1,18})(?:\s+([01]{1,3})(?:\s+([0-9]{1,4}))?)?\s*")
_SUFFIXES = (".graph", ".metis", ".mgraph")
_COMMENTS = ("%", "#")
_SAMPLE_LINES = 50


@dataclass(frozen=True)
class _Header:
    """A vertex's line has `leading` numbers about the vertex itself, and then `stride` for each neighbour."""

    line: int
    vertices: int
    edges: int
    leading: int
    stride: int


def _header(file: InputFile) -> _Header | None:
    for line, text in file.head(1, _COMMENTS):
        if match := _HEADER.fullmatch(content(text)):
            sizes, vertex_weights, edge_weights = map(int, (match[3] or "").zfill(3))
            leading = sizes + vertex_weights * max(1, int(match[4] or 1))
            return _Header(line, int(match[1]), int(match[2]), leading, 1 + edge_weights)
    return None


def recognises(file: InputFile) -> bool:
    """The header alone could be a row of a table. Uneven lines settle it, or else that the whole file adds up."""
    header = _header(file)
    if header is None:
        return False
    widths = [len(content(text).split()) for _, text in file.head(_SAMPLE_LINES, _COMMENTS)]
    triangle = all(after == before - 1 for before, after in itertools.pairwise(widths)) and widths[-1] == 1
    fitting = all((width - header.leading) % header.stride == 0 for width in widths[1:])
    if file.suffix in _SUFFIXES or (len(set(widths)) > 1 and fitting and not triangle):
        return True
    if not (fitting and header.edges) or abs(file.text.count("\n") - header.vertices) > _SAMPLE_LINES:
        return False
    try:
        read(file, ReadOptions())
    except TopomapError:
        return False
    return True


def read(file: InputFile, options: ReadOptions) -> Traffic:
    header = _header(file)
    if header is None:
        raise file.error("this does not begin as a METIS graph does", "begin with: vertices edges [flags]")
    check_rank_count(header.vertices, file, header.line)
    lists = _vertex_lists(file, header)
    degrees, leftover = np.divmod(lists.counts - header.leading, header.stride)
    for row in np.flatnonzero((degrees < 0) | (leftover != 0))[:1]:
        problem = f"{lists.counts[row]} numbers do not fit the flags in this METIS graph's header"
        raise file.error(problem, "check the flags, and that the file is not cut short", int(lists.lines[row]))
    if degrees.sum() != 2 * header.edges:
        raise file.error(
            f"this METIS header promises {header.vertices:,} vertices and {header.edges:,} edges, but "
            f"{len(degrees):,} lines list {degrees.sum():,} of the {2 * header.edges:,} ends",
            "the file may be cut short; if it is not a METIS graph, pass --format",
            header.line,
        )
    starts = np.cumsum(lists.counts) - lists.counts
    neighbours = np.delete(lists.values, (starts[:, None] + np.arange(header.leading)).ravel())
    dst = neighbours[:: header.stride]
    weights = neighbours[1::2] if header.stride == 2 else np.ones(len(dst), np.int64)
    src = np.repeat(np.arange(1, len(degrees) + 1), degrees)
    return undirected_traffic(Entries(file, src, dst, weights, None, lists.lines[src - 1]), header.vertices, 1)


def _vertex_lists(file: InputFile, header: _Header) -> NumberLists:
    """A blank line is a vertex without neighbours, unless there are enough vertices without the blank lines."""
    lists = read_lists(file, header.line + 1)
    filled = lists.counts > 0
    if filled.sum() == header.vertices:
        return NumberLists(lists.values, lists.counts[filled], lists.lines[filled])
    if filled[header.vertices :].any():
        raise file.error(
            f"there are more lines than the {header.vertices:,} vertices in this METIS graph's header",
            "correct the header; if this is not a METIS graph, pass --format",
            int(lists.lines[header.vertices + filled[header.vertices :].argmax()]),
        )
    return NumberLists(lists.values, lists.counts[: header.vertices], lists.lines[: header.vertices])
