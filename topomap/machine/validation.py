"""What must hold in a stored machine or probe result, which may have been edited. Failures are ValueErrors."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from topomap.base.limits import MAX_CPU_INDEX
from topomap.machine.node import DOMAIN_LEVELS, Node
from topomap.machine.profile import Profile

if TYPE_CHECKING:
    from topomap.machine.cluster import Allowance, Cluster
    from topomap.machine.probed import NetworkProbe, NodeProbe, Route


def check_indexes(what: str, indexes: Iterable[int]) -> None:
    if not all(0 <= index <= MAX_CPU_INDEX for index in indexes):
        raise ValueError(f"{what} has an index outside 0 to {MAX_CPU_INDEX}")


def check_cluster(cluster: "Cluster") -> None:
    for node in cluster.types:
        _check_node(node)
    for allowed in {host.allowed for host in cluster.hosts}:
        _check_allowance(allowed)
    if (tree := cluster.tree) and (len(tree.arities) != len(tree.costs) or min(tree.arities, default=0) < 1):
        raise ValueError("the tree does not have a size and a cost at each level")
    if cluster.distances is not None and cluster.distances.shape != (len(cluster.distances),) * 2:
        raise ValueError("the distances are not a square matrix")


def check_node_probe(probe: "NodeProbe") -> None:
    _check_node(probe.node)
    _check_allowance(probe.allowed)
    if not {cpu for pair in probe.core_pairs for cpu in (pair.cpu, pair.other)} <= set(probe.node.cpus):
        raise ValueError("a measured CPU is not one of the node's")


def check_network_probe(probe: "NetworkProbe") -> None:
    for route in probe.routes:
        _check_route(route, len(probe.fabric.hosts))


def _check_node(node: Node) -> None:
    cpus = set(node.cpus)
    if not cpus or len(cpus) < len(node.cpus) or not all(core.cpus for core in node.cores):
        raise ValueError("a node or a core has no CPUs, or a CPU is in two cores")
    check_indexes("a node", [*cpus, *(memory.os_index for memory in node.memories), *(gpu.index for gpu in node.gpus)])
    nearby = [part.near_cpus for part in (*node.memories, *node.devices)]
    if not all(map(cpus.issuperset, (*nearby, *(domain.cpus for domain in node.domains)))):
        raise ValueError("a part of a node names a CPU that the node does not have")
    if not all(domain.cpus and domain.level in DOMAIN_LEVELS for domain in node.domains):
        raise ValueError("a domain has no CPUs, or an unknown level")
    table = node.memory_distances
    if not node.memories or (table and {len(table), *map(len, table)} != {len(node.memories)}):
        raise ValueError("a node has no memory, or distances that do not fit it")
    _check_profile(node.profile)


def _check_allowance(allowed: "Allowance") -> None:
    for indexes in vars(allowed).values():
        check_indexes("a host's allowance", indexes or ())


def _check_profile(profile: Profile) -> None:
    for record in (*profile.levels.values(), *profile.memory, *profile.devices):
        figures = [value for name, value in vars(record).items() if name.endswith(("_ns", "_per_s"))]
        if any(figure is not None and figure <= 0 for figure in figures):
            raise ValueError("a measured rate or latency is not above zero")
    if not all(len(curve.sizes_bytes) == len(curve.bytes_per_s) > 0 for curve in profile.copies):
        raise ValueError("a curve does not have a rate for each size")


def _check_route(route: "Route", hosts: int) -> None:
    columns = (route.src, route.dst, route.alone, route.first_message_ns)
    samples = (route.latency_samples_ns, route.bandwidth_samples_bytes_per_s)
    if {column.shape for column in columns} | {table.shape[:-1] for table in samples} != {(len(route.src),)}:
        raise ValueError("the figures of a route do not fit its pairs")
    if not all(((end >= 0) & (end < hosts)).all() for end in (route.src, route.dst)):
        raise ValueError("a measured pair names no host")
