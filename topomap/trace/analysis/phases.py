"""Traffic over time, and the stretches of a run in which the same ranks talk to each other."""

import numpy as np

from topomap.base.values import Floats
from topomap.trace.tables import ROOTED_OPERATIONS, Collective, Kind, Timing
from topomap.trace.traffic import Range, Traffic

# An interval continues a stretch if its bytes are spread over the pairs this much alike (a cosine).
_ALIKE = 0.5
# An interval with less than this share of the busy intervals' median is a pause, and decides nothing.
_QUIET = 0.02
# Pairs are hashed into so many cells, which keeps cosines to within a few percent at any size.
_CELLS = 1 << 14
EXCHANGES = frozenset({"allgather", "allgatherv", "alltoall", "alltoallv", "reduce_scatter"})


def activity(traffic: Traffic, timing: Timing) -> Floats:
    """The bytes of each `Kind` (rows) in each interval (columns)."""
    line = timing.timeline
    cell = traffic.pairs.kind[line.pair].astype(np.int64) * timing.intervals + line.interval
    by_kind = np.bincount(cell, line.bytes, len(Kind) * timing.intervals).astype(float).reshape(len(Kind), -1)
    by_kind[Kind.COLLECTIVE] += _collective_bytes(traffic, timing).sum(axis=0)
    return by_kind


def stretches_of(traffic: Traffic) -> list[Range]:
    """The seconds at which each starts and ends. Empty without timing. A pause belongs to the stretch before it."""
    if (timing := traffic.timing) is None:
        return []
    profiles = _profiles(traffic, timing)
    volume = profiles.sum(axis=1)
    if not volume.any():
        return []
    starts, so_far = [0], np.zeros(profiles.shape[1])
    busy = np.flatnonzero(volume > _QUIET * np.median(volume[volume > 0])).tolist()
    for at, interval in enumerate(busy):
        # The next busy interval is consulted too, so that one odd step of a slow loop does not count as a new phase.
        if so_far.any() and all(_cosine(so_far, ahead) < _ALIKE for ahead in profiles[busy[at : at + 2]]):
            starts.append(interval)
            so_far[:] = 0
        so_far += profiles[interval]
    ends = [*starts[1:], int(np.flatnonzero(volume)[-1]) + 1]
    return [(start * timing.interval_s, end * timing.interval_s) for start, end in zip(starts, ends, strict=True)]


def _cosine(a: Floats, b: Floats) -> float:
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) or 1))


def _profiles(traffic: Traffic, timing: Timing) -> Floats:
    """A row of bytes for each interval. The columns are cells of pairs, and then the groups of collectives."""
    line, pairs = timing.timeline, traffic.pairs
    key = (pairs.src.astype(np.uint64) << np.uint64(32)) + pairs.dst.astype(np.uint64)
    hashed = ((key * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(40)).astype(np.int64) % _CELLS
    cell = line.interval.astype(np.int64) * _CELLS + hashed[line.pair]
    by_pair = np.bincount(cell, line.bytes, timing.intervals * _CELLS).reshape(timing.intervals, _CELLS)
    return np.hstack([by_pair, _collective_bytes(traffic, timing).T])


def _collective_bytes(traffic: Traffic, timing: Timing) -> Floats:
    """What the collectives of each group (rows) delivered in each interval (columns)."""
    by_group = np.zeros((len(traffic.groups), timing.intervals))
    for collective in traffic.collectives:
        if collective.calls_by_interval is not None:
            delivered = delivered_bytes(collective, len(traffic.groups[collective.group].members))
            by_group[collective.group] += delivered * collective.calls_by_interval / collective.calls
    return by_group


def delivered_bytes(collective: Collective, members: int) -> float:
    """The least that any algorithm must move."""
    operation = collective.operation
    blocks = members if operation in EXCHANGES else 1 if operation in ROOTED_OPERATIONS | {"scan"} else 2
    return float(collective.bytes.mean()) * blocks * (members - 1)
