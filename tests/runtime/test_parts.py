"""The tracer and the runtime start after the part that renumbers, and so work in the program's ranks."""

import pytest
from support.commands import ROOT, topomap
from support.renumbering import run_renumbered
from support.runtime import led_calls
from support.tracing import matrix

from topomap.trace.readers.formats import read_traffic

PROGRAMS = ROOT / "tests/programs/parts"

# With the world reversed, rank r is the process that the launcher numbered 3 - r.
RING_LINES = [f"ring: process {3 - rank} is rank {rank} after process {(4 - rank) % 4}" for rank in (3, 2, 1, 0)]
RING_TRAFFIC = {(rank, (rank + 1) % 4): (100 * (rank + 1), 1) for rank in range(4)}

FORTRAN = [(name, binding) for name in ("openmpi4", "mpich4") for binding in ("mpif", "mpi", "mpi_f08")]


@pytest.fixture
def launch(mpi, tmp_path):
    """Runs four traced ranks in reverse order with these variables. Each gets the launcher's rank as TOPOMAP_RANK."""

    (tmp_path / "trace/nodes").mkdir(parents=True)

    def launched(*program, **variables):
        variables |= {"TOPOMAP_TRACE": tmp_path / "trace"}
        script = 'TOPOMAP_RANK=${OMPI_COMM_WORLD_RANK:-$PMI_RANK} exec "$@"'
        line = [*mpi.command(4), "sh", "-c", script, "-", *program]
        return run_renumbered(line, [3, 2, 1, 0], tmp_path, mpi=mpi, variables=variables, timeout_s=60).result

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
def test_collectives_through_leaders_keep_the_order_of_the_substitute_world(mpi, launch, runtime, arguments):
    result = launch(mpi.compile(PROGRAMS / "ranks.c"), *arguments, **runtime, TOPOMAP_SILENT_RANKS=0)
    assert lines(result, "main") == ["main: process 3 sees 3 2 1 0"]
    assert led_calls(result) > 0
