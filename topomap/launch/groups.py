"""Which rank leads each host and each location."""

import numpy as np

from topomap.base.values import Int32s
from topomap.launch.job import Job, RankResources
from topomap.model.groups import locations
from topomap.place.plan import Plan


def node_leaders(job: Job) -> Int32s:
    """By host: its lowest rank that is next to its own first NIC, or else its lowest rank."""
    near = np.array([_next_to_nic(share) for share in job.resources])[job.resource_index]
    return np.array([ranks[near[ranks].argmax()] for ranks in job.ranks_by_host], np.int32)


def site_leaders(plan: Plan, leaders: Int32s) -> Int32s:
    """By host: the lowest node leader of its site. A machine without sites is one site."""
    site = locations(plan.tree)[plan.slot[leaders]]
    lowest = np.full(site.max() + 1, plan.ranks, np.int32)
    np.minimum.at(lowest, site, leaders)
    return lowest[site]


def _next_to_nic(share: RankResources) -> bool:
    return any(not set(nic.near_cpus).isdisjoint(share.binding.cpus) for nic in share.nics[:1])
