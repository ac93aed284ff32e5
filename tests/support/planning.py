"""Small clusters, traffic and plans for tests."""

import dataclasses

import numpy as np

from topomap.machine.allowed import AllowedCpuset
from topomap.machine.cluster import Cluster, Host
from topomap.machine.hwloc.reader import read_node
from topomap.machine.node import Node
from topomap.place.options import PlanOptions
from topomap.place.planner import place
from topomap.system.nic import Nic
from topomap.trace.traffic import Traffic


def node_of(synthetic, nics=(), **changes):
    """`nics` has the NUMA node of each InfiniBand NIC, or None where it is unknown."""
    node, _ = read_node(synthetic)
    made = tuple(
        Nic(f"mlx5_{index}", () if numa is None else node.memories[numa].near_cpus, "infiniband", f"ib{index}")
        for index, numa in enumerate(nics)
    )
    return dataclasses.replace(node, nics=made, **changes)


def cluster_of(node, hosts=1, *, prefix="n", fabric=None, **allowed):
    node = node if isinstance(node, Node) else read_node(node)[0]
    return Cluster(
        (node,), tuple(Host(f"{prefix}{index}", 0, AllowedCpuset(**allowed)) for index in range(hosts)), fabric
    )


def plan_of(traffic, cluster, **options):
    return place(traffic, cluster, PlanOptions(**options))


def flows(ranks, *rows):
    """Traffic from (src, dst, bytes) rows."""
    return Traffic.from_pairs(*np.array(rows).T, ranks=ranks)


def random_traffic(ranks, seed=0, degree=3):
    random = np.random.default_rng(seed)
    src, dst = random.integers(ranks, size=(2, ranks * degree))
    return Traffic.from_pairs(src, dst, random.integers(1, 10**6, len(src)), ranks=ranks)


def bindings_of(plan):
    return [plan.bindings[index] for index in plan.binding]


def hosts_of(plan):
    return [plan.cluster.hosts[index].name for index in plan.host]
