"""`--engine scotch` and `--engine treematch`."""

import csv
import dataclasses
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commands import unavailable
from support.matching import (
    costs,
    even_tree,
    match,
    random_flows,
    solved,
    stencil,
    uneven_tree,
)

from topomap.base.errors import TopomapError
from topomap.model.tree import tree_of_distances
from topomap.place.engines import libscotch
from topomap.place.engines.peers import weights_of
from topomap.place.engines.problem import Problem
from topomap.place.engines.scotch import repaired
from topomap.trace.collectives import AllToAll
from topomap.trace.flows import Flows


@pytest.fixture(scope="module")
def scotch():
    if libscotch.find_scotch() is None:
        unavailable("Scotch 7 with 64-bit integers is not installed")
    return "scotch"


@pytest.fixture(scope="module", params=["scotch", "treematch"])
def engine(request):
    return request.getfixturevalue("scotch") if request.param == "scotch" else request.param


def shuffled_stencil():
    flows, rank = stencil((8, 8, 8), rng=np.random.default_rng(0))
    return Problem(flows, even_tree((8, 4, 16))), np.argsort(rank.ravel())


@given(seed=st.integers(0, 2**32))
def test_each_rank_gets_a_slot_of_its_own_on_any_tree(engine, seed):
    rng = np.random.default_rng(seed)
    tree = uneven_tree(rng, rng.integers(1, 60)) if seed % 2 else even_tree(rng.integers(1, 6, 3))
    slots = len(tree.leaves)
    ranks = int(rng.integers((slots + 1) // 2, slots + 1))
    flows = random_flows(rng, ranks, degree=rng.integers(4), messages=rng.random() < 0.5, all_to_alls=rng.integers(2))
    slot = match(Problem(flows, tree), engine=engine)
    assert len(set(slot.tolist()) & set(range(slots))) == len(slot) == ranks


def test_planted_groups_are_found(engine):
    ranks = np.random.default_rng(0).permutation(64)
    all_to_alls = [
        *(AllToAll(four, 100, 0) for four in ranks.reshape(-1, 4)),
        *(AllToAll(g, 1, 0) for g in ranks.reshape(4, -1)),
    ]
    problem = Problem(Flows(64, *np.empty((3, 0)), all_to_alls=tuple(all_to_alls)), even_tree((4, 4, 4)))
    assert costs(problem, match(problem, engine=engine)) == costs(problem, np.argsort(ranks))


def test_runs_repeat(engine):
    problem, _ = shuffled_stencil()
    assert np.array_equal(match(problem, engine=engine, seed=3), match(problem, engine=engine, seed=3))


def test_a_matrix_of_distances_is_mapped_by_its_best_fitting_tree(engine):
    location = np.arange(12) % 3
    problem_tree = tree_of_distances(np.where(location[:, None] == location, 1, 50))
    groups = tuple(AllToAll(members, 1, 0) for members in np.arange(12).reshape(3, 4))
    slot = solved(Problem(Flows(12, *np.empty((3, 0)), all_to_alls=groups), problem_tree), engine=engine)
    assert np.ptp(location[slot].reshape(3, 4), axis=1).tolist() == [0, 0, 0]


def test_pinned_ranks_are_refused(engine):
    problem = Problem(random_flows(np.random.default_rng(0), 4), even_tree((2, 2)), np.array([1, 0, 0, 0]))
    with pytest.raises(TopomapError, match="cannot keep ranks on given hosts"):
        match(problem, engine=engine)


def test_the_command_line_runs_the_engine(engine, topomap_cli, tmp_path):
    (tmp_path / "pairs.csv").write_text("src,dst,bytes\n" + "".join(f"{rank},{rank + 4},9\n" for rank in range(4)))
    topomap_cli("place", "pairs.csv", "--tree", "4:2", "--costs", "10:1", "--engine", engine, "-o", "plan")
    group = [int(row["slot"]) // 2 for row in csv.DictReader(io.StringIO(topomap_cli("show", "plan", "--csv").stdout))]
    assert group[:4] == group[4:]


@pytest.mark.parametrize("scale", [1e-9, 1, 1e15])
def test_scotch_beats_slabs_whatever_the_size_of_the_weights(scotch, scale):
    problem, slabs = shuffled_stencil()
    scaled = Problem(dataclasses.replace(problem.flows, bytes=problem.flows.bytes * scale), problem.tree)
    assert costs(problem, match(scaled, engine=scotch)) < 0.7 * costs(problem, slabs)


def test_repair_moves_the_rank_that_loses_least():
    weights = weights_of(Problem(Flows(4, [0, 1, 2], [1, 2, 3], [9, 1, 5]), even_tree((2, 2))))
    part = repaired(weights, np.array([0, 0, 0, 1]), np.array([2, 2]), lambda a, b: (a != b).astype(float))
    assert part.tolist() == [0, 0, 1, 1]


def test_a_missing_scotch_is_explained(monkeypatch):
    monkeypatch.setattr(libscotch, "find_scotch", lambda: None)
    with pytest.raises(TopomapError, match="needs Scotch 7 with 64-bit integers") as caught:
        match(shuffled_stencil()[0], engine="scotch")
    assert "pip install scotchpy64" in caught.value.hint
