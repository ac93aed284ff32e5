"""The slots of a whole cluster, as one tree from the switches down to the cores."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from topomap.base.values import Int32s
from topomap.machine.cluster import Cluster
from topomap.model.costs import nic_speed
from topomap.model.devices import fastest_nics
from topomap.model.network import Network, build_network
from topomap.model.tree import ChildCosts, SlotTree
from topomap.place.options import Options
from topomap.place.slots.host_choice import choose_hosts
from topomap.place.slots.layout import Layout, lay_out
from topomap.place.slots.resources import Resources, notice_unplaced_devices, resources_by_host
from topomap.place.slots.shares import widest_share
from topomap.place.slots.spread import fills_hosts, host_capacities, ranks_by_host


@dataclass(frozen=True, eq=False)
class Slots:
    """One slot for each rank. Here a host is a position in `hosts`, which lists those of the cluster that are used.

    A host's slots are consecutive from `first_slot[host]`, in the order of its layout, below `vertex[host]`.
    """

    tree: SlotTree
    network: Network
    hosts: Int32s
    layouts: tuple[Layout, ...]
    vertex: Int32s

    @functools.cached_property
    def first_slot(self) -> Int32s:
        return np.searchsorted(self.tree.leaves, self.vertex).astype(np.int32)

    @functools.cached_property
    def host_of_slot(self) -> Int32s:
        sizes = np.array([len(layout.bindings) for layout in self.layouts])
        return np.repeat(self.network.hosts, sizes[self.network.hosts]).astype(np.int32)

    def of_host(self, host: int) -> slice:
        first = int(self.first_slot[host])
        return slice(first, first + len(self.layouts[host].bindings))

    def round_robin(self) -> Int32s:
        """The slot of each rank if ranks are dealt over the hosts like NICs."""
        position = np.arange(len(self.host_of_slot)) - self.first_slot[self.host_of_slot]
        return np.lexsort((self.host_of_slot, position)).astype(np.int32)


def in_order(host_of_slot: Int32s) -> Int32s:
    """The default order: the slot of each rank if ranks fill the hosts one after the other."""
    return np.argsort(host_of_slot, kind="stable").astype(np.int32)


def network_of(cluster: Cluster, hosts: Sequence[int]) -> Network:
    """Between these of the cluster's hosts. Where the fabric gives no figures, the first one's NICs stand for all."""
    nics = fastest_nics(cluster.types[cluster.hosts[hosts[0]].type], cluster.fabric)
    names = [cluster.hosts[host].name for host in hosts]
    return build_network(cluster.fabric, names, nic=nic_speed(nics, cluster.fabric), nics=len(nics) or 1)


def make_slots(cluster: Cluster, ranks: int, options: Options, required_hosts: set[int]) -> Slots:
    """Hosts are left out only when the ranks do not reach them. Then `required_hosts` are the first to be kept."""
    resources = resources_by_host(cluster, options)
    notice_unplaced_devices(resources)
    capacities = host_capacities(ranks, cluster.hosts, [len(own.units) for own in resources], options)
    hosts = sorted(range(len(cluster.hosts)), key=lambda host: host not in required_hosts)
    counts = ranks_by_host(ranks, [capacities[host] for host in hosts], options)
    # Spread ranks take a host each. If they outnumber the hosts, only one too small for its turn can be empty.
    room = np.array(capacities) if fills_hosts(options) else np.minimum(capacities, 1)
    if 0 in counts and not required_hosts and ranks <= room.sum():
        hosts = choose_hosts(network_of(cluster, hosts), ranks, room).tolist()
        counts = ranks_by_host(ranks, [capacities[host] for host in hosts], options)
    loads = {host: count for host, count in sorted(zip(hosts, counts, strict=True)) if count}

    layouts = _layouts([(resources[host], count) for host, count in loads.items()], options)
    network = network_of(cluster, list(loads))
    tree, vertex = graft(network, [layout.tree for layout in layouts], layouts)
    return Slots(tree, network, np.array(list(loads), np.int32), layouts, vertex)


def _layouts(loads: list[tuple[Resources, int]], options: Options) -> tuple[Layout, ...]:
    distinct = dict.fromkeys(loads)
    width = options.threads_per_rank or (1 if options.pack else min(widest_share(*load, options) for load in distinct))
    made = {load: lay_out(*load, width, options) for load in distinct}
    return tuple(made[load] for load in loads)


def graft(network: Network, trees: Sequence[SlotTree], layouts: Sequence[Layout]) -> tuple[SlotTree, Int32s]:
    """Puts each host's own tree in place of its leaf of the network. Also returns the vertex of each host.

    A byte between hosts also crosses a node's memory, and shares the NIC with the node's other ranks. Without
    those two terms a fast NIC would look cheaper than the other socket. They come from the plan's `layouts`, so that
    any placement that is judged beside it pays the same for a byte between hosts.
    """
    upper = network.tree
    inner = [trees[host] for host in network.hosts]
    sizes = np.ones(len(upper.parent), np.int64)
    sizes[upper.leaves] = [len(tree.parent) for tree in inner]
    moved = np.cumsum(sizes) - sizes

    distinct = dict.fromkeys(layouts)
    sharing = max(1.0, *(len(layout.bindings) / max(1, len(layout.resources.nics)) for layout in distinct))
    byte_floor = max(layout.tree.per_byte.max() for layout in distinct)
    message_floor = max(layout.tree.per_message.max() for layout in distinct)
    levels = tuple(dict.fromkeys([*upper.levels, *(name for tree in trees for name in tree.levels)]))

    parent = np.repeat(np.where(upper.parent < 0, -1, moved[upper.parent]), sizes)
    per_byte = np.repeat(upper.per_byte * sharing + byte_floor, sizes)
    per_message = np.repeat(upper.per_message + message_floor, sizes)
    level = np.repeat(upper.level, sizes)
    matrices = {}
    for vertex, between in upper.matrices.items():
        apart = 1 - np.eye(len(between.per_byte))
        matrices[int(moved[vertex])] = ChildCosts(
            apart * (between.per_byte * sharing + byte_floor), apart * (between.per_message + message_floor)
        )
    for root, tree in zip(moved[upper.leaves].tolist(), inner, strict=True):
        span = slice(root, root + len(tree.parent))
        parent[root + 1 : span.stop] = tree.parent[1:] + root
        per_byte[span], per_message[span] = tree.per_byte, tree.per_message
        level[span] = np.array([levels.index(name) for name in tree.levels])[tree.level]
        matrices.update({root + vertex: between for vertex, between in tree.matrices.items()})

    vertices = np.empty(len(trees), np.int32)
    vertices[network.hosts] = moved[upper.leaves]
    return SlotTree(parent, per_byte, per_message, level, levels, matrices), vertices
