"""Loaded values as pandas tables, SciPy matrices and NetworkX graphs."""

import dataclasses
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from topomap.base.arguments import checked
from topomap.base.errors import TopomapError, quoted
from topomap.machine.cluster import Cluster
from topomap.machine.fabric import Fabric
from topomap.machine.probe_folder import Probes
from topomap.place.plan import Plan
from topomap.report import tables
from topomap.trace.tables import UNKNOWN, merged
from topomap.trace.traffic import Traffic

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd
    from scipy.sparse import csr_array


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

    known = tables.TABLES[type(value)]
    if table is not None and table not in known:
        raise TopomapError(f"there is no table {quoted(table)} here", hint=f"choose from {', '.join(known)}")
    if plan is None:
        return pd.DataFrame(known[table or next(iter(known))](value))
    if not isinstance(value, Traffic) or table not in (None, "pairs"):
        raise TopomapError("only the pairs of traffic can be grouped", hint="leave out plan=")
    return pd.DataFrame(tables.pairs_table(value, plan, by))


@checked
def to_scipy(
    traffic: Traffic, weight: Literal["bytes", "messages"] = "bytes", *, plan: Plan | None = None, by: str = "host"
) -> "csr_array[np.int64]":
    """What each row sent to each column: ranks, or with a `plan` its groups at the level `by`, in the plan's order."""
    from scipy.sparse import csr_array

    pairs, vertices = tables.pairs_between(traffic, plan, by)
    if weight == "messages" and (pairs.messages == UNKNOWN).any():
        raise tables.no_message_counts()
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
    pairs, vertices = tables.pairs_between(value, plan, by)
    graph: nx.Graph[Any] = nx.DiGraph() if value.directed else nx.Graph()
    if not value.directed:
        pairs = merged(
            dataclasses.replace(pairs, src=np.minimum(pairs.src, pairs.dst), dst=np.maximum(pairs.src, pairs.dst))
        )
    graph.add_nodes_from(vertices)
    graph.add_edges_from(
        (vertices[src], vertices[dst], {"bytes": size} | ({} if count == UNKNOWN else {"messages": count}))
        for src, dst, size, count in tables.pair_rows(pairs)
    )
    return graph
