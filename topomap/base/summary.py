"""A description of something, apart from whether it ends on a terminal, in Jupyter or on a page."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Grid:
    """A small table of finished text. The first `labels` columns are words, and the rest are numbers."""

    title: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    labels: int = 1


Summary = list[str | Grid]
"""Paragraphs and tables in reading order. All of it is plain text, which the renderer escapes."""


def printable(text: str) -> str:
    """Keeps a name from a user's file from steering the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def as_text(summary: Summary) -> str:
    return "\n\n".join(printable(_grid_text(part) if isinstance(part, Grid) else part) for part in summary)


def _grid_text(grid: Grid) -> str:
    rows = (grid.header, *grid.rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = [f"{'<' if column < grid.labels else '>'}{width}" for column, width in enumerate(widths)]
    lines = ["  ".join(map(format, row, specs)) for row in rows]
    return "\n".join([grid.title, *(f"  {line}".rstrip() for line in lines)])
