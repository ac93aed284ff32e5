"""Times what topomap-exec adds to the start of one rank, with a plan for 100,000 ranks on 1,000 hosts.

Each command starts `true`, in turns with the others. This machine is the plan's last host, which is the worst case
under PALS, where the wrapper looks for its host by name. Usage: python benchmarks/wrapper.py [ROUNDS]
"""

import os
import shutil
import socket
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import topomap
from topomap.system.native import native_path

RANKS, HOSTS = 100_000, 1_000
TRUE = shutil.which("true")


@dataclass
class Case:
    """`uncached` is a file to drop from the page cache before each start."""

    argv: list[object]
    variables: dict[str, str] = field(default_factory=dict)
    uncached: Path | None = None

    def milliseconds(self) -> float:
        if self.uncached:
            with self.uncached.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        argv, environment = [*map(str, self.argv), TRUE], os.environ | self.variables
        start = time.perf_counter()
        _, status = os.waitpid(os.posix_spawnp(argv[0], argv, environment), 0)
        elapsed = time.perf_counter() - start
        if status:
            sys.exit(f"{argv} failed")
        return elapsed * 1e3


def wrapped(folder: Path, **options: object) -> tuple[list[object], int]:
    """The wrapper's line for a new plan, and the rank that has CPU 0 of this host."""
    hosts = f"other[001-{HOSTS - 1}],{socket.gethostname()}"
    plan = topomap.make_plan(RANKS, topomap.read_cluster(node="pack:2 core:50 pu:1", hosts=hosts), **options)
    topomap.write_plan(plan, folder, launcher="slurm")
    rank = next(r for r in np.flatnonzero(plan.host == HOSTS - 1) if plan.bindings[plan.binding[r]].cpus == (0,))
    return [native_path("topomap-exec"), "--bind", folder / "ranks.bin"], rank


def cases(folder: Path) -> dict[str, Case]:
    local, rank = wrapped(folder / "local")
    strict, _ = wrapped(folder / "strict", memory="strict")
    cold, _ = wrapped(folder / "cold")
    slurm = {"SLURM_PROCID": str(rank)}
    peers = [
        ["taskset", "-c", "0"],
        ["numactl", "--physcpubind=0", "--membind=0"],
        ["hwloc-bind", "pu:0", "--"],
    ]
    return {
        "bare exec": Case([]),
        "topomap-exec": Case(local, slurm),
        "topomap-exec, strict memory": Case(strict, slurm),
        "topomap-exec, under PALS": Case(local, {"PALS_LOCAL_RANKID": str(rank % (RANKS // HOSTS))}),
        "topomap-exec, table not cached": Case(cold, slurm, uncached=folder / "cold/ranks.bin"),
        **{argv[0]: Case(argv) for argv in peers if shutil.which(argv[0])},
    }


def main(rounds: str = "300") -> None:
    # Not /tmp, which may be in memory and so always cached.
    with tempfile.TemporaryDirectory(dir=".") as name:
        chosen = cases(Path(name).resolve())
        times = [[case.milliseconds() for case in chosen.values()] for _ in range(int(rounds))]
        print(f"ranks.bin has {Path(name, 'local/ranks.bin').stat().st_size / 1e6:.1f} MB\n")
    medians = [statistics.median(column) for column in zip(*times, strict=True)]
    print("| Command | Median, ms | Added, ms |\n|---|---|---|")
    for title, median in zip(chosen, medians, strict=True):
        print(f"| {title} | {median:.2f} | {median - medians[0]:.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
