"""The time that a message takes inside a node and through its NIC: measured, else from firmware, else assumed.

The assumed speeds are typical of MPI over shared memory on a two-socket server. Only their ratios matter.
"""

from collections.abc import Sequence

import numpy as np

from topomap.base.indexes import Indexes
from topomap.base.values import Floats
from topomap.machine.fabric import Fabric
from topomap.machine.node import Memory, Node
from topomap.machine.profile import Speed
from topomap.model.devices import LOCAL_DISTANCE, distance_table
from topomap.system.nic import Nic

SHARED = "shared"
"""The level at which oversubscribed ranks on the same CPUs part."""

_ASSUMED_LEVELS = {
    SHARED: Speed(200, 12e9),
    "thread": Speed(150, 14e9),
    "core": Speed(200, 12e9),
    "l2": Speed(250, 11e9),
    "l3": Speed(350, 8e9),
    "die": Speed(350, 8e9),
    "numa": Speed(400, 7e9),
    "package": Speed(600, 5e9),
    "group": Speed(800, 4e9),
}

# The extra time of a NIC whose buffer is on the other socket. Published losses run up to 40% in either direction,
# and are larger for receiving on most machines.
_FAR_SEND_PENALTY = 0.15
_FAR_RECEIVE_PENALTY = 0.3

# Costs closer than this are the same but for noise.
SAME_COST = 1.05


def level_speed(node: Node, level: str) -> Speed:
    """A level that the probe could not reach keeps its assumed ratio to the most similar one that it did."""
    assumed = _ASSUMED_LEVELS[level]
    measured = {name: speed for name, speed in node.profile.levels.items() if name in _ASSUMED_LEVELS}
    if not measured or level in measured:
        return measured.get(level, assumed)
    similar = min(measured, key=lambda name: abs(_ASSUMED_LEVELS[name].latency_ns - assumed.latency_ns))
    found, typical = measured[similar], _ASSUMED_LEVELS[similar]
    return Speed(
        found.latency_ns * assumed.latency_ns / typical.latency_ns,
        found.bandwidth_bytes_per_s * assumed.bandwidth_bytes_per_s / typical.bandwidth_bytes_per_s,
    )


def numa_factors(node: Node, parts: Sequence[Indexes]) -> tuple[Floats, Floats] | None:
    """How the cost of a byte and of a message varies between these parts of a node, around a mean of 1.

    None if all pairs are alike, as on a tree, or if a part spans several NUMA nodes.
    """
    homes = [node.homes(cpus) for cpus in parts]
    if any(len(home) != 1 for home in homes) or len(set(homes)) < max(3, len(parts)):
        return None
    per_byte, per_message = _memory_costs(node, [home[0] for home in homes])
    apart = ~np.eye(len(parts), dtype=bool)
    if all(costs[apart].max() <= costs[apart].min() * SAME_COST**2 for costs in (per_byte, per_message)):
        return None
    return apart * per_byte / per_byte[apart].mean(), apart * per_message / per_message[apart].mean()


def _memory_costs(node: Node, memories: list[Memory]) -> tuple[Floats, Floats]:
    """A message between two NUMA nodes is read by the receiver from the sender's memory."""
    measured = {(path.memory_node, path.cpu_node): path for path in node.profile.memory}
    pairs = [(sender, receiver) for sender in memories for receiver in memories]
    paths = [measured[key] for a, b in pairs if (key := (a.os_index, b.os_index)) in measured]
    shape = (len(memories), len(memories))
    if len(paths) == len(pairs):
        per_byte = np.reshape([1 / path.read_bytes_per_s for path in paths], shape)
        return per_byte, np.reshape([path.latency_ns for path in paths], shape)
    distances = np.reshape([float(node.memory_distance(*pair)) for pair in pairs], shape)
    return distances, distances


def nic_costs(node: Node, cpu_sets: Sequence[Indexes], nics: Sequence[Nic]) -> tuple[Floats, Floats]:
    """The relative time for each set of CPUs to send a byte through each NIC, and to receive one."""
    measured = {(path.device, path.memory_node): path for path in node.profile.devices if not path.inferred}
    homes = [next((home.os_index for home in node.homes(cpus)), -1) for cpus in cpu_sets]
    paths = [measured[nic.name, home] for home in homes for nic in nics if (nic.name, home) in measured]
    shape = (len(cpu_sets), len(nics))
    if paths and len(paths) == len(cpu_sets) * len(nics):
        send = np.reshape([1e9 / path.send_bytes_per_s for path in paths], shape)
        receive = np.reshape([1e9 / path.receive_bytes_per_s for path in paths], shape)
        return _without_noise(send), _without_noise(receive)
    farness = np.maximum(distance_table(node, cpu_sets, nics) / LOCAL_DISTANCE - 1, 0)
    return 1 + _FAR_SEND_PENALTY * farness, 1 + _FAR_RECEIVE_PENALTY * farness


def _without_noise(costs: Floats) -> Floats:
    return np.where(costs <= costs.min() * SAME_COST, costs.min(), costs)


def describe_sources(nodes: Sequence[Node], fabric: Fabric | None) -> str:
    """Where the speeds of a plan on these nodes came from."""
    if all(node.profile.levels for node in nodes):
        inside = "measured"
    else:
        tables = any(len(node.memory_distances) > 2 for node in nodes)
        inside = "assumed, with the firmware's NUMA distances" if tables else "assumed"
    between = "measured" if fabric is not None and fabric.measured else "declared link rates where known, else assumed"
    return f"inside nodes: {inside}; network: {between}"
