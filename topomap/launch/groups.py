"""Which ranks belong together at each level of a plan's machine, and which of them leads."""

import numpy as np

from topomap.base.values import Int32s
from topomap.launch.job import Job, RankResources
from topomap.model.tree import SlotTree
from topomap.place.plan import Plan

# In a matrix of latencies, hosts are at one site if they are this much closer than the farthest pair.
_SITE_CONTRAST = 10


def colours(plan: Plan) -> Int32s:
    """By rank and level of `plan.tree`: the vertex that holds the rank's part at that level.

    A branch that lacks a level is one part there. A level that occurs twice, as switches do, gives its inner parts.
    """
    tree = plan.tree
    found = np.zeros((plan.ranks, len(tree.levels)), np.int32)
    vertex = tree.leaves[plan.slot]
    while vertex.any():
        parent = np.maximum(tree.parent[vertex], 0)
        parts_here = tree.level[parent][:, None] <= np.arange(len(tree.levels))
        # Vertices are numbered parents first, so the largest is the deepest.
        np.maximum(found, vertex[:, None] * parts_here, out=found)
        vertex = parent
    return found


def node_leaders(job: Job) -> Int32s:
    """By host: its lowest rank that is next to its own first NIC, or else its lowest rank."""
    near = np.array([_next_to_nic(share) for share in job.resources])[job.resource_index]
    return np.array([ranks[near[ranks].argmax()] for ranks in job.ranks_by_host], np.int32)


def sites(tree: SlotTree) -> Int32s:
    """By slot: a number for its site. Sites are what the outermost switches join, or else close groups of a matrix."""
    children = np.flatnonzero(tree.parent == 0)
    child = (np.searchsorted(children, tree.leaves, "right") - 1).astype(np.int32)
    level = tree.levels[tree.level[0]]
    if level == "switch":
        return child
    if level != "host" or 0 not in tree.matrices:
        return np.zeros_like(child)
    from scipy.sparse.csgraph import connected_components

    latency = tree.matrices[0].per_message
    count, site = connected_components(latency * _SITE_CONTRAST <= latency.max(), directed=False)
    return np.asarray(site[child], np.int32) if count < len(children) else np.zeros_like(child)


def site_leaders(plan: Plan, leaders: Int32s) -> Int32s:
    """By host: the lowest node leader of its site. A machine without sites is one site."""
    site = sites(plan.tree)[plan.slot[leaders]]
    lowest = np.full(site.max() + 1, plan.ranks, np.int32)
    np.minimum.at(lowest, site, leaders)
    return lowest[site]


def _next_to_nic(share: RankResources) -> bool:
    return any(not set(nic.near_cpus).isdisjoint(share.binding.cpus) for nic in share.nics[:1])
