"""What `topomap auto` costs and gains, beside the same line without it.

    python benchmarks/auto.py [start] [planning] [gain] [--ranks 64] [--rounds 7]

`start` times a job on the namespace cluster from its command to the moment when every rank has left MPI_Init, and to
its end. `planning` gives a planner process the history and the roll of a made-up job of 100,000 ranks at once, so that
its imports and the reading of the trace are timed too. `gain` runs LAMMPS under srun across a slow trunk.
"""

import argparse
import dataclasses
import functools
import re
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import beds
from support.auto import AutoJob
from support.descriptions import block_job, halo_traffic, irregular_traffic
from support.lammps import MELT
from support.mpis import get_mpi
from support.renumbering import new_roll_call, submit

from topomap.auto.decision import read_decision
from topomap.auto.planner import Planner
from topomap.launch.renumbering.roll import Roll
from topomap.machine.load import MachineOptions
from topomap.system.background import in_side_process
from topomap.trace.history.key import key_of
from topomap.trace.history.store import History
from topomap.trace.tables import Bursts, Call, CallTimes, Gaps, Spans, Timeline, Timing
from topomap.trace.traffic import Traffic

HOSTS = 4
LARGE_SHAPE, LARGE_RANKS, RANKS_PER_HOST = (50, 50, 40), 100_000, 100
TRUNK_RATE = "20mbit"


def timed(job: AutoJob, argv: list[object]) -> tuple[float, float, str]:
    began_s = time.monotonic()
    result = job.bed.run(argv, mpi=job.mpi, cwd=job.folder, timeout_s=600)
    started = re.search(r"started (\S+)", result.stdout)
    return float(started[1]) - began_s if started else 0, time.monotonic() - began_s, result.stderr


def start(folder: Path, ranks: int, rounds: int) -> None:
    mpi = get_mpi("openmpi4")
    hosts = ",".join(f"n{host}:{ranks // HOSTS}" for host in range(HOSTS))
    program = mpi.compile(Path(__file__).resolve().parent / "programs/started.c")
    times: dict[str, list[tuple[float, float, str]]] = {"plain": [], "auto, first run": [], "auto, renumbered": []}
    with beds.cluster() as bed:
        line = [*mpi.command(ranks), "--host", hosts, "--bind-to", "none", program]
        job = AutoJob(folder, line, mpi, bed, ["--fabric", bed.topology_conf])
        for _ in range(rounds):
            shutil.rmtree(job.history, ignore_errors=True)
            for kind, found in times.items():
                found.append(timed(job, job.line if kind == "plain" else job.argv))
            if "Renumbered" not in (said := times["auto, renumbered"][-1][2]):
                sys.exit(f"the second run was not renumbered:\n{said}")
    medians = {kind: [statistics.median(each[at] for each in found) for at in (0, 1)] for kind, found in times.items()}
    print(f"| {ranks} ranks | Started, s | Added | Ended, s | Added |\n|---|--:|--:|--:|--:|")
    for kind, own in medians.items():
        cells = (f"{took:.2f} | {took - plain:.2f}" for took, plain in zip(own, medians["plain"], strict=True))
        print(f"| {kind} | {' | '.join(cells)} |")


def planning(folder: Path) -> None:
    roll = Roll(*block_job(LARGE_RANKS, RANKS_PER_HOST, hosts_per_switch=25, packages=2))
    print(f"| {LARGE_RANKS:,} ranks | Answer, s | Ranks moved | Predicted speed-up |\n|---|--:|--:|--:|")
    for name, traffic in (
        ("3D halo", halo_traffic(LARGE_SHAPE)),
        ("3D halo, shuffled", halo_traffic(LARGE_SHAPE, shuffled=True)),
        ("Unstructured mesh", irregular_traffic(LARGE_RANKS)),
    ):
        history, key = History(folder / "history"), key_of([], name)
        history.finish(history.begin(key), _as_traced(traffic), 0)
        (run_folder := folder / key.folder).mkdir()
        call = new_roll_call(run_folder)
        world = submit(call.folder, roll)
        began_s = time.monotonic()
        planner = Planner(history.look_up(key), MachineOptions(), None, "", tune=False, ignore_gpus=False)
        with in_side_process(functools.partial(planner.serve, run_folder, call.folder)):
            while b"A" not in (world / "progress").read_bytes():
                time.sleep(0.01)
        took_s = time.monotonic() - began_s
        if (decision := read_decision(run_folder, LARGE_RANKS)) is None:
            sys.exit(f"the planner did not plan: {(world / 'answer').read_bytes()[:200]!r}")
        print(f"| {name} | {took_s:.1f} | {decision.moved:,} | {decision.speedup:.2f} |")


def _as_traced(traffic: Traffic) -> Traffic:
    """Each rank has spent a third of an hour's run waiting."""
    rank, zero = np.arange(traffic.ranks), np.zeros(traffic.ranks, int)
    spans, calls = Spans(rank, zero, zero + 3600.0), CallTimes(rank, zero, zero + Call.WAIT, zero + 1, zero + 1200.0)
    return dataclasses.replace(
        traffic, timing=Timing(3600.0, 1, spans, calls, Timeline.empty(), Gaps.empty(), Bursts.empty())
    )


def gain(folder: Path) -> None:
    with beds.cluster(slurm=True, TRUNK_RATE=TRUNK_RATE) as bed:
        job = AutoJob(folder, ["srun", "--mpi=pmix", "-N4", "-n16", "--overcommit", *MELT], get_mpi("openmpi4"), bed)
        print("| LAMMPS | Whole command, s | Trunk, MB |\n|---|--:|--:|")
        for kind, argv in (("plain", job.line), ("auto, first run", job.argv), ("auto, second run", job.argv)):
            before = bed.trunk_bytes()
            _, took_s, said = timed(job, argv)
            print(f"| {kind} | {took_s:.1f} | {(bed.trunk_bytes() - before) / 1e6:.1f} |")
    print(said)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="start|planning|gain")
    parser.add_argument("--ranks", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=7)
    given = parser.parse_args()
    parts = {
        "start": functools.partial(start, ranks=given.ranks, rounds=given.rounds),
        "planning": planning,
        "gain": gain,
    }
    for name in given.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
