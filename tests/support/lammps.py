"""LAMMPS's melt on 16 ranks of the namespace cluster, launched as a user of Open MPI would."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from support.beds import Bed
from support.commands import ROOT, require
from support.mpis import get_mpi

DEFAULT = ("mpirun", "-n", "16", "--hostfile", "hosts", "--bind-to", "none")
MELT = ("lmp", "-in", ROOT / "examples/in.melt", "-log", "none")
_MONITORING = {"pml": "ob1,monitoring", "pml_monitoring_enable": 2, "pml_monitoring_enable_output": 3}


@dataclass(frozen=True)
class Run:
    """`seconds` is LAMMPS's own loop time, and `last_step` its row of energies at the end."""

    trunk_bytes: int
    seconds: float
    last_step: list[str]


def record(bed: Bed, folder: Path) -> Run:
    """Runs in the default order with Open MPI's monitoring, which writes to `folder`/prof."""
    (folder / "hosts").write_text("".join(f"n{host} slots=4\n" for host in range(4)))
    (folder / "prof").mkdir()
    settings = _MONITORING | {"pml_monitoring_filename": folder / "prof/melt"}
    return melt(bed, folder, [*DEFAULT, *(word for pair in settings.items() for word in ("--mca", *pair))])


def place(bed: Bed, folder: Path) -> list[str]:
    """The launch line that `topomap place` prints for the recording."""
    machine = ("--node", "local", "--hosts", "hosts", "--fabric", bed.topology_conf, "--oversubscribe")
    placed = bed.topomap("place", "prof", *machine, "-o", "plan", "--json", mpi=get_mpi("openmpi4"), cwd=folder)
    return shlex.split(json.loads(placed.stdout)["command"])


def melt(bed: Bed, folder: Path, launch) -> Run:
    require("lmp")
    before = bed.trunk_bytes()
    output = bed.run([*launch, *MELT], mpi=get_mpi("openmpi4"), cwd=folder, timeout_s=280).stdout
    last_step, seconds = re.search(r"(.*)\nLoop time of (\S+)", output).groups()
    return Run(bed.trunk_bytes() - before, float(seconds), last_step.split())
