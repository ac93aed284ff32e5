"""Made-up traces with known shapes, phases and times."""

import dataclasses

import numpy as np

from topomap.trace.grids import grid_traffic
from topomap.trace.tables import (
    NO_ROOT,
    Bursts,
    Call,
    CallTimes,
    Collective,
    Gaps,
    Group,
    Spans,
    Timeline,
    Timing,
)
from topomap.trace.traffic import Traffic


def halo(shape, *, periodic=False, shuffled=False):
    """Ten messages of 6,553.6 bytes from each rank to each neighbour."""
    grid = grid_traffic(shape, periodic=periodic)
    name = np.random.default_rng(0).permutation(grid.ranks) if shuffled else np.arange(grid.ranks)
    pairs = grid.pairs
    return Traffic.from_pairs(name[pairs.src], name[pairs.dst], pairs.bytes, np.full(len(pairs), 10), ranks=grid.ranks)


def with_collective(traffic, operation, size_bytes, *, calls=1, calls_by_interval=None):
    """Adds `calls` calls on all ranks, each of `size_bytes`."""
    collective = Collective(operation, 0, NO_ROOT, 0, calls, np.array([size_bytes * calls]), calls_by_interval)
    everyone = Group(np.arange(traffic.ranks))
    return dataclasses.replace(traffic, groups=(everyone,), collectives=(*traffic.collectives, collective))


def timed(stages, waiting_s):
    """Each stage, a point-to-point `Traffic` or None for a pause, fills one second. `waiting_s` is for each rank."""
    active = [(second, stage.pairs) for second, stage in enumerate(stages) if stage is not None]
    ranks = max(stage.ranks for stage in stages if stage is not None)
    src, dst, sent, messages = (
        np.concatenate([getattr(pairs, column) for _, pairs in active])
        for column in ("src", "dst", "bytes", "messages")
    )
    whole = Traffic.from_pairs(src, dst, sent, messages, ranks=ranks)
    row = np.searchsorted(whole.pairs.src.astype(int) * ranks + whole.pairs.dst, src.astype(int) * ranks + dst)
    interval = np.concatenate([np.full(len(pairs), second) for second, pairs in active])
    rank, zeros = np.arange(ranks), np.zeros(ranks, int)
    timing = Timing(
        interval_s=1.0,
        intervals=len(stages),
        spans=Spans(rank, zeros, np.full(ranks, float(len(stages)))),
        calls=CallTimes(rank, zeros, zeros + Call.WAIT, zeros + 1, zeros + waiting_s),
        timeline=Timeline(row, interval, sent, messages),
        gaps=Gaps.empty(),
        bursts=Bursts.empty(),
    )
    return dataclasses.replace(whole, timing=timing)
