"""Evens out the uplinks of a fat tree whose routes are fixed, by exchanging the ranks of hosts on one switch.

Such a tree deals its hosts over the uplinks in turn, and all traffic for a host takes that host's uplink ("D-mod-k").
A regular pattern can then crowd a few. The exchanges alter neither the cost nor any load under adaptive routing.
"""

from collections import defaultdict

import numpy as np

from topomap.base.values import Floats, Int32s, Int64s
from topomap.place.evaluate import arriving_bytes
from topomap.place.fixed_routes.order import HostOrder
from topomap.place.network.routes import Routes
from topomap.place.slots import Slots
from topomap.trace.flows import Flows

# Time grows with the cube of this. A switch with more stands for a whole network, whose routes are unknown.
_MAX_HOSTS_OF_SWITCH = 256
_ROUNDING = 1e-9


def even_out_uplinks(flows: Flows, slots: Slots, host: Int32s, position: Int64s) -> HostOrder | None:
    """`host` is by rank, and `position` is each host's number in the fabric. The fabric must be a fat tree."""
    routes = slots.network.routes
    uplinks, bytes_per_s = _uplinks_of_each_switch(routes)
    if uplinks < 2 or np.bincount(routes.terminal_of_host).max() > _MAX_HOSTS_OF_SWITCH:
        return None
    switch, uplink = routes.terminal_of_host, position % uplinks
    arriving = arriving_bytes(flows, host, switch)
    loads = np.stack([arriving[uplink == each].sum(axis=0) for each in range(uplinks)])
    before = _busiest(loads, arriving, uplink, switch)

    alike = defaultdict(list)
    for each, layout in enumerate(slots.layouts):
        if each != host[0]:
            alike[switch[each], layout].append(each)
    new_host = np.arange(len(switch))
    for group in map(np.array, alike.values()):
        new_host[group] = group[_exchange(arriving[group], uplink[group], loads)]

    after = _busiest(loads, arriving, uplink[new_host], switch)
    return HostOrder(new_host, before / bytes_per_s, after / bytes_per_s)


def _uplinks_of_each_switch(routes: Routes) -> tuple[int, float]:
    """Their number and bandwidth. In a fat tree, each terminal has a switch with equally many, and none joins two."""
    links = routes.links
    own_cable = links.a < routes.terminals
    leaves = links.b[own_cable]
    if routes.relays[: routes.terminals].any() or not len(leaves) == len(set(leaves)) == routes.terminals:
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
