"""What holds a run back most, as far as its times and its binding show."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np

from topomap.base.indexes import outnumber, parse_list
from topomap.base.units import counted, format_seconds
from topomap.trace.analysis.balance import balance_of
from topomap.trace.analysis.functions import function_totals
from topomap.trace.row_groups import RowGroups
from topomap.trace.tables import TracedBinding
from topomap.trace.traffic import Traffic

# Below this share of the run, time in MPI is not worth naming.
_NOTABLE_MPI_SHARE = 0.2
# A slow rank is the limit if waiting for it accounts for this much of the time in MPI.
_MOST = 0.5


@dataclass(frozen=True)
class RunLimit:
    """`evidence` is a sentence without a capital or a full stop. Time in "MPI" may be transfer or waiting."""

    kind: Literal["binding", "imbalance", "computation", "MPI"]
    evidence: str


def limit_of(traffic: Traffic) -> RunLimit | None:
    """None for traffic without timing."""
    if (balance := balance_of(traffic)) is None:
        return None
    if traffic.binding and (crowded := _crowded_host(traffic.binding)):
        return RunLimit("binding", crowded)
    in_mpi_s, run = balance.mpi_share * balance.wall_s, format_seconds(balance.wall_s)
    if balance.uneven and balance.delay_share >= _MOST * balance.mpi_share:
        delay = format_seconds(balance.delay_s)
        return RunLimit("imbalance", f"rank {balance.slowest_rank:,} works {delay} longer than the mean, of {run}")
    if balance.mpi_share < _NOTABLE_MPI_SHARE:
        return RunLimit(
            "computation", f"a rank spends {format_seconds(balance.wall_s - in_mpi_s)} of {run} outside MPI"
        )
    return RunLimit("MPI", f"a rank spends {format_seconds(in_mpi_s)} of {run} there{_longest_function(traffic)}")


def _crowded_host(binding: TracedBinding) -> str:
    """Says where ranks must take turns on their CPUs. Hosts with the same lists are looked at once."""
    cpu_sets = [tuple(parse_list(cpus)) for cpus in binding.cpu_lists]
    hosts = {np.sort(binding.cpu_list[ranks]).tobytes(): ranks for ranks in reversed(RowGroups(binding.host).rows())}
    for ranks in reversed(hosts.values()):
        if found := outnumber(Counter(cpu_sets[index] for index in binding.cpu_list[ranks].tolist())):
            return f"{found[0]:,} ranks share {counted(found[1], 'CPU')} on {binding.hosts[binding.host[ranks[0]]]}"
    return ""


def _longest_function(traffic: Traffic) -> str:
    totals = function_totals(traffic)
    if not totals:
        return ""
    return f", {min(totals[0].share / sum(total.share for total in totals), 1):.0%} of it in {totals[0].name}"
