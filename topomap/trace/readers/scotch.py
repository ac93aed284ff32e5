"""Scotch source graphs (.grf): `0`, `vertices arcs`, `base flags`, then each vertex's degree and neighbours."""

import re

import numpy as np

from topomap.base.input_file import InputFile
from topomap.text.lists import NumberLists, read_lists
from topomap.text.numbers import NumberArray
from topomap.trace.readers.entries import Entries, check_rank_count
from topomap.trace.readers.graphs import undirected_traffic
from topomap.trace.readers.options import ReadOptions
from topomap.trace.traffic import Traffic

_HEADER = re.compile(r"0\n([0-9]{1,18})[ \t]+([0-9]{1,18})\n([01])[ \t]+([01]{1,3})")
_COMMENTS = ("%", "#")
_CUT_HINT = "check the header's counts and flags; the file may be cut short"


def _header(file: InputFile) -> re.Match[str] | None:
    return _HEADER.fullmatch("\n".join(text for _, text in file.head(3, _COMMENTS)))


def recognises(file: InputFile) -> bool:
    return file.suffix == ".grf" or _header(file) is not None


def read(file: InputFile, options: ReadOptions) -> Traffic:
    header = _header(file)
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
        return undirected_traffic(_by_label(file, entries, lists.values[starts], src), vertices, 0)
    return undirected_traffic(entries, vertices, base)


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
