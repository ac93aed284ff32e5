"""Which MPI functions the ranks' time went to."""

from dataclasses import dataclass

import numpy as np

from topomap.trace.row_groups import RowGroups
from topomap.trace.traffic import Traffic


@dataclass(frozen=True)
class FunctionTotal:
    """`calls` and `seconds` are summed over the ranks, and `share` is of all ranks' wall time together.

    No rank spent longer in the function than `longest_rank`, which spent `longest_s`.
    """

    name: str
    calls: int
    seconds: float
    share: float
    longest_rank: int
    longest_s: float


def function_totals(traffic: Traffic) -> tuple[FunctionTotal, ...]:
    """The functions that were called, from the most time to the least. Empty if the trace has no time by function."""
    if (timing := traffic.timing) is None or (rows := timing.functions) is None:
        return ()
    wall_s = float(timing.spans.seconds.sum())
    same = RowGroups(rows.function, rows.rank)
    (function, rank), calls, seconds = same.keys(), same.sum(rows.calls), same.sum(rows.seconds)
    totals = []
    for own in RowGroups(function).rows():
        longest, total_s = own[np.argmax(seconds[own])], float(seconds[own].sum())
        totals.append(
            FunctionTotal(
                name=timing.function_names[function[longest]],
                calls=int(calls[own].sum()),
                seconds=total_s,
                share=total_s / wall_s if wall_s else 0.0,
                longest_rank=int(rank[longest]),
                longest_s=float(seconds[longest]),
            )
        )
    return tuple(sorted(totals, key=lambda total: -total.seconds))
