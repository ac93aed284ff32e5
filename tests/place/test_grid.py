import numpy as np
import pytest
from support.matching import costs, even_tree, match, random_flows, stencil, tree_of

from topomap.base.errors import TopomapError
from topomap.place.engines.problem import Problem
from topomap.trace.flows import Flows
from topomap.trace.grids import detect_grid, grid_traffic

SHAPES = [
    ((9, 14), (False, False)),
    ((2, 11), (False, False)),
    ((7, 12), (True, True)),
    ((4, 4), (True, True)),
    ((5, 6, 7), (False, False, False)),
    ((5, 6, 7), (True, False, True)),
    ((4, 4, 4), (True, True, True)),
    ((3, 8, 4), (True, True, True)),
    ((3, 5, 6, 7), (False, True, False, False)),
]


def assert_is_grid(flows, rank, periodic):
    """The axes may come in any order and direction, so only neighbourhood is compared."""
    grid = detect_grid(flows)
    assert sorted(zip(grid.shape, grid.periodic, strict=True)) == sorted(zip(rank.shape, periodic, strict=True))
    assert len(np.unique(grid.coordinates, axis=0)) == rank.size
    for axis in range(rank.ndim):
        apart = np.abs(np.diff(grid.coordinates[rank], axis=axis))
        steps = np.where(grid.periodic, np.minimum(apart, grid.shape - apart), apart)
        assert (steps.sum(axis=-1) == 1).all()
    return grid


@pytest.mark.parametrize(("shape", "periodic"), SHAPES)
@pytest.mark.parametrize("weights", [(10,), (64, 8, 1)], ids=["faces", "diagonals"])
def test_a_shuffled_grid_is_recognised(shape, periodic, weights):
    flows, rank = stencil(shape, periodic=periodic, weights=weights, rng=np.random.default_rng(0))
    assert assert_is_grid(flows, rank, periodic).share == 1


@pytest.mark.parametrize("shape", [(9, 14), (5, 6, 7), (4, 8, 5)])
@pytest.mark.parametrize("periodic", [False, True])
def test_diagonals_as_heavy_as_faces_are_told_apart(shape, periodic):
    flows, rank = stencil(shape, periodic=periodic, weights=(5, 5, 5), rng=np.random.default_rng(1))
    assert_is_grid(flows, rank, [periodic] * len(shape))


@pytest.mark.parametrize(("shape", "periodic"), [SHAPES[0], SHAPES[2], SHAPES[5]])
def test_ranks_in_row_major_order_get_their_own_coordinates(shape, periodic):
    grid = detect_grid(stencil(shape, periodic=periodic)[0])
    assert (grid.shape, grid.periodic) == (shape, periodic)
    assert np.array_equal(grid.coordinates, np.indices(shape).reshape(len(shape), -1).T)


def test_uneven_halos_and_light_extra_traffic_are_tolerated():
    rng = np.random.default_rng(2)
    halo, rank = stencil((6, 7, 8), weights=(1000,), rng=rng)
    noise, others = random_flows(rng, halo.ranks), np.arange(1, halo.ranks)
    flows = Flows(
        halo.ranks,
        np.r_[halo.src, noise.src, others],
        np.r_[halo.dst, noise.dst, others * 0],
        np.r_[halo.bytes * rng.uniform(0.5, 2, len(halo.src)), noise.bytes, np.full(len(others), 20)],
    )
    assert 0.9 < assert_is_grid(flows, rank, [False] * 3).share < 1


def test_other_patterns_are_not_grids():
    rng = np.random.default_rng(3)
    halo, rank = stencil((8, 8))
    rewired = np.where((halo.src == rank[3, 3]) & (halo.dst == rank[3, 4]), rank[6, 6], halo.dst)
    graphs = [
        Flows(64, halo.src, rewired, halo.bytes),
        Flows(65, halo.src, halo.dst, halo.bytes),
        Flows(8, *np.triu_indices(8, 1), np.ones(28)),
        Flows(4, [], [], []),
        stencil((30,), periodic=True)[0],
        *(random_flows(rng, ranks, degree=2) for ranks in range(20, 200)),
    ]
    assert [detect_grid(flows) for flows in graphs] == [None] * len(graphs)


@pytest.mark.parametrize(
    ("shape", "periodic", "arities", "boxes"),
    [
        ((16, 16, 16), False, (8, 8, 8, 8), [(8, 8, 8), (4, 4, 4), (2, 2, 2)]),
        ((36, 60), True, (15, 4, 4, 9), [(12, 12), (6, 6), (3, 3)]),
    ],
)
def test_a_shuffled_grid_costs_no_more_than_nested_cubes(shape, periodic, arities, boxes):
    flows, rank = stencil(shape, periodic=periodic, rng=np.random.default_rng(4))
    cells = np.indices(shape).reshape(len(shape), -1).T
    keys = np.concatenate([cells // box for box in boxes], axis=1)
    cubes = np.argsort(rank.ravel()[np.lexsort(keys.T[::-1])])
    problem = Problem(flows, even_tree(arities))
    assert costs(problem, match(problem, effort="fast")) <= costs(problem, cubes)


def test_a_grid_is_tiled_over_switches_with_different_numbers_of_hosts():
    parent, per_byte = [-1], [100]
    for hosts in (24, 16, 24):
        switch = len(parent)
        parent, per_byte = [*parent, 0], [*per_byte, 30]
        for _ in range(hosts):
            parent, per_byte = [*parent, switch, *[len(parent)] * 16], [*per_byte, 1, *[0] * 16]
    flows, _ = stencil((32, 32), weights=(1,), rng=np.random.default_rng(5))
    problem = Problem(flows, tree_of(parent, per_byte))
    between_switches, between_hosts, edges = 2 * 32, 2 * 7 * 32, 2 * 31 * 32
    assert costs(problem, match(problem, effort="fast")) <= 70 * between_switches + 29 * between_hosts + edges


@pytest.mark.parametrize("periodic", [False, True])
def test_the_traffic_of_a_grid_joins_neighbours_both_ways(periodic):
    pairs = grid_traffic((3, 5, 6), periodic=periodic).pairs
    expected, _ = stencil((3, 5, 6), periodic=periodic)
    one_way = set(zip(expected.src.tolist(), expected.dst.tolist(), strict=True))
    assert set(zip(pairs.src.tolist(), pairs.dst.tolist(), strict=True)) == one_way | {(b, a) for a, b in one_way}
    assert len(set(pairs.bytes.tolist())) == 1


@pytest.mark.parametrize("shape", [(), (4, 0), (2, 2, 2, 2, 2), (1 << 13, 1 << 13)])
def test_an_impossible_grid_is_refused(shape):
    with pytest.raises(TopomapError, match="grid"):
        grid_traffic(shape)
