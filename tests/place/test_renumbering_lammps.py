"""The planner on a real program under a real Slurm, with nothing but what the ranks and Slurm say."""

from support.commands import ROOT, require
from support.mpis import get_mpi
from support.renumbering import new_roll_call, run_with, serving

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
