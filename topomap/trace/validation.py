"""What must hold in a `Traffic`, so that no reader of its tables need check an index. Failures are ValueErrors."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from topomap.base.errors import quoted
from topomap.base.limits import MAX_RANKS
from topomap.base.values import Table
from topomap.trace.tables import (
    BUCKETS,
    NO_ROOT,
    OPERATIONS,
    ROOTED_OPERATIONS,
    UNKNOWN,
    Call,
    Collective,
    Kind,
    Timing,
)

if TYPE_CHECKING:
    from topomap.trace.traffic import Traffic

_MAX_INTERVALS = 256


def check_traffic(traffic: "Traffic") -> None:
    if not 1 <= traffic.ranks <= MAX_RANKS:
        raise ValueError(f"{traffic.ranks} ranks is outside 1 to {MAX_RANKS}")
    # A column of one of these names is an index, whichever table it is in.
    limits = {
        "src": traffic.ranks,
        "dst": traffic.ranks,
        "rank": traffic.ranks,
        "pair": len(traffic.pairs),
        "phase": len(traffic.phases),
        "kind": len(Kind),
        "call": len(Call),
        "bucket": BUCKETS,
    }
    _check_table("a pair", traffic.pairs, limits, may_be_unknown="messages")
    if traffic.sizes is not None:
        _check_table("a message size", traffic.sizes, limits, may_be_unknown="bytes")
    if traffic.tcp is not None:
        _check_table("a TCP connection", traffic.tcp, limits)
    if traffic.timing is not None:
        _check_timing(traffic.timing, limits)
    _check_groups(traffic)
    for collective in traffic.collectives:
        _check_collective(collective, traffic)
    _check_topologies(traffic, limits)
    _check_binding(traffic)


def _check_indexes(what: str, column: npt.NDArray[Any], limit: int) -> None:
    if column.ndim != 1 or (len(column) and not 0 <= column.min() <= column.max() < limit):
        raise ValueError(f"{what} is outside 0 to {limit - 1}")


def _check_table(row: str, table: Table, limits: dict[str, int], may_be_unknown: str = "") -> None:
    for name, column in table.columns().items():
        if name in limits:
            _check_indexes(f"{row}'s {name}", column, limits[name])
        elif column.min(initial=0) < (UNKNOWN if name == may_be_unknown else 0):
            raise ValueError(f"{row} has a negative count")
        elif column.dtype.kind == "f" and not np.isfinite(column).all():
            raise ValueError(f"{row}'s {name} is not a number")


def _check_timing(timing: Timing, limits: dict[str, int]) -> None:
    if not (0 < timing.interval_s < math.inf and 1 <= timing.intervals <= _MAX_INTERVALS):
        raise ValueError(f"time is cut into {timing.intervals} intervals of {timing.interval_s} s")
    for table in (timing.spans, timing.calls, timing.timeline, timing.gaps, timing.bursts):
        _check_table("a timing", table, limits | {"interval": timing.intervals})


def _check_groups(traffic: "Traffic") -> None:
    for group in traffic.groups:
        _check_indexes("a group's member", group.members, traffic.ranks)
        if not 0 <= group.first_side < len(group.members):
            raise ValueError("a group, or one side of it, is empty")
        if not np.diff(np.sort(group.members)).all():
            raise ValueError("a rank is in one group twice")


def _group_size(traffic: "Traffic", group: int) -> int:
    if not 0 <= group < len(traffic.groups):
        raise ValueError(f"there is no group {group}")
    return len(traffic.groups[group].members)


def _check_collective(collective: Collective, traffic: "Traffic") -> None:
    if collective.operation not in OPERATIONS:
        raise ValueError(f"{quoted(collective.operation)} is not a collective operation")
    members = _group_size(traffic, collective.group)
    roots = range(members) if collective.operation in ROOTED_OPERATIONS else [NO_ROOT]
    if collective.root not in roots:
        raise ValueError(f"{collective.operation} on {members} ranks cannot have root {collective.root}")
    if not 0 <= collective.phase < len(traffic.phases):
        raise ValueError(f"there is no phase {collective.phase}")
    if not 1 <= collective.calls < 1 << 63:
        raise ValueError(f"a collective has {collective.calls} calls")
    if collective.bytes.shape not in ((1,), (members,)) or collective.bytes.min() < 0:
        raise ValueError(f"the bytes of a collective do not fit its {members} members")
    by_interval = collective.calls_by_interval
    if by_interval is not None and (
        traffic.timing is None or by_interval.shape != (traffic.timing.intervals,) or by_interval.min() < 0
    ):
        raise ValueError("the calls of a collective do not fit the intervals of time")


def _check_topologies(traffic: "Traffic", limits: dict[str, int]) -> None:
    for grid in traffic.grids:
        fits = math.prod(grid.dims) == _group_size(traffic, grid.group) and min(grid.dims, default=1) > 0
        if not fits or len(grid.periodic) != len(grid.dims):
            raise ValueError(f"the grid {quoted(grid.dims)} does not fit its group")
    for graph in traffic.graphs:
        _group_size(traffic, graph.group)
        _check_table("a declared edge", graph.edges, limits)


def _check_binding(traffic: "Traffic") -> None:
    if (binding := traffic.binding) is None:
        return
    _check_indexes("a rank's host", binding.host, len(binding.hosts))
    _check_indexes("a rank's CPU list", binding.cpu_list, len(binding.cpu_lists))
    if not len(binding.host) == len(binding.cpu_list) == traffic.ranks:
        raise ValueError(f"the traced binding is not of {traffic.ranks} ranks")
