"""What tracing costs: time added to a message beside other tracers, and loading the trace of a large job.

    python benchmarks/tracer.py [overhead] [loading] [--rounds 15] [--ranks 100000]

`overhead` needs Open MPI's mpicc and mpiexec on PATH, and EZTrace. It runs overhead.c on one rank under each tool in
turn, and takes each tool's quickest batch of all rounds, because the loop itself varies twofold between runs.
`loading` writes the node files of a synthetic job, at one size and at a tenth of it, and reads them in a new process.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from topomap.launch.tracing import Recording
from topomap.system.preload import preloaded
from topomap.system.process import Command
from topomap.trace.recording import folder as trace_folder
from topomap.trace.recording import layout
from topomap.trace.recording.layout import CellType, Flag
from topomap.trace.tables import OPERATIONS

MONITORING = ["--mca", "pml", "ob1,monitoring", "--mca", "pml_monitoring_enable", "2"]
MONITORING += ["--mca", "pml_monitoring_enable_output", "3", "--mca", "pml_monitoring_filename", "monitored"]
PLAIN = ["--mca", "pml", "ob1"]
MESSAGES_A_RUN = 200_000

RANKS_PER_NODE = 128
NEIGHBOUR_STEPS = (1, -1, 50, -50, 2500, -2500)
MESSAGE_BYTES = 4096
LOAD = """
import sys, time
from topomap.trace.readers.formats import read_traffic
def peak_mb():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
start, before_mb = time.process_time(), peak_mb()
traffic = read_traffic(sys.argv[1])
print(time.process_time() - start, peak_mb() - before_mb, len(traffic.pairs))
"""


def overhead(work: Path, rounds: int) -> None:
    subprocess.run(["mpicc", "-O2", Path(__file__).with_name("overhead.c"), "-o", work / "overhead"], check=True)
    launch = ["mpiexec", "-n", "1"]
    counting, timing = (Recording(work / name, counts_only=name == "counts") for name in ("counts", "timed"))
    lines = {
        "No tracer": [*launch, *PLAIN],
        "`topomap trace --counts-only`": preloaded(Command((*launch, *PLAIN)), counting.variables).argv,
        "`topomap trace`": preloaded(Command((*launch, *PLAIN)), timing.variables).argv,
        "Open MPI's monitoring": [*launch, *MONITORING],
        "EZTrace": [*launch, *PLAIN, "eztrace", "-t", "openmpi"],
    }
    env = os.environ | {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    best_ns = dict.fromkeys(lines, np.inf)
    for _ in range(rounds):
        for name, line in lines.items():
            with tempfile.TemporaryDirectory(dir=work) as cwd:
                job = subprocess.run(
                    [*line, work / "overhead"], cwd=cwd, env=env, text=True, capture_output=True, check=True
                )
            best_ns[name] = min(best_ns[name], float(re.findall(r"RESULT min (\S+)", job.stdout)[0]))
    for recording in (counting, timing):
        if (counted := trace_folder.merge(recording.folder).pairs.messages.sum()) != rounds * MESSAGES_A_RUN:
            sys.exit(f"the tracer counted {counted} of {rounds * MESSAGES_A_RUN} messages")
    print("| Tool | A message | Added |\n|---|--:|--:|")
    for name, ns in best_ns.items():
        print(f"| {name} | {ns:.0f} ns | {ns / best_ns['No tracer'] - 1:.0%} |", flush=True)


def cells_of_a_rank(ranks: int, intervals: int) -> np.ndarray:
    """Rank 0 of a periodic 3D stencil that also has a world-wide Alltoall, with a message in each interval."""
    messages = max(intervals, 1)
    alltoall = OPERATIONS.index("alltoall")
    # The fields are type, detail, phase, owner, x, y, count and amount.
    rows = [
        (CellType.GROUP, 0, 0, 0, 0, ranks, layout.WORLD_DIGEST, 0),
        (CellType.COLLECTIVE, alltoall, 1, 0, -1, MESSAGE_BYTES.bit_length(), 1, MESSAGE_BYTES),
        (CellType.CPUS, 0, 0, 0, 0, 0, 1, 0),
        (CellType.SPAN, 0, 1, 0, 0, 0, 0, 10**9),
    ]
    for step in NEIGHBOUR_STEPS:
        flow = len(rows)
        rows.append((CellType.FLOW, 0, 1, 0, 0, step, 0, MESSAGE_BYTES))
        rows.append((CellType.SIZE, MESSAGE_BYTES.bit_length(), 0, flow, 0, 0, messages, messages * MESSAGE_BYTES))
        rows += [(CellType.IDLE_GAPS, 0, 0, flow, 0, 0, 0, 10**6)] * bool(intervals)
        rows += [(CellType.INTERVAL, 24, 0, flow, index, 0, 1, MESSAGE_BYTES) for index in range(intervals)]
    return np.array(rows, layout.CELL)


def write_job(folder: Path, ranks: int, intervals: int) -> None:
    template = cells_of_a_rank(ranks, intervals)
    is_flow = template["type"] == CellType.FLOW
    nodes = trace_folder.prepare(folder).folder / "nodes"
    for first in range(0, ranks, RANKS_PER_NODE):
        rank = np.arange(first, min(first + RANKS_PER_NODE, ranks))
        processes = np.zeros(len(rank), layout.PROCESS_HEADER)
        flags = Flag.FINISHED | (Flag.TIMED if intervals else 0)
        fields = {"identity": rank, "rank": rank, "ranks": ranks, "cells": len(template), "flags": flags}
        for name, value in (fields | {"host": f"n{first}"}).items():
            processes[name] = value
        cells = np.tile(template, (len(rank), 1))
        cells["x"][:, is_flow | (template["type"] == CellType.GROUP)] = rank[:, None]
        cells["y"][:, is_flow] = (rank[:, None] + template["y"][is_flow]) % ranks
        header = np.array((layout.MAGIC, layout.VERSION, len(rank), 1), layout.NODE_HEADER)
        (nodes / f"{first}.node").write_bytes(header.tobytes() + processes.tobytes() + cells.tobytes())


def load(folder: Path, ranks: int) -> str:
    seconds, peak_mb, pairs = subprocess.check_output([sys.executable, "-c", LOAD, folder], text=True).split()
    if int(pairs) != ranks * len(NEIGHBOUR_STEPS):
        sys.exit(f"{pairs} pairs were read from the trace of {ranks} ranks")
    disk_mb = sum(path.stat().st_size for path in folder.rglob("*")) / 1e6
    return f"{disk_mb:,.1f} MB | {float(seconds):.2f} s | {float(peak_mb):,.0f} MB"


def loading(work: Path, most_ranks: int) -> None:
    print("| Trace | Ranks | Pairs | Node files | CPU time | Memory | Merged file | CPU time | Memory |")
    print("|---|" + "--:|" * 8)
    for name, intervals in (("Counts only", 0), ("Timed", layout.INTERVALS)):
        for ranks in (most_ranks // 10, most_ranks):
            folder = work / f"{intervals}-{ranks}"
            write_job(folder, ranks, intervals)
            unmerged = load(folder, ranks)
            trace_folder.merge(folder)
            pairs = ranks * len(NEIGHBOUR_STEPS)
            print(f"| {name} | {ranks:,} | {pairs:,} | {unmerged} | {load(folder, ranks)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["overhead", "loading"], help="default: both")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--ranks", type=int, default=100_000)
    options = parser.parse_args()
    if unknown := set(options.parts) - {"overhead", "loading"}:
        parser.error(f"there is no part {unknown.pop()}")
    with tempfile.TemporaryDirectory() as work:
        if "overhead" in options.parts:
            overhead(Path(work), options.rounds)
        if "loading" in options.parts:
            loading(Path(work), options.ranks)


if __name__ == "__main__":
    main()
