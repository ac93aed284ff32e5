"""The planner on real jobs, with nothing but what their ranks and Slurm say."""

import pytest
from support.commands import ROOT, require
from support.mpis import get_mpi
from support.renumbering import new_roll_call, run_with, serving

from topomap.machine.described import read_job
from topomap.place.interchange import interchange_of
from topomap.place.renumbering import renumber
from topomap.trace.readers.formats import read_traffic

LINE = ("srun", "--mpi=pmix", "-N4", "-n16", "--overcommit", "lmp", "-in", ROOT / "examples/in.melt", "-log", "none")


def test_lammps_gets_the_order_that_nearly_halves_the_trunks_bytes(slurm_bed, tmp_path):
    require("lmp")
    options = {"mpi": get_mpi("openmpi4"), "cwd": tmp_path, "timeout_s": 280}
    at_first = slurm_bed.trunk_bytes()
    slurm_bed.topomap("trace", "-o", "trace", "--", *LINE, **options)
    after_plain, traffic, chosen = slurm_bed.trunk_bytes(), read_traffic(tmp_path / "trace"), []

    def decide(roll):
        chosen.append(renumber(traffic, roll.ranks, roll.hosts, roll.host_of, time_limit_s=10))
        return chosen[0].reason or chosen[0].new_rank

    call = new_roll_call(tmp_path)
    with serving(call.folder, decide):
        job = run_with(call, LINE, bed=slurm_bed, **options)
    assert job.outcome.of(16).order is not None, job.outcome
    assert chosen[0].switches_known
    assert 0 < slurm_bed.trunk_bytes() - after_plain <= 0.56 * (after_plain - at_first)


def kinds_in(line, mpi, folder, **options):
    found = []

    def decide(roll):
        found.append(interchange_of(read_job(roll.ranks, roll.hosts, roll.host_of), None, keep_gpu_positions=True))
        return "this is a test"

    call = new_roll_call(folder)
    with serving(call.folder, decide):
        run_with(call, line, mpi=mpi, cwd=folder, timeout_s=120, **options)
    return found[0].kind.tolist()


def test_one_program_that_is_started_twice_in_a_line_is_of_two_kinds(mpi, tmp_path):
    program = mpi.compile(ROOT / "tests/programs/ring.cpp")
    first, second, third = kinds_in([*mpi.command(1), program, ":", "-n", "2", program], mpi, tmp_path)
    assert first != second == third


@pytest.mark.parametrize("mpi", ["openmpi4", "mpich5"], indirect=True)
def test_the_ranks_of_mpiexec_in_a_slurm_allocation_are_of_one_kind(slurm_bed, mpi, tmp_path):
    script = tmp_path / "job"
    script.write_text(f"#!/bin/sh\nexec mpiexec -n 4 {mpi.compile(ROOT / 'tests/programs/ring.cpp')}\n")
    script.chmod(0o755)
    assert kinds_in(["salloc", "-N4", "-n4", script], mpi, tmp_path, bed=slurm_bed) == [0] * 4
