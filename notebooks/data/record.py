"""Records the notebooks' data again, on a cluster of network namespaces. Needs root, LAMMPS and the test tools.

The cluster has hosts n0 and n1 at one location and n2 and n3 at another, joined by 100 Mbit/s with 5 ms of delay.
"""

import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support import beds, commands, mpis  # noqa: E402

LAMMPS = [
    "lmp",
    "-in",
    ROOT / "examples/in.melt",
    "-log",
    "none",
    *["-var", "nx", 8, "-var", "ny", 24, "-var", "nz", 8],
]


def record(scratch: Path) -> None:
    mpi = mpis.get_mpi("openmpi4")
    with beds.cluster(TRUNK_RATE="100mbit", TRUNK_DELAY_MS=5, NIC_RATE="1gbit") as bed:
        launch = ["mpiexec", "--bind-to", "none", "-x", "PYTHONPATH", "--host"]
        job = [*launch, "n0:4,n1:4,n2:4,n3:4", *LAMMPS]
        bed.topomap("trace", "-o", scratch / "trace", "--", *job, mpi=mpi)
        probe = [*commands.TOPOMAP, "probe", "network", "--rail", "mpi", "--quick", "-o", scratch / "probes"]
        bed.run([*launch, "n0,n1,n2,n3", *probe], mpi=mpi)
        bed.topomap("probe", "memory", "cores", "copy", "-o", scratch / "probes")
    shutil.copy(scratch / "trace/traffic.npz", HERE / "lammps-16.npz")
    (HERE / "probes").mkdir(exist_ok=True)
    for name in ("network.fabric", "n0.probe"):
        shutil.copy(scratch / "probes" / name, HERE / "probes")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
