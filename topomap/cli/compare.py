"""`topomap compare`."""

import signal
import statistics
from collections.abc import Iterable
from pathlib import Path

import click

from topomap.base.errors import FailedCheck, TopomapError
from topomap.base.summary import Grid, as_text
from topomap.base.units import format_seconds
from topomap.cli.launch_options import launch_options
from topomap.cli.output import print_json
from topomap.launch.compare import (
    CONFIDENCE,
    Run,
    Timings,
    default_baseline,
    judge,
    own_baseline,
    take_turns,
)
from topomap.launch.context import launch_context
from topomap.launch.options import Choices, read_manifest
from topomap.launch.run import checked_command, refitted
from topomap.place.plan import read_plan
from topomap.system.launchers.line import LaunchLine

_EXAMPLES = """\b
Examples:
  topomap compare plan -- ./app short.in
  topomap compare plan --baseline 'mpirun -n 64 --map-by socket' --runs 8 -- ./app short.in
"""


@click.command(epilog=_EXAMPLES)
@click.argument("folder", metavar="PLAN", type=click.Path(path_type=Path))
@click.argument("program", metavar="-- PROGRAM...", nargs=-1, required=True)
@click.option("--baseline", metavar="LINE", help="Your usual launch line. Default: the launcher's own placement.")
@click.option("--runs", type=click.IntRange(min=2), default=4, show_default=True, metavar="N", help="Runs of each.")
@click.option(
    "--input",
    "input_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Standard input for every run.",
)
@launch_options
@click.option("--json", "as_json", is_flag=True, help="Print the times and the verdict for a script.")
def command(
    folder: Path,
    program: tuple[str, ...],
    baseline: str | None,
    runs: int,
    input_file: Path | None,
    choices: Choices,
    as_json: bool,
) -> None:
    """Run a program under your usual launch line and under a plan in turn, and say which is faster.

    The program runs twice --runs times, so give it a short input. Its output goes to standard error.
    Exits with 1 if a run fails.
    """
    plan = read_plan(folder)
    usual = None if baseline is None else own_baseline(baseline, program)
    if usual and (ranks := LaunchLine.of(usual.argv, program).ranks) not in (None, plan.ranks):
        raise TopomapError(
            f"--baseline starts {ranks:,} ranks, and the plan {plan.ranks:,}", hint="compare jobs of the same size"
        )
    with refitted(plan, launch_context(choices, read_manifest(folder), program, plan.traced_line), folder) as launch:
        planned = checked_command(launch).then(*program)
        usual = usual or default_baseline(launch, program)
        click.echo(as_text([f"baseline: {usual}"]), err=True)
        finished = _announced(take_turns(usual, planned, runs, input_file), 2 * runs)
    comparison = judge(finished)
    if as_json:
        print_json({"verdict": comparison.verdict, **vars(comparison), "baseline": str(usual)})
    else:
        click.echo(as_text([_verdict(comparison), _times(comparison)]))


def _announced(runs: Iterable[Run], total: int) -> list[Run]:
    finished: list[Run] = []
    for number, run in enumerate(runs, 1):
        if run.status == 128 + signal.SIGINT:
            raise click.Abort
        if run.status:
            raise FailedCheck(
                f"run {number}, under the {run.side}, ended with status {run.status}",
                hint="its output is above; only runs that succeed can be compared",
            )
        click.echo(f"run {number} of {total}, {run.side}: {format_seconds(run.seconds)}", err=True)
        finished.append(run)
    return finished


def _verdict(comparison: Timings) -> str:
    measured = (
        f"{comparison.speedup:.2f} times as fast as the baseline "
        f"({comparison.low:.2f} to {comparison.high:.2f}, with {CONFIDENCE:.0%} confidence)."
    )
    return {
        "faster": f"The plan is faster: {measured}",
        "slower": f"The plan is slower, so keep your launch line: it is {measured}",
        "noise": f"The difference is within the noise: the plan is {measured} More --runs narrow the range.",
    }[comparison.verdict]


def _times(comparison: Timings) -> Grid:
    sides = {"baseline": comparison.baseline_s, "plan": comparison.plan_s}
    rows = tuple(
        (side, *(format_seconds(pick(times)) for pick in (min, statistics.median, max)))
        for side, times in sides.items()
    )
    return Grid("From launch to exit", ("", "fastest", "median", "slowest"), rows)
