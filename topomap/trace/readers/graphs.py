"""The graph files of METIS and Scotch. In both, each undirected edge stands in the lists of both its ends.

METIS has a header `vertices edges [flags [constraints]]`, and then a line of neighbours per vertex, counted from 1.
Scotch (.grf) has the lines `0`, `vertices arcs` and `base flags`, and then each vertex's degree and neighbours.
"""

import itertools
import re
from dataclasses import dataclass, replace

import numpy as np

from topomap.base.errors import TopomapError
from topomap.base.input_file import InputFile
from topomap.text.lists import NumberLists, read_lists
from topomap.text.numbers import NumberArray
from topomap.text.rows import content
from topomap.trace.readers.entries import Entries, check_rank_count
from topomap.trace.readers.options import ReadOptions
from topomap.trace.row_groups import RowGroups
from topomap.trace.traffic import Traffic

_METIS_HEADER = re.compile(r"0*([1-9][0-9]{0,17})\s+([0-9]{1,18})(?:\s+([01]{1,3})(?:\s+([0-9]{1,4}))?)?\s*")
_METIS_SUFFIXES = (".graph", ".metis", ".mgraph")
_COMMENTS = ("%", "#")
_SAMPLE_LINES = 50
_SCOTCH_HEADER = re.compile(r"0\n([0-9]{1,18})[ \t]+([0-9]{1,18})\n([01])[ \t]+([01]{1,3})")
_CUT_HINT = "check the header's counts and flags; the file may be cut short"


@dataclass(frozen=True)
class _MetisHeader:
    """A vertex's line has `leading` numbers about the vertex itself, and then `stride` for each neighbour."""

    line: int
    vertices: int
    edges: int
    leading: int
    stride: int


def _metis_header(file: InputFile) -> _MetisHeader | None:
    for line, text in file.head(1, _COMMENTS):
        if match := _METIS_HEADER.fullmatch(content(text)):
            sizes, vertex_weights, edge_weights = map(int, (match[3] or "").zfill(3))
            leading = sizes + vertex_weights * max(1, int(match[4] or 1))
            return _MetisHeader(line, int(match[1]), int(match[2]), leading, 1 + edge_weights)
    return None


def is_metis(file: InputFile) -> bool:
    """The header alone could be a row of a table. Uneven lines settle it, or else that the whole file adds up."""
    header = _metis_header(file)
    if header is None:
        return False
    widths = [len(content(text).split()) for _, text in file.head(_SAMPLE_LINES, _COMMENTS)]
    triangle = all(after == before - 1 for before, after in itertools.pairwise(widths)) and widths[-1] == 1
    fitting = all((width - header.leading) % header.stride == 0 for width in widths[1:])
    if file.suffix in _METIS_SUFFIXES or (len(set(widths)) > 1 and fitting and not triangle):
        return True
    if not (fitting and header.edges) or abs(file.text.count("\n") - header.vertices) > _SAMPLE_LINES:
        return False
    try:
        read_metis(file, ReadOptions())
    except TopomapError:
        return False
    return True


def read_metis(file: InputFile, options: ReadOptions) -> Traffic:
    header = _metis_header(file)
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
    return _undirected_traffic(Entries(file, src, dst, weights, None, lists.lines[src - 1]), header.vertices, 1)


def _vertex_lists(file: InputFile, header: _MetisHeader) -> NumberLists:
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


def _scotch_header(file: InputFile) -> re.Match[str] | None:
    return _SCOTCH_HEADER.fullmatch("\n".join(text for _, text in file.head(3, _COMMENTS)))


def is_scotch(file: InputFile) -> bool:
    return file.suffix == ".grf" or _scotch_header(file) is not None


def read_scotch(file: InputFile, options: ReadOptions) -> Traffic:
    header = _scotch_header(file)
    if header is None:
        raise file.error("this does not begin as a Scotch graph does", "begin with lines 0, vertices arcs, base flags")
    vertices, arcs, base = map(int, header.group(1, 2, 3))
    labelled, edge_weights, vertex_weights = map(int, header[4].zfill(3))
    check_rank_count(vertices, file)
    lists = read_lists(file, file.head(3, _COMMENTS)[-1][0] + 1)
    leading, stride = labelled + vertex_weights + 1, 1 + edge_weights
    if len(lists.values) != vertices * leading + arcs * stride:
        problem = (
            f"the header promises {vertices * leading + arcs * stride:,} numbers, and {len(lists.values):,} follow"
        )
        raise file.error(problem, _CUT_HINT)

    starts = _vertex_starts(file, lists, vertices, leading, stride)
    degrees = lists.values[starts + leading - 1].astype(np.int64)
    neighbours = np.delete(lists.values, (starts[:, None] + np.arange(leading)).ravel())
    src, dst = np.repeat(np.arange(vertices), degrees), neighbours[edge_weights::stride]
    weights = neighbours[::2] if edge_weights else np.ones(arcs, np.int64)
    lines = np.repeat(lists.lines, lists.counts)[starts][src]
    entries = Entries(file, src + base, dst, weights, None, lines)
    if labelled:
        return _undirected_traffic(_by_label(file, entries, lists.values[starts], src), vertices, 0)
    return _undirected_traffic(entries, vertices, base)


def _vertex_starts(file: InputFile, lists: NumberLists, vertices: int, leading: int, stride: int) -> NumberArray:
    """Where each vertex begins among the numbers. Line ends mean nothing in this format, so degrees lead the way."""
    values, starts, position = lists.values, [], 0
    for vertex in range(vertices):
        starts.append(position)
        degree = values.item(position + leading - 1)
        position += leading + int(degree) * stride
        spare = len(values) - position - (vertices - 1 - vertex) * leading
        if degree < 0 or degree != int(degree) or spare < 0 or (spare and vertex == vertices - 1):
            raise file.error(f"the degree {degree} does not fit the numbers left", _CUT_HINT, lists.line_of(starts[-1]))
    return np.array(starts)


def _by_label(file: InputFile, arcs: Entries, labels: NumberArray, src: NumberArray) -> Entries:
    """Ranks follow the labels in ascending order."""
    ordered, rank = np.unique(labels, return_inverse=True)
    if len(ordered) < len(labels):
        raise file.error("two vertices have the same label", "give each its own")
    arcs.refuse(~np.isin(arcs.dst, ordered), arcs.dst, "no vertex has the label {}", _CUT_HINT)
    return Entries(arcs.path, rank[src], np.searchsorted(ordered, arcs.dst), arcs.weights, None, arcs.lines)


def _undirected_traffic(arcs: Entries, vertices: int, base: int) -> Traffic:
    """Each edge once, from its lower rank. An edge that its two ends do not list alike is an error."""
    for end in (arcs.src, arcs.dst):
        bad = (end < base) | (end >= vertices + base) | (end != np.rint(end))
        arcs.refuse(bad, end, f"{{}} is not a vertex from {base} to {vertices + base - 1}", "check the header's flags")
    arcs.refuse(arcs.src == arcs.dst, arcs.src, "vertex {} lists itself", "remove the loop, or check the header")
    _check_symmetry(arcs)
    return replace(arcs.take(arcs.src < arcs.dst).traffic(vertices, base), directed=False)


def _check_symmetry(arcs: Entries) -> None:
    low, high = (pick(arcs.src, arcs.dst).astype(np.int64) for pick in (np.minimum, np.maximum))
    same, sign = RowGroups(low, high), np.where(arcs.src < arcs.dst, 1, -1)
    for arc in same.first_row[(same.sum(sign) != 0) | (same.sum(sign * arcs.weights) != 0)][:1]:
        raise arcs.error(
            arc,
            f"vertex {arcs.src[arc]:.0f} lists {arcs.dst[arc]:.0f}, which does not list it with the same weight",
            "list each edge at both ends; the file may be cut short",
        )
