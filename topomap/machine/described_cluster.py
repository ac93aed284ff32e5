"""The `Cluster` of a running job: its hosts as they describe themselves, unless the user's options know better."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from topomap.base.archive import stored_format
from topomap.base.errors import TopomapError, notice, quoted
from topomap.base.indexes import Indexes
from topomap.base.input_file import InputFile
from topomap.machine.cluster import CLUSTER_FORMAT, Cluster, Host
from topomap.machine.described import DescribedHost, DescribedJob, numbered
from topomap.machine.fabric import Fabric, Links
from topomap.machine.fabrics.finding import NO_FABRIC, find_fabric, is_asked_for
from topomap.machine.hwloc.reader import LOCAL
from topomap.machine.load import MachineOptions, nodes_by_host
from topomap.machine.node import Core, Memory, Node
from topomap.system.hostlist import compress_hostlist, match_hosts

_ADDRESSES_SOURCE = "the ranks' switch addresses"


def described_cluster(job: DescribedJob, options: MachineOptions) -> Cluster:
    """Its hosts are the job's, in the same order. Of the options only `node` and `fabric` count.

    What they say of other hosts than these is passed over with a notice. A file that cannot be read is an error.
    """
    names = [host.name for host in job.hosts]
    # "local" is the planner's host, which may be a login node. The ranks' own word for theirs is what it means here.
    file = None if options.node is None or options.node == LOCAL else InputFile.of(options.node)
    saved = CLUSTER_FORMAT.read(file) if file and stored_format(file) == CLUSTER_FORMAT.name else None
    if saved:
        given = [None if at is None else saved.types[saved.hosts[at].type] for at in _positions(names, saved)]
    else:
        given = [found[0] if found else None for found in nodes_by_host(file, names)] if file else [None] * len(names)
    types, type_of_host = _node_types(job, given)
    fabric = _network(job.hosts, options, file, saved.fabric if saved else None)
    hosts = tuple(Host(name, kind) for name, kind in zip(names, type_of_host, strict=True))
    source = "described by the ranks" + (f"; network: {fabric.source}" if fabric else "")
    return Cluster(tuple(types), hosts, fabric, source=source)


def _positions(names: Sequence[str], saved: Cluster) -> list[int | None]:
    """Hosts that are all of one type also stand for others."""
    found = match_hosts(names, [host.name for host in saved.hosts])
    return [at or 0 for at in found] if len(saved.types) == 1 else found


def _node_types(job: DescribedJob, given: Sequence[Node | None]) -> tuple[list[Node], list[int]]:
    """The distinct nodes, and that of each host. Each has all the CPUs of its host's processes."""
    cpu_sets, cpu_set = job.cpu_sets
    chosen: dict[tuple[int, int, bytes], Node] = {}
    nodes, misfits = [], []
    for host, node, ranks in zip(job.hosts, given, job.ranks_by_host, strict=True):
        own_sets = np.unique(cpu_set[ranks])
        if (key := (id(host.node), id(node), own_sets.tobytes())) not in chosen:
            used = {cpu for index in own_sets.tolist() for cpu in cpu_sets[index]}
            chosen[key] = node if node and _is_like(node, host.node, used) else _holding(host.node, used)
        nodes.append(chosen[key])
        if node and node is not chosen[key]:
            misfits.append(host.name)
    if misfits:
        notice(f"--node is not used for {quoted(compress_hostlist(misfits))}: it has other CPUs")
    _, type_of_host = numbered(map(id, nodes))
    return list({id(node): node for node in nodes}.values()), type_of_host.tolist()


def _is_like(given: Node, described: Node, used: set[int]) -> bool:
    """A file that was made inside a cgroup lacks some CPUs, and a host whose sysfs is hidden cannot contradict it."""
    same_cpus = given.cpus == described.cpus or not given.whole or not used.issubset(described.cpus)
    return same_cpus and used.issubset(given.cpus)


def _holding(node: Node, used: set[int]) -> Node:
    """Where a container hides or renumbers the CPUs, nothing is known of how they are grouped."""
    if used.issubset(node.cpus):
        return node
    cpus: Indexes = tuple(sorted(used.union(node.cpus)))
    cores = tuple(Core((cpu,)) for cpu in cpus)
    return dataclasses.replace(node, cores=cores, domains=(), memories=(Memory(0, cpus),), memory_distances=())


def _network(
    hosts: Sequence[DescribedHost], options: MachineOptions, node: InputFile | None, saved: Fabric | None
) -> Fabric | None:
    names = [host.name for host in hosts]
    if options.fabric == NO_FABRIC or len(hosts) < 2:
        return None
    asked = is_asked_for(options.fabric)
    for given in (find_fabric(names, options.fabric).fabric if asked else None, saved):
        if given and (fitted := _for_hosts(given, hosts)):
            return fitted
        if given:
            notice(f"the network {given.source} is not used: it does not have each of the job's hosts")
    found = find_fabric(names, None if asked else options.fabric, node)
    for sentence in found.notes:
        notice(sentence)
    return found.fabric or fabric_of_addresses(hosts)


def _for_hosts(fabric: Fabric, hosts: Sequence[DescribedHost]) -> Fabric | None:
    """With the names that the hosts call themselves, where it has Slurm's names for them. None if it lacks one."""
    for names in ([host.name for host in hosts], [_path(host)[-1] for host in hosts]):
        try:
            vertices = match_hosts(names, fabric.hosts)
        except TopomapError:
            continue
        if None not in vertices and len(set(vertices)) == len(hosts):
            own = {vertex: host.name for vertex, host in zip(vertices, hosts, strict=True)}
            taken = set(own.values())
            renamed = (own.get(at, f"other-{name}" if name in taken else name) for at, name in enumerate(fabric.hosts))
            return dataclasses.replace(fabric, hosts=tuple(renamed))
    return None


def _path(host: DescribedHost) -> list[str]:
    """The switches or blocks above a host, from the top, and then Slurm's name for it. Empty levels are left out."""
    *above, name = host.address.split(".", host.pattern.count("."))
    return [*filter(None, above), name]


def fabric_of_addresses(hosts: Sequence[DescribedHost]) -> Fabric | None:
    """The tree that the hosts' values of SLURM_TOPOLOGY_ADDR span. A level of several switches counts as one.

    None unless each host has an address of its own: under mpirun, ranks may inherit that of the first host.
    """
    paths = [_path(host) for host in hosts]
    if any(len(path) < 2 for path in paths) or len({path[-1] for path in paths}) < len(hosts):
        return None
    joined = len({path[0] for path in paths}) == 1
    switches: dict[tuple[str, ...], int] = {}
    cables = set()
    for below, path in enumerate(paths):
        above = tuple(path[:-1]) if joined else ("top", *path[:-1])
        for depth in range(len(above), 0, -1):
            switch = switches.setdefault(above[:depth], len(hosts) + len(switches))
            cables.add((min(below, switch), max(below, switch)))
            below = switch
    a, b = np.array(sorted(cables)).T
    unknown = np.full(len(cables), math.nan)
    names = tuple(host.name for host in hosts), tuple(path[-1] for path in switches)
    return Fabric(*names, Links(a, b, unknown, unknown), source=_ADDRESSES_SOURCE, unasked=True)
