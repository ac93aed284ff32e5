"""`topomap export`."""

from pathlib import Path

import click

from topomap.cli.launch_options import launch_options
from topomap.cli.output import print_json
from topomap.launch.context import stored_args
from topomap.launch.folder import write_plan
from topomap.launch.job import require_hosts
from topomap.launch.options import Choices, LaunchOptions, read_manifest
from topomap.place.plan import read_plan
from topomap.system.schedulers.current import expand_job_id

_EXAMPLES = """\b
Examples:
  topomap export plan --launcher slurm -o plan-slurm
  topomap export plan --launcher openmpi5 --gpu-visibility all -o plan --force
"""


@click.command(epilog=_EXAMPLES)
@click.argument("folder", metavar="PLAN", type=click.Path(path_type=Path))
@launch_options
@click.option("-o", "--output", required=True, metavar="DIR", help="The new plan folder. %j is the job's id.")
@click.option("--force", is_flag=True, help="Replace a plan that is already there.")
@click.option("--json", "as_json", is_flag=True, help="Print the folder and the command as JSON.")
def command(
    folder: Path,
    choices: Choices,
    output: str,
    force: bool,
    as_json: bool,
) -> None:
    """Write the same plan for another launcher, and print its command."""
    plan = read_plan(folder)
    require_hosts(plan)
    record = read_manifest(folder)
    launcher = choices.launcher or (record.launcher if record and (record.chosen or record.launcher_args) else None)
    options = choices.for_files(record.options if record else LaunchOptions())
    words = choices.launcher_args or (stored_args(record, launcher) if launcher else ())
    target = expand_job_id(output)
    line = write_plan(plan, target, launcher=launcher, force=force, options=options, launcher_args=words)
    if as_json:
        print_json({"folder": str(target), "command": line})
    else:
        click.echo(f"{line} ./your-program")
