"""Times `topomap report` at 16, 1,000 and 100,000 ranks, and the traffic matrix beside matplotlib's own `spy`.

Each job is a timed halo exchange that turns to an all-to-all, on nodes with two sockets under switches of 32.
Times are CPU seconds. Usage: python benchmarks/report.py [FOLDER], where FOLDER keeps the pages.
"""

import io
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import traces

import topomap

JOBS = (((4, 4), 4), ((10, 10, 10), 40), ((50, 50, 40), 100))
HOSTS_PER_SWITCH = 32


def make_job(shape: tuple[int, ...], cores: int, folder: Path) -> tuple[topomap.Traffic, topomap.Plan]:
    ranks = math.prod(shape)
    waiting_s = 2 + np.sin(np.linspace(0, 9, ranks)) + np.random.default_rng(0).random(ranks)
    traffic = traces.timed([traces.halo(shape)] * 6 + [None] * 2, waiting_s)
    late = np.array([0] * 6 + [1] * 2)
    traffic = traces.with_collective(traffic, "alltoall", 200_000 // ranks, calls=2, calls_by_interval=late)
    hosts = ranks // cores
    switches = range(0, hosts, HOSTS_PER_SWITCH)
    lines = [f"SwitchName=s{at} Nodes=n[{at}-{min(at + HOSTS_PER_SWITCH, hosts) - 1}]" for at in switches]
    lines.append(f"SwitchName=top Switches={','.join(f's{at}' for at in switches)}")
    (folder / "topology.conf").write_text("\n".join(lines))
    node = f"pack:2 numa:1 core:{cores // 2} pu:1"
    cluster = topomap.read_cluster(node=node, hosts=f"n[0-{hosts - 1}]", fabric=folder / "topology.conf")
    return traffic, topomap.make_plan(traffic, cluster, effort="fast")


def report_usage(trace: Path, plan: Path, page: Path) -> resource.struct_rusage:
    command = [sys.executable, "-m", "topomap", "report", trace, "--plan", plan, "-o", page]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit("topomap report failed")
    return usage


def drawing_cost(draw) -> tuple[float, int]:
    """CPU seconds and bytes of an SVG picture."""
    start, figure, picture = time.process_time(), Figure(), io.BytesIO()
    draw(figure.add_subplot())
    figure.savefig(picture, format="svg")
    return time.process_time() - start, picture.tell()


def measure(shape: tuple[int, ...], cores: int, folder: Path) -> str:
    traffic, plan = make_job(shape, cores, folder)
    trace, plan_folder, page = (folder / f"{traffic.ranks}{suffix}" for suffix in (".npz", "-plan", ".html"))
    traffic.save(trace)
    topomap.write_plan(plan, plan_folder, launcher="slurm", force=True)
    usage = report_usage(trace, plan_folder, page)
    direct = traffic.select(kind="p2p")
    sparse, matrix = topomap.to_scipy(direct), topomap.plot.matrix
    drawing_cost(lambda ax: ax.plot([0, 1]))
    own_s, own_bytes = drawing_cost(lambda ax: matrix(direct, ax=ax))
    spy_s, spy_bytes = drawing_cost(lambda ax: ax.spy(sparse, markersize=1))
    return (
        f"| {traffic.ranks:,} | {page.stat().st_size / 1e6:.2f} | {usage.ru_utime + usage.ru_stime:.1f} "
        f"| {own_s:.2f} | {own_s / spy_s:.2g} | {own_bytes / spy_bytes:.2g} |"
    )


if __name__ == "__main__":
    print("| Ranks | Page, MB | Report, s | Matrix, s | Matrix time / spy's | Matrix size / spy's |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        kept = Path(sys.argv[1] if sys.argv[1:] else scratch)
        kept.mkdir(parents=True, exist_ok=True)
        for job in JOBS:
            print(measure(*job, kept), flush=True)
