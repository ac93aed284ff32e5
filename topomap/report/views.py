"""Loaded values as pandas tables, SciPy matrices and NetworkX graphs."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from topomap.base.arguments import checked
from topomap.base.errors import TopomapError, quoted
from topomap.machine.cluster import Cluster
from topomap.machine.fabric import Fabric
from topomap.machine.probe_folder import Probes
from topomap.place.levels import group_ranks
from topomap.place.plan import Plan, check_same_job
from topomap.report import tables
from topomap.report.tables import Columns
from topomap.trace.collectives import expand_collectives, pair_blocks
from topomap.trace.tables import UNKNOWN, Pairs
from topomap.trace.traffic import Traffic, merged

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd
    from scipy.sparse import csr_array

# About 2 GB while the rows are sorted.
_MAX_LISTED_PAIRS = 1 << 24


@checked
def to_pandas(
    value: Traffic | Plan | Probes, table: str | None = None, *, plan: Plan | None = None, by: str = "host"
) -> "pd.DataFrame":
    """One table of a value, by default the first.

    - Traffic: "pairs", "collectives", "sizes", "timeline" and "time". With a `plan`, the pairs are those of its
      groups at the level `by`.
    - Plan: "ranks" and "levels".
    - Probes: "memory", "cores", "copies", "devices" and "network".
    """
    import pandas as pd

    known = _TABLES[type(value)]
    if table is not None and table not in known:
        raise TopomapError(f"there is no table {quoted(table)} here", hint=f"choose from {', '.join(known)}")
    if plan is None:
        return pd.DataFrame(known[table or next(iter(known))](value))
    if not isinstance(value, Traffic) or table not in (None, "pairs"):
        raise TopomapError("only the pairs of traffic can be grouped", hint="leave out plan=")
    pairs, names = _grouped_pairs(value, plan, by)
    ends = {end: pd.Categorical.from_codes(getattr(pairs, end), pd.Index(names)) for end in ("src", "dst")}
    return pd.DataFrame({**ends, **_amounts(pairs)})


@checked
def to_scipy(
    traffic: Traffic, weight: Literal["bytes", "messages"] = "bytes", *, plan: Plan | None = None, by: str = "host"
) -> "csr_array[np.int64]":
    """What each row sent to each column: ranks, or with a `plan` its groups at the level `by`, in the plan's order."""
    from scipy.sparse import csr_array

    pairs, vertices = _between(traffic, plan, by)
    if weight == "messages" and (pairs.messages == UNKNOWN).any():
        raise TopomapError("this traffic has no message counts", hint="record it with `topomap trace`")
    return csr_array((getattr(pairs, weight), (pairs.src, pairs.dst)), shape=(len(vertices),) * 2)


@checked
def to_networkx(
    value: Traffic | Cluster | Fabric | Probes, *, plan: Plan | None = None, by: str = "host"
) -> "nx.Graph[Any]":
    """Traffic between ranks, or between a `plan`'s groups at the level `by`; or the network of a machine.

    Edges of traffic have `bytes` and, if known, `messages`.
    """
    import networkx as nx

    if not isinstance(value, Traffic):
        return tables.fabric_of(value).to_networkx()
    pairs, vertices = _between(value, plan, by)
    graph: nx.Graph[Any] = nx.DiGraph() if value.directed else nx.Graph()
    if not value.directed:
        pairs = merged(
            dataclasses.replace(pairs, src=np.minimum(pairs.src, pairs.dst), dst=np.maximum(pairs.src, pairs.dst))
        )
    graph.add_nodes_from(vertices)
    rows = zip(*(column.tolist() for column in (pairs.src, pairs.dst, pairs.bytes, pairs.messages)), strict=True)
    graph.add_edges_from(
        (vertices[src], vertices[dst], {"bytes": size} | ({} if count == UNKNOWN else {"messages": count}))
        for src, dst, size, count in rows
    )
    return graph


def _between(traffic: Traffic, plan: Plan | None, by: str) -> tuple[Pairs, range | tuple[str, ...]]:
    return (_all_pairs(traffic), range(traffic.ranks)) if plan is None else _grouped_pairs(traffic, plan, by)


def _all_pairs(traffic: Traffic) -> Pairs:
    _check_listable(sum(len(exchange.members) ** 2 for exchange in expand_collectives(traffic)[1]))
    return Pairs.concat(list(pair_blocks(traffic)))


def _check_listable(pairs: int) -> None:
    if pairs > _MAX_LISTED_PAIRS:
        raise TopomapError(
            f"the collectives would make {pairs:,} pairs, which is too many to hold",
            hint='group them by a coarser level with plan= and by=, or leave them out with select(kind="p2p")',
        )


def _grouped_pairs(traffic: Traffic, plan: Plan, by: str) -> tuple[Pairs, tuple[str, ...]]:
    """One row for each two groups that talk, a group and itself included; and the groups' names."""
    check_same_job(traffic, plan)
    grouping = group_ranks(plan, by)
    group = grouping.of_rank
    listed, all_to_alls = expand_collectives(traffic, onto=traffic.pairs)
    parts = [(group[listed.src], group[listed.dst], listed.bytes, listed.messages)]
    for exchange in all_to_alls:
        used, members = np.unique(group[exchange.members], return_counts=True)
        _check_listable(len(used) ** 2)
        pairs = (np.outer(members, members) - np.diag(members)).ravel()
        ends = np.repeat(used, len(used)), np.tile(used, len(used))
        parts.append((*ends, np.rint(pairs * exchange.bytes), np.rint(pairs * exchange.messages)))
    blocks = [
        Pairs(src, dst, size, count, np.zeros(len(src), np.uint8), np.zeros(len(src), np.int32))
        for src, dst, size, count in parts
    ]
    rows = merged(Pairs.concat(blocks))
    return rows.take((rows.bytes != 0) | (rows.messages != 0)), grouping.names


def _amounts(pairs: Pairs) -> Columns:
    import pandas as pd

    return {"bytes": pairs.bytes, "messages": pd.arrays.IntegerArray(pairs.messages, pairs.messages == UNKNOWN)}


def _pairs(traffic: Traffic) -> Columns:
    pairs = _all_pairs(traffic)
    return {"src": pairs.src, "dst": pairs.dst, **_amounts(pairs)}


_TABLES: dict[type, dict[str, Callable[[Any], Any]]] = {
    Traffic: {
        "pairs": _pairs,
        "collectives": tables.collectives,
        "sizes": tables.sizes,
        "timeline": tables.timeline,
        "time": tables.times,
    },
    Plan: {"ranks": tables.ranks, "levels": tables.levels},
    Probes: {
        "memory": tables.of_hosts(lambda probe: probe.node.profile.memory),
        "cores": tables.of_hosts(lambda probe: probe.core_pairs),
        "copies": tables.copies,
        "devices": tables.of_hosts(lambda probe: probe.node.profile.devices),
        "network": tables.network,
    },
}
