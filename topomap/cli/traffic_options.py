"""The options of every command that reads traffic, and how a command takes such a group as one value."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import click

from topomap.text.numbers import DECIMAL_MARKS
from topomap.trace.readers.formats import FORMATS
from topomap.trace.readers.options import ReadOptions

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_OPTIONS = (
    click.option("--format", type=click.Choice(list(FORMATS)), help="The traffic's format.  [default: detected]"),
    click.option("--one-based/--zero-based", default=None, help="Whether an edge list counts ranks from 1 or from 0."),
    click.option("--columns", metavar="LIST", help="An edge list's columns in order, as in src,dst,-,bytes,messages."),
    click.option("--decimal", type=click.Choice(list(DECIMAL_MARKS)), help="The decimal mark.  [default: detected]"),
    click.option("--messages", type=click.Path(), help="A second matrix, of message counts."),
)


def option_group(name: str, kind: type, options: Sequence[_Decorator]) -> _Decorator:
    """Adds the options to a command, which receives them as one argument, `name`, of the dataclass `kind`."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        def with_group(**values: Any) -> Any:
            group = kind(**{field.name: values.pop(field.name) for field in fields(kind)})
            return command(**{name: group}, **values)

        decorated: Callable[..., Any] = functools.wraps(command)(with_group)
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


# It takes the command's own --ranks, too.
traffic_options = option_group("reading", ReadOptions, _OPTIONS)
