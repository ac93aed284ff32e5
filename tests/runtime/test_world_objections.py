"""What a substitute for MPI_COMM_WORLD cannot serve is noticed, and never gives a wrong result in silence."""

import re
import sys
from pathlib import Path

import pytest
from support.commands import ROOT, run
from support.mpis import get_mpi
from support.renumbering import new_roll_call, rotated, run_renumbered, run_with

HABITS = ROOT / "tests/programs/world/habits.c"
NEW_CALL = "MPI_Cart_mbO(WORLD, 1, &size, &periodic, &rank)"
FINDS_ITS_RANK = [f"{rank} finds {rank}" for rank in range(3)]


@pytest.fixture(scope="module")
def mpi():
    return get_mpi("openmpi4")


def habits(mpi):
    """Otherwise the program has its own copy of Open MPI's world, which a deeply bound plugin does not see."""
    return mpi.compile(HABITS, "-fPIC")


def library_of(mpi):
    return Path(re.search(r"libmpi\w*\.so\S* => (\S+)", run(["ldd", habits(mpi)], env=mpi.env).stdout)[1])


@pytest.fixture(scope="module")
def newer(mpi, tmp_path_factory):
    """The variables for a library with a function that topomap does not know. Both names have the same hash."""
    folder, library = tmp_path_factory.mktemp("newer"), library_of(mpi)
    (folder / library.name).write_bytes(library.read_bytes().replace(b"MPI_Cart_map\0", b"MPI_Cart_mbO\0"))
    return {"LD_LIBRARY_PATH": folder}


def plugin(mpi, call):
    return mpi.compile(HABITS, f"-DPLUGIN={call}", "-shared", "-fPIC")


def first_run(mpi, folder, *program, **options):
    return run_with(new_roll_call(folder, calling=False), [*mpi.command(3), *program], mpi=mpi, **options)


def later_run(mpi, folder, *steps, **options):
    line = [*mpi.command(3), habits(mpi), *steps]
    return run_renumbered(line, rotated, folder, mpi=mpi, check=False, **options)


def lines(job):
    return sorted(job.stdout.splitlines())


def is_renumbered(job):
    return job.outcome.of(3).order is not None


def assert_objects(job, reason, *, is_late):
    assert [(objection.reason, objection.is_late) for objection in job.outcome.objections] == [(reason, is_late)]


def test_a_library_that_uses_an_unknown_function_keeps_the_job_plain(mpi, newer, tmp_path):
    job = later_run(mpi, tmp_path, f"load={plugin(mpi, NEW_CALL)}", "init", "work", variables=newer)
    assert_objects(job, "habits uses MPI_Cart_mbO, which topomap does not know", is_late=False)
    assert not is_renumbered(job)
    assert lines(job) == FINDS_ITS_RANK


def test_an_unknown_function_that_nobody_uses_is_no_objection(mpi, newer, tmp_path):
    job = later_run(mpi, tmp_path, "init", variables=newer)
    assert is_renumbered(job)
    assert not job.outcome.objections


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("ompi_comm_dump(WORLD)", "habits uses ompi_comm_dump, which topomap does not know"),
        ("rank = shmem_my_pe()", "habits uses shmem_my_pe, which numbers the processes as the launcher does"),
    ],
)
def test_a_first_run_notices_a_library_that_comes_and_goes(mpi, call, reason, tmp_path):
    job = first_run(mpi, tmp_path, habits(mpi), "init", f"load={plugin(mpi, call)}", "unload")
    assert_objects(job, reason, is_late=True)


def test_a_first_run_notices_an_unknown_function_that_is_looked_up_and_lets_it_work(mpi, newer, tmp_path):
    job = first_run(mpi, tmp_path, habits(mpi), "init", "look-up=MPI_Cart_mbO", variables=newer)
    assert_objects(job, "the program calls MPI_Cart_mbO, which topomap does not know", is_late=True)
    assert lines(job) == FINDS_ITS_RANK


def test_a_renumbered_job_goes_on_if_a_late_library_never_makes_its_unknown_call(mpi, newer, tmp_path):
    job = later_run(mpi, tmp_path, "init", f"load={plugin(mpi, NEW_CALL)}", "barrier", variables=newer)
    assert is_renumbered(job)
    assert_objects(job, "habits uses MPI_Cart_mbO, which topomap does not know", is_late=True)


@pytest.mark.parametrize("way", ["load", "deep", "look-up"])
def test_a_renumbered_job_is_stopped_before_an_unknown_call_and_leaves_the_reason(mpi, newer, way, tmp_path):
    steps = ["look-up=PMPI_Cart_mbO"] if way == "look-up" else [f"{way}={plugin(mpi, NEW_CALL)}", "work"]
    job = later_run(mpi, tmp_path, "init", "barrier", *steps, variables=newer, status=1)
    assert "MPI_Cart_mbO, which topomap does not know. The ranks are renumbered" in job.result.stderr
    assert not job.stdout
    assert "MPI_Cart_mbO" in job.outcome.objections[0].reason


def test_a_second_mpi_library_keeps_the_job_plain(mpi, tmp_path):
    job = later_run(mpi, tmp_path, f"load={library_of(get_mpi('mpich4'))}", "init")
    assert_objects(job, "the program has loaded two MPI libraries, libmpi.so.40 and libmpich.so.12", is_late=False)


def test_mpi_in_another_namespace_keeps_the_job_plain(mpi, tmp_path):
    job = later_run(mpi, tmp_path, f"apart={library_of(mpi)}", "init")
    assert_objects(job, "the program has loaded MPI a second time, with dlmopen", is_late=False)


def test_a_session_before_mpi_init_keeps_the_job_plain(tmp_path):
    job = later_run(get_mpi("mpich5"), tmp_path, "session", "init")
    assert_objects(job, "the program opens an MPI session before MPI_Init", is_late=False)


@pytest.mark.parametrize(("name", "variable"), [("openmpi4", "OMPI_COMM_WORLD_RANK"), ("mpich5", "PMI_RANK")])
def test_a_program_that_has_read_the_launcher_s_rank_stays_plain(name, variable, tmp_path):
    job = later_run(get_mpi(name), tmp_path, f"getenv={variable}", "init")
    assert_objects(job, f"the program reads its rank from {variable}", is_late=False)
    assert lines(job) == [f"-1 reads {rank}" for rank in range(3)]


def test_a_renumbered_program_reads_the_rank_that_it_expects(mpi, tmp_path):
    job = later_run(mpi, tmp_path, "getenv=OMPI_COMM_WORLD_LOCAL_RANK", "init", "getenv=OMPI_COMM_WORLD_RANK")
    assert is_renumbered(job)
    assert lines(job)[3:] == [f"{rank} reads {rank}" for rank in range(3)]
    assert_objects(job, "the program reads its rank from OMPI_COMM_WORLD_RANK", is_late=True)


@pytest.mark.parametrize(
    ("variable", "objects"), [("OMPI_COMM_WORLD_RANK", True), ("OMPI_COMM_WORLD_LOCAL_RANK", False)]
)
def test_mpi4py_is_served_unless_the_script_names_the_launcher_s_rank(mpi, variable, objects, tmp_path):
    (tmp_path / "solve.py").write_text(f"import os, numpy\nfrom mpi4py import MPI\nos.environ['{variable}']\n")
    job = first_run(mpi, tmp_path, sys.executable, tmp_path / "solve.py")
    reasons = [objection.reason for objection in job.outcome.objections]
    assert reasons == [f"solve.py mentions the launcher's rank, {variable}"] * objects


def test_a_python_module_that_names_the_launcher_s_rank_is_noticed(mpi, tmp_path):
    (tmp_path / "helper.py").write_text("import os\nrank = os.environ['OMPI_COMM_WORLD_RANK']\n")
    job = first_run(mpi, tmp_path, sys.executable, "-B", "-c", "from mpi4py import MPI; import helper", cwd=tmp_path)
    assert_objects(job, "helper.py mentions the launcher's rank, OMPI_COMM_WORLD_RANK", is_late=True)


def test_fortran_s_reading_is_noticed_even_if_mpi_needs_fortran_s_runtime(mpi, tmp_path):
    component = tmp_path / "mca_needs_fortran.so"
    run(["gfortran", "-shared", "-x", "c", "-", "-o", component, "-Wl,--no-as-needed", "-lgfortran"])
    program = mpi.compile(HABITS.with_name("reader.f90"), "-Wl,--no-as-needed", str(component))
    assert_objects(first_run(mpi, tmp_path, program), "the program reads its rank from PMIX_RANK", is_late=False)


def test_memory_may_be_shared_only_among_all_ranks(mpi, tmp_path):
    assert not first_run(mpi, tmp_path, habits(mpi), "init", "share=all").outcome.objections
    job = first_run(mpi, tmp_path, habits(mpi), "init", "share=pairs")
    reason = "the program shares memory among some of its ranks, with MPI_Win_allocate_shared"
    assert_objects(job, reason, is_late=True)


def test_a_tool_variable_of_the_world_is_the_substitute_s_and_an_objection(mpi, tmp_path):
    job = later_run(mpi, tmp_path, "init", "bind=pml_ob1_unexpected_msgq_length")
    assert is_renumbered(job)
    assert lines(job) == [f"{rank} finds 1" for rank in range(3)]
    assert_objects(job, "the program binds a variable of MPI_T to MPI_COMM_WORLD", is_late=True)
