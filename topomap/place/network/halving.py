"""A tree for distances that have none, such as those of a torus: two compact halves, each halved again."""

import numpy as np

from topomap.base.values import Bools, Floats, Int32s, Int64s

# Cuts are tried between this many places and their nearest neighbours: on a torus, at least two for each axis.
_TRIED_PLACES = 12
_TRIED_NEIGHBOURS = 6
# A cut may follow a plane of the machine if that leaves this share on the smaller side.
_MIN_SHARE = 0.33
_ROUNDING = 1e-9


def halve(distances: Floats) -> Int32s:
    """The parent of each vertex, numbered as in a `TreeFit`. The matrix is symmetric, with a diagonal of zeros."""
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
    # Of equally good cuts, that across the slowest axis of the numbering wins, so that like branches are cut alike.
    apart = np.abs(np.where(cuts, 1 / _sizes(cuts), -1 / _sizes(~cuts)) @ places)
    best: Bools = cuts[np.lexsort((-_rounded(apart), _rounded(np.ravel(spread))))[0]]
    return best


def _sizes(sides: Bools) -> Int64s:
    sizes: Int64s = np.maximum(sides.sum(axis=1, keepdims=True), 1)
    return sizes


def _rounded(sums: Floats) -> Floats:
    """Ties must stay ties, in whatever order a processor's matrix product adds."""
    return np.round(sums / (np.abs(sums).max() or 1) / _ROUNDING)
