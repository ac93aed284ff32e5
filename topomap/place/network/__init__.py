"""The part of a machine that lies above its hosts: what it costs to cross, and which links a flow uses."""

from topomap.place.network.build import Network, build_network, tree_of_distances
from topomap.place.network.choose import choose_hosts

__all__ = ["Network", "build_network", "choose_hosts", "tree_of_distances"]
