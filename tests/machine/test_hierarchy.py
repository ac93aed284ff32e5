import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from topomap.machine.hierarchy import POOR_MISFIT, fit_tree


def fitted_matrix(fit):
    """The cost between each two leaves according to the tree."""
    fitted = np.zeros((fit.leaves, fit.leaves))
    members = fit.members()
    for vertex, children in enumerate(fit.children()):
        for child in children:
            others = np.setdiff1d(members[vertex], members[child], assume_unique=True)
            fitted[others[:, np.newaxis], members[child]] = fit.cost[vertex]
    return fitted


def even_tree(arities, costs):
    """The cost between leaves, by arithmetic on their positions."""
    leaf = np.arange(np.prod(arities))
    matrix = np.zeros((len(leaf), len(leaf)))
    for level in reversed(range(len(arities))):
        group = leaf // np.prod(arities[level + 1 :], dtype=int)
        matrix[group[:, None] != group] = costs[level]
    return matrix


@given(st.lists(st.integers(2, 4), min_size=1, max_size=3), st.randoms(use_true_random=False))
def test_a_shuffled_tree_is_recovered_exactly(arities, random):
    matrix = even_tree(arities, [100, 30, 10])
    order = random.sample(range(len(matrix)), len(matrix))
    matrix = matrix[np.ix_(order, order)]
    fit = fit_tree(matrix)
    assert fit.misfit == pytest.approx(0, abs=1e-12)
    assert np.allclose(fitted_matrix(fit), matrix)
    assert len(fit.parent) - fit.leaves == 1 + np.cumprod(arities)[:-1].sum()


def test_noise_within_the_tolerance_adds_no_levels():
    matrix = even_tree([3, 8], [50, 10]) * np.random.default_rng(0).uniform(0.97, 1.03, (24, 24))
    fit = fit_tree(matrix, tolerance=0.1)
    assert sorted(map(sorted, fit.members()[24:-1])) == [list(range(first, first + 8)) for first in (0, 8, 16)]
    assert fit.cost[24:] == pytest.approx([10, 10, 10, 50], rel=0.01)
    assert fit.misfit <= POOR_MISFIT


def test_points_on_a_ring_are_a_poor_fit():
    apart = abs(np.arange(16)[:, None] - np.arange(16))
    assert fit_tree(np.minimum(apart, 16 - apart)).misfit > POOR_MISFIT


def test_the_nine_locations_are_a_poor_fit(shared_data):
    path = shared_data / "fabrics/grid5000-rtt-ms.csv"
    assert fit_tree(np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 10))).misfit > POOR_MISFIT


def test_one_row_and_all_zeros_fit_perfectly():
    assert fit_tree([[0]]).parent.tolist() == [1, -1]
    assert fit_tree(np.zeros((3, 3))).parent.tolist() == [3, 3, 3, -1]
