"""The links of a machine whose loads are counted, with their names and bandwidths."""

from typing import Literal

import numpy as np

from topomap.base.values import Floats, Int32s
from topomap.model.network import Network
from topomap.model.routes import RoutesStruct
from topomap.model.tree import SlotTree
from topomap.system.matcher import INT64, POINTER, Struct, fields_of

LinkKind = Literal["nic", "socket", "fabric", "uplink"]

# One way between two sockets, for all cores together: two or three UPI or xGMI links. A slot tree holds only the rate
# of one pair of cores.
SOCKET_LINK_BYTES_PER_S = 50e9


class LinksStruct(Struct):
    _fields_ = (
        *fields_of(INT64, "hosts tree_links"),
        *fields_of(POINTER, "host_of_slot terminal_of_host tree_link_of_vertex per_byte"),
        ("routes", RoutesStruct),
    )


class LinkSet:
    """Rows are each host's NIC, then the links above `tree_vertices`, then every link of the routes.

    On real hosts the tree's links are those of sockets. An abstract machine has only the uplinks of its top level,
    whose bandwidth is NaN. Rows that are not `counted` are hosts' own cables, which their NICs already stand for.
    """

    def __init__(self, tree: SlotTree, network: Network | None, host_of_slot: Int32s | None) -> None:
        if (network is None) != (host_of_slot is None):
            raise ValueError("a network and the host of each slot go together")
        self.tree = tree
        self.network = network
        self.hosts = len(network.names) if network else 0
        self.host_of_slot = np.ascontiguousarray(() if host_of_slot is None else host_of_slot, np.int32)
        if network is None:
            self.tree_vertices = _top_level(tree)
            self.bytes_per_s = np.full(len(self.tree_vertices), np.nan)
            self.counted = np.ones(len(self.tree_vertices), bool)
            return
        hosts = self.host_of_slot
        if hosts.shape != tree.leaves.shape or not 0 <= hosts.min() <= hosts.max() < self.hosts:
            raise ValueError("the hosts of the slots do not fit the tree and the network")
        self.tree_vertices = _sockets(tree)
        sockets = np.full(len(self.tree_vertices), SOCKET_LINK_BYTES_PER_S)
        routes = network.routes
        self.bytes_per_s = np.concatenate([network.nic_bytes_per_s, sockets, routes.links.bandwidth_bytes_per_s])
        self.counted = np.concatenate([np.ones(self.hosts + len(sockets), bool), routes.shared])

    def per_byte(self) -> Floats:
        """Nanoseconds by row, and 0 where a row does not count. Unknown bandwidths are taken to be equal."""
        return np.where(self.counted, np.nan_to_num(1e9 / self.bytes_per_s, nan=1), 0)

    def describe(self, row: int) -> tuple[LinkKind, str]:
        if self.network is None:
            return "uplink", f"uplink of part {row}"
        if row < self.hosts:
            return "nic", f"NIC of {self.network.names[row]}"
        row -= self.hosts
        if row < len(self.tree_vertices):
            return "socket", self._socket_name(row, self.network)
        routes, link = self.network.routes, row - len(self.tree_vertices)
        return "fabric", f"link {routes.names[routes.links.a[link]]} - {routes.names[routes.links.b[link]]}"

    def as_struct(self) -> LinksStruct:
        tree_link_of_vertex = np.full(len(self.tree.parent), -1, np.int32)
        tree_link_of_vertex[self.tree_vertices] = np.arange(len(self.tree_vertices))
        return LinksStruct.of(
            hosts=self.hosts,
            tree_links=len(self.tree_vertices),
            host_of_slot=self.host_of_slot,
            terminal_of_host=self.network.routes.terminal_of_host if self.network else None,
            tree_link_of_vertex=tree_link_of_vertex,
            per_byte=self.per_byte(),
            routes=self.network.routes.as_struct() if self.network else RoutesStruct(),
        )

    def _socket_name(self, link: int, network: Network) -> str:
        vertex = self.tree_vertices[link]
        host = self.host_of_slot[self.tree.leaves.searchsorted(vertex)]
        socket = link - self.tree_vertices.searchsorted(self.tree.parent[vertex])
        return f"socket link {socket} of {network.names[host]}"


def _top_level(tree: SlotTree) -> Int32s:
    """The children of the highest vertex that has several."""
    top = np.argmax(np.bincount(tree.parent[1:], minlength=1) > 1)
    return np.flatnonzero(tree.parent == top).astype(np.int32)


def _sockets(tree: SlotTree) -> Int32s:
    if "package" not in tree.levels:
        return np.empty(0, np.int32)
    return (1 + np.flatnonzero(tree.level[tree.parent[1:]] == tree.levels.index("package"))).astype(np.int32)
