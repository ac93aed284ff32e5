"""Traffic as the matcher sees it."""

import numpy as np

from topomap.place.problem import Clique, Graph
from topomap.trace.collectives import flows
from topomap.trace.tables import UNKNOWN, Kind
from topomap.trace.traffic import Traffic


def graph_of(traffic: Traffic, collective_model: str | None = None) -> Graph:
    """Every flow between two different ranks, with collectives as the model puts them on the wire."""
    found = flows(traffic, collective_model)
    pairs = found.pairs
    if (loops := pairs.src == pairs.dst).any():
        pairs = pairs.take(~loops)
    counted = pairs.messages != UNKNOWN
    return Graph(
        ranks=traffic.ranks,
        src=pairs.src,
        dst=pairs.dst,
        bytes=pairs.bytes.astype(float),
        messages=np.where(counted, pairs.messages, 0.0) if counted.any() else None,
        cliques=tuple(Clique(each.members, float(each.bytes), float(each.messages)) for each in found.all_to_alls),
        collective=pairs.kind == Kind.COLLECTIVE,
    )
