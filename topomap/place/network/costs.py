"""The time that a byte and a message take between two terminals of a fabric."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from topomap.base.values import Floats
from topomap.machine.fabric import HostMatrix
from topomap.machine.profile import Speed
from topomap.place.network.routes import Routes
from topomap.place.network.wiring import Wiring

# What a link between switches adds to the time between two hosts on one switch. A switch takes 100 to 200 ns of a
# microsecond or so, and even a link with bandwidth to spare is shared with other flows and other jobs.
HOP_SHARE = 1 / 8
# Taken for a link whose bandwidth the fabric does not give.
ASSUMED_OVERSUBSCRIPTION = 2
# Where only a latency was measured, the sender is taken to wait for it once for each so many bytes.
ASSUMED_WINDOW_BYTES = 1 << 20
# Parts of a fabric with no link between them are taken to be this many times as far apart as any other hosts.
ISLAND_FACTOR = 2


@dataclass(frozen=True)
class TerminalCosts:
    """Matrices by terminal. The diagonal applies between two hosts of one terminal.

    `hops` counts links between switches. `islands` tells that some pair has neither a route nor a measurement.
    """

    hops: Floats
    per_byte: Floats
    per_message: Floats
    islands: bool


def price_fabric(wiring: Wiring, measured: HostMatrix | None, nic: Speed) -> tuple[Routes, TerminalCosts]:
    """The routes with a bandwidth assumed for each link that has none, and their costs. `measured` is by terminal."""
    routes, oversubscription = _settle_bandwidths(wiring)
    shared = routes.shared
    nic_per_byte = 1e9 / wiring.fastest_bytes_per_s
    # A route that climbs one oversubscribed link comes down another, so each bears half of the slowdown.
    link_per_byte = np.median(nic_per_byte) * (HOP_SHARE + np.maximum(oversubscription - 1, 0) / 2)
    link_latency_ns = np.nan_to_num(routes.links.latency_ns, nan=HOP_SHARE * nic.latency_ns)

    hops = routes.sums(shared.astype(float)).round()
    per_byte = np.maximum.outer(nic_per_byte, nic_per_byte) + routes.sums(shared * link_per_byte)
    per_message = np.add.outer(wiring.latency_ns, wiring.latency_ns) + routes.sums(shared * link_latency_ns)
    if measured is not None:
        hops[:] = 0
        per_byte, per_message = _prefer_measured(measured, per_byte, per_message, nic)
    islands = not np.isfinite(per_byte + per_message).all()
    return routes, TerminalCosts(hops, _bridged(per_byte), _bridged(per_message), islands)


def _settle_bandwidths(wiring: Wiring) -> tuple[Routes, Floats]:
    """A link's oversubscription is its load over its bandwidth while all hosts send to all at their full rate."""
    routes = wiring.routes
    given = routes.links.bandwidth_bytes_per_s
    unknown = np.isnan(given)
    one_cable = float(np.median(wiring.fastest_bytes_per_s))
    hosts = np.bincount(routes.terminal_of_host)
    rate = np.minimum.outer(wiring.total_bytes_per_s, wiring.total_bytes_per_s)
    demand = rate * np.outer(hosts, hosts) / max(hosts.sum() - 1, 1)
    load = _with_bandwidths(routes, np.where(unknown, one_cable, given)).loads(demand).max(axis=1)
    assumed = np.where(routes.shared, np.maximum(one_cable, load / ASSUMED_OVERSUBSCRIPTION), one_cable)
    return (
        _with_bandwidths(routes, np.where(unknown, assumed, given)),
        np.where(unknown, ASSUMED_OVERSUBSCRIPTION, load / given),
    )


def _with_bandwidths(routes: Routes, bytes_per_s: Floats) -> Routes:
    return dataclasses.replace(routes, links=dataclasses.replace(routes.links, bandwidth_bytes_per_s=bytes_per_s))


def _prefer_measured(measured: HostMatrix, per_byte: Floats, per_message: Floats, nic: Speed) -> tuple[Floats, Floats]:
    latency_ns, bandwidth = measured.latency_ns, measured.bandwidth_bytes_per_s
    pairs = ~np.eye(len(per_byte), dtype=bool)
    has_latency, has_bandwidth = pairs & (latency_ns >= 0), pairs & (bandwidth > 0)
    windowed = 1e9 / nic.bandwidth_bytes_per_s + latency_ns / ASSUMED_WINDOW_BYTES
    per_byte = np.where(has_latency & np.isinf(per_byte), windowed, per_byte)
    per_message = np.where(has_bandwidth & np.isinf(per_message), nic.latency_ns, per_message)
    return np.divide(1e9, bandwidth, out=per_byte, where=has_bandwidth), np.where(has_latency, latency_ns, per_message)


def _bridged(costs: Floats) -> Floats:
    known = np.isfinite(costs)
    return np.where(known, costs, ISLAND_FACTOR * costs[known].max())
