"""`topomap verify`."""

import dataclasses
from pathlib import Path

import click

from topomap.base.errors import notice
from topomap.base.summary import as_text
from topomap.cli.launch_options import launch_options
from topomap.cli.output import print_json
from topomap.launch.context import launch_context
from topomap.launch.folder import SCRIPT
from topomap.launch.options import Choices, read_manifest
from topomap.launch.run import differs_from_script, refitted
from topomap.launch.verify import verify
from topomap.place.plan import read_plan
from topomap.system.launchers.detect import recognise
from topomap.system.launchers.line import LaunchLine

_EXAMPLES = """\b
Examples:
  topomap verify plan
  topomap verify plan --launcher slurm --json
  topomap verify plan -- mpirun --rankfile plan/rankfile     # check a launch line of your own
"""


@click.command(epilog=_EXAMPLES)
@click.argument("folder", metavar="PLAN", type=click.Path(path_type=Path))
@click.argument("own_line", metavar="[-- LAUNCH...]", nargs=-1)
@launch_options
@click.option("--json", "as_json", is_flag=True, help="Print the verdict and the differences as JSON.")
def command(
    folder: Path,
    own_line: tuple[str, ...],
    choices: Choices,
    as_json: bool,
) -> int:
    """Launch an MPI checker under a plan, and compare each rank's host, CPUs, memory and devices with it.

    Exits with 1 if anything differs.
    """
    plan = read_plan(folder)
    if choices.launcher is None and (found := recognise(own_line)):
        choices = dataclasses.replace(choices, launcher=found[1].name)
    request = launch_context(choices, read_manifest(folder), (), plan.traced_line)
    if own_line:
        # Such a line uses the folder's table, in which only the traced line can have changed the default.
        request = dataclasses.replace(request, hides_gpus=LaunchLine.of(plan.traced_line, traced=True).divides_gpus)
    with refitted(plan, request, folder) as launch:
        if not own_line and differs_from_script(launch, folder):
            notice(
                f"this checks the line that `topomap run` uses here, and {folder / SCRIPT} has another; "
                "`topomap export` writes it again"
            )
        verdict = verify(launch, own_line)
    if as_json:
        print_json({"passed": verdict.passed, **vars(verdict)})
    else:
        click.echo(as_text(verdict.summary()))
    return 0 if verdict.passed else 1
