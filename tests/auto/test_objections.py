"""A job that would be renumbered runs unchanged if a call could escape the substitute, and one line says why."""

import pytest
from support.auto import partners_on_two_hosts
from support.commands import ROOT
from support.mpis import get_mpi


@pytest.mark.parametrize(
    ("habit", "reason"),
    [
        ("UNKNOWN_FUNCTION", "uses ompi_comm_dump, which topomap does not know"),
        ("PAST_THE_PRELOAD", "has loaded MPI a second time, with dlmopen"),
    ],
)
def test_a_call_that_topomap_cannot_translate(habit, reason, bed, tmp_path):
    mpi = get_mpi("openmpi4")
    library = mpi.compile(ROOT / "tests/programs/world/stowaway.c", f"-D{habit}", "-shared", "-fPIC")
    job = partners_on_two_hosts(mpi, bed, tmp_path)
    job.options = ["--name", "partners"]
    job.run()
    job.line[-1:-1] = ["sh", "-c", f'LD_PRELOAD="$LD_PRELOAD:{library}" exec "$0"']
    # The ranks object in the roll call, and the next time the history does.
    for run in (job.run(), job.run()):
        assert run.together == 0
        assert "unchanged" in run.lines[0]
        assert reason in run.lines[0]
        assert run.said.count(reason) == 1
