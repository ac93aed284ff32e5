"""Turns a placement on a torus so that it suits routes that finish one axis before they start on the next."""

import itertools
import math

import numpy as np

from topomap.base.values import Floats, Int32s, Int64s
from topomap.place.evaluate import arriving_bytes
from topomap.place.fixed_routes.order import HostOrder
from topomap.place.slots import Slots
from topomap.trace.flows import Flows

# Flows between hosts that are followed in all. This bounds the time on dense traffic.
_MAX_FLOWS_FOLLOWED = 1_000_000
# Unlike the maximum, a high norm of the loads also rewards relieving one of several equally busy links.
_NORM_ORDER = 16
_ROUNDING = 1e-9


def turn_torus(flows: Flows, slots: Slots, host: Int32s, position: Int64s) -> HostOrder | None:
    """`host` is by rank, and `position` is each host's number in the fabric. The job must have the whole torus."""
    routes = slots.network.routes
    if not len(routes.relays) == routes.terminals == len(position) or len(set(slots.layouts)) > 1:
        return None
    shape = _shape_of(position[routes.links.a], position[routes.links.b], len(position))
    turns = _turns(shape)
    if not turns:
        return None
    arriving = arriving_bytes(flows, host, routes.terminal_of_host)
    dst, src = np.nonzero(arriving)
    if not 0 < len(src) < _MAX_FLOWS_FOLLOWED / 2:
        return None
    sizes = arriving[dst, src]

    # A shift changes no load, and the turns leave the origin, with rank 0, in place.
    given = _coordinates(position, shape)
    place = _numbers(given - given[:, host[:1]], shape)
    host_at = np.argsort(place)
    loads = first_loads = _loads(shape, place[src], place[dst], sizes)
    untried = len(turns)
    for turn in itertools.islice(itertools.cycle(turns), _MAX_FLOWS_FOLLOWED // len(src)):
        turned = _loads(shape, turn[place][src], turn[place][dst], sizes)
        if _norm(turned) < _norm(loads) * (1 - _ROUNDING):
            place, loads, untried = turn[place], turned, len(turns)
        untried -= 1
        if not untried:
            break
    bytes_per_s = np.median(routes.links.bandwidth_bytes_per_s)
    return HostOrder(host_at[place], float(first_loads.max() / bytes_per_s), float(loads.max() / bytes_per_s))


def _coordinates(numbers: Int64s, shape: list[int]) -> Int64s:
    return np.array(np.unravel_index(numbers, shape, order="F"))


def _numbers(coordinates: Int64s, shape: list[int]) -> Int64s:
    return np.asarray(np.ravel_multi_index(tuple(coordinates), shape, mode="wrap", order="F"))


def _shape_of(a: Int64s, b: Int64s, hosts: int) -> list[int]:
    """The length of each axis, fastest first, if these cables make a torus that is numbered axis by axis. Else none."""
    cables = set(map(frozenset, zip(a.tolist(), b.tolist(), strict=True)))
    shape: list[int] = []
    while (stride := math.prod(shape)) < hosts:
        length = next(k for k in itertools.count(1) if frozenset(((k - 1) * stride, k * stride)) not in cables)
        if length == 1 or stride * length > hosts:
            return []
        shape.append(length)
    everywhere = _coordinates(np.arange(hosts), shape)
    ahead = (_numbers(everywhere + step[:, None], shape) for step in np.eye(len(shape), dtype=int))
    return shape if cables == {frozenset(ends) for row in ahead for ends in enumerate(row.tolist())} else []


def _turns(shape: list[int]) -> list[Int64s]:
    """Where each place goes when two axes of one length are exchanged. A ring of four is a square: two axes of two."""
    if not shape:
        return []
    sides = [side for length in shape for side in ((2, 2) if length == 4 else (length,))]
    rings = _coordinates(np.arange(math.prod(shape)), shape)
    gray_coded = np.where(np.array(shape)[:, None] == 4, rings ^ (rings >> 1), rings)
    corner = _numbers(gray_coded, shape)
    place_at = np.argsort(corner).reshape(sides, order="F")
    pairs = itertools.combinations(range(len(sides)), 2)
    return [place_at.swapaxes(i, j).ravel(order="F")[corner] for i, j in pairs if sides[i] == sides[j]]


def _loads(shape: list[int], src: Int64s, dst: Int64s, sizes: Floats) -> Floats:
    """The most that each link can carry. Networks differ in which way they go halfway round a ring, so both count."""
    hosts, loads = math.prod(shape), []
    for axis, length in enumerate(shape):
        stride = math.prod(shape[:axis])
        ring = dst % stride + src // (stride * length) * stride
        start, end = src // stride % length, dst // stride % length
        for first, last in ((start, end), (end, start)):
            hops = (last - first) % length
            taking = sizes * (2 * hops <= length)
            # Each ring is unrolled twice. A flow raises the load where it joins, and lowers it where it leaves.
            joins = 2 * length * ring + first
            steps = np.bincount(joins, taking, 2 * hosts) - np.bincount(joins + hops, taking, 2 * hosts)
            loads.append(steps.reshape(-1, 2 * length).cumsum(axis=1).reshape(-1, 2, length).sum(axis=1).ravel())
    return np.concatenate(loads)


def _norm(loads: Floats) -> float:
    return float(loads.max() * np.linalg.norm(loads / loads.max(), _NORM_ORDER))
