"""Results go to standard output; notices and progress go to standard error, and progress only to a terminal."""

import contextlib
import sys
from collections.abc import Iterator

import click
import msgspec

from topomap.base.errors import Progress, no_progress
from topomap.base.summary import Summary, as_text


def print_text(summary: Summary, *, err: bool = False) -> None:
    click.echo(as_text(summary), err=err)


def print_result(summary: Summary, data: object, *, as_json: bool) -> None:
    if as_json:
        print_json(data)
    else:
        print_text(summary)


def print_json(value: object) -> None:
    """Prints dataclasses, containers and NumPy values; NaN becomes null."""
    click.echo(msgspec.json.format(msgspec.json.encode(value, enc_hook=lambda array: array.tolist())).decode())


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield no_progress
        return
    import rich.console
    import rich.markup
    import rich.progress

    with rich.progress.Progress(console=rich.console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=1.0, visible=False)
        yield lambda text, done: bar.update(task, description=rich.markup.escape(text), completed=done, visible=True)
