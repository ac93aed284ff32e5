"""What a substitute for MPI_COMM_WORLD adds to a message that a rank sends to itself.

    python benchmarks/renumbering.py [--rounds 60] [--instructions]

It uses the mpicc and mpiexec on PATH. Launches differ by more than the effect, so it gives the median and the best of
many. With --instructions it counts those with Valgrind instead, which gives the same result on a busy machine.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np

from topomap.launch.renumbering.folder import Deadlines, RollCall
from topomap.launch.renumbering.outcome import read_outcome
from topomap.launch.renumbering.serving import serve
from topomap.system.preload import preloaded
from topomap.system.process import Command

MESSAGES_A_RUN = 200_000
PATIENT = Deadlines(presence_s=60, silence_s=60, answer_s=60)
ANSWERS = {
    "Preloaded, in the launcher's order": "the benchmark keeps this order",
    "Renumbered": np.array([1, 0], np.int32),
}


def cost(command: Command, work: Path) -> float:
    env = os.environ | {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"} | dict(command.variables)
    job = subprocess.run(command.argv, cwd=work, env=env, text=True, capture_output=True, check=True, timeout=600)
    counts = [int(count) for count in re.findall(r"Collected : (\d+)", job.stderr)]
    return max(counts) / MESSAGES_A_RUN if counts else float(job.stdout)


def cost_with_planner(command: Command, answer: np.ndarray | str) -> float:
    with tempfile.TemporaryDirectory() as work:
        call, stop = RollCall(Path(work, "roll"), deadlines=PATIENT), threading.Event()
        planner = threading.Thread(target=serve, args=(call.folder, lambda roll: answer, stop))
        planner.start()
        try:
            result = cost(preloaded(command, call.variables), Path(work))
        finally:
            stop.set()
            planner.join()
        if not (world := read_outcome(call.folder).of(2)).planner_answered:
            sys.exit(world.why_not)
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--instructions", action="store_true")
    options = parser.parse_args()
    counter = ("valgrind", "--tool=callgrind", "--toggle-collect=send_batch") if options.instructions else ()
    with tempfile.TemporaryDirectory() as work:
        source, program = Path(__file__).parent / "programs/self_send.c", f"{work}/self_send"
        subprocess.run(["mpicc", "-O2", source, "-o", program], check=True)
        command = Command(("mpiexec", "-n", "2", *counter, program))
        rounds = [
            [cost(command, Path(work)), *(cost_with_planner(command, answer) for answer in ANSWERS.values())]
            for _ in range(1 if options.instructions else options.rounds)
        ]
    unit = "Instructions" if options.instructions else "Nanoseconds"
    print(f"| {unit} | Without topomap | {' | '.join(ANSWERS)} | Added by renumbering |\n|---|--:|--:|--:|--:|")
    for name, (plain, kept, renumbered) in (("Median", np.median(rounds, axis=0)), ("Best", np.min(rounds, axis=0))):
        print(f"| {name} | {plain:.1f} | {kept:.1f} | {renumbered:.1f} | {renumbered / kept - 1:.1%} |")


if __name__ == "__main__":
    main()
