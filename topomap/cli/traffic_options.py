"""The options of every command that reads traffic."""

import click

from topomap.cli.options import option_group
from topomap.text.numbers import DECIMAL_MARKS
from topomap.trace.readers.formats import FORMATS
from topomap.trace.readers.options import ReadOptions

_OPTIONS = (
    click.option("--format", type=click.Choice(list(FORMATS)), help="The traffic's format.  [default: detected]"),
    click.option("--one-based/--zero-based", default=None, help="Whether an edge list counts ranks from 1 or from 0."),
    click.option("--columns", metavar="LIST", help="An edge list's columns in order, as in src,dst,-,bytes,messages."),
    click.option("--decimal", type=click.Choice(list(DECIMAL_MARKS)), help="The decimal mark.  [default: detected]"),
    click.option("--messages", type=click.Path(), help="A second matrix, of message counts."),
)

# It takes the command's own --ranks, too.
traffic_options = option_group("reading", ReadOptions, _OPTIONS)

ranks_option = click.option(
    "--ranks", type=int, metavar="N", help="The size of the job, if an edge list leaves out its last ranks."
)
phase_option = click.option("--phase", metavar="NAME", help="Only this phase of the traffic.")
