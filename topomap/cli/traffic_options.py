"""The options of every command that reads traffic."""

import functools
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from typing import Any, TypeVar

import click

from topomap.base.files import StrPath
from topomap.text.numbers import DECIMAL_MARKS
from topomap.trace.readers.formats import FORMATS, read_traffic
from topomap.trace.traffic import Traffic

ResultT = TypeVar("ResultT")

_OPTIONS = (
    click.option("--format", type=click.Choice(list(FORMATS)), help="The traffic's format.  [default: detected]"),
    click.option("--one-based/--zero-based", default=None, help="Whether an edge list counts ranks from 1 or from 0."),
    click.option("--columns", metavar="LIST", help="An edge list's columns in order, as in src,dst,-,bytes,messages."),
    click.option("--decimal", type=click.Choice(list(DECIMAL_MARKS)), help="The decimal mark.  [default: detected]"),
    click.option("--messages", type=click.Path(), help="A second matrix, of message counts."),
)


@dataclass(frozen=True)
class TrafficOptions:
    format: str | None
    one_based: bool | None
    columns: str | None
    decimal: str | None
    messages: str | None

    @property
    def given(self) -> bool:
        """Whether the user set any of them."""
        return any(value is not None for value in asdict(self).values())

    def read(self, path: StrPath, ranks: int | None = None) -> Traffic:
        return read_traffic(path, ranks=ranks, **asdict(self))


def traffic_options(command: Callable[..., ResultT]) -> Callable[..., ResultT]:
    """Adds the options to a command, which receives them as one argument, `reading: TrafficOptions`."""

    @functools.wraps(command)
    def with_options(*args: Any, **values: Any) -> ResultT:
        reading = TrafficOptions(**{field.name: values.pop(field.name) for field in fields(TrafficOptions)})
        return command(*args, reading=reading, **values)

    return functools.reduce(lambda decorated, option: option(decorated), reversed(_OPTIONS), with_options)
