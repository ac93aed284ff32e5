"""The ranks of a plan, grouped by what they share: a switch, a host, a package, a cache and so on."""

import itertools
from dataclasses import dataclass

import numpy as np

from topomap.base.errors import TopomapError, quoted
from topomap.base.values import ArrayValue, Int32s
from topomap.machine.node import DOMAIN_LEVELS, Node
from topomap.model.tree import lineages
from topomap.place.plan import Plan
from topomap.system.hostlist import compress_hostlist


@dataclass(frozen=True, eq=False)
class Grouping(ArrayValue):
    """`of_rank` indexes `names`. Groups are in the order of the plan's slots, and none is empty."""

    of_rank: Int32s
    names: tuple[str, ...]


def levels_of(plan: Plan) -> tuple[str, ...]:
    """Outermost first. A "switch" holds the hosts that are nearest to each other, which may be a whole site."""
    if plan.cluster.abstract:
        return plan.tree.levels
    present = {domain.level for node in plan.cluster.types for domain in node.domains}
    inner = (level for level in DOMAIN_LEVELS if level in present)
    return (*(("switch",) if plan.cluster.fabric is not None else ()), "host", *inner)


def group_ranks(plan: Plan, level: str) -> Grouping:
    """A rank that spans several domains of a node counts in the one of its first CPU."""
    if level not in levels_of(plan):
        raise TopomapError(f"the plan has no level {quoted(level)}", hint=f"choose from {', '.join(levels_of(plan))}")
    if plan.cluster.abstract:
        of_rank, firsts = _numbered(plan, lineages(plan.tree)[plan.tree.levels.index(level) + 1, plan.slot])
        return Grouping(of_rank, tuple(f"part {index}" for index in range(len(firsts))))
    if level == "switch":
        return _by_switch(plan)
    hosts = plan.cluster.hosts
    if level == "host":
        of_rank, firsts = _numbered(plan, plan.host)
        return Grouping(of_rank, tuple(hosts[host].name for host in plan.host[firsts].tolist()))
    domain = _domain_of_rank(plan, level)
    of_rank, firsts = _numbered(plan, plan.host * (int(domain.max()) + 1) + domain)
    return Grouping(of_rank, tuple(f"{hosts[plan.host[rank]].name} {level} {domain[rank]}" for rank in firsts))


def _numbered(plan: Plan, key_of_rank: Int32s) -> tuple[Int32s, Int32s]:
    """Numbers the keys in the order of the slots. Also returns one rank of each."""
    by_slot = np.argsort(plan.slot).astype(np.int32)
    keys, starts = np.unique(key_of_rank[by_slot], return_index=True)
    number = np.argsort(np.argsort(starts)).astype(np.int32)
    return number[np.searchsorted(keys, key_of_rank)], by_slot[np.sort(starts)]


def _by_switch(plan: Plan) -> Grouping:
    tree = plan.tree
    lineage = lineages(tree)[:, plan.slot]
    switch = np.zeros(plan.ranks, np.int32)
    if "switch" in tree.levels:
        for above, below in itertools.pairwise(lineage):
            switch = np.where((tree.level[above] == tree.levels.index("switch")) & (above != below), below, switch)
    of_rank, firsts = _numbered(plan, switch)
    members: list[list[str]] = [[] for _ in firsts]
    for host, rank in zip(*np.unique(plan.host, return_index=True), strict=True):
        members[of_rank[rank]].append(plan.cluster.hosts[host].name)
    return Grouping(of_rank, tuple(map(compress_hostlist, members)))


def _domain_of_rank(plan: Plan, level: str) -> Int32s:
    """Domains count from 0 on each host."""
    by_type = [_domain_of_cpu(node, level) for node in plan.cluster.types]
    table = np.array([[known.get(binding.cpus[0], 0) for binding in plan.bindings] for known in by_type], np.int32)
    type_of_host = np.array([host.type for host in plan.cluster.hosts])
    return np.asarray(table[type_of_host[plan.host], plan.binding])


def _domain_of_cpu(node: Node, level: str) -> dict[int, int]:
    domains = [domain for domain in node.domains if domain.level == level]
    return {cpu: index for index, domain in enumerate(domains) for cpu in domain.cpus}
