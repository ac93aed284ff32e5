"""`topomap verify`."""

from pathlib import Path

import click

from topomap.base.summary import as_text
from topomap.cli.launch_options import launch_options, launcher_arg_option
from topomap.cli.output import print_json
from topomap.launch.folder import read_record
from topomap.launch.options import GpuVisibility
from topomap.launch.request import make_request
from topomap.launch.run import refitted
from topomap.launch.verify import verify
from topomap.place.plan import read_plan
from topomap.system.launcher import recognise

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
@launcher_arg_option
@click.option("--json", "as_json", is_flag=True, help="Print the verdict and the differences as JSON.")
def command(
    folder: Path,
    own_line: tuple[str, ...],
    launcher: str | None,
    mpi: str | None,
    gpu_visibility: GpuVisibility | None,
    launcher_args: tuple[str, ...],
    as_json: bool,
) -> int:
    """Launch an MPI checker under a plan, and compare each rank's host, CPUs, memory and devices with it.

    Exits with 1 if anything differs.
    """
    plan = read_plan(folder)
    if launcher is None and (found := recognise(own_line)):
        launcher = found[1].name
    request = make_request(
        read_record(folder), launcher=launcher, mpi=mpi, gpu_visibility=gpu_visibility, launcher_args=launcher_args
    )
    with refitted(plan, request, folder) as launch:
        verdict = verify(launch, request, own_line)
    if as_json:
        print_json({"passed": verdict.passed, **vars(verdict)})
    else:
        click.echo(as_text(verdict.summary()))
    return 0 if verdict.passed else 1
