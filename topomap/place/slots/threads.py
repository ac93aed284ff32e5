"""The thread count that the user exported, as the default of `--threads-per-rank`."""

import dataclasses
import os
import re

from topomap.base.errors import TopomapError
from topomap.base.units import counted
from topomap.machine.cluster import Cluster
from topomap.place.options import Options
from topomap.place.slots.resources import resources_by_host


def exported_threads() -> int | None:
    """OMP_NUM_THREADS, or of a list for nested regions its first level."""
    match = re.match(r"\s*\+?([0-9]{1,9})", os.environ.get("OMP_NUM_THREADS", ""))
    return (match and int(match[1])) or None


def with_exported_threads(options: Options, ranks: int, cluster: Cluster) -> Options:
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
