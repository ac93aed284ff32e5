"""A user's rankfile on the plan's machine, so that both are judged by the same prices."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from topomap.base.errors import TopomapError, notice, quoted
from topomap.base.indexes import Indexes, format_list
from topomap.base.units import counted
from topomap.base.values import Int32s
from topomap.machine.cluster import Cluster, Host
from topomap.machine.node import Node
from topomap.model.host import HostSlots, slot_order
from topomap.model.network import HostSet
from topomap.model.target import Target, target_on_hosts
from topomap.place.options import PlanOptions
from topomap.place.plan import Baseline
from topomap.place.rankfile import Rankfile, overlaps, relative_host, slot_parts
from topomap.system.hostlist import compress_hostlist, match_hosts
from topomap.trace.flows import Flows


@dataclass(frozen=True, eq=False)
class Placed:
    """A rankfile as an order on a target of its own. `host` is each rank's index in the cluster."""

    source: str
    target: Target
    order: Int32s
    host: Int32s

    def as_baseline(self, flows: Flows, *, kept: bool) -> Baseline:
        return Baseline(self.source, self.target.score(flows, self.order), len(self.target.host_slots), kept)

    def order_on(self, target: Target) -> Int32s | None:
        """The same order on a plan's slots. None if the plan gives any host another number of ranks."""
        ranks, free = np.lexsort((self.order, self.host)), target.default_order
        if not np.array_equal(self.host[ranks], target.cluster_hosts(free)):
            return None
        order = np.empty_like(free)
        order[ranks] = free
        return order


def on_own_cpus(rankfile: Rankfile, host: Int32s, planned: Target, options: PlanOptions) -> Placed:
    """`host` is by rank. Slots are hardware threads if the file says so or, where it does not, with `--hwthreads`."""
    used, counts = np.unique(host, return_counts=True)
    hosts = HostSet(planned.cluster, tuple(used.tolist()))
    ranks_by_host = np.split(np.argsort(host, kind="stable"), np.cumsum(counts)[:-1])
    inside = _inside_hosts(rankfile, hosts, [ranks.tolist() for ranks in ranks_by_host], options)
    target = target_on_hosts(hosts, [own for own, _ in inside], priced_as=planned)
    order = np.empty(rankfile.ranks, np.int32)
    for ranks, (_, positions), slots in zip(ranks_by_host, inside, target.slots_by_host, strict=True):
        order[ranks[positions]] = slots
    return Placed(rankfile.source, target, order, host)


def host_of_rank(rankfile: Rankfile, traffic_ranks: int, cluster: Cluster) -> Int32s:
    """Hosts that have no names yet stand for the rankfile's, in the order of their lowest ranks."""
    if rankfile.ranks != traffic_ranks:
        raise TopomapError(
            f"this places {counted(rankfile.ranks, 'rank')}, and the traffic is of {traffic_ranks:,}",
            hint="give the rankfile of the job that the traffic is from",
            path=rankfile.source,
        )
    names, by_host = [host.name for host in cluster.hosts], rankfile.ranks_by_host()
    named = match_hosts(by_host, names) if cluster.named else range(len(by_host))
    host = np.empty(rankfile.ranks, np.int32)
    for (name, ranks), found in zip(by_host.items(), named, strict=True):
        index = found if (relative := relative_host(name)) is None else relative
        index = 0 if index is None and name == "localhost" else index
        if index is None or index >= len(names):
            have = quoted(compress_hostlist(names)) if cluster.named else counted(len(names), "host")
            by_name = cluster.named and relative is None
            wanted = f"--hosts {quoted(compress_hostlist(sorted(by_host)))}" if by_name else "--hosts or --node-count"
            raise rankfile.error(
                ranks[0],
                f"rank {ranks[0]} is on {quoted(name)}, and the machine has only {have}",
                f"give all of the rankfile's hosts with {wanted}",
            )
        host[ranks] = index
    return host


def _inside_hosts(
    rankfile: Rankfile, hosts: HostSet, ranks_by_host: list[list[int]], options: PlanOptions
) -> list[tuple[HostSlots, list[int]]]:
    """By host: its slots, and the position among the host's ranks of each slot's rank."""
    threads = rankfile.unit == "hardware threads" if rankfile.unit else options.hwthreads
    known: dict[object, tuple[HostSlots, list[int]]] = {}
    inside, shared = [], ""
    for position, ranks in enumerate(ranks_by_host):
        host = hosts.cluster.hosts[hosts.indexes[position]]
        key = (host.type, host.allowed.cgroup_cpus, *(rankfile.slots[rank] for rank in ranks))
        if key not in known:
            node = hosts.cluster.types[host.type]
            numbering = _Numbering(node, host.allowed.cgroup_cpus, threads)
            cpu_sets = [_cpus_of_rank(rankfile, rank, numbering, host) for rank in ranks]
            if pair := next(overlaps(ranks, cpu_sets), None):
                shared = shared or f"ranks {pair[0]} and {pair[1]} overlap on {quoted(host.name)}"
                if not options.oversubscribe:
                    _check_room(rankfile, dict(zip(ranks, cpu_sets, strict=True)), numbering, host)
            order = slot_order(node, cpu_sets)
            known[key] = hosts.slots(position, [cpu_sets[at] for at in order]), order
        inside.append(known[key])
    if shared:
        notice(f"{rankfile.source}: {shared}; ranks that share CPUs are scored as if each had its own")
    return inside


def _cpus_of_rank(rankfile: Rankfile, rank: int, numbering: "_Numbering", host: Host) -> Indexes:
    try:
        return numbering.cpus(rankfile.slots[rank])
    except TopomapError as error:
        problem = f"rank {rank} has slot={rankfile.slots[rank]}, and {quoted(host.name)} {error.problem}"
        raise rankfile.error(rank, problem, error.hint) from None


def _check_room(rankfile: Rankfile, cpus_of_rank: dict[int, Indexes], numbering: "_Numbering", host: Host) -> None:
    """Several ranks may be bound to one package. Only if they outnumber its cores must they take turns."""
    for cpus in dict.fromkeys(cpus_of_rank.values()):
        inside = [rank for rank, own in cpus_of_rank.items() if set(own) <= set(cpus)]
        units = len(cpus if numbering.threads else {numbering.node.core_of[cpu] for cpu in cpus})
        if len(inside) > units:
            raise rankfile.error(
                inside[units],
                f"ranks {format_list(inside)} overlap: they share "
                f"{counted(units, 'hardware thread' if numbering.threads else 'core')} of {quoted(host.name)}",
                "give each rank its own slot, or pass --oversubscribe to score the rankfile as it is",
            )


@dataclass(frozen=True)
class _Numbering:
    """Open MPI counts only what the cgroup allows, and inside a package always counts cores."""

    node: Node
    cgroup_cpus: Indexes | None
    threads: bool

    def cpus(self, slots: str) -> Indexes:
        units: list[Indexes] = []
        for part in slot_parts(slots):
            if part.packages is not None:
                for package in _chosen(self._packages, part.packages, "package"):
                    cores = [core for core in self._cores if core[0] in package]
                    units += _chosen(cores, part.cores, "core", " in that package")
            elif self.threads:
                units += _chosen([(cpu,) for core in self._cores for cpu in core], part.cores, "hardware thread")
            else:
                units += _chosen(self._cores, part.cores, "core")
        return tuple(sorted({cpu for unit in units for cpu in unit}))

    @functools.cached_property
    def _cores(self) -> list[Indexes]:
        allowed = set(self.node.cpus if self.cgroup_cpus is None else self.cgroup_cpus)
        return [cpus for core in self.node.cores if (cpus := tuple(cpu for cpu in core.cpus if cpu in allowed))]

    @functools.cached_property
    def _packages(self) -> list[Indexes]:
        above = (domain for core in self._cores for domain in self.node.ancestors[core[0]])
        return list(dict.fromkeys(domain.cpus for domain in above if domain.level == "package")) or [self.node.cpus]


def _chosen(items: Sequence[Indexes], indexes: Indexes, noun: str, where: str = "") -> list[Indexes]:
    if indexes and indexes[-1] >= len(items):
        raise TopomapError(
            f"has only {counted(len(items), noun)}{where}",
            hint="slots count from 0 among what the job may use; check --node, and pass --hwthreads if they are "
            "hardware threads",
        )
    return [items[index] for index in indexes or range(len(items))]
