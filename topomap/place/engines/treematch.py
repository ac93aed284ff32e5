"""TreeMatch's bottom-up grouping (Jeannot, Mercier and Tessier), for comparison with the other engines.

At each level from the cores up, the ranks, and later their groups, are gathered into groups of the level's arity that
keep as much traffic inside as they can. An arity is taken one prime factor at a time, which keeps the candidates few.
"""

import heapq
import itertools
import math

import numpy as np
from scipy.sparse import coo_array, triu

from topomap.base.errors import Progress
from topomap.base.values import Int32s, Int64s
from topomap.place.engines.peers import Level, Weights, place_with
from topomap.place.engines.problem import Problem
from topomap.place.options import PlanOptions

# Up to this many possible groups, all are ranked. Beyond it, groups form around the heaviest pairs.
_MAX_CANDIDATES = 30_000
# Greedy selections, each forced to begin with another of the best candidates.
_SELECTIONS = 10


def solve(problem: Problem, options: PlanOptions, progress: Progress) -> Int32s:
    """Uses the tree's shape and not its costs. Has one effort, one thread, no seed and no time limit."""
    return place_with(_place, _split, problem, "treematch")


def _place(weights: Weights, levels: tuple[Level, ...]) -> Int64s:
    ranks = np.arange(weights.shape[0])[:, None]
    for arity in (factor for level in reversed(levels[1:]) for factor in _prime_factors(level.arity)):
        few = math.comb(len(ranks), arity) <= _MAX_CANDIDATES
        groups = _best_candidates(weights, arity) if few else _around_heavy_pairs(weights, arity)
        ranks = ranks[groups].reshape(len(groups), -1)
        weights = _between(groups, weights)
    return np.argsort(ranks.ravel())


def _prime_factors(number: int) -> list[int]:
    factors = []
    for divisor in range(2, math.isqrt(number) + 1):
        while number % divisor == 0:
            factors.append(divisor)
            number //= divisor
    return factors if number == 1 else [*factors, number]


def _between(groups: Int64s, weights: Weights) -> Weights:
    group = np.argsort(groups.ravel()) // groups.shape[1]
    pairs = weights.tocoo()
    a, b = group[pairs.row], group[pairs.col]
    apart = a != b
    return coo_array((pairs.data[apart], (a[apart], b[apart])), shape=(len(groups), len(groups))).tocsr()


def _best_candidates(weights: Weights, arity: int) -> Int64s:
    """Disjoint groups that cover all vertices, picked greedily by least traffic to the outside."""
    dense = weights.toarray()
    candidates = np.array(list(itertools.combinations(range(len(dense)), arity)))
    inside = sum(dense[candidates[:, i], candidates[:, j]] for i, j in itertools.combinations(range(arity), 2))
    outside = dense.sum(axis=1)[candidates].sum(axis=1) - 2 * inside
    ranking = np.argsort(outside, kind="stable")

    def selection(first: int) -> list[int]:
        chosen, left, taken = [first], ranking, np.zeros(len(dense), bool)
        while True:
            taken[candidates[chosen[-1]]] = True
            left = left[~taken[candidates[left]].any(axis=1)]
            if not left.size:
                return chosen
            chosen.append(left[0])

    best: Int64s = candidates[min(map(selection, ranking[:_SELECTIONS]), key=lambda chosen: outside[chosen].sum())]
    return best


def _around_heavy_pairs(weights: Weights, arity: int) -> Int64s:
    """Takes pairs from the heaviest down: each starts a group, or brings one of its ends into the other's."""
    count = weights.shape[0]
    pairs = triu(weights).tocoo()
    order = np.argsort(-pairs.data, kind="stable")
    groups: list[list[int]] = []
    group_of: dict[int, list[int]] = {}
    for a, b in zip(pairs.row[order].tolist(), pairs.col[order].tolist(), strict=True):
        if a not in group_of and b not in group_of and len(groups) < count // arity:
            groups.append([a])
            group_of[a] = groups[-1]
        member, other = (a, b) if a in group_of else (b, a)
        if member in group_of and other not in group_of and len(group_of[member]) < arity:
            group_of[member].append(other)
            group_of[other] = group_of[member]
    groups += [[] for _ in range(count // arity - len(groups))]
    rest = (vertex for vertex in range(count) if vertex not in group_of)
    return np.array([[*group, *itertools.islice(rest, arity - len(group))] for group in groups])


def _split(weights: Weights, sizes: list[int]) -> Int64s:
    """Grouping cannot make unequal parts, so each grows from one vertex by the one most tied to it."""
    part = np.full(weights.shape[0], -1)
    unplaced = (vertex for vertex in range(len(part)) if part[vertex] < 0)
    for index, size in enumerate(sizes):
        ties: dict[int, float] = {}
        frontier: list[tuple[float, int]] = []
        for _ in range(size):
            while frontier and part[frontier[0][1]] >= 0:
                heapq.heappop(frontier)
            vertex = frontier[0][1] if frontier else next(unplaced)
            part[vertex] = index
            arcs = slice(weights.indptr[vertex], weights.indptr[vertex + 1])
            for other, weight in zip(weights.indices[arcs].tolist(), weights.data[arcs].tolist(), strict=True):
                ties[other] = ties.get(other, 0) + weight
                heapq.heappush(frontier, (-ties[other], other))
    return part
