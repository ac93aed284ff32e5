"""Which GPUs and which memory each rank of a host gets."""

import collections
from collections.abc import Sequence

import numpy as np

from topomap.base.errors import TopomapError
from topomap.base.indexes import Indexes
from topomap.base.values import Floats
from topomap.machine.node import Memory, Node
from topomap.place.options import MemoryChoice
from topomap.place.plan import MemoryPolicy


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
