"""The interposer's parts, and its translation of MPI_COMM_WORLD, in a build that has two more parts."""

import shutil

import pytest
from support.commands import ROOT, require, run, topomap
from support.runtime import led_calls
from support.tracing import matrix

from topomap.trace.readers.formats import read_traffic

PROGRAMS = ROOT / "tests/programs/parts"

# With the world reversed, rank r is the process that the launcher numbered 3 - r.
RING_LINES = [f"ring: process {3 - rank} is rank {rank} after process {(4 - rank) % 4}" for rank in (3, 2, 1, 0)]
RING_TRAFFIC = {(rank, (rank + 1) % 4): (100 * (rank + 1), 1) for rank in range(4)}

FORTRAN = [(name, binding) for name in ("openmpi4", "mpich4") for binding in ("mpif", "mpi", "mpi_f08")]


@pytest.fixture(scope="module")
def interposer(tmp_path_factory):
    """Adds the parts as a developer would: their file, and one line for each in the list."""
    require("cmake", "cc")
    source = tmp_path_factory.mktemp("source")
    shutil.copy(ROOT / "CMakeLists.txt", source)
    shutil.copytree(ROOT / "native", source / "native")
    (source / "native/mpi/reversal").mkdir()
    shutil.copy(PROGRAMS / "reversal.c", source / "native/mpi/reversal")
    parts = source / "native/mpi/wrappers/parts.c"
    listed = parts.read_text().replace("X(runtime)", "X(reversal) X(runtime)")
    parts.write_text(listed.replace("X(tracer)", "X(tracer) X(witness)"))
    run(["cmake", "-S", source, "-B", source / "build", "-DCMAKE_BUILD_TYPE=None"])
    run(["cmake", "--build", source / "build", "--target", "topomap_mpi", "topomap-collector"], timeout_s=600)
    return source / "build/native/mpi/libtopomap_mpi.so"


@pytest.fixture
def launch(mpi, interposer, tmp_path):
    """Runs four traced ranks with these variables. Each gets the launcher's rank as TOPOMAP_RANK."""

    (tmp_path / "trace/nodes").mkdir(parents=True)

    def launched(*program, **variables):
        variables |= {"LD_PRELOAD": interposer, "TOPOMAP_TRACE": tmp_path / "trace"}
        script = 'TOPOMAP_RANK=${OMPI_COMM_WORLD_RANK:-$PMI_RANK} exec env "$@"'
        assignments = [f"{name}={value}" for name, value in variables.items()]
        return mpi.run(4, "sh", "-c", script, "-", *assignments, *program, timeout_s=60)

    return launched


@pytest.fixture
def runtime(tmp_path):
    """The variables that send collectives through leaders, as if the ranks were dealt to two hosts in turn."""
    (tmp_path / "hosts").write_text("n0 slots=2\nn1 slots=2\n")
    pins = [f"--pin={rank}=n{rank % 2}" for rank in range(4)]
    topomap("place", "--ranks=4", "--node=local", "--hosts=hosts", *pins, "--oversubscribe", "-o", "plan", cwd=tmp_path)
    return {"TOPOMAP_RUNTIME": "hierarchical,always", "TOPOMAP_PLAN_FILE": tmp_path / "plan/ranks.bin"}


def lines(result, start):
    return [line for line in result.stdout.splitlines() if line.startswith(start)]


def assert_ring_is_reversed(result, folder):
    assert sorted(lines(result, "ring:")) == RING_LINES
    traffic = read_traffic(folder / "trace")
    assert matrix(traffic.pairs) == RING_TRAFFIC
    assert not traffic.partial


@pytest.mark.parametrize("counts_only", [0, 1])
def test_the_program_its_callbacks_and_the_tracer_see_the_substitute_world(mpi, launch, counts_only, tmp_path):
    result = launch(mpi.compile(PROGRAMS / "ranks.c"), TOPOMAP_TRACE_COUNTS_ONLY=counts_only)
    assert_ring_is_reversed(result, tmp_path)
    for where in ("main", "attribute copy", "error handler"):
        assert lines(result, where) == [f"{where}: process 3 sees 3 2 1 0"]
    assert lines(result, "halves") == ["halves: the other half's highest process is 1"]


@pytest.mark.parametrize(("mpi", "binding"), FORTRAN, indirect=["mpi"])
def test_each_fortran_binding_sees_the_substitute_world(mpi, launch, binding, tmp_path):
    assert_ring_is_reversed(launch(mpi.compile(PROGRAMS / "ranks.f90", "-cpp", f"-DBINDING_{binding}")), tmp_path)


@pytest.mark.parametrize("mpi", ["openmpi4", "mpich5"], indirect=True)
@pytest.mark.parametrize("arguments", [[], ["threads"]], ids=["MPI_Init", "MPI_Init_thread"])
def test_parts_start_in_the_listed_order_and_stop_in_the_reverse(mpi, launch, runtime, arguments):
    assert lines(launch(mpi.compile(PROGRAMS / "ranks.c"), *arguments, **runtime), "hook") == [
        "hook start reversal:",
        "hook start witness: reversal runtime tracer",
        "hook stop witness: reversal runtime tracer",
        "hook stop reversal: reversal",
    ]


@pytest.mark.parametrize("mpi", ["openmpi4", "mpich5"], indirect=True)
def test_collectives_through_leaders_keep_the_order_of_the_substitute_world(mpi, launch, runtime):
    result = launch(mpi.compile(PROGRAMS / "ranks.c"), **runtime)
    assert lines(result, "main") == ["main: process 3 sees 3 2 1 0"]
    assert led_calls(result) > 0
