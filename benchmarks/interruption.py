"""How long Ctrl-C can take to stop planning, on the largest problems.

Usage: python benchmarks/interruption.py [WORD], where WORD picks cases by name.

Python acts on a signal only between its own instructions. A timer that signals every 10 ms therefore finds the longest
wait anywhere in a whole plan, whose search a time limit keeps short. Then `topomap place` runs without a limit, gets a
real Ctrl-C soon after its search begins, and is timed to its exit.
"""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from mapping_problems import mesh

import topomap
from topomap.machine.cluster import AbstractTree, Cluster
from topomap.place.options import EFFORTS, PlanOptions
from topomap.place.planner import place
from topomap.trace.grids import grid_traffic

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import fabrics
from support.planning import cluster_of, node_of

TICK_S = 0.01
SEARCH_S = 3


def mesh_on_a_tree():
    traffic = topomap.Traffic.from_pairs(*mesh(1 << 20, np.random.default_rng(0)))
    return traffic, Cluster(tree=AbstractTree((64, 128, 8, 16), (100, 30, 10, 1)))


def halo_on_a_fat_tree():
    node = node_of("pack:2 numa:4 core:16 pu:1", nics=[1, 1, 6, 6])
    return shuffled_halo((128, 128, 64)), cluster_of(node, 8192, fabric=fabrics.fat_tree(256, 32, 16))


def halo_on_a_torus():
    return shuffled_halo((32, 32, 32)), cluster_of("core:8 pu:1", 4096, fabric=fabrics.torus((16, 16, 16)))


def shuffled_halo(shape):
    pairs, rank = grid_traffic(shape).pairs, np.random.default_rng(0).permutation(np.prod(shape))
    return topomap.Traffic.from_pairs(rank[pairs.src], rank[pairs.dst], pairs.bytes)


def longest_wait(traffic, cluster):
    """The seconds before the search began, the longest wait for a signal, and the line at which that ended."""
    start = last = time.perf_counter()
    waits, searching = [], []

    def tick(_, frame):
        nonlocal last
        now = time.perf_counter()
        waits.append((now - last, f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"))
        last = now

    signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, TICK_S, TICK_S)
    place(traffic, cluster, PlanOptions(time_limit=SEARCH_S), lambda *_: searching.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0)
    return searching[0] - start, *max(waits)


def exit_s(folder, effort, after_s):
    """From a Ctrl-C to the end of the process."""
    command = [sys.executable, "-m", "topomap", "place", "traffic.npz", "--node", "cluster.npz", "-o", "plan"]
    with subprocess.Popen([*command, "--effort", effort], cwd=folder, stderr=subprocess.DEVNULL) as process:
        time.sleep(after_s)
        process.send_signal(signal.SIGINT)
        sent = time.perf_counter()
        if process.wait() != 128 + signal.SIGINT:
            sys.exit(f"topomap place ended with {process.returncode}, and not by Ctrl-C")
    return time.perf_counter() - sent


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would hand on "ignore"
    print(f"| Case | Longest wait, s | Before | Exit, s: {' | '.join(EFFORTS)} |\n" + "|---" * 6 + "|", flush=True)
    for case in (mesh_on_a_tree, halo_on_a_fat_tree, halo_on_a_torus):
        if "".join(sys.argv[1:]) not in case.__name__:
            continue
        traffic, cluster = case()
        preparing_s, wait_s, line = longest_wait(traffic, cluster)
        with tempfile.TemporaryDirectory() as folder:
            traffic.save(Path(folder, "traffic.npz"))
            cluster.save(Path(folder, "cluster.npz"))
            exits = [f"{exit_s(folder, effort, preparing_s + SEARCH_S):.2f}" for effort in EFFORTS]
        print(f"| {case.__name__.replace('_', ' ')} | {wait_s:.2f} | {line} | {' | '.join(exits)} |", flush=True)
