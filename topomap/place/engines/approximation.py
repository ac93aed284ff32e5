"""Replaces each matrix of a slot tree by the tree that fits it best, for engines that know only trees."""

import math
from dataclasses import dataclass

import numpy as np

from topomap.base.values import Bools, Floats, Int32s, Int64s
from topomap.machine.hierarchy import TreeFit, fit_tree
from topomap.model.tree import ChildCosts, SlotTree
from topomap.place.engines.problem import Problem

# Enough to halve the largest matrix down to pairs. Clustering can give far deeper trees, whose layers differ little.
_MAX_LAYERS = 11
_CLOSE_FIT = 0.02
# Halves are preferred even if they explain only this share of what clusters do: they are equal, and can be exchanged.
_EXPLAINED_BY_HALVES = 0.9
_ROUNDING = 1e-9

# Cuts are tried between this many places and their nearest neighbours: on a torus, at least two for each axis.
_TRIED_PLACES = 12
_TRIED_NEIGHBOURS = 6
# A cut may follow a plane of the machine if that leaves this share on the smaller side.
_MIN_SHARE = 0.33


@dataclass(frozen=True)
class _Fit:
    """The tree inside one matrix, at each of `vertices`. The other arrays are by vertex of `tree`."""

    vertices: list[int]
    tree: TreeFit
    first_child: Int64s
    per_byte: Floats
    per_message: Floats


class Approximation:
    """`plain` has no matrices, and its slot s is slot `given_slot[s]` of the given problem."""

    def __init__(self, problem: Problem) -> None:
        flows, tree = problem.flows, problem.tree
        pairs = np.array([each.pair_count for each in flows.all_to_alls])
        total_bytes = flows.bytes.sum() + pairs @ [each.bytes for each in flows.all_to_alls]
        messages = 0 if flows.messages is None else flows.messages.sum()
        total_messages = messages + pairs @ [each.messages for each in flows.all_to_alls]
        self._fits: dict[int, _Fit] = {}
        for vertex, costs in tree.matrices.items():
            if id(costs) not in self._fits:
                self._fits[id(costs)] = _fit(costs, total_bytes, total_messages)
            self._fits[id(costs)].vertices.append(vertex)
        plain, renumbered = _with_fits(tree, list(self._fits.values()))
        within = None if problem.within is None else renumbered[problem.within].astype(np.int32)
        self.plain = Problem(flows, plain, within)
        self.given_slot: Int32s = np.argsort(renumbered[tree.leaves]).astype(np.int32)

    def clusters(self, costs: ChildCosts) -> Int32s:
        """The `cluster` rows of `topomap_network_matrix`: each child's branch of the fitted tree, depth by depth."""
        fit = self._fits[id(costs)].tree
        children, members = fit.children(), fit.members()
        layers: list[Int32s] = []
        branches = children[-1]
        while len(branches) < fit.leaves and len(layers) < _MAX_LAYERS:
            layers.append(np.empty(fit.leaves, np.int32))
            for label, branch in enumerate(branches):
                layers[-1][members[branch]] = label
            branches = [child for branch in branches for child in children[branch] or [branch]]
        return np.array(layers, np.int32).reshape(-1, fit.leaves)


def _fit(costs: ChildCosts, total_bytes: float, total_messages: float) -> _Fit:
    distances = total_bytes * costs.per_byte + total_messages * costs.per_message
    tree = _tree_for((distances + distances.T) / 2)
    first_child = np.array([min(below) for below in tree.members()])
    per_byte, per_message = (_equalised(_means(tree, prices)) for prices in (costs.per_byte, costs.per_message))
    return _Fit([], tree, first_child, per_byte, per_message)


def _equalised(means: Floats) -> Floats:
    """Makes costs that differ only by rounding the same.

    The matcher would take equal branches for unequal, and give them tiles of different shapes that do not line up.
    """
    ascending = np.sort(means)
    distinct = ascending[np.r_[True, np.diff(ascending) > _ROUNDING * ascending[1:]]]
    return distinct[np.searchsorted(distinct, means, side="right") - 1]


def _tree_for(distances: Floats) -> TreeFit:
    """Clustering finds a tree that is there. Where there is none it gives ragged branches, and halves serve better."""
    np.fill_diagonal(distances, 0)
    clustered = fit_tree(distances)
    if clustered.misfit < _CLOSE_FIT:
        return clustered
    halved = TreeFit(len(distances), halve(distances), cost=np.empty(0), misfit=math.nan)
    enough = _EXPLAINED_BY_HALVES * _explained(clustered, distances)
    return halved if _explained(halved, distances) > enough else clustered


def _explained(tree: TreeFit, distances: Floats) -> float:
    """The part of the distances' variance that the tree accounts for."""
    pairs, means = _pairs(tree), _means(tree, distances)
    return float(pairs @ (means - np.average(means, weights=pairs)) ** 2)


def _pairs(tree: TreeFit) -> Floats:
    sizes = np.array([len(below) for below in tree.members()], float)
    return _parting_at(tree, sizes * (sizes - 1))


def _means(tree: TreeFit, matrix: Floats) -> Floats:
    """By vertex, over the pairs that part there."""
    sums = _parting_at(tree, np.array([matrix[np.ix_(below, below)].sum() for below in tree.members()]))
    return np.maximum(sums, 0) / np.maximum(_pairs(tree), 1)


def _parting_at(tree: TreeFit, below: Floats) -> Floats:
    """From a sum over all pairs below each vertex, the sum over those that part there."""
    return below - np.bincount(tree.parent[:-1], below[:-1], len(below))


def _with_fits(tree: SlotTree, fits: list[_Fit]) -> tuple[SlotTree, Int64s]:
    """The tree with each fit's inner vertices put in, and the new number of each vertex."""
    count = len(tree.parent)
    by_parent = np.argsort(tree.parent, kind="stable")
    first_of_parent = np.searchsorted(tree.parent[by_parent], np.arange(count))
    parent, per_byte, per_message = [tree.parent.astype(np.int64)], [tree.per_byte.copy()], [tree.per_message.copy()]
    level, position = [tree.level], [np.arange(count)]
    for fit in fits:
        # One row for each place of the matrix, and one column for each vertex of the fit.
        roots = np.array(fit.vertices)[:, None]
        leaves, inner = slice(fit.tree.leaves), slice(fit.tree.leaves, -1)
        children = by_parent[first_of_parent[roots] + np.arange(fit.tree.leaves)]
        added = count + np.arange(len(roots) * len(fit.first_child[inner])).reshape(len(roots), -1)
        count += added.size
        numbers = np.hstack([children, added, roots])
        parent[0][children] = numbers[:, fit.tree.parent[leaves]]
        parent.append(numbers[:, fit.tree.parent[inner]].ravel())
        for prices, fitted in ((per_byte, fit.per_byte), (per_message, fit.per_message)):
            prices[0][roots] = fitted[-1]
            prices.append(np.tile(fitted[inner], len(roots)))
        level.append(np.repeat(tree.level[roots], added.shape[1]))
        position.append(children[:, fit.first_child[inner]].ravel())

    parents = np.concatenate(parent)
    order = _depth_first(parents, np.concatenate(position))
    number = np.argsort(order)
    new_parent = np.where(parents < 0, -1, number[parents])[order].astype(np.int32)
    new_per_byte, new_per_message = np.concatenate(per_byte)[order], np.concatenate(per_message)[order]
    return SlotTree(new_parent, new_per_byte, new_per_message, np.concatenate(level)[order], tree.levels), number


def _depth_first(parent: Int64s, position: Int64s) -> Int64s:
    """The vertices, from the root 0. Siblings are ordered by `position`."""
    from scipy.sparse import csgraph, csr_array

    by_position = np.argsort(position, kind="stable")
    label = np.argsort(by_position)
    edges = csr_array((np.ones(len(parent) - 1), (label[parent[1:]], label[1:])), shape=(len(parent),) * 2)
    return by_position[csgraph.depth_first_order(edges, 0, return_predecessors=False)]


def halve(distances: Floats) -> Int32s:
    """A tree for distances that have none, such as those of a torus: two compact halves, each halved again.

    Gives the parent of each vertex, numbered as in a `TreeFit`. The matrix is symmetric, with a diagonal of zeros.
    """
    parent = [-1] * len(distances)

    def vertex_over(places: Int64s) -> int:
        if len(places) == 1:
            return int(places[0])
        side = _best_cut(distances[np.ix_(places, places)], places) if len(places) > 2 else np.array([True, False])
        first, second = vertex_over(places[side]), vertex_over(places[~side])
        parent[first] = parent[second] = len(parent)
        parent.append(-1)
        return len(parent) - 1

    vertex_over(np.arange(len(distances)))
    return np.array(parent, np.int32)


def _best_cut(distances: Floats, places: Int64s) -> Bools:
    """The places that are nearer to one end of a cable than to the other lie on one side of a plane across it."""
    count = len(distances)
    tried = np.random.default_rng(0).permutation(count)[:_TRIED_PLACES]
    neighbours = np.argsort(distances[tried], axis=1, kind="stable")[:, 1 : 1 + _TRIED_NEIGHBOURS]
    lean = (distances[tried, None] - distances[neighbours]).reshape(-1, count)
    planes = lean < -_ROUNDING * distances.max()
    # Where no tried plane is near the middle, each side's pull moves its plane there.
    pull = np.where(planes, 1 / _sizes(planes), -1 / _sizes(~planes)) @ distances
    halves = np.argsort(np.argsort(_rounded(pull), axis=1, kind="stable"), axis=1) < count // 2
    even_enough = np.minimum(planes.sum(axis=1), (~planes).sum(axis=1)) >= _MIN_SHARE * count
    cuts = np.concatenate([planes[even_enough], halves])
    spread = sum((side @ distances * side).sum(axis=1, keepdims=True) / _sizes(side) for side in (cuts, ~cuts))
    # A tie goes to the cut across the slowest axis of the numbering, so that equal halves are cut the same way.
    apart = np.abs(np.where(cuts, 1 / _sizes(cuts), -1 / _sizes(~cuts)) @ places)
    best: Bools = cuts[np.lexsort((-_rounded(apart), _rounded(np.ravel(spread))))[0]]
    return best


def _sizes(sides: Bools) -> Int64s:
    sizes: Int64s = np.maximum(sides.sum(axis=1, keepdims=True), 1)
    return sizes


def _rounded(sums: Floats) -> Floats:
    """Ties must stay ties, in whatever order a processor's matrix product adds."""
    return np.round(sums / (np.abs(sums).max() or 1) / _ROUNDING)
