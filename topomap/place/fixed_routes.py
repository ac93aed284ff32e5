"""Of the orders of hosts that are equally good if flows spread over all routes, picks one that suits fixed routes.

A fat tree with fixed routes deals its hosts over the uplinks in turn, and all traffic for a host takes that host's
uplink ("D-mod-k"). A regular pattern can then crowd a few, which exchanging the ranks of hosts on one switch evens out.
On a torus, routes finish one axis before they start on the next, so it matters how the placement is turned.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from topomap.base.values import Floats, Int32s, Int64s
from topomap.model.links import arriving_bytes
from topomap.model.routes import Routes
from topomap.model.target import Target
from topomap.system.hostlist import match_hosts
from topomap.trace.flows import Flows

# The routes are assumed and not read from the network, so a small gain is no reason to move ranks.
_MIN_GAIN = 0.1
# Costs and times that are closer than this count as unchanged.
_UNCHANGED = 1 + 1e-6
# Bounds the table of bytes between hosts and host groups to 128 MiB.
_MAX_HOSTS_TIMES_HOST_GROUPS = 1 << 24

# Time grows with the cube of this. A switch with more stands for a whole network, whose routes are unknown.
_MAX_HOSTS_OF_SWITCH = 256
_ROUNDING = 1e-9

# Flows between hosts that are followed in all. This bounds the time on dense traffic.
_MAX_FLOWS_FOLLOWED = 1_000_000
# Unlike the maximum, a high norm of the loads also rewards unloading one of several equally busy links.
_NORM_ORDER = 16


def suit_fixed_routes(flows: Flows, target: Target, slot: Int32s) -> tuple[Int32s, float]:
    """The new slot of each rank, and the fraction of the busiest link's time that this saves under fixed routes.

    Rank 0 stays where it is. Neither the cost nor the busiest link's time under spreading rises.
    """
    network, fabric = target.hosts.network, target.cluster.fabric
    if fabric is None or not network.routes.shared.any():
        return slot, 0
    if len(network.names) * network.routes.host_groups > _MAX_HOSTS_TIMES_HOST_GROUPS:
        return slot, 0
    host, position = target.host_of_slot[slot], np.array(match_hosts(network.names, fabric.hosts))
    search = _even_out_uplinks if fabric.switches else _turn_torus
    found = search(flows, target, host, position)
    if found is None or found.after_s >= found.before_s * (1 - _MIN_GAIN):
        return slot, 0

    first_slot = np.array([slots[0] for slots in target.slots_by_host])
    moved = slot - first_slot[host] + first_slot[found.new_host[host]]
    old, new = target.rate(flows, slot), target.rate(flows, moved)
    # A NIC or another link may set the pace instead.
    gain = 1 - max(found.after_s, new.link_s) / found.before_s
    harmless = new.score.cost <= old.score.cost * _UNCHANGED and new.link_s <= old.link_s * _UNCHANGED
    return (moved, gain) if harmless and gain > _MIN_GAIN else (slot, 0)


@dataclass(frozen=True)
class _HostOrder:
    """The ranks of each host go to its `new_host`. The times are those of the busiest link under fixed routes."""

    new_host: Int64s
    before_s: float
    after_s: float


def _even_out_uplinks(flows: Flows, target: Target, host: Int32s, position: Int64s) -> _HostOrder | None:
    """`host` is by rank, and `position` is each host's number in the fabric. The fabric must be a fat tree."""
    routes = target.hosts.network.routes
    uplinks, bytes_per_s = _uplinks_of_each_switch(routes)
    if uplinks < 2 or np.bincount(routes.group_of_host).max() > _MAX_HOSTS_OF_SWITCH:
        return None
    switch, uplink = routes.group_of_host, position % uplinks
    arriving = arriving_bytes(flows, host, switch)
    loads = np.stack([arriving[uplink == each].sum(axis=0) for each in range(uplinks)])
    before = _busiest(loads, arriving, uplink, switch)

    alike = defaultdict(list)
    for each, slots in enumerate(target.host_slots):
        if each != host[0]:
            alike[switch[each], slots].append(each)
    new_host = np.arange(len(switch))
    for group in map(np.array, alike.values()):
        new_host[group] = group[_exchange(arriving[group], uplink[group], loads)]

    after = _busiest(loads, arriving, uplink[new_host], switch)
    return _HostOrder(new_host, before / bytes_per_s, after / bytes_per_s)


def _uplinks_of_each_switch(routes: Routes) -> tuple[int, float]:
    """Their number and bandwidth. In a fat tree, each host group has a switch with equally many, and none joins two."""
    links = routes.links
    own_cable = links.a < routes.host_groups
    leaves = links.b[own_cable]
    if routes.relays[: routes.host_groups].any() or not len(leaves) == len(set(leaves)) == routes.host_groups:
        return 0, 0
    ends = np.stack([links.a, links.b])[:, routes.shared]
    counts = np.bincount(ends.ravel(), minlength=len(routes.relays))[leaves]
    at_leaf = np.isin(ends, leaves)
    if at_leaf.all(axis=0).any() or not 0 < counts.min() == counts.max():
        return 0, 0
    return int(counts[0]), float(np.median(links.bandwidth_bytes_per_s[routes.shared][at_leaf.any(axis=0)]))


def _busiest(loads: Floats, arriving: Floats, uplink: Int64s, switch: Int32s) -> float:
    """`loads` go up each uplink of each switch. The same links bring down what arrives."""
    down = np.zeros(loads.shape)
    np.add.at(down, (uplink, switch), arriving.sum(axis=1))
    return float(max(loads.max(), down.max()))


def _exchange(arriving: Floats, uplink: Int64s, loads: Floats) -> Int64s:
    """Where the ranks of each of one switch's hosts go, so that the sum of squared loads falls. Updates `loads`."""
    total = arriving.sum(axis=1)
    down = np.bincount(uplink, total, len(loads))
    products = arriving @ arriving.T + np.outer(total, total)
    squared_difference = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    unit = _ROUNDING * products.max() or 1
    place = np.arange(len(uplink))
    for _ in range(len(place)):
        taken = uplink[place]
        # By row and column: how much of the row's traffic meets other traffic on the column's uplink.
        meets = arriving @ loads[taken].T + np.outer(total, down[taken])
        moved = meets - meets.diagonal()[:, None]
        # Ties must stay ties, in whatever order a processor's matrix product adds.
        change = np.round((moved + moved.T + squared_difference) / unit)
        a, b = np.unravel_index(change.argmin(), change.shape)
        if change[a, b] >= 0:
            break
        for leaving, coming in ((a, b), (b, a)):
            loads[taken[leaving]] += arriving[coming] - arriving[leaving]
            down[taken[leaving]] += total[coming] - total[leaving]
        place[[a, b]] = place[[b, a]]
    return place


def _turn_torus(flows: Flows, target: Target, host: Int32s, position: Int64s) -> _HostOrder | None:
    """`host` is by rank, and `position` is each host's number in the fabric. The job must have the whole torus."""
    routes = target.hosts.network.routes
    if not len(routes.relays) == routes.host_groups == len(position) or len(set(target.host_slots)) > 1:
        return None
    shape = _shape_of(position[routes.links.a], position[routes.links.b], len(position))
    turns = _turns(shape)
    if not turns:
        return None
    arriving = arriving_bytes(flows, host, routes.group_of_host)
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
    return _HostOrder(host_at[place], float(first_loads.max() / bytes_per_s), float(loads.max() / bytes_per_s))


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
