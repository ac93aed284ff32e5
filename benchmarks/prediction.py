"""Predicted against measured speed-ups, on the namespace cluster (which needs root) and in SimGrid.

`--tuning` runs the cases that were looked at while the model was shaped. Only the others are reported in the docs.
"""

import argparse
import itertools
import re
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import numpy as np
from support import beds, mpis, planning, simgrid
from support.commands import ROOT, TOPOMAP

import topomap

RANKS = 16
NO_GAIN = 1.02
PROMISE = 1.10


@dataclass(frozen=True)
class Case:
    """`order` is the traced placement, as Open MPI's --map-by."""

    trunk_mbit: int
    delay_ms: int
    program: str
    order: str = "slot"


TUNING = [
    Case(50, 0, "halo 8 2 65536 12"),
    Case(50, 0, "transpose 200000 20 0"),
    Case(50, 0, "lammps 20", "node"),
    Case(30, 4, "halo 2 8 256 150", "node"),
    Case(30, 4, "halo 8 2 100000 8"),
    Case(30, 4, "transpose 20000 40 2"),
    Case(30, 4, "transpose 20000 40 0 10"),
]
REPORTED = [
    Case(10, 0, "lammps 15"),
    Case(10, 0, "halo 4 4 32768 15"),
    Case(10, 0, "transpose 2000 10 10"),
    Case(20, 0, "lammps 30", "node"),
    Case(20, 0, "transpose 100000 15 0 50"),
    Case(20, 0, "transpose 20000 10 0 200"),
    Case(100, 0, "halo 2 8 131072 20", "node"),
    Case(100, 0, "transpose 1000000 6 0 150", "node"),
    Case(100, 0, "lammps 100"),
    Case(100, 0, "transpose 8000 5 20", "node"),
    Case(40, 10, "halo 8 2 131072 10"),
    Case(40, 10, "halo 2 8 64 150", "node"),
    Case(40, 10, "lammps 20"),
    Case(40, 10, "transpose 300000 8 0"),
]


@dataclass(frozen=True)
class Row:
    program: str
    machine: str
    baseline: str
    predicted: object
    measured: float

    @property
    def error(self) -> float:
        return abs(self.predicted.expected / self.measured - 1)

    def __str__(self) -> str:
        guess = f"{self.predicted.expected:.2f} ({self.predicted.low:.2f} to {self.predicted.high:.2f})"
        return (
            f"| {self.program} | {self.machine} | {self.baseline} | {guess} | {self.measured:.2f} | {self.error:.0%} |"
        )


def command_of(program: str, mpi: mpis.Mpi, folder: Path) -> list[object]:
    name, *arguments = program.split()
    if name == "lammps":
        script = re.sub(r"(?m)^run\s+\d+", f"run {arguments[0]}", (ROOT / "examples/in.melt").read_text())
        (folder / "in.melt").write_text(script)
        return ["lmp", "-in", folder / "in.melt", "-log", "none"]
    source = ROOT / ("examples/halo.c" if name == "halo" else "benchmarks/programs/transpose.c")
    return [mpi.compile(source), *arguments]


def real_runs(cases: list[Case]) -> Iterator[Row]:
    mpi = mpis.get_mpi("openmpi4")
    stopwatch = mpi.compile(ROOT / "benchmarks/programs/stopwatch.c", "-shared", "-fPIC")
    for (mbit, delay_ms), alike in itertools.groupby(cases, lambda case: (case.trunk_mbit, case.delay_ms)):
        with (
            beds.cluster(TRUNK_RATE=f"{mbit}mbit", TRUNK_DELAY_MS=delay_ms or "") as bed,
            tempfile.TemporaryDirectory() as name,
        ):
            folder = Path(name)

            def call(*argv: object, bed=bed, folder=folder) -> str:
                return bed.run(argv, mpi=mpi, cwd=folder, timeout_s=300).stdout

            def seconds(*launch: object, program: list[object]) -> float:
                output = call(*launch, "env", f"LD_PRELOAD={stopwatch}", *program)
                return float(re.search(r"stopwatch (\S+)", output)[1])

            probe = ["probe", "network", "--quick", "--rail", "mpi", "-o", "net"]
            call("mpiexec", "--host", "n0,n1,n2,n3", "--bind-to", "none", "-x", "PYTHONPATH", *TOPOMAP, *probe)
            machine = ["--node", "local", "--hosts", "n[0-3]", "--fabric", "net/network.fabric", "--oversubscribe"]
            for case in alike:
                program = command_of(case.program, mpi, folder)
                usual = ["mpiexec", "--host", "n0:4,n1:4,n2:4,n3:4", "--bind-to", "none", "--map-by", case.order]
                call(*TOPOMAP, "trace", "-o", "trace", "--force", "--", *usual, *program)
                call(*TOPOMAP, "place", "trace", *machine, "-o", "plan", "--force")
                predicted = topomap.load(folder / "plan").outcome.prediction.speedup
                before = seconds(*usual, program=program)
                after = seconds(*TOPOMAP, "run", "plan", "--", program=program)
                trunk = f"{mbit} Mbit/s" + f", {delay_ms} ms" * bool(delay_ms)
                order = {"slot": "block", "node": "round-robin"}[case.order]
                yield Row(case.program, trunk, order, predicted, before / after)


def simulated_runs(tuning: bool) -> Iterator[Row]:
    """SimGrid runs no computation, so these judge the speed-up of communication."""
    if tuning:
        machines = {"fat tree 4×4": simgrid.fat_tree(4, 4, 2), "torus 4×4": simgrid.torus((4, 4))}
        patterns = {"halo 16×16": simgrid.halo((16, 16)), "irregular": simgrid.irregular(256, seed=1)}
    else:
        machines = {"fat tree 8×8": simgrid.fat_tree(8, 8, 4), "torus 4×4×4": simgrid.torus((4, 4, 4))}
        patterns = {
            "halo 16×8×8": simgrid.halo((16, 8, 8)),
            "halo 32×32": simgrid.halo((32, 32), size=1 << 20),
            "transpose": simgrid.transpose(32),
            "irregular": simgrid.irregular(1024, seed=2),
        }
    for (machine, platform), (program, rows) in itertools.product(machines.items(), patterns.items()):
        traffic = topomap.Traffic.from_pairs(*rows.T, np.ones(len(rows), np.int64))
        cluster = planning.cluster_of("core:16 pu:1", len(platform.fabric.hosts), fabric=platform.fabric)
        plan = topomap.make_plan(traffic, cluster)
        before, after = (simgrid.simulated_seconds(platform, rows, host) for host in (np.sort(plan.host), plan.host))
        yield Row(program, f"SimGrid {machine}", "block", plan.outcome.prediction.communication_speedup, before / after)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--only", choices=["real", "simulated"])
    arguments = parser.parse_args()
    sources = {
        "real": real_runs(TUNING if arguments.tuning else REPORTED),
        "simulated": simulated_runs(arguments.tuning),
    }
    print("| Program | Network | Against | Predicted | Measured | Error |\n|---|---|---|--:|--:|--:|")
    rows = []
    for name in [arguments.only] if arguments.only else sources:
        for row in sources[name]:
            print(row, flush=True)
            rows.append(row)
    inside = sum(row.predicted.low / NO_GAIN <= row.measured <= row.predicted.high * NO_GAIN for row in rows)
    false = sum(row.predicted.expected > PROMISE and row.measured < NO_GAIN for row in rows)
    print(
        f"\nMedian error {statistics.median(row.error for row in rows):.1%}; {inside} of {len(rows)} within the range"
    )
    print(f"(give or take 2%); {false} promised over 10% where the run showed no gain.")


if __name__ == "__main__":
    main()
