"""`--pin` and `--within-nodes` as limits on the matcher."""

import collections

import numpy as np

from topomap.base.errors import TopomapError, quoted
from topomap.base.units import counted
from topomap.base.values import Int32s
from topomap.machine.cluster import Cluster
from topomap.place.options import Options
from topomap.place.slots.assembly import Slots
from topomap.system.hostlist import compress_hostlist, match_hosts


def pinned_hosts(cluster: Cluster, ranks: int, options: Options) -> dict[int, int]:
    """The index in the cluster of each pinned rank's host."""
    if options.pin and options.within_nodes:
        raise TopomapError("--within-nodes already fixes every rank's host", hint="leave out either it or --pin")
    names = [host.name for host in cluster.hosts]
    pins = {}
    for (rank, name), host in zip(options.pin.items(), match_hosts(list(options.pin.values()), names), strict=True):
        if not 0 <= rank < ranks:
            raise TopomapError(f"--pin names rank {rank}", hint=f"the ranks are 0 to {ranks - 1}")
        if host is None:
            raise TopomapError(
                f"--pin names the unknown host {quoted(name)}", hint=f"the hosts are {quoted(compress_hostlist(names))}"
            )
        pins[rank] = host
    return pins


def vertex_limits(slots: Slots, pins: dict[int, int], within_nodes: bool) -> Int32s | None:
    """See `Problem.within`."""
    target = slots.target
    if within_nodes:
        return slots.vertex[target.host_of_slot[target.default_order]]
    if not pins:
        return None
    position = {host: used for used, host in enumerate(target.hosts.indexes)}
    for host, count in collections.Counter(pins.values()).items():
        room = len(target.host_slots[position[host]]) if host in position else 0
        if count > room:
            raise TopomapError(
                f"--pin puts {counted(count, 'rank')} on {quoted(target.cluster.hosts[host].name)}, which gets {room}",
                hint="pin fewer ranks there, or change the hosts' loads with --ranks-per-node or a host file",
            )
    within = np.zeros(target.ranks, np.int32)
    within[list(pins)] = slots.vertex[[position[host] for host in pins.values()]]
    return within
