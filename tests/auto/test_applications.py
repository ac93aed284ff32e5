"""Debian's applications give the same results renumbered as plain.

Each prints its results from rank 0 alone, so the process that printed them shows whether the ranks had moved.
"""

import itertools
import re
import shutil
from collections.abc import Callable
from pathlib import Path

import pytest
from support.applications import run_plain, run_rotated
from support.beds import Bed
from support.commands import require, run, unavailable
from support.mpis import get_mpi
from support.tracing import PROGRAMS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

RANKS = 4
INPUTS = PROGRAMS / "applications"


def both_results(
    folder: Path,
    program: list[object],
    prepare: Callable[[Path], object],
    pattern: str,
    mpi: str = "openmpi4",
    bed: Bed | None = None,
) -> tuple[list, list]:
    """What `pattern` finds in the output of the plain run and of the rotated one. `prepare` writes the input."""
    inputs = folder / "inputs"
    inputs.mkdir()
    prepare(inputs)
    results = []
    for name, launch, first in (("plain", run_plain, 0), ("rotated", run_rotated, RANKS - 1)):
        own = shutil.copytree(inputs, folder / name)
        outputs = launch(get_mpi(mpi), RANKS, program, own, bed=bed, timeout_s=400)
        found = [re.findall(pattern, output, re.MULTILINE) for output in outputs]
        assert [process for process in range(RANKS) if found[process]] == [first], f"the {name} run's rank 0"
        results.append(found[first])
    return results[0], results[1]


def copy_inputs(name: str, folder: Path) -> None:
    shutil.copytree(INPUTS / name, folder, dirs_exist_ok=True)


@pytest.mark.ci
def test_hpcc_passes_its_checks_with_the_same_residuals(tmp_path):
    """C: dense algebra, a transpose, an FFT, random updates and rings."""
    require("hpcc")
    # HPCC reports in a file, so each process gets a folder of its own.
    script = "mkdir $$ && cd $$ && cp ../hpccinf.txt . && hpcc && find . -name hpccoutf.txt -exec cat {} +"
    names = r"Success|CommWorldProcs|HPL_[RABX]norm\w|PTRANS_residual|MPIFFT_maxErr|MPIRandomAccess\w*_Errors"
    plain, rotated = both_results(
        tmp_path, ["sh", "-c", script], lambda folder: copy_inputs("hpcc", folder), rf"^({names})=(.*)"
    )
    assert rotated == plain
    expected = {"Success": "1", "CommWorldProcs": "4", "MPIRandomAccess_Errors": "0", "PTRANS_residual": "0"}
    assert dict(rotated).items() >= expected.items()
    assert {"HPL_RnormI", "MPIFFT_maxErr"} <= dict(rotated).keys()


def test_quantum_espresso_finds_the_same_energy_and_forces(bed, tmp_path):
    """Fortran: two pools of k-points, each with a distributed FFT. Rotated, each pool lies across two hosts."""
    require("pw.x", "ld1.x")

    def prepare(folder):
        copy_inputs("espresso", folder)
        get_mpi("openmpi4").run(1, "ld1.x", "-in", "atom.in", cwd=folder)

    program = ["pw.x", "-nk", 2, "-in", "hydrogen.in"]
    plain, rotated = both_results(tmp_path, program, prepare, r"^!? +(?:total energy|atom .* force) += +(.*)", bed=bed)
    assert len(plain) > 5
    assert rotated == plain


def test_nwchem_finds_the_same_energies(tmp_path):
    """Fortran on Global Arrays, which is one-sided. The ranks take tasks as they come, so the sums' order varies."""
    require("nwchem.openmpi")
    plain, rotated = both_results(
        tmp_path,
        ["nwchem.openmpi", "water.nw"],
        lambda folder: copy_inputs("nwchem", folder),
        r"Total (?:SCF|DFT) energy = +(\S+)",
    )
    assert len(plain) == 2
    assert list(map(float, rotated)) == pytest.approx(list(map(float, plain)), abs=1e-9)


def test_gromacs_ends_with_the_same_trajectory_to_the_bit(bed, tmp_path):
    """C++: three ranks hold the domains, and a fourth computes the long-range forces, on two hosts."""
    require("gmx", "gmx_mpi")

    def prepare(folder):
        copy_inputs("gromacs", folder)
        sites = sorted(itertools.product(range(10), repeat=3), key=lambda site: sum(site) % 2)
        atoms = [
            f"{number:5}{name:<5}{name:>5}{number:5}" + "".join(f"{0.4 * step:8.3f}" for step in site)
            for number, (name, site) in enumerate(zip("P" * 500 + "M" * 500, sites, strict=True), 1)
        ]
        (folder / "conf.gro").write_text("\n".join(["Rock salt", "1000", *atoms, "4 4 4", ""]))
        run(["gmx", "grompp"], cwd=folder)

    program = ["sh", "-c", "exec gmx_mpi mdrun -npme 1 -reprod -pin off 2>&1"]
    plain, rotated = both_results(tmp_path, program, prepare, r"^Using (\d+) MPI processes", bed=bed)
    assert plain == rotated == [str(RANKS)]
    for file in ("traj.trr", "ener.edr"):
        assert (tmp_path / "rotated" / file).read_bytes() == (tmp_path / "plain" / file).read_bytes()


@pytest.mark.parametrize(("mpi_name", "build"), [("openmpi4", "openmpi"), ("mpich4", "mpich")])
def test_scalapack_solves_with_the_same_residuals(mpi_name, build, tmp_path):
    """Fortran 77 over C, which builds its grids from the world's group, and passes handles between the two."""
    driver = next(Path("/usr/lib").glob(f"*/scalapack/{build}-tests/xdinv"), None)
    if driver is None:
        unavailable("scalapack-mpi-test is not installed")
    plain, rotated = both_results(
        tmp_path,
        [driver],
        lambda folder: copy_inputs("scalapack", folder),
        r"^WALL +(\d+ +\d+ +\d+ +\d+) .* (\S+ +\S+) +(PASSED|FAILED)",
        mpi_name,
    )
    assert [verdict for *_, verdict in plain] == ["PASSED"] * 6
    assert rotated == plain
