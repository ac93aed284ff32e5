"""The links of a machine whose loads are counted, with their names and bandwidths."""

from dataclasses import dataclass

import numpy as np

from topomap.base.values import ArrayValue, Floats, Int32s
from topomap.model.network import Network
from topomap.model.routes import RoutesStruct
from topomap.model.tree import SlotTree, path_costs
from topomap.system.matcher import INT64, POINTER, Struct, fields_of
from topomap.trace.flows import Flows

# One way between two sockets, for all cores together: two or three UPI or xGMI links. A slot tree holds only the rate
# of one pair of cores.
SOCKET_LINK_BYTES_PER_S = 50e9


class LinksStruct(Struct):
    _fields_ = (
        *fields_of(INT64, "hosts tree_links"),
        *fields_of(POINTER, "host_of_slot group_of_host tree_link_of_vertex per_byte"),
        ("routes", RoutesStruct),
    )


@dataclass(frozen=True, eq=False)
class NicLink:
    """One NIC of one host. `near_slots` are the host's slots that have no nearer NIC."""

    name: str
    host: int
    bytes_per_s: float
    near_slots: Int32s


class LinkSet:
    """Rows are each host's pooled NICs, then the links above `tree_vertices`, then every link of the routes.

    On real hosts the tree's links are those of sockets. An abstract machine has only the uplinks of its top level,
    whose bandwidth is NaN. Rows that are not `counted` are hosts' own cables, which their NICs already stand for.
    """

    def __init__(self, tree: SlotTree, network: Network | None, host_of_slot: Int32s) -> None:
        self.tree = tree
        self.network = network
        self.hosts = len(network.names) if network else 0
        self.host_of_slot = host_of_slot
        if network is None:
            highest_fork = np.argmax(np.bincount(tree.parent[1:], minlength=1) > 1)
            self.tree_vertices = np.flatnonzero(tree.parent == highest_fork)
            self.bytes_per_s = np.full(len(self.tree_vertices), np.nan)
            self.counted = np.ones(len(self.tree_vertices), bool)
            return
        if host_of_slot.shape != tree.leaves.shape or not 0 <= host_of_slot.min() <= host_of_slot.max() < self.hosts:
            raise ValueError("the hosts of the slots do not fit the tree and the network")
        over_packages = np.array([name == "package" for name in tree.levels])[tree.level]
        self.tree_vertices = 1 + np.flatnonzero(over_packages[tree.parent[1:]])
        sockets = np.full(len(self.tree_vertices), SOCKET_LINK_BYTES_PER_S)
        routes = network.routes
        self.bytes_per_s = np.concatenate([network.nic_bytes_per_s, sockets, routes.links.bandwidth_bytes_per_s])
        self.counted = np.concatenate([np.ones(self.hosts + len(sockets), bool), routes.shared])

    def per_byte(self) -> Floats:
        """Nanoseconds by row, and 0 where a row does not count. Unknown bandwidths are taken to be equal."""
        return np.where(self.counted, np.nan_to_num(1e9 / self.bytes_per_s, nan=1), 0)

    def name(self, row: int) -> str:
        if (network := self.network) is None:
            return f"uplink of part {row}"
        if row < self.hosts:
            return f"NIC of {network.names[row]}"
        row -= self.hosts
        if row < len(self.tree_vertices):
            vertex = self.tree_vertices[row]
            host = self.host_of_slot[self.tree.leaves.searchsorted(vertex)]
            socket = row - self.tree_vertices.searchsorted(self.tree.parent[vertex])
            return f"socket link {socket} of {network.names[host]}"
        routes, link = network.routes, row - len(self.tree_vertices)
        return f"link {routes.names[routes.links.a[link]]} - {routes.names[routes.links.b[link]]}"

    def as_struct(self) -> LinksStruct:
        tree_link_of_vertex = np.full(len(self.tree.parent), -1, np.int32)
        tree_link_of_vertex[self.tree_vertices] = np.arange(len(self.tree_vertices))
        return LinksStruct.of(
            hosts=self.hosts,
            tree_links=len(self.tree_vertices),
            host_of_slot=self.host_of_slot if self.network else None,
            group_of_host=self.network.routes.group_of_host if self.network else None,
            tree_link_of_vertex=tree_link_of_vertex,
            per_byte=self.per_byte(),
            routes=self.network.routes.as_struct() if self.network else RoutesStruct(),
        )


@dataclass(frozen=True, eq=False)
class LinkLoads(ArrayValue):
    """One row per link. `out_bytes` leave the host, socket or part, or go from a fabric link's first end to its second.

    The bandwidth is that of each direction, and NaN on an abstract machine.
    """

    names: tuple[str, ...]
    bandwidth_bytes_per_s: Floats
    out_bytes: Floats
    in_bytes: Floats


def off_host_bytes(flows: Flows, host: Int32s) -> tuple[Floats, Floats]:
    """What each rank sends to other hosts, and what it receives from them. `host` is by rank."""
    leaving = flows.bytes * (host[flows.src] != host[flows.dst])
    in_all_to_alls = np.zeros(flows.ranks)
    for exchange in flows.all_to_alls:
        _, group, counts = np.unique(host[exchange.members], return_inverse=True, return_counts=True)
        in_all_to_alls[exchange.members] += exchange.bytes * (len(group) - counts[group])
    return (
        in_all_to_alls + np.bincount(flows.src, leaving, flows.ranks),
        in_all_to_alls + np.bincount(flows.dst, leaving, flows.ranks),
    )


def arriving_bytes(flows: Flows, host: Int32s, group: Int32s) -> Floats:
    """What each host receives from each host group but its own. `host` is by rank, and `group` by host."""
    hosts, groups = len(group), int(group.max()) + 1
    cell = host[flows.dst].astype(np.int64) * groups + group[host[flows.src]]
    arriving = np.asarray(np.bincount(cell, flows.bytes, hosts * groups), float).reshape(hosts, groups)
    for exchange in flows.all_to_alls:
        receivers, on_host = np.unique(host[exchange.members], return_counts=True)
        senders, at_group = np.unique(group[host[exchange.members]], return_counts=True)
        arriving[np.ix_(receivers, senders)] += exchange.bytes * np.outer(on_host, at_group)
    arriving[np.arange(hosts), group] = 0
    return arriving


def slowest_pair_ns(flows: Flows, network: Network, host: Int32s) -> float:
    arriving = arriving_bytes(flows, host, np.arange(len(network.names), dtype=np.int32))
    receiver, sender = np.nonzero(arriving)
    leaf = np.argsort(network.hosts).astype(np.int32)
    per_byte, _ = path_costs(network.tree, leaf[sender], leaf[receiver])
    return float((arriving[receiver, sender] * per_byte).max(initial=0))
