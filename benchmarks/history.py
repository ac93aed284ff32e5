"""How often the history's policy is wrong under noise, and what the history costs a launch.

python benchmarks/history.py policy [--jobs 500]
python benchmarks/history.py cost [--folder DIR]
"""

import argparse
import math
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.histories import Career, add_run, ring_run

from topomap.trace.history.key import JobKey
from topomap.trace.history.pruning import HistoryLimits, prune_all
from topomap.trace.history.store import History

RUNS = 40
RATIOS = (0.8, 0.9, 0.95, 1.0, 1.05, 1.1, 1.3, 2.0)
# The deviation of a run's time, the share of runs that take 1.2 to 3 times as long, and the first run's extra time.
NOISES = {"quiet": (0.02, 0, 0), "busy": (0.05, 0.05, 0.1), "bad": (0.15, 0.1, 0.1)}


def career(seed, ratio, deviation, outliers, cold):
    """What each run of one job was, and whether the job is left renumbered."""
    chance, job = random.Random(seed), Career()

    def seconds(how):
        delay = chance.uniform(1.2, 3) if chance.random() < outliers else 1
        return 100 * (ratio if how else 1) * math.exp(chance.gauss(0, deviation)) * delay * (1 + cold * (not job.runs))

    return job.follow(RUNS, seconds), job.cause != "slower"


def policy(arguments):
    print(f"| Noise | Time renumbered | Runs renumbered, of {RUNS} | Went back | Wrong at the end | Most returns |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, noise in NOISES.items():
        for ratio in RATIOS:
            jobs = [career(seed, ratio, *noise) for seed in range(arguments.jobs)]
            runs = ["".join(done) for done, _ in jobs]
            # A single plain run between renumbered ones is only there to be compared with.
            went_back = statistics.mean("rpp" in each for each in runs)
            wrong = statistics.mean(stays != (ratio < 1) for _, stays in jobs)
            print(
                f"| {name} | {ratio - 1:+.0%} | {statistics.mean(each.count('r') for each in runs):.1f} "
                f"| {went_back:.1%} | {f'{wrong:.1%}' * (ratio != 1)} | {max(each.count('ppr') for each in runs)} |"
            )


def cost(arguments):
    def cpu_ms(action, repeats=20):
        began_s = time.process_time()
        for _ in range(repeats):
            action()
        return f"{(time.process_time() - began_s) / repeats * 1000:.1f} ms"

    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        history, traffic = History(folder), ring_run(ranks=64)
        keys = [JobKey(f"job-{number:016x}", "job") for number in range(HistoryLimits.jobs)]
        for key in keys + keys[-1:] * HistoryLimits.runs:
            add_run(history, traffic, key=key)
        print(f"CPU time with {len(history.jobs())} jobs, for one of {HistoryLimits.runs} runs")
        print("look up and rule:", cpu_ms(lambda: history.look_up(keys[-1]).ruling()))
        print("begin:", cpu_ms(lambda: history.begin(keys[-1]).discard()))
        print("begin and finish:", cpu_ms(lambda: add_run(history, traffic, key=keys[-1]), 100))
        print("prune all jobs:", cpu_ms(lambda: prune_all(history.path / "topomap-jobs", history.limits), 3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("policy", "cost"))
    parser.add_argument("--jobs", type=int, default=500, help="simulated for each row")
    parser.add_argument("--folder", help="on the file system to measure")
    given = parser.parse_args()
    {"policy": policy, "cost": cost}[given.what](given)
