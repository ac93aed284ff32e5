"""Plans from extrapolated traffic beside plans from the true recordings, and a halo program taken to a million ranks.

Costs are those of each plan under the true recording, as multiples of the cost of the plan made from that recording.
Each size of the halo program runs in a fresh process, and writes its file. Times are CPU seconds.
Usage: python benchmarks/extrapolate.py [plans|million]. The plans need the recordings in $TOPOMAP_TEST_DATA.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import topomap
from topomap.trace.grids import grid_traffic

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.model_programs import Stencil  # noqa: E402

DATA = Path(os.environ.get("TOPOMAP_TEST_DATA") or ROOT.parent / "shared/data") / "traffic"
PLANS = [
    *((name, (16, 64, 256), f"cenat/{name}-1024.csv.gz") for name in ("bt", "lu", "mg", "cg")),
    ("lammps", (16, 32, 64), "scaling/lammps-256.npz"),
    *((name, (16, 64), f"scaling/{name}-256.npz") for name in ("ft", "is")),
]


def averaged(true: topomap.Traffic, shape: tuple[int, ...]) -> topomap.Traffic:
    """The true traffic with the same bytes on all pairs that differ on the same axes: the most that a rule can know."""
    pairs = true.pairs
    apart = np.not_equal(np.unravel_index(pairs.src, shape), np.unravel_index(pairs.dst, shape))
    axes = 2 ** np.arange(len(shape)) @ apart
    means = np.bincount(axes, pairs.bytes) / np.maximum(np.bincount(axes), 1)
    return topomap.Traffic.from_pairs(pairs.src, pairs.dst, means[axes].round(), ranks=true.ranks)


def plans() -> None:
    cluster = topomap.read_cluster(tree="4:8:2:16", costs="100:30:10:1")
    print("| Program | From | Shape | Self-test | CPU, s | Extrapolated | `--grid` | Default order |", flush=True)
    print("|---|---|---|--:|--:|--:|--:|--:|")
    for name, sizes, recording in PLANS:
        traces, true = [topomap.load(DATA / f"scaling/{name}-{n}.npz") for n in sizes], topomap.load(DATA / recording)
        began = time.process_time()
        result = topomap.extrapolate(traces, true.ranks)
        seconds = time.process_time() - began
        best = topomap.make_plan(true, cluster).outcome
        guesses = [result.traffic, grid_traffic(result.shape, periodic=any(result.periodic))]
        guesses += [averaged(true, result.shape)] * (name == "lammps")
        ours, grid, *floor = (topomap.score(true, topomap.make_plan(g, cluster)).cost / best.plan.cost for g in guesses)
        print(
            f"| {name.upper()} | {', '.join(map(str, sizes))} | {'x'.join(map(str, result.shape))} "
            f"| {result.self_test.match:.0%} | {seconds:.2f} | {ours:.3f}"
            f"{''.join(f' (true means: {each:.3f})' for each in floor)} | {grid:.3f} "
            f"| {best.default.cost / best.plan.cost:.3f} |",
            flush=True,
        )


def memory_kib(name: str) -> int:
    """Unlike the peak that getrusage gives, these are not inherited from the parent."""
    return int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def one_size(side: int, moved: int) -> None:
    """The oracle is arithmetic: every rank of a torus has all its neighbours, and a face has (cells / side)² cells."""
    program = Stencil((6000,) * 3, (True,) * 3, moved=moved)
    traces = [program.run(ranks) for ranks in (8, 27, 64)]
    topomap.extrapolate(traces, 125)
    before_kib, began = memory_kib("VmRSS"), time.process_time()
    traffic = topomap.extrapolate(traces, side**3).traffic
    made = time.process_time()
    grown = 1024 * (memory_kib("VmHWM") - before_kib)
    pairs, neighbours = len(traffic.pairs), 6 if moved == 1 else 26
    assert pairs == neighbours * side**3
    assert abs(traffic.pairs.bytes.max() / (10 * 8 * 2 * (6000 / side) ** 2) - 1) < 0.01
    with tempfile.TemporaryDirectory() as folder:
        traffic.save(f"{folder}/large.npz")
        written = time.process_time()
        del traffic
        assert len(topomap.load(f"{folder}/large.npz").pairs) == pairs
    print(
        f"| {side**3:,} | {pairs:,} | {made - began:.2f} | {(made - began) / pairs * 1e9:.0f} | {grown / pairs:.0f} "
        f"| {written - made:.2f} |"
    )


def million() -> None:
    print("| Ranks | Pairs | Extrapolating, s | ns per pair | Peak bytes per pair | Writing, s |")
    print("|--:|--:|--:|--:|--:|--:|", flush=True)
    for side, moved in ((50, 1), (75, 1), (100, 1), (100, 3)):
        subprocess.run([sys.executable, __file__, str(side), str(moved)], check=True, timeout=600)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        one_size(*map(int, sys.argv[1:]))
    else:
        for part in sys.argv[1:] or ["plans", "million"]:
            {"plans": plans, "million": million}[part]()
