"""Times a plan against another launch line, and tells a real difference from noise."""

import math
import re
import shlex
import signal
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from topomap.base.errors import FailedCheck, TopomapError, quoted
from topomap.base.summary import Grid, Summary
from topomap.base.units import format_seconds
from topomap.launch.context import launch_context
from topomap.launch.environment import thread_count
from topomap.launch.folder import Launch
from topomap.launch.options import Choices, read_manifest
from topomap.launch.run import checked_command, refitted, unplanned_command
from topomap.place.plan import read_plan
from topomap.system.launchers.line import LaunchLine, pass_variables
from topomap.system.process import Command, run_job

_CONFIDENCE = 0.95
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
_SHELL_WORDS = {"|", "||", "&&", ";", "&", "<", ">", ">>", "2>", "2>&1"}


@dataclass(frozen=True)
class Timings:
    """`speedup` is the baseline's time over the plan's, and lies between `low` and `high` with `_CONFIDENCE`."""

    baseline_s: tuple[float, ...]
    plan_s: tuple[float, ...]
    speedup: float
    low: float
    high: float

    @property
    def verdict(self) -> Literal["faster", "slower", "noise"]:
        return "faster" if self.low > 1 else "slower" if self.high < 1 else "noise"

    def summary(self) -> Summary:
        measured = (
            f"{self.speedup:.2f} times as fast as the baseline "
            f"({self.low:.2f} to {self.high:.2f}, with {_CONFIDENCE:.0%} confidence)."
        )
        sentences = {
            "faster": f"The plan is faster: {measured}",
            "slower": f"The plan is slower, so keep your launch line: it is {measured}",
            "noise": f"The difference is within the noise: the plan is {measured} More --runs narrow the range.",
        }
        rows = tuple(
            (side, *(format_seconds(pick(times)) for pick in (min, statistics.median, max)))
            for side, times in (("baseline", self.baseline_s), ("plan", self.plan_s))
        )
        return [sentences[self.verdict], Grid("From launch to exit", ("", "fastest", "median", "slowest"), rows)]


def compare(
    folder: Path,
    choices: Choices,
    program: Sequence[str],
    *,
    baseline: str | None,
    rounds: int,
    input_file: Path | None,
    say: Callable[[str], None],
) -> tuple[Command, Timings]:
    """The baseline's command, and the result. `baseline` is the user's own line, and `say` gets news of each run."""
    plan = read_plan(folder)
    usual = None if baseline is None else own_baseline(baseline, program)
    if usual and (ranks := LaunchLine.of(usual.argv, program).ranks) not in (None, plan.ranks):
        raise TopomapError(
            f"--baseline starts {ranks:,} ranks, and the plan {plan.ranks:,}", hint="compare jobs of the same size"
        )
    with refitted(plan, launch_context(choices, read_manifest(folder), program, plan.traced_line), folder) as launch:
        planned = checked_command(launch).then(*program)
        usual = usual or _default_baseline(launch, program)
        say(f"baseline: {usual}")
        times = _take_turns({"baseline": usual, "plan": planned}, rounds, input_file, say)
    return usual, judge(times["baseline"], times["plan"])


def own_baseline(line: str, program: Sequence[str]) -> Command:
    """The user's line, split as a shell would but never given to one. The program is added unless the line has it."""
    try:
        argv = shlex.split(line)
    except ValueError as error:
        raise TopomapError(f"--baseline {quoted(line)}: {error}", hint="close every quote") from error
    if special := _SHELL_WORDS.intersection(argv):
        raise TopomapError(
            f"--baseline has {quoted(min(special))}, which only a shell understands",
            hint="give the launcher and its options alone; --input feeds a file to every run",
        )
    variables = {}
    while argv and _ASSIGNMENT.fullmatch(argv[0]):
        name, _, variables[name] = argv.pop(0).partition("=")
    if not argv:
        raise TopomapError("--baseline has no command", hint="write it like --baseline 'mpirun -n 64'")
    return Command(tuple(argv), variables).then(*(() if program[0] in argv else program))


def _default_baseline(launch: Launch, program: Sequence[str]) -> Command:
    """The launcher's own order, with the plan's threads and as many cores for them, so that the contest is fair."""
    job, context = launch.job, launch.context
    start = unplanned_command(context, job.plan, job.ranks)
    threads = min(len(resources.binding.places) for resources in job.resources)
    room = context.launcher.baseline_args(threads, oversubscribed=job.oversubscribed)
    count = thread_count(job, job.resources[0], context.options)
    return pass_variables(start.then(*room, *program), {"OMP_NUM_THREADS": str(count)} if count else {})


def _take_turns(
    commands: dict[str, Command], rounds: int, input_file: Path | None, say: Callable[[str], None]
) -> dict[str, list[float]]:
    """Each round runs both, and who goes first alternates, so that warm caches and drift favour neither.

    The programs' output goes to standard error. A signal ends the comparison, even if the program stops cleanly.
    """
    times: dict[str, list[float]] = {side: [] for side in commands}
    turns = [side for number in range(rounds) for side in (commands if number % 2 else reversed(commands))]
    for number, side in enumerate(turns, 1):
        with Path(input_file or "/dev/null").open("rb") as stdin:
            start = time.perf_counter()
            status = run_job(commands[side], stop_too=True, stdin=stdin, stdout=sys.stderr).status
            times[side].append(time.perf_counter() - start)
        if status == 128 + signal.SIGINT:
            raise KeyboardInterrupt
        if status:
            raise FailedCheck(
                f"run {number}, under the {side}, ended with status {status}",
                hint="its output is above; only runs that succeed can be compared",
            )
        say(f"run {number} of {len(turns)}, {side}: {format_seconds(times[side][-1])}")
    return times


def judge(baseline_s: Sequence[float], plan_s: Sequence[float]) -> Timings:
    """Student's t interval on the logarithms of the ratios within rounds. It needs two rounds or more."""
    from scipy.special import stdtrit

    ratios = [math.log(old / new) for old, new in zip(baseline_s, plan_s, strict=False)]
    mean = statistics.fmean(ratios)
    margin = stdtrit(len(ratios) - 1, (1 + _CONFIDENCE) / 2) * statistics.stdev(ratios) / math.sqrt(len(ratios))
    return Timings(tuple(baseline_s), tuple(plan_s), math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))
