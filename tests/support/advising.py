"""Made-up traces and machines, for advice whose answer is known."""

import dataclasses

import numpy as np

from support.planning import cluster_of, node_of
from topomap.machine.fabric import Fabric, Links
from topomap.machine.profile import CopyCurve, Profile
from topomap.system.nic import Nic
from topomap.trace.tables import (
    NO_ROOT,
    Bursts,
    Call,
    CallTimes,
    Collective,
    Gaps,
    Group,
    Pairs,
    Spans,
    TcpConnections,
    Timeline,
    Timing,
)
from topomap.trace.traffic import Traffic

KIB = 1024
TCP_NODE = dataclasses.replace(node_of("core:1 pu:1"), nics=(Nic("eth0", (0,), interface="eth0"),))


def table(kind, *rows):
    return kind(*map(np.array, zip(*rows, strict=True)))


def stream(size_bytes, messages, *, wall_s=10.0, calls=(), peak_bytes=0, idle_gaps=0):
    """Rank 0 sends to rank 1. `calls` has each rank's (kind, seconds)."""
    rows = [(rank, 0, kind, 1, seconds) for rank in (0, 1) for kind, seconds in calls or [(Call.SEND, 1.0)]]
    timing = Timing(
        wall_s,
        1,
        table(Spans, (0, 0, wall_s), (1, 0, wall_s)),
        table(CallTimes, *rows),
        table(Timeline, (0, 0, size_bytes * messages, messages)),
        Gaps.empty(),
        table(Bursts, (0, peak_bytes or size_bytes, 1.0 if idle_gaps else 0.01, idle_gaps)),
    )
    return dataclasses.replace(Traffic.from_pairs([0], [1], [size_bytes * messages], [messages]), timing=timing)


def limited(buffer_bytes, acked_bytes, limited_s):
    """A stream that was busy for 10 s on a round trip of 20 ms, and waited for the receiver's window."""
    sender = (0, 1, 9, 0.02, 0.02, 10**5, buffer_bytes, 64 * KIB, int(acked_bytes), 10**4, 0, 10.0, limited_s, 0.0)
    receiver = (1, 0, 9, 0.02, 0.02, 10**4, 16 * KIB, buffer_bytes, 100, 2, 0, 0.04, 0.0, 0.0)
    return dataclasses.replace(stream(1 << 20, 14), tcp=table(TcpConnections, sender, receiver))


def two_hosts(node=TCP_NODE, *, round_trip_s=0.02, rate=12.5e6, overlap_ratio=None):
    links = table(Links, *((host, 2, rate, round_trip_s / 4 * 1e9) for host in (0, 1)))
    fabric = Fabric(("n0", "n1"), ("switch",), links, measured=True, overlap_ratio=overlap_ratio)
    return cluster_of(node, 2, fabric=fabric)


def with_collective(traffic, operation, size_bytes):
    collective = Collective(operation, 0, NO_ROOT, 0, 1, np.array([size_bytes]))
    return dataclasses.replace(traffic, groups=(Group(np.arange(traffic.ranks)),), collectives=(collective,))


def copying(wins_from_bytes, **profile):
    """Two copies run at 4 GB/s. One runs at half of that below `wins_from_bytes`, and at twice that from there."""
    sizes = tuple(KIB << shift for shift in range(2, 13))
    rates = {"shared": (4e9,) * len(sizes), "cma": tuple(8e9 if size >= wins_from_bytes else 2e9 for size in sizes)}
    curves = tuple(CopyCurve(method, "core", True, sizes, rates[method]) for method in rates)
    return cluster_of(node_of("core:4 pu:1", profile=Profile(copies=curves, **profile)))


def _timing(ranks, call, seconds, timeline, bursts):
    spans = table(Spans, *((rank, 0, 10.0) for rank in range(ranks)))
    calls = table(CallTimes, *((rank, 0, call, 1, float(seconds)) for rank in range(ranks)))
    return Timing(10.0, 1, spans, calls, timeline, Gaps.empty(), bursts)


def gathering(senders, size_bytes, messages, *, peak_bytes):
    """Each of the other ranks sends to rank 0, in a run of 10 s."""
    sent = [size_bytes * messages] * senders
    traffic = Traffic.from_pairs(range(1, senders + 1), [0] * senders, sent, [messages] * senders)
    timeline = table(Timeline, *((pair, 0, sent[0], messages) for pair in range(senders)))
    bursts = table(Bursts, *((pair, peak_bytes, 0.01, 0) for pair in range(senders)))
    return dataclasses.replace(traffic, timing=_timing(senders + 1, Call.SEND, 1, timeline, bursts))


def repeated(operation, ranks, size_bytes, calls, collective_s):
    """One collective on all ranks, in a run of 10 s under Open MPI."""
    call = Collective(operation, 0, 0 if operation == "bcast" else NO_ROOT, 0, calls, np.array([size_bytes * calls]))
    timing = _timing(ranks, Call.COLLECTIVE, collective_s, Timeline.empty(), Bursts.empty())
    groups = (Group(np.arange(ranks)),)
    return Traffic(
        ranks, Pairs.empty(), groups=groups, collectives=(call,), timing=timing, mpi_library="Open MPI v4.1.4"
    )


def two_locations(rate_bytes_per_s=0):
    """Two hosts of two cores on each of two switches. No rate is known but, if it is given, that of the NICs."""
    links = table(Links, *((a, b, np.nan, np.nan) for a, b in ((0, 4), (1, 4), (2, 5), (3, 5), (4, 6), (5, 6))))
    nic = dataclasses.replace(TCP_NODE.nics[0], rate_bytes_per_s=rate_bytes_per_s)
    return cluster_of(
        dataclasses.replace(node_of("core:2 pu:1"), nics=(nic,)),
        4,
        fabric=Fabric(("n0", "n1", "n2", "n3"), ("sw0", "sw1", "top"), links),
    )
