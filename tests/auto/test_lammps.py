"""LAMMPS on four hosts under two switches: its second run spares the trunk, and computes the same."""

import re

import pytest
from support.auto import AutoJob
from support.commands import require
from support.lammps import MELT
from support.mpis import get_mpi


def thermodynamics(output: str) -> str:
    return re.search(r"^ *Step +Temp.*?^Loop time", output, re.M | re.S)[0]


def assert_second_run_spares_the_trunk(job: AutoJob, env=None) -> None:
    require("lmp")
    options = {"env": env, "timeout_s": 280}
    at_first = job.bed.trunk_bytes()
    plain = job.bed.run(job.line, mpi=job.mpi, cwd=job.folder, **options)
    plain_bytes = job.bed.trunk_bytes() - at_first
    job.run(**options)
    before = job.bed.trunk_bytes()
    second = job.run(**options)
    assert 0 < job.bed.trunk_bytes() - before <= 0.56 * plain_bytes, second.said
    assert thermodynamics(second.result.stdout) == thermodynamics(plain.stdout)
    assert "switches are unknown" not in second.said


def test_under_srun_with_no_file(slurm_bed, tmp_path):
    line = ["srun", "--mpi=pmix", "-N4", "-n16", "--overcommit", *MELT]
    assert_second_run_spares_the_trunk(AutoJob(tmp_path, line, get_mpi("openmpi4"), slurm_bed))


@pytest.mark.parametrize("mpi", ["openmpi4", "openmpi5"], indirect=True)
def test_under_mpirun_with_a_fabric(mpi, bed, tmp_path):
    """Debian's LAMMPS is built for Open MPI 4, whose ABI version 5 keeps."""
    line = ["mpirun", "-n", 16, "--host", "n0:4,n1:4,n2:4,n3:4", "--bind-to", "none"]
    if mpi.name == "openmpi5":
        line += ["-x", f"LD_LIBRARY_PATH={mpi.prefix / 'lib'}"]
    job = AutoJob(tmp_path, [*line, *MELT], mpi, bed, ["--fabric", bed.topology_conf])
    assert_second_run_spares_the_trunk(job)
    assert f"Open MPI v{mpi.name[-1]}." in job.traffic().mpi_library
