"""How a placement fares on the true distances: its cost, the load on each link, and how far any other could gain."""

from dataclasses import dataclass

import numpy as np

from topomap.base.values import ArrayValue, Floats, Int32s
from topomap.model.links import LinkKind, LinkSet
from topomap.model.network import Network
from topomap.model.tree import machine_struct, path_costs
from topomap.place.engines.problem import Problem
from topomap.place.plan import Score
from topomap.system import matcher
from topomap.trace.flows import Flows


@dataclass(frozen=True, eq=False)
class LinkLoads(ArrayValue):
    """One row a link. `out_bytes` leave the host, socket or part, or run from a fabric link's first end to its second.

    The first rows are the hosts' NICs, in the order of the network's names; a host's NICs count as one. The bandwidth
    is that of each direction, and NaN on an abstract machine.
    """

    kinds: tuple[LinkKind, ...]
    names: tuple[str, ...]
    bandwidth_bytes_per_s: Floats
    out_bytes: Floats
    in_bytes: Floats


@dataclass(frozen=True)
class Rating:
    """`link_s` is the longest that any NIC, link or measured pair of hosts needs for one direction of its load."""

    score: Score
    link_s: float


def rate(
    problem: Problem, slot: Int32s, *, network: Network | None = None, host_of_slot: Int32s | None = None
) -> Rating:
    """`host_of_slot` indexes `network.names`. The busiest link is the one that needs longest for one of its loads."""
    tree = problem.tree
    links = LinkSet(tree, network, host_of_slot)
    cost, parted_bytes, loads = _evaluate(problem, slot, links)
    by_level = np.bincount(tree.level, parted_bytes, len(tree.levels))
    crossing_bytes = dict(zip(tree.levels, by_level.tolist(), strict=True))
    busy_ns = loads.max(axis=1) * links.per_byte()
    if not busy_ns.any():
        return Rating(Score(cost, crossing_bytes), 0)
    busiest = int(busy_ns.argmax())
    link_ns = float(busy_ns[busiest])
    if network is not None and network.by_pairs:
        link_ns = max(link_ns, _slowest_pair_ns(problem.flows, network, links.host_of_slot[slot]))
    return Rating(Score(cost, crossing_bytes, links.describe(busiest)[1], float(loads[busiest].max())), link_ns / 1e9)


def score(
    problem: Problem, slot: Int32s, *, network: Network | None = None, host_of_slot: Int32s | None = None
) -> Score:
    return rate(problem, slot, network=network, host_of_slot=host_of_slot).score


def link_loads(
    problem: Problem, slot: Int32s, *, network: Network | None = None, host_of_slot: Int32s | None = None
) -> LinkLoads:
    """The bytes each way on every NIC, socket link and fabric link, idle ones included."""
    links = LinkSet(problem.tree, network, host_of_slot)
    rows = np.flatnonzero(links.counted)
    described = [links.describe(row) for row in rows.tolist()]
    out_bytes, in_bytes = _evaluate(problem, slot, links)[2][rows].T
    kinds, names = tuple(kind for kind, _ in described), tuple(name for _, name in described)
    return LinkLoads(kinds, names, links.bytes_per_s[rows], out_bytes, in_bytes)


def lower_bound(problem: Problem) -> float:
    """A cost that no placement beats. It is reached when disjoint all-to-alls each fit the machine's tightest part."""
    bound = np.zeros(1)
    inputs = problem.flows.as_struct(), machine_struct(problem.tree)
    matcher.call("network_lower_bound", *inputs, bound)
    return float(bound[0])


def off_host_bytes(problem: Problem, slot: Int32s, host_of_slot: Int32s) -> tuple[Floats, Floats]:
    """What each rank sends to other hosts, and what it receives from them."""
    flows = problem.flows
    host = host_of_slot[slot]
    leaving = flows.bytes * (host[flows.src] != host[flows.dst])
    in_all_to_alls = np.zeros(flows.ranks)
    for exchange in flows.all_to_alls:
        _, group, counts = np.unique(host[exchange.members], return_inverse=True, return_counts=True)
        in_all_to_alls[exchange.members] += exchange.bytes * (len(group) - counts[group])
    return (
        in_all_to_alls + np.bincount(flows.src, leaving, flows.ranks),
        in_all_to_alls + np.bincount(flows.dst, leaving, flows.ranks),
    )


def arriving_bytes(flows: Flows, host: Int32s, terminal: Int32s) -> Floats:
    """What each host receives from each terminal but its own. `host` is by rank, and `terminal` by host."""
    hosts, terminals = len(terminal), int(terminal.max()) + 1
    cell = host[flows.dst].astype(np.int64) * terminals + terminal[host[flows.src]]
    arriving = np.asarray(np.bincount(cell, flows.bytes, hosts * terminals), float).reshape(hosts, terminals)
    for exchange in flows.all_to_alls:
        receivers, on_host = np.unique(host[exchange.members], return_counts=True)
        senders, at_terminal = np.unique(terminal[host[exchange.members]], return_counts=True)
        arriving[np.ix_(receivers, senders)] += exchange.bytes * np.outer(on_host, at_terminal)
    arriving[np.arange(hosts), terminal] = 0
    return arriving


def _slowest_pair_ns(flows: Flows, network: Network, host: Int32s) -> float:
    arriving = arriving_bytes(flows, host, np.arange(len(network.names), dtype=np.int32))
    receiver, sender = np.nonzero(arriving)
    leaf = np.argsort(network.hosts).astype(np.int32)
    per_byte, _ = path_costs(network.tree, leaf[sender], leaf[receiver])
    return float((arriving[receiver, sender] * per_byte).max(initial=0))


def _evaluate(problem: Problem, slot: Int32s, links: LinkSet) -> tuple[float, Floats, Floats]:
    tree = problem.tree
    slot = np.ascontiguousarray(slot, np.int32)
    taken = np.bincount(slot, minlength=len(tree.leaves))
    if slot.shape != (problem.flows.ranks,) or len(taken) > len(tree.leaves) or taken.max() > 1:
        raise ValueError("the placement does not give each rank a slot of its own")
    cost, parted_bytes, loads = np.zeros(1), np.zeros(len(tree.parent)), np.zeros((len(links.counted), 2))
    inputs = problem.flows.as_struct(), machine_struct(tree), links.as_struct()
    matcher.call("network_evaluate", *inputs, slot, cost, parted_bytes, loads)
    return float(cost[0]), parted_bytes, loads
