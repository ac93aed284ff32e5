"""`topomap doctor`."""

import click

from topomap.cli.output import print_result
from topomap.launch.doctor import examine, summarise
from topomap.system.native import native_path

_EXAMPLES = """\b
Examples:
  topomap doctor
  srun -N1 topomap doctor --json     # what a compute node has
"""


@click.command(epilog=_EXAMPLES)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--pkg-config-path", is_flag=True, help="Print only the folder that holds libtopomap's topomap.pc.")
def command(as_json: bool, pkg_config_path: bool) -> int:
    """Say what was found on this system, and how to get the rest.

    Exits with 1 only if topomap's own installation is incomplete.
    """
    if pkg_config_path:
        click.echo(native_path("lib/pkgconfig"))
        return 0
    findings = examine()
    print_result(summarise(findings), findings, as_json=as_json)
    return int(any(finding.required and not finding.found for finding in findings))
