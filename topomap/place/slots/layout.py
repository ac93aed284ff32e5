"""The slots of one host: what each is bound to, and the tree of costs between them."""

from dataclasses import dataclass

import numpy as np

from topomap.base.errors import TopomapError
from topomap.base.indexes import Indexes
from topomap.base.units import counted
from topomap.base.values import Floats
from topomap.machine.node import Node
from topomap.model import costs
from topomap.model.devices import distance_table
from topomap.model.tree import ChildCosts, SlotTree
from topomap.place.options import Options
from topomap.place.plan import Binding
from topomap.place.slots.devices import choose_gpus, choose_memory
from topomap.place.slots.resources import Resources
from topomap.place.slots.shares import Branch, carve, cpus_of, hierarchy


@dataclass(frozen=True, eq=False)
class Layout:
    """Hosts with the same resources and number of ranks share one instance.

    `bindings` are in the order of the tree's leaves and have no NIC yet, since that depends on the traffic.
    `send_costs` and `receive_costs` have a row for each slot and a column for each of `resources.NICs`.
    """

    resources: Resources
    tree: SlotTree
    bindings: tuple[Binding, ...]
    send_costs: Floats
    receive_costs: Floats


def lay_out(resources: Resources, ranks: int, width: int, options: Options) -> Layout:
    node = resources.node
    _check_gpus(resources, ranks, options.gpus_per_rank or 0)
    shares = carve(resources, ranks, width, options)
    tree, order = slot_tree(node, [cpus_of(share) for share in shares])
    shares = [shares[index] for index in order]
    cpu_sets = [cpus_of(share) for share in shares]
    gpus = choose_gpus(distance_table(node, cpu_sets, resources.gpus), options.gpus_per_rank)
    bindings = tuple(
        Binding(
            cpus,
            share,
            *choose_memory(node, resources.memories, cpus, options.memory),
            gpus=tuple(resources.gpus[column].name for column in columns),
        )
        for cpus, share, columns in zip(cpu_sets, shares, gpus, strict=True)
    )
    return Layout(resources, tree, bindings, *costs.nic_costs(node, cpu_sets, resources.nics))


def _check_gpus(resources: Resources, ranks: int, each: int) -> None:
    """Ranks may share their one GPU, but several each must be their own."""
    if len(resources.gpus) < (ranks * each if each > 1 else each):
        raise TopomapError(
            f"a node with {counted(len(resources.gpus), 'usable GPU')} cannot give {each} to each of its "
            f"{counted(ranks, 'rank')}",
            hint="lower --gpus-per-rank or --ranks-per-node, or export the node with `lstopo --whole-io`",
        )


def slot_tree(node: Node, cpu_sets: list[Indexes]) -> tuple[SlotTree, list[int]]:
    """The tree over these shares, and which of them each leaf is."""
    parent: list[int] = []
    level: list[str] = []
    figures: list[Floats] = []
    matrices: dict[int, ChildCosts] = {}
    order: list[int] = []

    def add(branch: Branch, above: int) -> int:
        vertex = len(parent)
        parts = [cpus_of([cpu_sets[item] for item in part.items]) for part in branch.parts]
        parent.append(above)
        level.append(_level_between(node, parts) if parts else "core")
        figures.append(np.zeros(2))
        if not parts:
            order.append(branch.items[0])
            return vertex
        speed = costs.level_speed(node, level[vertex])
        # Leaving a domain is never cheaper than staying in it, whichever way the levels nest.
        below = [figures[add(part, vertex)] for part in branch.parts]
        figures[vertex] = np.vstack([np.array([1e9 / speed.bandwidth_bytes_per_s, speed.latency_ns]), *below]).max(
            axis=0
        )
        if factors := costs.numa_factors(node, parts):
            matrices[vertex] = ChildCosts(factors[0] * figures[vertex][0], factors[1] * figures[vertex][1])
        return vertex

    add(hierarchy(node, cpu_sets), -1)
    levels = tuple(dict.fromkeys(level))
    per_byte, per_message = np.transpose(figures)
    indexes = np.array([levels.index(name) for name in level])
    return SlotTree(np.array(parent), per_byte, per_message, indexes, levels, matrices), order


def _level_between(node: Node, parts: list[Indexes]) -> str:
    """The dearest boundary between the first part and another."""
    crossed = [
        node.parting(parts[0][0], cpu) for part in parts[1:] for cpu in (part[0], part[-1]) if cpu not in parts[0]
    ]
    return max(crossed, key=lambda name: costs.level_speed(node, name).latency_ns, default=costs.SHARED)
