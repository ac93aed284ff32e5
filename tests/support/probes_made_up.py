"""A made-up probe result of a larger node than tests can measure: four NUMA nodes in a row, and two NICs."""

import itertools

from support.planning import node_of
from topomap.machine.probe_folder import Probes
from topomap.machine.probed import CorePair, NodeProbe
from topomap.machine.profile import DevicePath, MemoryPath


def made_up_probes(host="n0"):
    node = node_of("pack:2 numa:2 core:8 pu:1", nics=(0, 3))
    pairs = tuple(
        CorePair(a, b, node.parting(a, b), 40.0 + 50 * (b // 8 - a // 8), 9e9)
        for a, b in itertools.combinations(range(32), 2)
    )
    memory = tuple(
        MemoryPath(cpu, home, 90.0 + 30 * abs(cpu - home) + cpu, 12e9 - 1e9 * abs(cpu - home), 9e9)
        for cpu, home in itertools.product(range(4), repeat=2)
    )
    devices = tuple(
        DevicePath(nic, home, 900, 24e9 - 3e9 * abs(near - home), 20e9, inferred=near == 3)
        for (nic, near), home in itertools.product((("mlx5_0", 0), ("mlx5_1", 3)), range(4))
    )
    return Probes((NodeProbe(host, node, core_pairs=pairs).with_profile(memory=memory, devices=devices),))
