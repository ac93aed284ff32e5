"""The main job from end to end: a real program's traffic in, and a rankfile that mpirun obeys out."""

from support import lammps


def test_placed_lammps_sends_little_more_than_half_as_much_over_the_trunk(bed, tmp_path):
    default = lammps.record(bed, tmp_path)
    line = lammps.place(bed, tmp_path)
    assert "--rankfile" in line
    placed = lammps.melt(bed, tmp_path, line)
    assert 0 < placed.trunk_bytes <= 0.56 * default.trunk_bytes
    assert placed.last_step == default.last_step
