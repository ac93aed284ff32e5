"""Times LAMMPS on the namespace cluster with a slow trunk, in mpirun's default order and under topomap's plan.

It needs root, LAMMPS and scripts/install-test-tools. Usage: python benchmarks/lammps.py [TRUNK_RATE [ROUNDS]]
"""

import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import beds, lammps


def main(rate: str = "10mbit", rounds: str = "3") -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with beds.cluster() as unshaped:
            lammps.record(unshaped, folder)
            lines = {"default": lammps.DEFAULT, "topomap": lammps.place(unshaped, folder)}
        runs = {order: [] for order in lines}
        with beds.cluster(TRUNK_RATE=rate) as bed:
            for _ in range(int(rounds)):
                for order, line in lines.items():
                    runs[order].append(lammps.melt(bed, folder, line))
    seconds = {order: [run.seconds for run in of_order] for order, of_order in runs.items()}
    print(f"| Order | Over the {rate} trunk, MB | Loop time, s | Speed-up |\n|---|---|---|---|")
    for order, times in seconds.items():
        megabytes = statistics.median(run.trunk_bytes for run in runs[order]) / 1e6
        speed_up = statistics.median(seconds["default"]) / statistics.median(times)
        print(f"| {order} | {megabytes:.1f} | {min(times):.1f} to {max(times):.1f} | {speed_up:.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
