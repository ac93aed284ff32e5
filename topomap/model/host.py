"""`HostSlots`: the slots of one host, the costs between them, and the host's link through each NIC."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from topomap.base.indexes import Indexes
from topomap.base.values import Bools, Floats
from topomap.machine.fabric import Fabric
from topomap.machine.node import Domain, Node
from topomap.machine.profile import Speed
from topomap.model import costs
from topomap.model.devices import fastest_nics, nic_rate, rail_nics
from topomap.model.tree import ChildCosts, SlotTree
from topomap.system.nic import Nic

_ASSUMED_RDMA = Speed(1500, 12.5e9)
_ASSUMED_TCP = Speed(25000, 1.25e9)


@dataclass(frozen=True, eq=False)
class HostSlots:
    """`cpu_sets` has the CPUs of each slot, depth first in their `hierarchy`. Identical hosts share one instance.

    `nics` are the NICs that carry messages, and each is a link. A slot's first NIC is one of the `fastest_nics`.
    """

    node: Node
    fabric: Fabric | None
    cpu_sets: tuple[Indexes, ...]

    def __len__(self) -> int:
        return len(self.cpu_sets)

    @functools.cached_property
    def tree(self) -> SlotTree:
        return _slot_tree(self.node, self.cpu_sets)

    @functools.cached_property
    def nics(self) -> tuple[Nic, ...]:
        return rail_nics(self.node, self.fabric)

    @functools.cached_property
    def fastest_nics(self) -> tuple[Nic, ...]:
        return fastest_nics(self.node, self.fabric)

    def link_speed(self, nic: Nic | None) -> Speed:
        """Through this NIC to a host on the same switch. A node that lists no NIC is taken to have an RDMA one."""
        assumed = _ASSUMED_TCP if nic and nic.fabric == "ethernet" else _ASSUMED_RDMA
        return Speed(assumed.latency_ns, (nic and nic_rate(nic, self.fabric)) or assumed.bandwidth_bytes_per_s)

    def pooled_link(self) -> tuple[Speed, int]:
        """The search, the scores and the prediction see one link per host: so many NICs, each of this speed."""
        return self.link_speed(next(iter(self.fastest_nics), None)), len(self.fastest_nics) or 1

    @functools.cached_property
    def closeness(self) -> Floats:
        """By slot and NIC: the fraction of the NIC's best rate at which the slot receives."""
        homes = self.node.homes(self.node.cpus)
        closeness = np.ones((len(self), len(self.nics)))
        if len(homes) < 2 or len(self.nics) < 2:
            return closeness
        _, receive = costs.nic_costs(self.node, [home.near_cpus for home in homes], self.nics)
        by_home = dict(zip(homes, receive.min(axis=0) / receive, strict=True))
        for row, cpus in zip(closeness, self.cpu_sets, strict=True):
            if own := self.node.homes(cpus):
                row[:] = np.mean([by_home[home] for home in own], axis=0)
        return closeness

    @functools.cached_property
    def near(self) -> Bools:
        """By slot and NIC: whether the slot has no nearer NIC."""
        return np.asarray(self.closeness * costs.SAME_COST >= self.closeness.max(axis=1, keepdims=True, initial=0))


def cpus_of(units: Sequence[Indexes]) -> Indexes:
    return tuple(sorted(cpu for unit in units for cpu in unit))


@dataclass(frozen=True)
class Branch:
    """Part of a node's hierarchy: the positions of the items in it, and the two or more parts that it falls into."""

    items: tuple[int, ...]
    parts: tuple["Branch", ...]

    def depth_first(self) -> list[int]:
        """The items in the order of the leaves."""
        return [item for part in self.parts for item in part.depth_first()] or list(self.items)


def hierarchy(node: Node, cpu_sets: Sequence[Indexes]) -> Branch:
    """Groups sets of CPUs by the domains that hold them whole. Levels that separate nothing are left out."""
    chains = [_common_domains(node, cpus) for cpus in cpu_sets]

    def branch(items: tuple[int, ...], depth: int) -> Branch:
        if len(items) == 1:
            return Branch(items, ())
        groups: dict[int, list[int]] = {}
        for item in items:
            key = id(chains[item][depth]) if depth < len(chains[item]) else -1 - item
            groups.setdefault(key, []).append(item)
        if len(groups) == 1:
            return branch(items, depth + 1)
        return Branch(items, tuple(branch(tuple(group), depth + 1) for group in groups.values()))

    return branch(tuple(range(len(cpu_sets))), 0)


def _common_domains(node: Node, cpus: Indexes) -> list[Domain]:
    levels = zip(*(node.ancestors[cpu] for cpu in cpus), strict=False)
    return [level[0] for level in itertools.takewhile(lambda level: all(d is level[0] for d in level), levels)]


def _slot_tree(node: Node, cpu_sets: Sequence[Indexes]) -> SlotTree:
    parent: list[int] = []
    level: list[str] = []
    prices: list[Floats] = []
    matrices: dict[int, ChildCosts] = {}

    def add(branch: Branch, above: int) -> int:
        vertex = len(parent)
        parts = [cpus_of([cpu_sets[item] for item in part.items]) for part in branch.parts]
        parent.append(above)
        level.append(_level_between(node, parts) if parts else "core")
        prices.append(np.zeros(2))
        if not parts:
            return vertex
        speed = costs.level_speed(node, level[vertex])
        # Leaving a domain is never cheaper than staying in it, whichever way the levels nest.
        below = [prices[add(part, vertex)] for part in branch.parts]
        own = np.array([1e9 / speed.bandwidth_bytes_per_s, speed.latency_ns])
        prices[vertex] = np.max([own, *below], axis=0)
        if factors := costs.numa_factors(node, parts):
            matrices[vertex] = ChildCosts(factors[0] * prices[vertex][0], factors[1] * prices[vertex][1])
        return vertex

    add(hierarchy(node, cpu_sets), -1)
    levels = tuple(dict.fromkeys(level))
    per_byte, per_message = np.transpose(prices)
    indexes = np.array([levels.index(name) for name in level])
    return SlotTree(np.array(parent), per_byte, per_message, indexes, levels, matrices)


def _level_between(node: Node, parts: list[Indexes]) -> str:
    """The dearest boundary between the first part and another."""
    crossed = [
        node.parting(parts[0][0], cpu) for part in parts[1:] for cpu in (part[0], part[-1]) if cpu not in parts[0]
    ]
    return max(crossed, key=lambda name: costs.level_speed(node, name).latency_ns, default=costs.SHARED)
