"""The hierarchy that best explains a matrix of costs, and how much of the matrix it fails to explain."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from topomap.base.values import ArrayValue, Floats, Int32s

# Repeated timings of one link differ by a few percent, so a tree that is off by more than this hides real structure.
POOR_MISFIT = 0.15


@dataclass(frozen=True, eq=False)
class TreeFit(ArrayValue):
    """A tree whose vertices are the matrix's rows, in order, and then the inner ones, each after its children.

    The root is last, and its `parent` is -1. `cost` applies between two leaves whose paths part at that vertex; it is 0
    for a leaf and never falls towards the root. `misfit` is the root-mean-square error of those costs, each relative to
    the mean of the given and the fitted cost: 0 for a matrix that is a tree.
    """

    leaves: int
    parent: Int32s
    cost: Floats
    misfit: float

    def children(self) -> list[list[int]]:
        """The children of each vertex, in ascending order."""
        children: list[list[int]] = [[] for _ in self.parent]
        for vertex, above in enumerate(self.parent[:-1].tolist()):
            children[above].append(vertex)
        return children

    def members(self) -> list[list[int]]:
        """The leaves below each vertex, depth first."""
        below = [[leaf] for leaf in range(self.leaves)]
        for children in self.children()[self.leaves :]:
            below.append([leaf for child in children for leaf in below[child]])
        return below


def fit_tree(distances: npt.ArrayLike, *, tolerance: float = 0.05) -> TreeFit:
    """Fits a square matrix of finite costs, none negative, by average linkage. Takes time and memory in n².

    The two directions of a pair are averaged and the diagonal is ignored. A vertex whose cost is within `tolerance` of
    its parent's, as a fraction, is merged into it, so that noise does not turn one switch into a chain of them.
    """
    given = np.asarray(distances, dtype=np.float64)
    if given.ndim != 2 or given.shape[0] != given.shape[1] or not given.size:
        raise ValueError("the distances are not a square matrix")
    leaves = len(given)
    if leaves == 1:
        return TreeFit(1, np.array([1, -1], np.int32), np.zeros(2), 0.0)

    from scipy.cluster.hierarchy import cophenet, linkage
    from scipy.spatial.distance import squareform

    pairs = squareform((given + given.T) / 2, checks=False)
    merges = linkage(pairs, "average")
    absorber, merges[:, 2] = _collapse(merges, tolerance)
    kept = np.flatnonzero(absorber == np.arange(leaves - 1))
    parent = np.full(2 * leaves - 1, -1)
    parent[merges[:, :2].astype(np.intp)] = leaves + np.searchsorted(kept, absorber)[:, np.newaxis]
    return TreeFit(
        leaves,
        np.concatenate([parent[:leaves], parent[leaves + kept]]).astype(np.int32),
        np.concatenate([np.zeros(leaves), merges[kept, 2]]),
        relative_error(pairs, cophenet(merges)),
    )


def relative_error(given: Floats, fitted: Floats) -> float:
    """The measure of `TreeFit.misfit`, for any two arrays of one shape."""
    scale = (given + fitted) / 2
    errors = np.divide(fitted - given, scale, out=np.zeros_like(scale), where=scale > 0)
    return float(np.sqrt(np.mean(errors**2)))


def describe_misfit(misfit: float) -> str:
    verdict = "is a poor fit to a tree" if misfit > POOR_MISFIT else "fits a tree well"
    return f"It {verdict}: the best one is off by {misfit:.0%} for a typical pair."


def _collapse(merges: Floats, tolerance: float) -> tuple[npt.NDArray[np.intp], Floats]:
    """For each row of a SciPy linkage, the row that absorbs it (or itself), and the mean cost of that row's pairs."""
    leaves = len(merges) + 1
    sides = merges[:, :2].astype(np.intp)
    height = merges[:, 2]
    absorber = np.arange(leaves - 1)
    for row in reversed(range(leaves - 1)):
        for child in sides[row] - leaves:
            # Comparing with the absorber, not the parent, keeps a slow slope from collapsing whole.
            if child >= 0 and height[child] >= (1 - tolerance) * height[absorber[row]]:
                absorber[child] = absorber[row]
    pair_count = np.concatenate([np.ones(leaves), merges[:, 3]])[sides].prod(axis=1)
    return absorber, np.bincount(absorber, pair_count * height)[absorber] / np.bincount(absorber, pair_count)[absorber]
