"""The tables that a `Traffic` is made of. Ranks are world ranks throughout."""

import enum
from dataclasses import dataclass

import numpy as np

from topomap.base.values import ArrayValue, Floats, Int32s, Int64s, Table, Uint8s

UNKNOWN = -1
"""A count that the source did not give."""

NO_ROOT = -1

BUCKETS = 64
"""Histograms go by powers of two: bucket 0 is zero, and bucket b is 2^(b-1) to 2^b - 1."""

IDLE_GAP_S = 0.2
"""Linux's shortest retransmission timeout. A TCP connection that rests for longer starts slowly again."""

ROOTED_OPERATIONS = frozenset({"bcast", "reduce", "gather", "gatherv", "scatter", "scatterv"})
OPERATIONS = ROOTED_OPERATIONS | {
    "allgather",
    "allgatherv",
    "allreduce",
    "alltoall",
    "alltoallv",
    "barrier",
    "reduce_scatter",
    "scan",
}
"""Non-blocking and persistent forms go by the blocking name. Alltoallw is "alltoallv", and Exscan is "scan"."""


class Kind(enum.IntEnum):
    P2P = 0
    RMA = 1
    COLLECTIVE = 2


class Call(enum.IntEnum):
    """The kinds of MPI call that time is booked to."""

    SEND = 0  # blocking sends, and Sendrecv
    RECEIVE = 1  # blocking receives and probes
    POST = 2  # Isend, Irecv and Start
    WAIT = 3  # Wait, Test and Iprobe
    COLLECTIVE = 4
    RMA = 5
    IO = 6
    SETUP = 7  # making and freeing communicators, windows and persistent requests


@dataclass(frozen=True, eq=False)
class Pairs(Table):
    """Data that flowed from `src` to `dst`. `phase` indexes `Traffic.phases`.

    Rows of kind COLLECTIVE are those whose pairs are known exactly, as with neighbourhood collectives or another
    tool's record of the wire. They never repeat what `Traffic.collectives` holds.
    """

    src: Int32s
    dst: Int32s
    bytes: Int64s
    messages: Int64s
    kind: Uint8s
    phase: Int32s


@dataclass(frozen=True, eq=False)
class Sizes(Table):
    """Message sizes of row `pair` of the pairs. Bucket 0 is empty messages; bucket b is 2^(b-1) to 2^b - 1 bytes.

    `bytes` is UNKNOWN where the source counted only messages.
    """

    pair: Int64s
    bucket: Uint8s
    messages: Int64s
    bytes: Int64s


@dataclass(frozen=True, eq=False)
class Collective(ArrayValue):
    """`calls` calls of one operation with one root and of similar size, on `Traffic.groups[group]`.

    `root` is a position in the group. `bytes` is summed over the calls, and is what one member contributes for one
    receiver: one value if all members agree, else one for each member. For "scatterv" and "reduce_scatter" a member's
    value is what it gets from one sender. `calls_by_interval` goes with `Timing.intervals`.
    """

    operation: str
    group: int
    root: int
    phase: int
    calls: int
    bytes: Int64s
    calls_by_interval: Int64s | None = None


@dataclass(frozen=True, eq=False)
class Group(ArrayValue):
    """The members of a communicator, in its own order.

    An intercommunicator lists one side after the other, and `first_side` is the size of the first.
    """

    members: Int32s
    first_side: int = 0

    def peer_counts(self) -> Int64s:
        """How many others each member can send to."""
        size = len(self.members)
        return np.where(np.arange(size) < self.first_side, size - self.first_side, self.first_side or size - 1)


@dataclass(frozen=True, eq=False)
class TracedBinding(ArrayValue):
    """Where each rank ran: indexes into `hosts` and into `cpu_lists`, which are Linux lists of OS indexes."""

    hosts: tuple[str, ...]
    host: Int32s
    cpu_lists: tuple[str, ...]
    cpu_list: Int32s


@dataclass(frozen=True, eq=False)
class CartesianTopology(ArrayValue):
    """A grid that the program declared. The members of its group lie on it in row-major order."""

    group: int
    dims: tuple[int, ...]
    periodic: tuple[bool, ...]


@dataclass(frozen=True, eq=False)
class Edges(Table):
    src: Int32s
    dst: Int32s
    weight: Int32s


@dataclass(frozen=True, eq=False)
class GraphTopology(ArrayValue):
    """A graph that the program declared. Edges that were given no weight have weight 1."""

    group: int
    edges: Edges


@dataclass(frozen=True, eq=False)
class Spans(Table):
    """The wall time that a rank spent in a phase, from MPI_Init to MPI_Finalize and without pauses."""

    rank: Int32s
    phase: Int32s
    seconds: Floats


@dataclass(frozen=True, eq=False)
class CallTimes(Table):
    """Time inside MPI. `call` is a `Call`. The times of a rank's threads add up, and may exceed its wall time."""

    rank: Int32s
    phase: Int32s
    call: Uint8s
    calls: Int64s
    seconds: Floats


@dataclass(frozen=True, eq=False)
class Timeline(Table):
    """What row `pair` of the pairs carried in one interval of time."""

    pair: Int64s
    interval: Uint8s
    bytes: Int64s
    messages: Int64s


@dataclass(frozen=True, eq=False)
class Gaps(Table):
    """A histogram of the nanoseconds from one of a rank's point-to-point sends to its next, to whichever peer."""

    rank: Int32s
    phase: Int32s
    bucket: Uint8s
    gaps: Int64s


@dataclass(frozen=True, eq=False)
class Bursts(Table):
    """How unevenly the point-to-point row `pair` was used. `idle_gaps` counts gaps of more than IDLE_GAP_S.

    A message is in flight from the call that starts it to the call that completes it at the sender.
    """

    pair: Int64s
    peak_bytes_in_flight: Int64s
    longest_gap_s: Floats
    idle_gaps: Int64s


@dataclass(frozen=True, eq=False)
class Timing(ArrayValue):
    """Time counts from each rank's return from MPI_Init, and is cut into `intervals` of `interval_s` each."""

    interval_s: float
    intervals: int
    spans: Spans
    calls: CallTimes
    timeline: Timeline
    gaps: Gaps
    bursts: Bursts

    def wall_s(self, ranks: int) -> Floats:
        """Each rank's wall time."""
        return np.bincount(self.spans.rank, self.spans.seconds, ranks).astype(np.float64)

    def mpi_s(self, ranks: int) -> Floats:
        """Time inside MPI, with a row for each rank and a column for each `Call`."""
        cell = self.calls.rank.astype(np.int64) * len(Call) + self.calls.call
        return np.bincount(cell, self.calls.seconds, ranks * len(Call)).astype(np.float64).reshape(ranks, len(Call))


@dataclass(frozen=True, eq=False)
class TcpConnections(Table):
    """TCP_INFO of the connections between ranks, with a row for each end, as seen by `src` when it sends to `dst`.

    `rtt_s` is from the last sample, the `max_` columns are the largest of all samples, and the rest are the kernel's
    totals. Of the `busy_s` with data to send, some was limited by the receiver's window or the sender's buffer.
    """

    src: Int32s
    dst: Int32s
    samples: Int64s
    rtt_s: Floats
    min_rtt_s: Floats
    max_congestion_window_bytes: Int64s
    max_send_buffer_bytes: Int64s
    max_receive_buffer_bytes: Int64s
    acked_bytes: Int64s
    segments: Int64s
    retransmitted_segments: Int64s
    busy_s: Floats
    receive_window_limited_s: Floats
    send_buffer_limited_s: Floats
