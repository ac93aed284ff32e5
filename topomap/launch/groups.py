"""Which ranks belong together at each level of a plan's machine, and which of them leads."""

import numpy as np

from topomap.base.values import Int32s
from topomap.launch.job import Job, Share
from topomap.place.plan import Plan

SITE_LEVEL = "site"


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
    """By host: its lowest rank that is next to its own first card, or else its lowest rank."""
    near = np.array([_next_to_card(share) for share in job.shares])[job.share]
    return np.array([ranks[near[ranks].argmax()] for ranks in job.ranks_by_host], np.int32)


def site_leaders(plan: Plan, colour: Int32s, leaders: Int32s) -> Int32s:
    """By host: the lowest node leader of its site. A machine without sites is one site."""
    levels = plan.tree.levels
    site = colour[leaders, levels.index(SITE_LEVEL)] if SITE_LEVEL in levels else np.zeros_like(leaders)
    lowest = np.full(site.max() + 1, plan.ranks, np.int32)
    np.minimum.at(lowest, site, leaders)
    return lowest[site]


def _next_to_card(share: Share) -> bool:
    return any(not set(card.near_cpus).isdisjoint(share.binding.cpus) for card in share.cards[:1])
