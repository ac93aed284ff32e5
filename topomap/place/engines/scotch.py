"""Scotch as an engine, in its fastest good set-up: the default strategy on the tree without its last level.

Order inside a group of the last level is free, and mapping it would take five times as long. Scotch's strict balance
costs a sixth more than repairing the few groups that it overfills.
"""

import math
from collections.abc import Callable

import numpy as np

from topomap.base.errors import Progress
from topomap.base.values import Floats, Int32s, Int64s
from topomap.place.engines.libscotch import Architecture, ScotchGraph, graph_map
from topomap.place.engines.peers import Level, Weights, place_with
from topomap.place.engines.problem import Problem
from topomap.place.options import PlanOptions
from topomap.system.background import in_background

# Scotch multiplies sums of weights by distances, and by further small factors, in 63 bits.
_MAX_TOTAL_WEIGHT = 2**44
_MAX_DISTANCE = 1000
# An overfull part looks for room among this many of the nearest parts that have some.
_REPAIR_WIDTH = 64

Distance = Callable[[Int64s, Int64s | int], Floats]
"""The costs between two arrays of parts, which broadcast."""


def solve(problem: Problem, options: PlanOptions, progress: Progress) -> Int32s:
    """Ignores the effort, the number of jobs and the time limit."""

    def mapped(weights: Weights, target: Architecture) -> Int64s:
        graph = scotch_graph(weights)
        return in_background(lambda: graph_map(graph, target, options.seed)).result()

    def place(weights: Weights, levels: tuple[Level, ...]) -> Int64s:
        sizes = np.full(weights.shape[0] // levels[-1].arity, levels[-1].arity)
        group = repaired(weights, mapped(weights, tree_target(levels)), sizes, _tree_distance(levels))
        return np.argsort(np.argsort(group, kind="stable"))

    def split(weights: Weights, sizes: list[int]) -> Int64s:
        if len(sizes) == 1:
            return np.zeros(sizes[0], np.int64)
        part = mapped(weights, Architecture("Cmpltw", (sizes,)))
        return repaired(weights, part, np.array(sizes), lambda a, b: (a != b).astype(float))

    return place_with(place, split, problem, "scotch")


def scotch_graph(weights: Weights) -> ScotchGraph:
    data, total = weights.data, weights.data.sum()
    if total > _MAX_TOTAL_WEIGHT or not np.array_equal(data, data.round()):
        data = np.ceil(data * (_MAX_TOTAL_WEIGHT / total))
    return ScotchGraph(weights.indptr.astype(np.int64), weights.indices.astype(np.int64), data.astype(np.int64))


def repaired(weights: Weights, part: Int64s, sizes: Int64s, distance: Distance) -> Int64s:
    """Moves vertices out of overfull parts, the cheapest move first, until each part has exactly its size."""
    part = part.copy()
    counts = np.bincount(part, minlength=len(sizes))
    room = sizes - counts
    by_part = np.split(np.argsort(part, kind="stable"), counts.cumsum()[:-1])
    for full in np.flatnonzero(room < 0).tolist():
        members, rows = by_part[full], weights[by_part[full]]
        neighbours, column = np.unique(rows.indices, return_inverse=True)
        rows = Weights((rows.data, column, rows.indptr), shape=(len(members), len(neighbours)))
        for _ in range(-room[full]):
            short = np.flatnonzero(room > 0)
            targets = short[np.argsort(distance(short, full), kind="stable")[:_REPAIR_WIDTH]]
            there = part[neighbours][:, None]
            loss = rows @ (distance(there, targets) - distance(there, full))
            loss[part[members] != full] = np.inf
            member, target = np.unravel_index(loss.argmin(), loss.shape)
            part[members[member]] = targets[target]
            room[targets[target]] -= 1
    return part


def tree_target(levels: tuple[Level, ...]) -> Architecture:
    """A link of Scotch's tree costs the difference between two levels, as a positive whole number."""
    costs = np.array([level.cost for level in levels])
    if costs.max() > _MAX_DISTANCE or not np.array_equal(costs, costs.round()):
        costs *= _MAX_DISTANCE / costs.max()
    links = np.maximum(-np.diff(costs).round(), 1).astype(int)
    return Architecture("Tleaf", ([level.arity for level in levels[:-1]], links.tolist()))


def _tree_distance(levels: tuple[Level, ...]) -> Distance:
    def distance(a: Int64s, b: Int64s | int) -> Floats:
        cost = np.full(np.broadcast(a, b).shape, levels[-1].cost)
        for depth in reversed(range(len(levels) - 1)):
            groups_below = math.prod(level.arity for level in levels[depth + 1 : -1])
            cost[a // groups_below != b // groups_below] = levels[depth].cost
        return cost

    return distance
