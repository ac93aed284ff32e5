"""The options of every command that reads traffic."""

import functools
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

import click

from topomap.text.numbers import DECIMAL_MARKS
from topomap.trace.readers.formats import FORMATS
from topomap.trace.readers.options import ReadOptions

ResultT = TypeVar("ResultT")

_OPTIONS = (
    click.option("--format", type=click.Choice(list(FORMATS)), help="The traffic's format.  [default: detected]"),
    click.option("--one-based/--zero-based", default=None, help="Whether an edge list counts ranks from 1 or from 0."),
    click.option("--columns", metavar="LIST", help="An edge list's columns in order, as in src,dst,-,bytes,messages."),
    click.option("--decimal", type=click.Choice(list(DECIMAL_MARKS)), help="The decimal mark.  [default: detected]"),
    click.option("--messages", type=click.Path(), help="A second matrix, of message counts."),
)


def traffic_options(command: Callable[..., ResultT]) -> Callable[..., ResultT]:
    """Adds the options to a command, which receives them and its own `--ranks` as `reading: ReadOptions`."""

    @functools.wraps(command)
    def with_options(*args: Any, **values: Any) -> ResultT:
        reading = ReadOptions(**{field.name: values.pop(field.name) for field in fields(ReadOptions)})
        return command(*args, reading=reading, **values)

    return functools.reduce(lambda decorated, option: option(decorated), reversed(_OPTIONS), with_options)
