"""`topomap report`."""

from pathlib import Path

import click

from topomap.base.errors import TopomapError
from topomap.base.summary import printable
from topomap.cli.traffic_options import TrafficOptions, traffic_options
from topomap.place.plan import read_plan
from topomap.system.allocation import expand_job_id

_EXAMPLES = """\b
Examples:
  topomap report trace -o report.html
  topomap report trace --plan plan -o report.html
"""
_MARK = b'<meta name="generator" content="topomap">'


@click.command("report", epilog=_EXAMPLES)
@click.argument("traffic", type=click.Path())
@click.option("--plan", type=click.Path(), help="A plan to compare with the default order.")
@click.option("-o", "--output", required=True, type=click.Path(), help="The page to write; %j is the job's id.")
@click.option("--force", is_flag=True, help="Replace a file that is not an earlier report.")
@click.option("--phase", metavar="NAME", help="Only this phase of the traffic.")
@click.option("--ranks", type=int, metavar="N", help="The size of the job, if an edge list leaves out its last ranks.")
@traffic_options
def command(
    traffic: str,
    plan: str | None,
    output: str,
    force: bool,
    phase: str | None,
    ranks: int | None,
    reading: TrafficOptions,
) -> None:
    """Write one HTML page about TRAFFIC that works offline, with the verdict first."""
    from topomap.report.page import write_report

    page = expand_job_id(output)
    if not force and page.is_file() and not _is_report(page):
        raise TopomapError("this exists and is not a report", hint="choose another name, or pass --force", path=page)
    verdict = write_report(reading.read(traffic, ranks).select(phase=phase), page, read_plan(plan) if plan else None)
    click.echo(printable(f"{verdict}.\nThe report is in {page}."))


def _is_report(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            head = stream.read(1024)
    except OSError:
        return False
    return not head or _MARK in head
