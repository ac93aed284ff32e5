"""Collectives through leaders. The oracles are the library's own results and the kernel's byte counts."""

import sys

import pytest
from support.runtime import EVERY_MPI, MIB, PROGRAMS, QUICK_MPIS, by_rank, led_calls, number_after, round_robin

from topomap.system.mpi.detection import find_mpi

ROUNDS = 8
# Frame headers and acknowledgements, and what the launcher sends.
ONCE = pytest.approx(1.04, abs=0.04)
NEVER = pytest.approx(0, abs=0.04)

on_open_mpi = pytest.mark.parametrize("mpi", ["openmpi4"], indirect=True)


@pytest.mark.parametrize("mpi", EVERY_MPI, indirect=True)
def test_results_equal_the_librarys_own(job):
    ran = job.place(round_robin(7)).run("--hierarchical-always --hierarchical-floats", "compare.c", timeout_s=280)
    assert led_calls(ran) == number_after(ran.stdout, "checked") > 80


@pytest.mark.slow
@on_open_mpi
def test_results_are_the_same_at_one_location_with_uneven_hosts(job):
    job.place(["n1", "n0", "n1", "n2", "n1", "n0"], locations=False)
    ran = job.run("--hierarchical-always --hierarchical-floats", "compare.c")
    assert led_calls(ran) == number_after(ran.stdout, "checked") > 70


@pytest.mark.parametrize("mpi", EVERY_MPI, indirect=True)
def test_ranks_may_describe_the_same_data_with_different_types(job):
    """Open MPI cuts broadcasts into pieces by each rank's own type. With these settings, small levels do so too."""
    tuning = {"use_dynamic_rules": 1, "bcast_algorithm": 3, "bcast_algorithm_segmentsize": 1024}
    env = {f"OMPI_MCA_coll_tuned_{name}": value for name, value in tuning.items()}
    ran = job.place(round_robin(6)).run("--hierarchical-always", "mixed_types.c", 3001, env=env)
    assert led_calls(ran) == 1 + 6


@pytest.mark.parametrize("mpi", QUICK_MPIS, indirect=True)
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("bcast", [NEVER, ONCE]),
        ("allreduce", [ONCE, ONCE]),
        # Between two leaders MPICH halves the work, and so sends half of the data the other way.
        pytest.param("reduce", [pytest.approx(0, abs=0.55), ONCE], marks=pytest.mark.slow),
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
@pytest.mark.parametrize(("locations", "slow", "led"), [(True, "LEADERS", 16 + 3), (False, "LIBRARY", 3 + 5)])
def test_a_trial_overturns_the_first_guess_if_that_is_slower(job, locations, slow, led):
    """16 calls follow the guess, which is leaders only between locations. Each way then makes 3, and the winner 5."""
    job.place(round_robin(6), locations=locations)
    ran = job.run(
        f"--hierarchical {job.preloading('handicap.c', f'-D{slow}')}", "repeat.c", "allreduce", 1 << 16, 11, 16
    )
    assert led_calls(ran) == led
    assert len(set(by_rank(ran.stdout, "digest"))) == 1


@pytest.mark.slow
@on_open_mpi
def test_a_job_that_is_not_the_plans_runs_without_the_runtime(job):
    job.place(round_robin(4))
    program = [job.mpi.compile(PROGRAMS / "repeat.c"), "bcast", MIB, 1]
    argv = ["run", "plan", "--hierarchical", "--", "env", "TOPOMAP_RANK=0", *program]
    ran = job.bed.topomap(*argv, mpi=job.mpi, cwd=job.folder)
    assert "the runtime stays off" in ran.stderr
    assert len(by_rank(ran.stdout, "digest")) == 4


@pytest.mark.slow
@pytest.mark.parametrize("mpi", QUICK_MPIS, indirect=True)
def test_mpi4py_gets_leaders_through_large_count_calls(job):
    script = (
        "from mpi4py import MPI; import array; world = MPI.COMM_WORLD; total = array.array('i', [world.rank]);"
        "world.Allreduce(MPI.IN_PLACE, total); world.Bcast(total, 3); assert total[0] == 15"
    )
    job.place(round_robin(6))
    library = find_mpi(program=str(job.mpi.compile(PROGRAMS / "repeat.c"))).path
    argv = ["run", "plan", "--hierarchical-always", "--", "env", f"MPI4PY_LIBMPI={library}"]
    assert led_calls(job.bed.topomap(*argv, sys.executable, "-c", script, mpi=job.mpi, cwd=job.folder)) == 2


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
