"""What the searches for each kind of network start from, and what they find."""

from dataclasses import dataclass

import numpy as np

from topomap.base.values import Floats, Int32s, Int64s
from topomap.place.problem import Graph


@dataclass(frozen=True)
class HostOrder:
    """The ranks of each host go to its `new_host`. The times are those of the busiest link under fixed routes."""

    new_host: Int64s
    before_s: float
    after_s: float


def arriving_bytes(graph: Graph, host: Int32s, terminal: Int32s) -> Floats:
    """What each host receives from each terminal but its own. `host` is by rank, and `terminal` by host."""
    hosts, terminals = len(terminal), int(terminal.max()) + 1
    cell = host[graph.dst].astype(np.int64) * terminals + terminal[host[graph.src]]
    arriving = np.asarray(np.bincount(cell, graph.bytes, hosts * terminals), float).reshape(hosts, terminals)
    for clique in graph.cliques:
        receivers, on_host = np.unique(host[clique.members], return_counts=True)
        senders, at_terminal = np.unique(terminal[host[clique.members]], return_counts=True)
        arriving[np.ix_(receivers, senders)] += clique.bytes * np.outer(on_host, at_terminal)
    arriving[np.arange(hosts), terminal] = 0
    return arriving
