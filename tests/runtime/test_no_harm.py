"""A job behaves under the runtime as it does under the same plan without it."""

import pytest
from support.runtime import PROGRAMS, QUICK_MPIS, by_rank, led_calls, number_after, round_robin

LEADERS = "--hierarchical-always --hierarchical-floats"
CHECKING_MPIS = [*QUICK_MPIS, *(pytest.param(name, marks=pytest.mark.slow) for name in ("openmpi5", "mpich4"))]


def only(*names):
    return pytest.mark.parametrize("mpi", names, indirect=True)


@only(*CHECKING_MPIS)
def test_mistakes_reach_the_program_s_handler_once(job):
    """One location has a single rank, whose first step in a sum is the exchange between locations."""
    job.place(["n0", "n1", "n2", "n0", "n1"])
    plain, led = (job.run(flags, "mistakes.c", timeout_s=60) for flags in ("", f"{LEADERS} --reorder"))
    assert led.stdout == plain.stdout
    assert plain.stdout.count("handled 1 elsewhere 0 then 5") >= 17
    assert led_calls(led) >= 20
    assert "topomap: 0 of rank 0's" not in led.stderr


@only("mpich5", pytest.param("mpich4", marks=pytest.mark.slow))
def test_the_library_makes_the_call_when_no_communicator_is_left(job):
    ran = job.place(["n0", "n2", "n0"]).run(f"{LEADERS} --reorder", "scarcity.c", "none_left")
    assert 0 < led_calls(ran) < 10


@only("mpich5")
def test_a_program_gets_as_many_communicators_as_without_the_runtime(job):
    job.place(["n0", "n2", "n0"])
    plain, led = (job.run(flags, "scarcity.c", "many") for flags in ("", f"{LEADERS} --progress-thread"))
    assert 2000 < number_after(led.stdout, "communicators") == number_after(plain.stdout, "communicators") < 4096
    assert led_calls(led) == 32


@only("openmpi4")
def test_the_library_makes_the_call_when_one_rank_has_no_memory_for_a_copy(job):
    assert led_calls(job.place(["n0", "n2", "n0"]).run(LEADERS, "scarcity.c", "memory")) == 1


@only("openmpi4", *(pytest.param(name, marks=pytest.mark.slow) for name in ("openmpi5", "mpich5")))
def test_another_thread_may_free_what_a_collective_uses(job):
    ran = job.place(["n0", "n2", "n0", "n2"]).run(LEADERS, "freeing.c", timeout_s=60)
    assert (led_calls(ran), number_after(ran.stdout, "freed")) == (1, 2)


@only("openmpi4")
@pytest.mark.parametrize(("source", "seen"), [("barriers.f90", "1 10 1 1"), ("cells.c", "1 0 1 1")])
def test_another_tool_sees_each_call_once(job, source, seen):
    flags = f"--hierarchical --reorder --progress-thread {job.preloading('counting_tool.c')}"
    ran = job.place(round_robin(4)).run(flags, source, 1, 4)
    assert ran.stdout.count(f"the tool saw {seen}\n") == 4
    assert "stays off" not in ran.stderr


@only("openmpi5", pytest.param("mpich5", marks=pytest.mark.slow))
def test_the_progress_thread_pauses_beside_partitioned_requests_and_the_program_s_own_operations(job):
    counter = job.mpi.compile(PROGRAMS / "pausing.c", "-DLIBRARY", "-shared", "-fPIC")
    program = job.mpi.compile(PROGRAMS / "pausing.c", str(counter))
    job.place(["n0", "n2"])
    ran = job.bed.topomap("run", "plan", "--progress-thread", "--", program, mpi=job.mpi, cwd=job.folder, timeout_s=60)
    assert by_rank(ran.stdout, "partitioned") == by_rank(ran.stdout, "reducing") == [0, 0]
    assert "the program's own reduction operation" in ran.stderr
