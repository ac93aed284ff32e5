"""Reordering of declared topologies, against brute force and the trunk's byte count."""

import itertools

import numpy as np
import pytest
from support.planning import cluster_of, plan_of
from support.runtime import EVERY_MPI, TWO_LOCATIONS_LATENCIES, best_half, by_rank, halo_cut, round_robin

from topomap.launch.runtime import crossing_costs
from topomap.machine.fabrics.formats import read_fabric

ROWS, COLUMNS, BYTES, ROUNDS = 2, 4, 1 << 18, 4


@pytest.mark.parametrize("mpi", EVERY_MPI, indirect=True)
@pytest.mark.parametrize("kind", ["cart", pytest.param("graph", marks=pytest.mark.slow), "adjacent"])
def test_a_halo_gets_the_trunk_traffic_of_the_best_tiling(job, kind):
    job.place(round_robin(ROWS * COLUMNS))
    ran, crossed = job.crossing("--reorder", "halo.c", kind, ROWS, COLUMNS, BYTES, ROUNDS)
    best = halo_cut(best_half(ROWS, COLUMNS), ROWS, COLUMNS)
    assert halo_cut(by_rank(ran.stdout, "cell")[::2], ROWS, COLUMNS) == best < halo_cut(range(0, 8, 2), ROWS, COLUMNS)
    # Debian's MPICH bypasses the bed's links.
    if job.mpi.name != "mpich4":
        assert 1 <= sum(crossed) / (2 * best * BYTES * ROUNDS) < 1.08


@pytest.mark.slow
@pytest.mark.parametrize("mpi", ["openmpi4"], indirect=True)
def test_ranks_keep_their_numbers_unless_reorder_is_set_and_gains(job):
    job.place(round_robin(6))
    assert by_rank(job.run("--reorder", "halo.c", "cart", 1, 6, 4, 1, 0).stdout, "cell") == list(range(6))
    cells = by_rank(job.run("--reorder", "halo.c", "cart", 1, 4, 4, 1).stdout, "cell")
    assert sorted(cells[:4]) == list(range(4)) != cells[:4]
    assert cells[4:] == [-1, -1]

    job.place(["n0", "n0", "n1", "n2", "n2", "n3"])
    assert by_rank(job.run("--reorder", "halo.c", "cart", 1, 6, 4, 1).stdout, "cell") == list(range(6))


def crossings(parts, cells, grid):
    """For each axis: the links along it, and the pairs in its lines and in its planes, that join different parts."""
    sides = tuple(map(int, grid.split("x")))
    places = np.transpose(np.unravel_index(cells, sides))
    pairs = itertools.combinations(range(len(cells)), 2)
    gaps = np.array([abs(places[a] - places[b]) for a, b in pairs if parts[a] != parts[b]])
    in_line = gaps == gaps.sum(axis=1, keepdims=True)
    return np.array([(in_line & (gaps == 1)).sum(axis=0), in_line.sum(axis=0), (gaps == 0).sum(axis=0)])


def orders(job, flag, grids):
    return [list(map(int, line.split())) for line in job.run(flag, "cells.c", 0, *grids).stdout.splitlines()]


@pytest.mark.parametrize("mpi", ["openmpi4"], indirect=True)
@pytest.mark.parametrize("hosts", [sorted(round_robin(16)), round_robin(16)], ids=["in blocks", "round-robin"])
def test_no_line_or_plane_of_a_grid_sends_more_between_hosts_or_locations(job, hosts):
    grids = ["4x4", "2x8", "8x2", "2x2x4", "4x2x2", "1x16"]
    found = orders(job.place(hosts), "--reorder", grids)
    for parts in (hosts, [host < "n2" for host in hosts]):
        for grid, cells in zip(grids, found, strict=True):
            assert (crossings(parts, cells, grid) <= crossings(parts, range(16), grid)).all(), grid
    if hosts != sorted(hosts):
        assert all(cells != sorted(cells) for cells in found[:2])


@pytest.mark.parametrize("mpi", ["openmpi4"], indirect=True)
def test_rows_become_tiles_if_the_user_says_that_grids_serve_halos(job):
    hosts = sorted(round_robin(16))
    (cells,) = orders(job.place(hosts), "--reorder-halos", ["4x4"])
    assert crossings(hosts, cells, "4x4")[:2].tolist() == [[4, 4], [16, 16]]
    assert crossings(hosts, range(16), "4x4")[:2].tolist() == [[12, 0], [24, 0]]


@pytest.mark.parametrize("mpi", ["openmpi4"], indirect=True)
def test_the_flag_for_halos_is_named_for_grids_that_it_would_change(job):
    ran = job.place(["n0"] * 2 + ["n2"] * 2).run("--reorder", "cells.c", 0, "2x2")
    assert "--reorder-halos" not in ran.stderr
    ran = job.place(["n0"] * 4 + ["n2"] * 4).run("--reorder", "cells.c", 0, "2x4", "8x1")
    assert "topomap: 1 kept their order" in ran.stderr
    assert "--reorder-halos" in ran.stderr


def test_costs_within_a_location_are_not_averaged_with_those_between_locations(tmp_path):
    (tmp_path / "latencies.csv").write_text(TWO_LOCATIONS_LATENCIES)
    tree = plan_of(8, cluster_of("core:2 pu:1", 4, fabric=read_fabric(tmp_path / "latencies.csv"))).tree
    between_sites, *by_level = crossing_costs(tree)
    costs = dict(zip(tree.levels, by_level, strict=True))
    assert between_sites > 50 * costs["host"] > 50 * costs["core"] > 0
