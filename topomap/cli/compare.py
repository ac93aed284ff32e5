"""`topomap compare`."""

from pathlib import Path

import click

from topomap.cli.options import launch_options
from topomap.cli.output import print_result, print_text
from topomap.launch.compare import compare
from topomap.launch.options import Choices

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
    usual, timings = compare(folder, choices, program, baseline=baseline, rounds=runs, input_file=input_file, say=_say)
    data = {"verdict": timings.verdict, **vars(timings), "baseline": str(usual)}
    print_result(timings.summary(), data, as_json=as_json)


def _say(text: str) -> None:
    print_text([text], err=True)
