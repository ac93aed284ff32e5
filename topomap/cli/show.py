"""`topomap show`."""

import dataclasses
import sys
from pathlib import Path

import click

from topomap.cli.output import print_json, print_text
from topomap.cli.traffic_options import phase_option, ranks_option, traffic_options
from topomap.launch.options import LaunchOptions, read_manifest
from topomap.loading import load
from topomap.place.plan import PLAN_FILE, Plan
from topomap.report.describe import as_csv, as_data, summarise
from topomap.report.settings_summary import planned_settings, summarise_settings
from topomap.trace.models import MODELS
from topomap.trace.readers.options import ReadOptions
from topomap.trace.tables import Kind
from topomap.trace.traffic import Traffic

_EXAMPLES = """\b
Examples:
  topomap show trace
  topomap show trace --csv --kind p2p > pairs.csv
  topomap show plan --csv
  topomap show local
"""


@click.command("show", epilog=_EXAMPLES)
@click.argument("thing", type=click.Path())
@click.option("--csv", is_flag=True, help="A row for each pair, rank or core.")
@click.option("--json", is_flag=True, help="The numbers, for a script.")
@click.option("--kind", type=click.Choice([kind.name.lower() for kind in Kind]), help="Only this kind of traffic.")
@phase_option
@click.option("--collectives", type=click.Choice(list(MODELS)), help="How --csv turns collectives into pairs.")
@ranks_option
@traffic_options
def command(
    thing: str,
    csv: bool,
    json: bool,
    kind: str | None,
    phase: str | None,
    collectives: str | None,
    reading: ReadOptions,
) -> None:
    """Summarise THING: traffic, a plan, a probe result, a network, a rankfile, or a node (XML, synthetic, 'local')."""
    if csv and json:
        raise click.UsageError("give either --csv or --json")
    value = load(thing, **dataclasses.asdict(reading))
    if kind or phase or collectives:
        if not isinstance(value, Traffic):
            raise click.UsageError("--kind, --phase and --collectives apply only to traffic")
        value = value.select(kind=kind, phase=phase)
    if csv:
        sys.stdout.writelines(as_csv(value, collectives))
    elif json:
        settings = {"variables": planned_settings(value, _options(thing))} if isinstance(value, Plan) else {}
        print_json(as_data(value) | settings)
    else:
        more = summarise_settings(value, _options(thing)) if isinstance(value, Plan) else []
        print_text(summarise(value) + more)


def _options(plan: str) -> LaunchOptions:
    """Those that the plan's folder was written with."""
    path = Path(plan)
    manifest = read_manifest(path if path.is_dir() or path.name != PLAN_FILE else path.parent)
    return manifest.options if manifest else LaunchOptions()
