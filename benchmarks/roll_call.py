"""What the roll call adds to a job's start, beside the launch itself, and what a large roll costs the planner.

    python benchmarks/roll_call.py [--mpi openmpi4] [--ranks 64] [--rounds 5] [--synthetic-ranks 100000]

The order is fixed, so no planning is counted. The time added is from the last rank's leaving the library's MPI_Init to
the last rank's having its new world.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.mpis import MPI_NAMES, Mpi, get_mpi
from support.renumbering import new_roll_call, run_renumbered, serving, shuffled, submit
from support.roster import clocks, fault, roster

from topomap.launch.renumbering.roll import Roll

RANKS_PER_HOST, PROCESS_BYTES, HOST_BYTES = 128, 200, 30_000


def real_job(mpi: Mpi, ranks: int, rounds: int, folder: Path) -> None:
    program, clocked = roster(mpi), fault(mpi, "*", "none")
    plain_s, added_s, cpu_s = [], [], []
    for _ in range(rounds):
        began_s = time.perf_counter()
        mpi.run(ranks, program, timeout_s=600)
        plain_s.append(time.perf_counter() - began_s)
        job = run_renumbered([*mpi.command(ranks), *clocked, program], shuffled, folder, mpi=mpi, timeout_s=600)
        opened_s, closed_s, used_s = clocks(job).T
        added_s.append(closed_s.max() - opened_s.max())
        cpu_s.append(used_s.mean())
    plain, added, cpu = map(statistics.median, (plain_s, added_s, cpu_s))
    print(f"{ranks} ranks of {mpi.name}: an empty job takes {plain:.2f} s")
    print(f"  the roll call adds {added:.3f} s ({added / plain:.0%}), and {1000 * cpu:.1f} ms of CPU time a rank")


def synthetic_roll(ranks: int, folder: Path) -> None:
    host_of = np.arange(ranks) // RANKS_PER_HOST
    roll = Roll([bytes(PROCESS_BYTES)] * ranks, [bytes(HOST_BYTES)] * (host_of[-1] + 1), host_of)
    call = new_roll_call(folder)
    world = submit(call.folder, roll)
    megabytes = (world / "request").stat().st_size / 1e6
    began_s, cpu_before_s = time.perf_counter(), time.process_time()
    with serving(call.folder, lambda _: np.arange(ranks)):
        while b"A" not in (world / "progress").read_bytes():
            time.sleep(0.005)
        took_s, cpu_s = time.perf_counter() - began_s, time.process_time() - cpu_before_s
    print(f"{ranks:,} ranks, {megabytes:.0f} MB: read and answered in {took_s:.3f} s, with {cpu_s:.3f} s of CPU time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mpi", choices=MPI_NAMES, default="openmpi4")
    parser.add_argument("--ranks", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--synthetic-ranks", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        real_job(get_mpi(options.mpi), options.ranks, options.rounds, Path(folder))
        synthetic_roll(options.synthetic_ranks, Path(folder))


if __name__ == "__main__":
    main()
