"""How near a device is to some CPUs, and which cards, GPUs and memory they should therefore use."""

import collections
from collections.abc import Sequence

import numpy as np

from topomap.base.errors import TopomapError
from topomap.base.indexes import Indexes
from topomap.base.values import Floats
from topomap.machine.fabric import Fabric
from topomap.machine.node import BROADCOM, MELLANOX, TCP_KINDS, Gpu, Memory, Nic, Node
from topomap.machine.profile import Speed
from topomap.place.options import MemoryChoice
from topomap.place.plan import MemoryPolicy

LOCAL_DISTANCE = 10
"""The distance of a device on the CPUs' own NUMA node, on the firmware's scale."""

_REMOTE_DISTANCE = 20
_FABRIC_PREFERENCE = ("slingshot", "infiniband", "omnipath", "efa", "bxi", "roce", *TCP_KINDS)
_SAME_RATE = 0.9
# A slower card adds little, and is usually the management network that everybody shares.
_SLOWEST_RAIL = 0.15


def measured_rail(card: Nic, fabric: Fabric | None) -> Speed | None:
    """What the network probe got through the card: by RDMA if it could, else by TCP."""
    if fabric is None or card.name in fabric.assumed_bytes_per_s:
        return None
    return fabric.rails.get(card.name) or fabric.rails.get(card.interface)


def card_rate(card: Nic, fabric: Fabric | None) -> float:
    """Bytes a second: measured if the network was probed, else as the probe assumes or the system declares, else 0."""
    if rail := measured_rail(card, fabric):
        return rail.bandwidth_bytes_per_s
    return (fabric.assumed_bytes_per_s if fabric else {}).get(card.name, card.rate_bytes_per_s)


def crossed_by_rdma(card: Nic, fabric: Fabric | None) -> bool:
    return fabric is not None and card.name != card.interface and card.name in fabric.rails


def has_known_verbs(card: Nic) -> bool:
    """Whether UCX and NCCL are known to drive this very port."""
    known_roce = card.fabric == "roce" and card.vendor in (MELLANOX, BROADCOM)
    return card.port > 0 and card.name != card.interface and (card.fabric == "infiniband" or known_roce)


def fabric_cards(node: Node, fabric: Fabric | None) -> tuple[Nic, ...]:
    """The usable NICs of the best kind of network."""
    usable = [card for card in node.nics if card.usable]
    kind = _best(usable, fabric).fabric if usable else None
    cards = [card for card in usable if card.fabric == kind]
    # A NIC that the probe could not cross, where it crossed others, may lead nowhere, unless the fault was the probe's.
    excused = fabric.assumed_bytes_per_s if fabric else {}
    return tuple([card for card in cards if card.named or card.name in excused or measured_rail(card, fabric)] or cards)


def _best(cards: Sequence[Nic], fabric: Fabric | None) -> Nic:
    """An MPI prefers RDMA to TCP whatever the two links' rates.

    Only a probe of both ranks one RDMA fabric above a preferred one: a fast Ethernet port often leads to storage.
    """
    ordered = sorted(cards, key=lambda card: _FABRIC_PREFERENCE.index(card.fabric))
    rivals = [ordered[0]]
    if ordered[0].fabric in TCP_KINDS:
        rivals = [card for card in ordered if measured_rail(card, fabric)] or ordered
    elif any(card.fabric == ordered[0].fabric and crossed_by_rdma(card, fabric) for card in ordered):
        rivals = [card for card in ordered if card.fabric not in TCP_KINDS and crossed_by_rdma(card, fabric)]
    return max(rivals, key=lambda card: card_rate(card, fabric))


def fastest_cards(node: Node, fabric: Fabric | None) -> tuple[Nic, ...]:
    """Leaves out the slower ones of `fabric_cards`, such as a management port beside a fast Ethernet card."""
    cards = fabric_cards(node, fabric)
    fastest = max((card_rate(card, fabric) for card in cards), default=0)
    return tuple(card for card in cards if card_rate(card, fabric) >= fastest * _SAME_RATE)


def rail_cards(node: Node, fabric: Fabric | None) -> tuple[Nic, ...]:
    """The cards worth a part of a large message: the fastest, and slower ones that were named or probed."""
    fastest = fastest_cards(node, fabric)
    least_rate = max((card_rate(card, fabric) for card in fastest), default=0) * _SLOWEST_RAIL
    return tuple(
        card
        for card in fabric_cards(node, fabric)
        if card in fastest or card.named or (measured_rail(card, fabric) and card_rate(card, fabric) >= least_rate)
    )


def device_distance(node: Node, cpus: Indexes, near_cpus: Indexes) -> float:
    """On the firmware's scale, and a little less than local where the device hangs from the CPUs' own chiplet.

    A device of unknown locality counts as remote from everywhere.
    """
    if not near_cpus:
        return _REMOTE_DISTANCE
    if not set(cpus).isdisjoint(near_cpus):
        return LOCAL_DISTANCE - 0.5
    distance = min(
        (node.memory_distance(own, other) for own in node.homes(cpus) for other in node.homes(near_cpus)),
        default=_REMOTE_DISTANCE,
    )
    # Where the firmware's table is flat or missing, the other socket is still further than this one's other half.
    return distance + (distance > LOCAL_DISTANCE and node.parting(cpus[0], near_cpus[0]) in ("package", "group"))


def distance_table(node: Node, shares: Sequence[Indexes], devices: Sequence[Nic | Gpu]) -> Floats:
    """From each share of CPUs to each device."""
    table = [[device_distance(node, cpus, device.near_cpus) for device in devices] for cpus in shares]
    return np.array(table, float).reshape(len(shares), len(devices))


def choose_gpus(distances: Floats, wanted: int | None) -> list[list[int]]:
    """Each share's GPUs, nearest first, as columns of `distances`.

    A GPU of its own is worth more to a rank than a near one, and so is an even load when the user asked for GPUs.
    Otherwise ranks outnumber the GPUs and may not use them at all, so each gets its nearest.
    """
    shares, gpus = distances.shape
    if not gpus:
        return [[] for _ in range(shares)]
    if wanted is None and shares > gpus:
        return [[gpu] for gpu in _nearest_in_turn(distances)]
    from scipy.optimize import linear_sum_assignment

    each = wanted or gpus // shares
    copies = -(-shares * each // gpus)
    costs = np.tile(np.repeat(distances, each, axis=0), copies)
    # Every GPU is used once before any is used again, and ties keep ranks and GPUs in the same order.
    costs += np.repeat(np.arange(copies), gpus) * (distances.max() + 1) * shares
    costs += 1e-3 * np.subtract.outer(np.linspace(0, 1, len(costs)), np.tile(np.linspace(0, 1, gpus), copies)) ** 2
    chosen = linear_sum_assignment(costs)[1].reshape(shares, each) % gpus
    return [sorted(row, key=lambda gpu: (distances[share, gpu], gpu)) for share, row in enumerate(chosen.tolist())]


def _nearest_in_turn(distances: Floats) -> list[int]:
    options = [np.flatnonzero(row == row.min()).tolist() for row in distances]
    load: collections.Counter[int] = collections.Counter()
    chosen = [0] * len(options)
    for share in sorted(range(len(options)), key=lambda share: len(options[share])):
        chosen[share] = min(options[share], key=load.__getitem__)
        load[chosen[share]] += 1
    return chosen


def choose_memory(
    node: Node, usable: Sequence[Memory], cpus: Indexes, choice: MemoryChoice
) -> tuple[Indexes, MemoryPolicy]:
    """The nearest usable nodes of the wanted kind to each of the NUMA nodes that `cpus` lie on."""
    kinds = ("hbm",) if choice == "hbm" else ("dram", "hbm", "slow")
    pool = next((found for kind in kinds if (found := [memory for memory in usable if memory.kind == kind])), None)
    if pool is None:
        raise TopomapError(
            f"the job may use no {'high-bandwidth ' * (choice == 'hbm')}memory on this node",
            hint="leave out --memory, or check --node and the allocation",
        )
    chosen = {memory for memory in pool if not set(cpus).isdisjoint(memory.near_cpus)}
    for home in [] if chosen else node.homes(cpus):
        nearest = min(node.memory_distance(home, memory) for memory in pool)
        chosen |= {memory for memory in pool if node.memory_distance(home, memory) == nearest}
    policies: dict[MemoryChoice, MemoryPolicy] = {"local": "local", "strict": "bind", "hbm": "preferred"}
    return tuple(sorted(memory.os_index for memory in chosen or pool)), policies[choice]
