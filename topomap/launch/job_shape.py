"""The job's shape (ranks, ranks per node, threads and GPUs) from the batch allocation and OMP_NUM_THREADS."""

import dataclasses
import os
import re

from topomap.base.errors import TopomapError, quoted
from topomap.base.units import counted
from topomap.machine.cluster import Cluster
from topomap.place.options import PlanOptions
from topomap.place.slots.resources import resources_by_host
from topomap.system.schedulers.scheduler import Allocation


def with_allocation(options: PlanOptions, ranks: int, cluster: Cluster, allocation: Allocation) -> PlanOptions:
    """Fills in what the user left open. Raises TopomapError where the user or the traffic says otherwise."""
    if allocation.ranks not in (None, ranks) and not _slots_count_cores(ranks, allocation):
        raise TopomapError(
            f"the job was allocated {allocation.ranks:,} ranks, and the plan is for {ranks:,}",
            hint="ask the scheduler for that many, or name the hosts to use with --hosts",
        )
    # A host's capacity already carries the allocation's ranks per node, including an uneven last host.
    per_node = _agreed("--ranks-per-node", options.ranks_per_node, [allocation.ranks_per_node])
    return dataclasses.replace(
        options,
        ranks_per_node=options.ranks_per_node if allocation.capacity else per_node,
        threads_per_rank=_agreed(
            "--threads-per-rank", options.threads_per_rank, _threads(options, ranks, cluster, allocation)
        ),
        gpus_per_rank=_gpus(options, cluster, allocation),
    )


def _slots_count_cores(ranks: int, allocation: Allocation) -> bool:
    """Whether fewer ranks can share out the capacity in an obvious way. Slurm alone counts ranks and CPUs apart."""
    slots = allocation.capacity
    if allocation.counts_ranks or not slots or ranks > sum(slots):
        return False
    return sum(slots) % ranks == 0 or len(set(slots)) == 1


def _gpus(options: PlanOptions, cluster: Cluster, allocation: Allocation) -> int | None:
    """Where a host shows no GPU that can be planned for, the scheduler's count is left to the scheduler."""
    shown = [len(cluster.types[h.type].gpus if h.allowed.gpus is None else h.allowed.gpus) for h in cluster.hosts]
    if options.gpus_per_rank == 0 or not all(shown):
        return options.gpus_per_rank
    for host, found, allocated in zip(cluster.hosts, shown, allocation.gpus or (), strict=False):
        if found < allocated:
            raise TopomapError(
                f"the job was allocated {counted(allocated, 'GPU')} on {quoted(host.name)}, and a task there finds "
                f"{found}, so ranks would share them",
                hint="launch with --launcher slurm, or ask Slurm for --ntasks-per-node",
            )
    return _agreed("--gpus-per-rank", options.gpus_per_rank, [allocation.gpus_per_rank])


def _agreed(flag: str, given: int | None, allocated: list[int | None]) -> int | None:
    if given is None or allocated[0] is None:
        return allocated[0] if given is None else given
    if given not in allocated:
        raise TopomapError(
            f"{flag} is {given}, and the job was allocated {allocated[0]}",
            hint=f"leave out {flag}, or ask the scheduler for the same",
        )
    return given


def _threads(options: PlanOptions, ranks: int, cluster: Cluster, allocation: Allocation) -> list[int | None]:
    """The cores that a rank's allocated CPUs may stand for, the likelier reading first.

    A scheduler's CPU is a core or a hardware thread, by the site's choice. It is a core if the cores are enough.
    """
    cpus = allocation.cpus_per_rank
    if cpus is None:
        return [None]
    units = [unit for resources in resources_by_host(cluster, options) for unit in resources.units]
    as_threads = max(1, cpus // max(map(len, units)))
    return [cpus, as_threads] if ranks * cpus <= len(units) else [as_threads, cpus]


def exported_threads() -> int | None:
    """OMP_NUM_THREADS, or of a list for nested regions its first level."""
    match = re.match(r"\s*\+?([0-9]{1,9})", os.environ.get("OMP_NUM_THREADS", ""))
    return (match and int(match[1])) or None


def with_exported_threads(options: PlanOptions, ranks: int, cluster: Cluster) -> PlanOptions:
    """Each thread gets a core if there are enough, and otherwise a hardware thread."""
    threads = exported_threads()
    if threads is None or options.threads_per_rank is not None or cluster.abstract:
        return options
    hosts = [resources.units for resources in resources_by_host(cluster, options)]
    for cores in (threads, -(-threads // min(len(unit) for units in hosts for unit in units))):
        room = [len(units) // cores for units in hosts]
        if sum(room) >= ranks and max(room) >= (options.ranks_per_node or 1):
            return dataclasses.replace(options, threads_per_rank=cores)
    # Too few cores for the ranks themselves is the planner's to explain.
    if threads == 1 or (options.oversubscribe and min(room)):
        return dataclasses.replace(options, threads_per_rank=cores)
    raise TopomapError(
        f"OMP_NUM_THREADS is {threads}, and the hosts do not have that many CPUs for each of {counted(ranks, 'rank')}",
        hint="lower or unset OMP_NUM_THREADS, use fewer ranks per node, or pass --oversubscribe",
    )
