"""Which ranks are together: at one location, under one switch, on one host, in one package or cache, and so on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from topomap.base.errors import TopomapError, quoted
from topomap.base.values import ArrayValue, Int32s
from topomap.machine.node import DOMAIN_LEVELS
from topomap.model.host import HostSlots
from topomap.model.target import Target
from topomap.model.tree import SlotTree
from topomap.system.hostlist import compress_hostlist

# In a matrix of latencies, hosts are at one location if they are this much closer than the farthest pair.
_LOCATION_CONTRAST = 10


@dataclass(frozen=True, eq=False)
class RankGroups(ArrayValue):
    """`of_rank` indexes `names`. Groups are in the order of the slots, and none is empty."""

    of_rank: Int32s
    names: tuple[str, ...]


def levels_of(target: Target) -> tuple[str, ...]:
    """Outermost first. A "switch" holds the hosts that are nearest to each other, which may be a whole location."""
    cluster = target.cluster
    if cluster.abstract:
        return target.tree.levels
    present = {domain.level for node in cluster.types for domain in node.domains}
    inner = (level for level in DOMAIN_LEVELS if level in present)
    return (*(("switch",) if cluster.fabric is not None else ()), "host", *inner)


def group_ranks(target: Target, order: Int32s, level: str) -> RankGroups:
    """A rank that spans several domains of a node counts in the one of its first CPU."""
    if level not in (levels := levels_of(target)):
        raise TopomapError(f"the plan has no level {quoted(level)}", hint=f"choose from {', '.join(levels)}")
    host, names = target.host_of_slot[order], target.hosts.names
    if level == "host":
        of_rank, firsts = _numbered(order, host)
        return RankGroups(of_rank, tuple(names[each] for each in host[firsts].tolist()))
    if level in DOMAIN_LEVELS:
        domain = target.by_slot(lambda slots: _domains(slots, level))[order]
        of_rank, firsts = _numbered(order, host * (int(domain.max()) + 1) + domain)
        return RankGroups(of_rank, tuple(f"{names[host[rank]]} {level} {domain[rank]}" for rank in firsts))
    tree = target.tree
    whole = level not in tree.levels  # all hosts are on one switch
    part = np.zeros_like(order) if whole else parts_at(tree, order, [tree.levels.index(level)])[:, 0]
    of_rank, firsts = _numbered(order, part)
    if target.cluster.abstract:
        return RankGroups(of_rank, tuple(f"part {index}" for index in range(len(firsts))))
    members: list[list[str]] = [[] for _ in firsts]
    for each, rank in zip(*np.unique(host, return_index=True), strict=True):
        members[of_rank[rank]].append(names[each])
    return RankGroups(of_rank, tuple(map(compress_hostlist, members)))


def parts_at(tree: SlotTree, order: Int32s, levels: Sequence[int]) -> Int32s:
    """By rank and by each of these indexes into `tree.levels`: the vertex that holds the rank's part at that level.

    A branch that lacks a level is one part there. A level that occurs twice, as switches do, gives its inner parts.
    """
    found = np.zeros((len(order), len(levels)), np.int32)
    vertex = tree.leaves[order]
    while vertex.any():
        parent = np.maximum(tree.parent[vertex], 0)
        parts_here = tree.level[parent][:, None] <= np.asarray(levels)
        # Vertices are numbered parents first, so the largest is the deepest.
        np.maximum(found, vertex[:, None] * parts_here, out=found)
        vertex = parent
    return found


def locations(tree: SlotTree) -> Int32s:
    """By slot: a number for its location, which is what the outermost switches join, or a close group of a matrix."""
    branch, level = tree.top_branches(), tree.levels[tree.level[0]]
    if level == "switch":
        return branch
    if level != "host" or 0 not in tree.matrices:
        return np.zeros_like(branch)
    from scipy.sparse.csgraph import connected_components

    latency = tree.matrices[0].per_message
    near = latency * _LOCATION_CONTRAST <= latency.max()
    count, location = connected_components(near, directed=False)
    return np.asarray(location[branch], np.int32) if count < len(near) else np.zeros_like(branch)


def _numbered(order: Int32s, key_of_rank: Int32s) -> tuple[Int32s, Int32s]:
    """Numbers the keys in the order of the slots. Also returns one rank of each."""
    by_slot = np.argsort(order).astype(np.int32)
    keys, starts = np.unique(key_of_rank[by_slot], return_index=True)
    number = np.argsort(np.argsort(starts)).astype(np.int32)
    return number[np.searchsorted(keys, key_of_rank)], by_slot[np.sort(starts)]


def _domains(slots: HostSlots, level: str) -> list[int]:
    """Domains count from 0 on each host."""
    domains = [domain for domain in slots.node.domains if domain.level == level]
    index_of = {cpu: index for index, domain in enumerate(domains) for cpu in domain.cpus}
    return [index_of.get(cpus[0], 0) for cpus in slots.cpu_sets]
