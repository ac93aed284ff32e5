"""Small mapping problems, and their costs by plain arithmetic."""

import itertools

import numpy as np

from topomap.base.errors import no_progress
from topomap.machine.cluster import Cluster, Host
from topomap.machine.node import Node
from topomap.model.network import HostSet
from topomap.model.target import Score, Target
from topomap.model.tree import SlotTree
from topomap.place.engines.problem import Problem
from topomap.place.options import PlanOptions
from topomap.place.solve import solve
from topomap.trace.collectives import AllToAll
from topomap.trace.flows import Flows


def tree_of(parent, per_byte, per_message=None) -> SlotTree:
    count = len(parent)
    per_message = np.zeros(count) if per_message is None else per_message
    return SlotTree(np.array(parent), np.array(per_byte), np.array(per_message), np.zeros(count), ("level",))


def even_tree(arities, per_byte=(100, 30, 10, 1), per_message=(0, 0, 0, 0)) -> SlotTree:
    parent, depth = [], []

    def grow(above, level):
        vertex = len(parent)
        parent.append(above)
        depth.append(level)
        for _ in range(arities[level] if level < len(arities) else 0):
            grow(vertex, level + 1)

    grow(-1, 0)
    return tree_of(parent, np.r_[per_byte, 0][depth], np.r_[per_message, 0][depth])


def uneven_tree(rng, slots, *, falling=True) -> SlotTree:
    """Branches differ in size, depth and cost, and some have one child. If `falling`, costs fall with depth."""
    parent, prices = [], []

    def grow(above, size, price):
        vertex = len(parent)
        parent.append(above)
        prices.append(price if falling else rng.uniform(0, 10, 2))
        if size == 1 and rng.random() < 0.9:
            return
        children = min(size, int(rng.choice([1, 2, 2, 2, 3, 3, 4, 9])))
        cuts = np.sort(rng.choice(np.arange(1, size), children - 1, replace=False)) if children > 1 else []
        for part in np.diff([0, *cuts, size]):
            grow(vertex, part, price * rng.uniform(0.1, 0.9, 2))

    grow(-1, slots, np.array([100.0, 100.0]))
    return tree_of(parent, *np.array(prices).T)


def random_flows(rng, ranks, *, degree=3, messages=False, all_to_alls=0) -> Flows:
    src, dst = rng.integers(ranks, size=(2, ranks * degree))
    src, dst = src[src != dst], dst[src != dst]
    groups = tuple(
        AllToAll(rng.permutation(ranks)[: rng.integers(ranks + 1)], rng.uniform(0, 20), rng.uniform(0, 20) * messages)
        for _ in range(all_to_alls)
    )
    counts = rng.integers(100, size=len(src)) if messages else None
    return Flows(ranks, src, dst, rng.integers(100, size=len(src)), counts, groups)


def stencil(shape, *, periodic=False, weights=(10,), rng=None) -> tuple[Flows, np.ndarray]:
    """`weights[k]` joins cells that differ on k + 1 axes. Also returns the rank of each cell, shuffled by `rng`."""
    ranks = int(np.prod(shape))
    rank = (np.arange(ranks) if rng is None else rng.permutation(ranks)).reshape(shape)
    cells = np.indices(shape).reshape(len(shape), -1).T
    columns = []
    for step in itertools.product((-1, 0, 1), repeat=len(shape)):
        if step > (0,) * len(shape) and np.count_nonzero(step) <= len(weights):
            there = np.where(periodic, (cells + step) % shape, cells + step)
            inside = ((there >= 0) & (there < shape)).all(axis=1)
            weight = np.full(inside.sum(), weights[np.count_nonzero(step) - 1])
            columns.append((rank[tuple(cells[inside].T)], rank[tuple(there[inside].T)], weight))
    return Flows(ranks, *map(np.concatenate, zip(*columns, strict=True))), rank


def ancestors(tree: SlotTree) -> list[list[int]]:
    """For each slot, the vertices from the root down to its leaf."""
    paths = [[0]]
    for vertex in range(1, len(tree.parent)):
        paths.append([*paths[tree.parent[vertex]], vertex])
    return [paths[leaf] for leaf in tree.leaves]


def costs(problem: Problem, slots: np.ndarray) -> np.ndarray:
    """The cost of each row of `slots`, with every exchange written out."""
    flows, tree = problem.flows, problem.tree
    paths = ancestors(tree)
    depth = max(map(len, paths))
    padded = np.array([path + path[-1:] * (depth - len(path)) for path in paths])
    messages = np.zeros(len(flows.src)) if flows.messages is None else flows.messages
    rows = [(flows.src, flows.dst, flows.bytes, messages)]
    for exchange in flows.all_to_alls:
        a, b = np.nonzero(~np.eye(len(exchange.members), dtype=bool))
        amounts = np.full(len(a), exchange.bytes), np.full(len(a), exchange.messages)
        rows.append((exchange.members[a], exchange.members[b], *amounts))
    src, dst, bytes_, messages = map(np.concatenate, zip(*rows, strict=True))

    meeting = np.zeros((len(paths), len(paths)), np.int32)
    for column in padded.T:
        meeting = np.where(column[:, None] == column, column, meeting)
    per_byte, per_message = tree.per_byte[meeting], tree.per_message[meeting]
    for vertex, between in tree.matrices.items():
        a, b = np.nonzero((meeting == vertex) & ~np.eye(len(paths), dtype=bool))
        child = np.searchsorted(np.flatnonzero(tree.parent == vertex), tree.leaves, side="right") - 1
        per_byte[a, b] = between.per_byte[child[a], child[b]]
        per_message[a, b] = between.per_message[child[a], child[b]]
    pairs = slots[..., src], slots[..., dst]
    return per_byte[pairs] @ bytes_ + per_message[pairs] @ messages


def obeys_within(problem: Problem, slots: np.ndarray) -> np.ndarray:
    """For each row of `slots`."""
    if problem.within is None:
        return np.ones(slots.shape[:-1], bool)
    below = np.zeros((len(problem.tree.parent), len(problem.tree.leaves)), bool)
    for slot, path in enumerate(ancestors(problem.tree)):
        below[path, slot] = True
    return below[problem.within, slots].all(axis=-1)


def random_within(rng, tree: SlotTree, ranks: int, share: float) -> np.ndarray:
    """Confines a share of the ranks to parts of the tree, in a way that can be met."""
    paths = ancestors(tree)
    home = rng.permutation(len(paths))[:ranks]
    return np.array([rng.choice(paths[slot]) if rng.random() < share else 0 for slot in home])


def optimum(problem: Problem) -> float:
    """By trying every placement."""
    everything = np.array(list(itertools.permutations(range(len(problem.tree.leaves)), problem.flows.ranks)))
    return costs(problem, everything[obeys_within(problem, everything)]).min()


def target_of(problem: Problem, hosts: HostSet | None = None, host_of_slot=None) -> Target:
    """Any tree as a target: without links, or with those of `hosts`."""
    tree = problem.tree
    if hosts is None:
        hosts, host_of_slot = HostSet(Cluster(distances=np.zeros((1, 1)))), tree.top_branches()
    return Target(hosts, tree, problem.flows.ranks, np.arange(len(tree.leaves)), host_of_slot)


def hosts_on(fabric) -> HostSet:
    """All of a fabric's hosts. They list no NIC, so each is taken to have one of 12.5 GB/s."""
    cluster = Cluster((Node((), (), ()),), tuple(map(Host, fabric.hosts)), fabric)
    return HostSet(cluster, tuple(range(len(fabric.hosts))))


def match(problem: Problem, progress=no_progress, **options) -> np.ndarray:
    return problem.match(PlanOptions(**options), progress)


def solved(problem: Problem, hosts: HostSet | None = None, host_of_slot=None, **options) -> np.ndarray:
    return solve(problem.flows, target_of(problem, hosts, host_of_slot), PlanOptions(**options), problem.within)


def score(problem: Problem, order: np.ndarray) -> Score:
    return target_of(problem).score(problem.flows, order)


def lower_bound(problem: Problem) -> float:
    return target_of(problem).lower_bound(problem.flows)
