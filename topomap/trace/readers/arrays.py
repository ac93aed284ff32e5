"""Traffic from a matrix in memory, dense or sparse, whose row is the sender and whose column is the receiver."""

from dataclasses import replace
from typing import Any

import numpy as np

from topomap.base.errors import TopomapError
from topomap.base.files import StrPath
from topomap.base.limits import MAX_RANKS
from topomap.text.numbers import NumberArray
from topomap.trace.readers.entries import Entries, announce, check_rank_count
from topomap.trace.tables import Kind
from topomap.trace.traffic import Traffic


def traffic_from_matrix(bytes: Any, messages: Any = None) -> Traffic:
    """Traffic from a square matrix of bytes: nested lists, a NumPy array or a SciPy sparse matrix.

    `messages` is an optional second matrix of the same size, with the count of messages.
    """
    traffic = matrix_traffic(*_entries(bytes))
    if messages is None:
        return traffic
    entries, ranks = _entries(messages)
    return with_messages(traffic, entries.traffic(ranks), None)


def _entries(matrix: Any) -> tuple[Entries, int]:
    if hasattr(matrix, "tocoo"):
        ranks, sparse = square_size(matrix.shape, None), matrix.tocoo()
        return Entries(None, sparse.row, sparse.col, numeric(sparse.data, None)), ranks
    try:
        array = np.asarray(matrix)
    except ValueError as error:
        raise TopomapError("the rows of this matrix differ in length", hint="give a square matrix") from error
    return dense_entries(array, None), len(array)


def square_size(shape: tuple[int, ...], path: StrPath | None) -> int:
    if len(shape) != 2 or shape[0] != shape[1]:
        hint = "give a square matrix, with a row and a column for each rank"
        raise TopomapError(f"this array has the shape {shape}", hint=hint, path=path)
    check_rank_count(shape[0], path)
    return shape[0]


def numeric(array: NumberArray, path: StrPath | None) -> NumberArray:
    """The values in 64 bits, in which checking and scaling them cannot overflow."""
    if array.dtype.kind not in "biuf":
        raise TopomapError(f"this array holds {array.dtype.name} values", hint="give real numbers", path=path)
    if array.dtype.kind == "f":
        return array.astype(np.float64)
    return array.astype(np.uint64 if array.dtype.kind == "u" and array.max(initial=0) >= 2**63 else np.int64)


def dense_entries(array: NumberArray, path: StrPath | None) -> Entries:
    square_size(array.shape, path)
    numeric(array[:1, :1], path)
    src, dst = np.nonzero(array)
    return Entries(path, src, dst, numeric(array[src, dst], path))


def matrix_traffic(entries: Entries, ranks: int) -> Traffic:
    """Traffic stays directed even if only one triangle is filled, but then the user is told."""
    traffic = entries.traffic(ranks)
    upward, downward = ((a < b).sum() for a, b in ((entries.src, entries.dst), (entries.dst, entries.src)))
    if min(upward, downward) == 0 and max(upward, downward) > 1:
        half = "upper" if upward else "lower"
        announce(entries.path, f"only the {half} triangle is filled; it is read as one-way traffic, and not mirrored")
    return traffic


def with_messages(traffic: Traffic, counts: Traffic, path: StrPath | None) -> Traffic:
    """`traffic` with the weights of `counts`, which came from `path`, as its message counts."""

    def refusal(problem: str, hint: str) -> TopomapError:
        return TopomapError(problem, hint=hint, path=path)

    pairs, counted = traffic.pairs, counts.pairs
    if (pairs.messages >= 0).any() or (pairs.kind != Kind.P2P).any() or len(traffic.phases) > 1 or traffic.collectives:
        raise refusal("the traffic has its own message counts", "leave out --messages")
    if counts.ranks != traffic.ranks:
        problem = f"the message counts are for {counts.ranks:,} ranks, and the bytes for {traffic.ranks:,}"
        raise refusal(problem, "give two matrices from the same run")
    if counts.notes or traffic.notes:
        raise refusal("bytes or message counts have fractions", "give both as whole numbers, or in one edge list")
    sent, counted_keys = [part.src.astype(np.int64) * MAX_RANKS + part.dst for part in (pairs, counted)]
    for row in np.flatnonzero(~np.isin(sent, counted_keys))[:1]:
        problem = f"rank {pairs.src[row]} sends bytes to rank {pairs.dst[row]}, but no messages"
        raise refusal(problem, "give two matrices from the same run")
    volume = np.zeros(len(counted), np.int64)
    volume[np.searchsorted(counted_keys, sent)] = pairs.bytes
    return replace(traffic, pairs=replace(counted, bytes=volume, messages=counted.bytes))
