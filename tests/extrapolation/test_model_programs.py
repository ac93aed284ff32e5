"""Extrapolated traffic against what the same model program sends when it is really run at the larger size."""

import itertools
import math
import random
import re
from dataclasses import replace

import numpy as np
import pytest
from support.model_programs import (
    ON_A_LINE,
    MatrixProduct,
    Pencils,
    Run,
    SparseProduct,
    Stencil,
    agreement,
    balanced,
    by_pair,
    doubling,
    fixed_axis,
    least_surface,
    random_program,
    unstructured,
)

import topomap
from topomap.trace.extrapolation.workflow import tested_traffic as traffic_if_tested
from topomap.trace.tables import Kind, merged

TORUS, OPEN = (True,) * 3, (False,) * 3
CUBE = Stencil((720,) * 3, TORUS)
SQUARE = Stencil((7200,) * 2, (False, False))
BOX = (480, 1440, 240)

PROGRAMS = {
    "cubes": (CUBE, (8, 27, 64), 216),
    "all 26 neighbours": (replace(CUBE, moved=3), (8, 27, 64), 125),
    "all 26 neighbours, open and weak": (Stencil((20, 40, 90), OPEN, weak=True, moved=3), (8, 27, 64), 216),
    "first axis fastest": (replace(SQUARE, first_fastest=True), (16, 32, 64), 512),
    "periodic along one axis": (replace(SQUARE, periodic=(False, True), moved=2), (12, 24, 36), 120),
    "four axes": (Stencil((96,) * 4, (True,) * 4, doubling), (16, 64, 128, 256), 512),
    "a wide stencil": (replace(SQUARE, reach=3, periodic=(True, True)), (36, 64, 100), 256),
    "multigrid on all ranks": (replace(SQUARE, levels=9), (16, 64, 256), 1024),
    "multigrid that idles ranks": (replace(SQUARE, levels=9, idle_on_coarse_levels=True), (16, 64, 256), 1024),
    "a box": (Stencil(BOX, TORUS, least_surface(BOX), declares=True), (24, 48, 96), 324),
    "a box with ghosts": (Stencil(BOX, TORUS, least_surface(BOX), forwarded_ghosts=20), (32, 64, 128), 512),
    "a fixed axis": (replace(CUBE, decompose=fixed_axis(2, 4)), (16, 64, 256), 576),
    "pencils": (Pencils(), (16, 32, 64), 512),
    "pencils by hand, weak": (Pencils(by_hand=True, weak=True, first_fastest=True), (16, 32, 64), 128),
    "rotating broadcasts": (MatrixProduct(), (16, 32, 64), 512),
    "butterflies and a transpose": (SparseProduct(), (16, 32, 64), 512),
    **{name: (program, (16, 32, 64), 128) for name, program in ON_A_LINE.items()},
}


def extrapolated(program, sizes, ranks, **options):
    return topomap.extrapolate([program.run(size) for size in sizes], ranks, **options)


def refusal(traces, ranks, **options):
    with pytest.raises(topomap.FailedCheck) as raised:
        topomap.extrapolate(traces, ranks, **options)
    return raised.value.problem


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_regular_program_is_predicted(name):
    program, sizes, ranks = PROGRAMS[name]
    result = extrapolated(program, sizes, ranks)
    same, total = agreement(result.traffic, program.run(ranks))
    assert (result.shape, result.self_test.passed) == (program.shape(ranks), True)
    assert (same, total) == (pytest.approx(1, abs=0.02), pytest.approx(1, abs=0.06))
    assert result.traffic.pairs == merged(result.traffic.pairs)


def test_an_even_halo_is_exact_in_bytes_and_messages():
    result, true = extrapolated(replace(CUBE, moved=3), (8, 27, 64), 216), replace(CUBE, moved=3).run(216)
    assert result.traffic.pairs == true.pairs
    assert by_pair(result.traffic) == by_pair(true)
    assert (result.scaling, result.periodic, result.self_test.shapes) == ("strong", TORUS, ((4, 4, 4),))


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 300), marks=pytest.mark.slow)], ids=str)
def test_a_random_program_is_predicted_or_refused(seeds):
    answered = 0
    for seed in seeds:
        program, sizes, ranks = random_program(seed)
        steps = random.Random(seed).choices((3, 10, 10, 50), k=len(sizes))
        try:
            result = topomap.extrapolate(list(map(program.run, sizes, steps)), ranks)
        except topomap.FailedCheck:
            continue
        assert result.shape == program.shape(ranks), seed
        answered += 1
        # An axis that was too short in every trace hides its ends and its further neighbours.
        hidden = any("taken to be" in each or "too short" in each for each in result.assumptions)
        assert agreement(result.traffic, program.run(ranks, steps[-1]))[0] > (0.7 if hidden else 0.85), seed
    assert answered > 0.6 * len(seeds)


def test_runs_of_different_lengths_give_the_length_of_the_largest():
    result = topomap.extrapolate([CUBE.run(8, 80), CUBE.run(27, 5), CUBE.run(64, 20)], 216)
    assert result.lengths == pytest.approx((4, 0.25, 1), rel=0.01)
    assert agreement(result.traffic, CUBE.run(216, 20)) == pytest.approx((1, 1), abs=0.01)


def test_messages_that_grow_with_the_size_are_not_taken_for_longer_runs():
    def systolic(side):
        run = Run((side, side))
        for row, column in run.everybody():
            for other in ((row, (column + 1) % side), ((row + 1) % side, column)):
                run.send(run.rank((row, column)), run.rank(other), 8 * (960 / side) ** 2, side)
        return run.traffic()

    assert topomap.extrapolate([systolic(side) for side in (4, 6, 8)], 256).traffic.pairs == systolic(16).pairs


@pytest.mark.parametrize("directed", [True, False])
def test_edge_lists_with_each_pair_once_and_no_counts_stay_so(directed):
    def edges(ranks, steps):
        pairs = CUBE.run(ranks, steps).pairs
        low, high = np.sort([pairs.src, pairs.dst], axis=0)
        return replace(topomap.Traffic.from_pairs(low, high, pairs.bytes), directed=directed)

    result = topomap.extrapolate([edges(8, 70), edges(27, 3), edges(64, 10)], 216)
    assert result.traffic.pairs == edges(216, 10).pairs


def test_phases_and_kinds_are_kept():
    def program(ranks):
        run = Run(balanced(ranks, 2))
        SQUARE.exchange(run, 10)
        run.begin("gather")
        for me in range(1, ranks):
            run.send(me, 0, 64e6 / ranks, 1)
        traffic = run.traffic()
        return replace(traffic, pairs=replace(traffic.pairs, kind=traffic.pairs.phase * Kind.RMA))

    result = topomap.extrapolate([program(ranks) for ranks in (16, 36, 64)], 144).traffic
    for part in ({"phase": "main", "kind": "p2p"}, {"phase": "gather", "kind": "rma"}):
        assert agreement(result.select(**part), program(144).select(**part)) == pytest.approx((1, 1), abs=0.02)


def test_a_large_all_to_all_stays_symbolic():
    traffic = extrapolated(ON_A_LINE["all to all"], (16, 32, 64), 4000).traffic
    [call] = traffic.collectives
    assert (len(traffic.pairs), call.operation, call.calls) == (0, "alltoallv", 10)
    assert call.bytes[0] == pytest.approx(10 * 1e9 / 4000**2, abs=1)


def test_the_size_that_is_named_settles_the_shape():
    for program in (SQUARE, replace(SQUARE, first_fastest=True)):
        traces = [program.run(ranks) for ranks in (16, 64, 256)]
        problem = refusal(traces, 512)
        assert {"32x16", "16x32"} == set(re.findall(r"\d+x\d+", problem))
        more = int(re.search(r"a trace of (\d+) ranks should settle it", problem)[1])
        assert topomap.extrapolate([*traces, program.run(more)], 512).shape == program.shape(512)


def test_an_axis_that_may_be_fixed_is_refused_until_a_trace_settles_it():
    for program in (CUBE, replace(CUBE, decompose=fixed_axis(0, 4))):
        traces = [program.run(ranks) for ranks in (16, 32, 64)]
        problem = refusal(traces, 1024)
        assert "4x16x16, by axis 1 fixed at 4" in problem
        more = int(re.search(r"a trace of (\d+) ranks should settle it", problem)[1])
        assert topomap.extrapolate([*traces, program.run(more)], 1024).shape == program.shape(1024)


@pytest.mark.parametrize(
    ("cells", "shapes"),
    [((900, 256, 512), [(2, 4, 4), (2, 8, 4), (4, 8, 4)]), ((2000, 256, 2000), [(4, 1, 8), (8, 2, 8)])],
)
def test_a_fixed_axis_is_suspected_beside_an_uncommon_rule_too(cells, shapes):
    chosen = {math.prod(shape): shape for shape in shapes}
    program = Stencil(cells, TORUS, lambda ranks, axes: chosen[ranks])
    assert "fixed" in refusal(map(program.run, chosen), 1024)


def test_replicas_that_never_talk_lie_along_an_axis():
    def ensemble(ranks):
        one, first = replace(SQUARE, periodic=(True, True)).run(16).pairs, np.arange(0, ranks, 16)[:, None]
        src, dst = ((first + end).ravel() for end in (one.src, one.dst))
        return topomap.Traffic.from_pairs(src, dst, np.tile(one.bytes, len(first)))

    result = topomap.extrapolate([ensemble(ranks) for ranks in (32, 64, 128)], 1024)
    assert (result.shape, result.traffic.pairs) == ((64, 4, 4), ensemble(1024).pairs)


def test_bytes_without_a_rule_are_left_out_only_while_they_stay_few():
    def ring_and_mirror(ranks, mirrored):
        me = np.arange(ranks)
        return topomap.Traffic.from_pairs(
            [*me, *me], [*(me + 1) % ranks, *me[::-1]], np.repeat([10**5, mirrored], ranks)
        )

    steady, growing = ([ring_and_mirror(n, each or 30 * n) for n in (16, 32, 64)] for each in (1920, None))
    assert "are left out" in topomap.extrapolate(steady, 4096).assumptions[0]
    assert "are left out" in topomap.extrapolate(growing, 128).assumptions[0]
    assert "follow no rule grow with the size" in refusal(growing, 4096)


def test_a_given_scaling_is_followed_or_refused():
    weak = Stencil((40, 40), (True, True), weak=True)
    for program, wrong in ((SQUARE, "weak"), (weak, "strong")):
        with pytest.raises(topomap.TopomapError, match=f"scaling, and not {wrong}"):
            extrapolated(program, (16, 64), 256, scaling=wrong)

    def uncounted(ranks, steps):
        pairs = weak.run(ranks, steps).pairs
        return topomap.Traffic.from_pairs(pairs.src, pairs.dst, pairs.bytes)

    # Ever shorter runs look like strong scaling.
    result = topomap.extrapolate([uncounted(16, 20), uncounted(64, 10)], 256, scaling="weak")
    assert result.traffic.pairs == uncounted(256, 10).pairs


def test_one_trace_needs_a_shape_and_says_what_it_assumes():
    assert "shapes are plausible" in refusal([CUBE.run(48)], 384)
    for program, scaling in ((CUBE, None), (Stencil((30, 50, 20), TORUS, weak=True), "weak")):
        result = extrapolated(program, [48], 288, shape="8x6x6", scaling=scaling)
        assert agreement(result.traffic, program.run(288)) == pytest.approx((1, 1), abs=0.01)
        assert (result.self_test, "no self-test" in result.assumptions[0]) == (None, True)
        assert any("--scaling weak" in each for each in result.assumptions) == (scaling is None)


def test_shapes_that_follow_no_rule_need_the_user_s():
    chosen = {24: (8, 3), 48: (4, 12), 96: (24, 4), 240: (10, 24)}
    program = replace(SQUARE, decompose=lambda ranks, axes: chosen[ranks])
    assert "no known rule gives the traced shapes, 8x3, 4x12 and 24x4" in refusal(map(program.run, (24, 48, 96)), 240)
    result = extrapolated(program, (24, 48, 96), 240, shape=(10, 24))
    assert agreement(result.traffic, program.run(240)) == pytest.approx((1, 1), abs=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_an_unstructured_mesh_is_refused(seed):
    for sizes in ([16], [64], [8, 16], [16, 32, 64]):
        assert "trace of" in refusal([unstructured(size, seed) for size in sizes], 512)
        refusal([unstructured(size, seed) for size in sizes], 512, shape=(8, 8, 8))


def test_balanced_load_is_refused():
    crowded = replace(CUBE, weight_of_rank=lambda place, shape: 1 + 3 * np.prod(np.divide(place, shape) + 0.2))
    assert "load is balanced" in refusal([crowded.run(size) for size in (27, 64)], 512)


def test_a_grid_that_is_numbered_in_another_way_is_refused():
    def shuffled(ranks):
        pairs, number = CUBE.run(ranks).pairs, np.random.default_rng(0).permutation(ranks)
        return topomap.Traffic.from_pairs(number[pairs.src], number[pairs.dst], pairs.bytes)

    assert "5x5x5, but its ranks are not numbered along the axes" in refusal([shuffled(27), shuffled(125)], 512)


@pytest.mark.parametrize(
    "programs",
    [
        (ON_A_LINE["all to all"], ON_A_LINE["all to all"], Pencils(by_hand=True)),
        (SQUARE, SQUARE, replace(SQUARE, periodic=(True, True))),
        (ON_A_LINE["ring"], SparseProduct(), SparseProduct()),
        (SQUARE, SQUARE, replace(SQUARE, cells=(7200, 72000))),
    ],
)
def test_a_pattern_that_changes_with_the_size_is_refused(programs):
    traces = [each.run(size).select(kind="p2p") for each, size in zip(programs, (16, 32, 64), strict=True)]
    assert "the pattern changes with the size" in refusal(traces, 256)


def test_what_no_trace_shows_is_refused():
    assert "butterfly" in refusal([ON_A_LINE["hypercube"].run(size) for size in (16, 32, 64)], 96)
    assert "transpose" in refusal([SparseProduct().run(size) for size in (16, 64)], 128, shape="8x16")
    assert "too small" in refusal([CUBE.run(4), CUBE.run(8)], 64, shape="4x4x4")
    slab = replace(CUBE, decompose=fixed_axis(2, 1), declares=True)
    assert "splits axis 3" in refusal([slab.run(16), slab.run(64)], 512, shape="16x16x2")


def test_a_caller_with_nobody_to_ask_gets_tested_traffic_or_one_line():
    traces = [CUBE.run(ranks) for ranks in (8, 27, 64)]
    with_junk = [*traces, replace(CUBE.run(125), partial=True), CUBE.run(1)]
    assert traffic_if_tested(with_junk, 216).pairs == CUBE.run(216).pairs
    reasons = {
        "two other sizes": traffic_if_tested(traces[2:], 216),
        "shapes are plausible": traffic_if_tested(traces, 128),
        "no rule": traffic_if_tested([unstructured(size, 0) for size in (16, 64)], 216),
        "already has": traffic_if_tested(traces, 27),
        "should settle it": traffic_if_tested([CUBE.run(ranks) for ranks in (16, 32, 64)], 512),
    }
    assert [words for words, reason in reasons.items() if words not in reason or "\n" in reason] == []


@pytest.mark.filterwarnings("ignore::topomap.Notice")
def test_no_small_traffic_causes_anything_but_a_result_or_a_message():
    chance = np.random.default_rng(0)
    for sizes, density in itertools.product([(2,), (2, 3), (3, 4, 6), (4, 8), (7, 9)], (0, 0.2, 1)):
        matrices = [(chance.random((n, n)) < density) * chance.integers(90, 110, (n, n)) for n in sizes]
        traffic = traffic_if_tested([topomap.traffic_from_matrix(each) for each in matrices], 24)
        assert isinstance(traffic, str) or traffic.ranks == 24
