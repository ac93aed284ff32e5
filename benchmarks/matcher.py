"""The matcher's cost and time beside Scotch's fastest good set-up, in one run.

    python benchmarks/matcher.py [efforts]    each effort on generated problems of 4,096 and 32,768 ranks
    python benchmarks/matcher.py --set DIR    the same on the problems in DIR/index.tsv, which has the peers' costs
    python benchmarks/matcher.py huge         `topomap place` on 1,048,576 ranks, reading and writing included
    python benchmarks/matcher.py scaling      ten times the ranks, and one thread against two

Scotch's time is that of its mapping call alone, on one thread. Its cost is taken before its overfull groups are
repaired, which is in its favour.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from mapping_problems import Case, generated, listed, mesh, shuffled, stencil

import topomap
from topomap.place.engines.libscotch import graph_map
from topomap.place.engines.peers import even_levels, weights_of
from topomap.place.engines.scotch import scotch_graph, tree_target
from topomap.place.options import EFFORTS, PlanOptions

# Below this many ranks every method takes a blink, and topomap spends more on restarts.
MIN_TIMED_RANKS = 4096
# A short call is repeated for this long, and its best time counts.
REPEAT_S = 0.15
LARGE, HUGE = ((16, 50, 8, 16), (40, 40, 64)), ((64, 128, 8, 16), (128, 128, 64))


def timed(call):
    times = []
    while sum(times) < REPEAT_S:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return result, min(times)


def scotch(case: Case) -> tuple[float, float]:
    """Only Scotch's own call is timed. The tree must be even, with at least two levels."""
    problem = case.problem()
    levels = even_levels(problem.tree, problem.tree.branching()[0])[0]
    group, seconds = timed(partial(graph_map, scotch_graph(weights_of(problem)), tree_target(levels)))
    return case.cost(group * case.arities[-1]), seconds


def row(*cells) -> None:
    print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def header(*titles) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def efforts(options) -> None:
    header("Problem", "Effort", "Cost / peer", "Peer", "Scotch, s", "Time / Scotch, 2 threads", "1 thread")
    costs, times = ({effort: {} for effort in options.effort} for _ in range(2))
    for case in listed(options.set) if options.set else generated():
        if not re.search(options.only, case.name):
            continue
        problem, (scotch_cost, scotch_s) = case.problem(), scotch(case)
        for effort in options.effort:
            slot, two_s = timed(partial(problem.match, PlanOptions(effort=effort, jobs=2)))
            ratios = []
            if case.flows.ranks >= MIN_TIMED_RANKS:
                _, one_s = timed(partial(problem.match, PlanOptions(effort=effort, jobs=1)))
                ratios = times[effort][case.name] = two_s / scotch_s, one_s / scotch_s
            cost = costs[effort][case.name] = case.cost(slot) / (case.best_peer or scotch_cost)
            row(case.name, effort, f"{cost:.4f}", case.peer or "scotch", scotch_s, *(ratios or ("", "")))

    header(
        "Effort",
        "Cost / peer: geomean",
        "worst",
        "Time / Scotch, 2 threads: geomean",
        "worst",
        "1 thread: geomean",
        "worst",
    )
    for effort in options.effort:
        columns = [costs[effort].values(), *zip(*times[effort].values(), strict=True)]
        row(effort, *(f"{summary(column):.4f}" for column in columns for summary in (geometric_mean, max)))


def large_case(kind: str, size) -> Case:
    (arities, shape), rng = size, np.random.default_rng(0)
    return shuffled(kind, stencil(shape) if kind == "stencil" else mesh(int(np.prod(arities)), rng), arities, rng)


def place_command(case: Case, folder: Path) -> tuple[np.ndarray, float, float]:
    """The slots, wall seconds and peak gigabytes of `topomap place` on a CSV file."""
    traffic, plan = folder / "traffic.csv", folder / "plan"
    columns = (column.astype(np.int64).tolist() for column in (case.flows.src, case.flows.dst, case.flows.bytes))
    with traffic.open("w") as file:
        file.write("src,dst,bytes\n")
        file.writelines(map("{},{},{}\n".format, *columns))
    tree, costs = (":".join(map(str, numbers)) for numbers in (case.arities, case.costs))
    # A child's peak memory starts from its parent's, so a small process stands between them.
    report_peak = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [
        sys.executable,
        "-m",
        "topomap",
        "place",
        traffic,
        "--tree",
        tree,
        "--costs",
        costs,
        "--jobs",
        "2",
        "-o",
        plan,
    ]
    start = time.perf_counter()
    peak_kib = int(subprocess.check_output([sys.executable, "-c", report_peak, *command]))
    seconds = time.perf_counter() - start
    return topomap.load(plan).slot, seconds, peak_kib * 1024 / 1e9


def huge(options) -> None:
    header("Problem", "Cost", "`place`, s", "Peak memory, GB", "Cost / Scotch", "Scotch, s", "Time / Scotch")
    for kind in filter(re.compile(options.only).search, ("stencil", "mesh")):
        case = large_case(kind, HUGE)
        with tempfile.TemporaryDirectory() as folder:
            slot, seconds, peak_gb = place_command(case, Path(folder))
        cost, (scotch_cost, scotch_s) = case.cost(slot), scotch(case)
        row(case.name, round(cost), seconds, peak_gb, cost / scotch_cost, scotch_s, seconds / scotch_s)


def scaling(options) -> None:
    header("Problem", "102,400 ranks, s", "1,048,576 ranks, s", "Factor", "On 1 thread, s", "Speed-up of 2 threads")
    for kind in filter(re.compile(options.only).search, ("stencil", "mesh")):
        small, large = (large_case(kind, size).problem() for size in (LARGE, HUGE))
        small_s, large_s, one_s = (
            timed(partial(problem.match, PlanOptions(jobs=jobs)))[1]
            for problem, jobs in ((small, 2), (large, 2), (large, 1))
        )
        row(kind, small_s, large_s, large_s / small_s, one_s, one_s / large_s)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (efforts, huge, scaling)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=parts, default="efforts")
    parser.add_argument("--set", type=Path, help="a folder of problems with an index.tsv")
    parser.add_argument("--only", default="", help="a regular expression on the problems' names")
    parser.add_argument("--effort", nargs="+", choices=EFFORTS, default=EFFORTS)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
