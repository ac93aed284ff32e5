"""Times a plan against another launch line, and tells a real difference from noise."""

import math
import re
import shlex
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from topomap.base.errors import TopomapError, quoted
from topomap.launch.environment import thread_count
from topomap.launch.folder import Launch
from topomap.launch.run import unplanned_command
from topomap.system.launchers.line import pass_variables
from topomap.system.process import Command, run_job

CONFIDENCE = 0.95

Side = Literal["baseline", "plan"]

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
_SHELL_WORDS = {"|", "||", "&&", ";", "&", "<", ">", ">>", "2>", "2>&1"}


@dataclass(frozen=True)
class Run:
    side: Side
    seconds: float
    status: int


@dataclass(frozen=True)
class Timings:
    """`speedup` is the baseline's time over the plan's, and lies between `low` and `high` with `CONFIDENCE`."""

    baseline_s: tuple[float, ...]
    plan_s: tuple[float, ...]
    speedup: float
    low: float
    high: float

    @property
    def verdict(self) -> Literal["faster", "slower", "noise"]:
        return "faster" if self.low > 1 else "slower" if self.high < 1 else "noise"


def own_baseline(line: str, program: Sequence[str]) -> Command:
    """The user's line, split as a shell would but never given to one. The program is added unless the line has it."""
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise TopomapError(f"--baseline {quoted(line)}: {error}", hint="close every quote") from error
    if special := _SHELL_WORDS.intersection(words):
        raise TopomapError(
            f"--baseline has {quoted(min(special))}, which only a shell understands",
            hint="give the launcher and its options alone; --input feeds a file to every run",
        )
    variables = {}
    while words and _ASSIGNMENT.fullmatch(words[0]):
        name, _, variables[name] = words.pop(0).partition("=")
    if not words:
        raise TopomapError("--baseline has no command", hint="write it like --baseline 'mpirun -n 64'")
    return Command(tuple(words), variables).then(*(() if program[0] in words else program))


def default_baseline(launch: Launch, program: Sequence[str]) -> Command:
    """The launcher's own order, with the plan's threads and as many cores for them, so that the contest is fair."""
    job, context = launch.job, launch.context
    start = unplanned_command(context, job.plan, job.ranks)
    threads = min(len(resources.binding.places) for resources in job.resources)
    room = context.launcher.baseline_args(threads, oversubscribed=job.oversubscribed)
    count = thread_count(job, job.resources[0], context.options)
    return pass_variables(Command(start.argv).then(*room, *program), {"OMP_NUM_THREADS": str(count)} if count else {})


def take_turns(baseline: Command, planned: Command, rounds: int, input_file: Path | None) -> Iterator[Run]:
    """Each round runs both, and who goes first alternates, so that warm caches and drift favour neither.

    The programs' output goes to standard error. A signal ends the comparison, even if the program stops cleanly.
    """
    commands: dict[Side, Command] = {"baseline": baseline, "plan": planned}
    for number in range(rounds):
        for side in reversed(commands) if number % 2 == 0 else commands:
            with Path(input_file or "/dev/null").open("rb") as stdin:
                start = time.perf_counter()
                status = run_job(commands[side], stop_too=True, stdin=stdin, stdout=sys.stderr)
                yield Run(side, time.perf_counter() - start, status)


def judge(runs: Sequence[Run]) -> Timings:
    """Student's t interval on the logarithms of the ratios within rounds. It needs two rounds or more."""
    from scipy.special import stdtrit

    baseline_s, plan_s = (tuple(run.seconds for run in runs if run.side == side) for side in ("baseline", "plan"))
    ratios = [math.log(old / new) for old, new in zip(baseline_s, plan_s, strict=False)]
    mean = statistics.fmean(ratios)
    margin = stdtrit(len(ratios) - 1, (1 + CONFIDENCE) / 2) * statistics.stdev(ratios) / math.sqrt(len(ratios))
    return Timings(baseline_s, plan_s, math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))
