"""`topomap report`."""

import click

from topomap.base.summary import printable
from topomap.cli.history_options import history_meant, name_option
from topomap.cli.traffic_options import phase_option, ranks_option, traffic_options
from topomap.place.plan import read_plan
from topomap.system.schedulers.current import expand_job_id
from topomap.trace.history.choice import latest_job
from topomap.trace.readers.formats import read_traffic
from topomap.trace.readers.options import ReadOptions

_EXAMPLES = """\b
Examples:
  topomap report trace -o report.html
  topomap report trace --plan plan -o report.html
  topomap report history --name melt -o report.html
"""


@click.command("report", epilog=_EXAMPLES)
@click.argument("traffic", type=click.Path())
@click.option("--plan", type=click.Path(), help="A plan to compare with the default order.")
@click.option("-o", "--output", required=True, type=click.Path(), help="The page to write; %j is the job's id.")
@click.option("--force", is_flag=True, help="If the output is a file but no report, keep it as NAME.kept and go on.")
@name_option
@phase_option
@ranks_option
@traffic_options
def command(
    traffic: str, plan: str | None, output: str, force: bool, name: str | None, phase: str | None, reading: ReadOptions
) -> None:
    """Write one HTML page about TRAFFIC, or a job in a history, that works offline, with the verdict first."""
    from topomap.report.page import write_report

    page = expand_job_id(output)
    history = history_meant(traffic, name)
    job = latest_job(history, name, reading.ranks) if history else None
    selected = (job.traffic() if job else read_traffic(traffic, reading)).select(phase=phase)
    verdict = write_report(selected, page, read_plan(plan) if plan else None, force=force, job=job)
    click.echo(printable(f"{verdict}.\nThe report is in {page}."))
