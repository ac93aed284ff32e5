"""The slots of a whole cluster, as one tree from the switches down to the cores."""

from dataclasses import dataclass

import numpy as np

from topomap.base.values import Int32s
from topomap.machine.cluster import Cluster
from topomap.model.network import HostSet
from topomap.model.target import Target, target_on_hosts
from topomap.place.options import Options
from topomap.place.slots.host_choice import choose_hosts
from topomap.place.slots.layout import HostLayout, lay_out
from topomap.place.slots.resources import notice_unplaced_devices, resources_by_host
from topomap.place.slots.shares import widest_share
from topomap.place.slots.spread import fills_hosts, host_capacities, ranks_by_host


@dataclass(frozen=True, eq=False)
class Slots:
    """A target, with what only its planner needs of each host: the layout, and the vertex of the tree."""

    target: Target
    layouts: tuple[HostLayout, ...]
    vertex: Int32s


def make_slots(cluster: Cluster, ranks: int, options: Options, required_hosts: set[int]) -> Slots:
    """Hosts are left out only when the ranks do not reach them. Then `required_hosts` are the first to be kept."""
    resources = resources_by_host(cluster, options)
    notice_unplaced_devices(resources)
    capacities = host_capacities(ranks, cluster.hosts, [len(own.units) for own in resources], options)
    hosts = sorted(range(len(cluster.hosts)), key=lambda host: host not in required_hosts)
    counts = ranks_by_host(ranks, [capacities[host] for host in hosts], options)
    # Spread ranks take a host each. If they outnumber the hosts, only one too small for its turn can be empty.
    room = np.array(capacities) if fills_hosts(options) else np.minimum(capacities, 1)
    if 0 in counts and not required_hosts and ranks <= room.sum():
        hosts = choose_hosts(HostSet(cluster, tuple(hosts)).network, ranks, room).tolist()
        counts = ranks_by_host(ranks, [capacities[host] for host in hosts], options)
    loads = {host: (resources[host], count) for host, count in sorted(zip(hosts, counts, strict=True)) if count}

    distinct = dict.fromkeys(loads.values())
    width = options.threads_per_rank or (1 if options.pack else min(widest_share(*load, options) for load in distinct))
    made = {load: lay_out(*load, width, options, cluster.fabric) for load in distinct}
    layouts = tuple(made[load] for load in loads.values())
    target, vertex = target_on_hosts(HostSet(cluster, tuple(loads)), [layout.slots for layout in layouts])
    return Slots(target, layouts, vertex)
