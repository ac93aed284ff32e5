"""Collectives through leaders. The oracles are the library's own results and the kernel's byte counts."""

import pytest
from support.runtime import EVERY_MPI, MIB, QUICK_MPIS, by_rank, figure, led_calls, round_robin


ROUNDS = 8
# Frame headers and acknowledgements, and what the launcher sends.
ONCE = pytest.approx(1.04, abs=0.04)
NEVER = pytest.approx(0, abs=0.04)

on_open_mpi = pytest.mark.parametrize("mpi", ["openmpi4"], indirect=True)


@pytest.mark.parametrize("mpi", EVERY_MPI, indirect=True)
def test_results_equal_the_librarys_own(job):
    ran = job.place(round_robin(7)).run("--hierarchical-always --hierarchical-floats", "compare.c", timeout_s=280)
    assert led_calls(ran) == figure(ran.stdout, "checked") > 80


@on_open_mpi
def test_results_are_the_same_at_one_site_with_uneven_hosts(job):
    job.place(["n1", "n0", "n1", "n2", "n1", "n0"], sites=False)
    ran = job.run("--hierarchical-always --hierarchical-floats", "compare.c")
    assert led_calls(ran) == figure(ran.stdout, "checked") > 70


@pytest.mark.parametrize("mpi", QUICK_MPIS, indirect=True)
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("bcast", [NEVER, ONCE]),
        ("allreduce", [ONCE, ONCE]),
        pytest.param("reduce", [NEVER, ONCE], marks=pytest.mark.slow),
        pytest.param("allgather", [pytest.approx(0.53, abs=0.03)] * 2, marks=pytest.mark.slow),
    ],
)
def test_a_mebibyte_crosses_the_trunk_once(job, kind, expected):
    _, crossed = job.place(round_robin(8)).crossing("--hierarchical", "repeat.c", kind, MIB, ROUNDS)
    assert [count / ROUNDS / MIB for count in crossed] == expected


@on_open_mpi
def test_nobody_leaves_a_barrier_before_all_have_come(job):
    assert led_calls(job.place(round_robin(6)).run("--hierarchical-always", "barrier.c")) == 12


@on_open_mpi
def test_floats_stay_with_the_library_unless_asked_for_and_then_repeat(job):
    job.place(round_robin(8))
    rounds = 30  # enough for a trial, if there were one
    left, led, again = (
        job.run(flag, "repeat.c", "floats", 4096, rounds)
        for flag in ("--hierarchical-always", "--hierarchical-floats", "--hierarchical-floats")
    )
    assert (led_calls(left), led_calls(led)) == (0, rounds)
    assert len({*by_rank(led.stdout, "digest"), *by_rank(again.stdout, "digest")}) == 1


@on_open_mpi
def test_within_one_site_the_library_leads_until_a_trial_settles_it(job):
    """Of 30 calls, 16 come before the trial, 3 of its 6 use leaders, and the winner makes the last 8."""
    ran = job.place(round_robin(8), sites=False).run("--hierarchical", "repeat.c", "allreduce", 1 << 16, 30)
    assert led_calls(ran) in (3, 3 + 8)
    assert len(set(by_rank(ran.stdout, "digest"))) == 1


@on_open_mpi
def test_a_trace_shows_the_programs_calls_and_none_of_the_runtimes(job):
    job.place(round_robin(6))
    flags = "--hierarchical --reorder --progress-thread"
    assert led_calls(job.run(f"{flags} --trace with", "repeat.c", "bcast", MIB, 2)) == 2
    job.run("--trace without", "repeat.c", "bcast", MIB, 2)
    tables = [job.bed.topomap("show", job.folder / name, "--csv").stdout for name in ("with", "without")]
    assert tables[0] == tables[1]
    assert str(2 * MIB) in tables[0]


@pytest.mark.parametrize("mpi", ["openmpi4", pytest.param("mpich4", marks=pytest.mark.slow)], indirect=True)
def test_fortran_gets_leaders_and_reordering(job):
    ran = job.place(round_robin(6)).run("--hierarchical-always --reorder", "sums.f90")
    assert led_calls(ran) == 1
    assert "1 of rank 0's 1 topologies" in ran.stderr
