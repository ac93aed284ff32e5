"""What all figures share. The colours are Okabe and Ito's, which stay apart under each kind of colour blindness."""

import math
from collections.abc import Callable, Sequence

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from topomap.base.summary import printable

BLUE, RED, GREEN, ORANGE, SKY, PINK, YELLOW, BLACK = PALETTE = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#e69f00",
    "#56b4e9",
    "#cc79a7",
    "#f0e442",
    "#000000",
)
GREY = "#a3abb5"
INK = "#39424e"
RULE = "#e4e7eb"

WIDE = (6.4, 3.6)
SQUARE = (6.0, 5.0)

EXTRAPOLATED = "(extrapolated traffic)"
"""A figure is passed around without its page, so each one says this itself."""

_MAX_LABEL_LENGTH = 28


def axes(ax: Axes | None, size: tuple[float, float] = WIDE) -> Axes:
    """The caller's axes or new ones, in the common style."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(figsize=size, layout="constrained").add_subplot()
    ax.spines[:].set_color(GREY)
    ax.tick_params(which="both", color=GREY, labelcolor=INK, labelsize=9)
    return ax


def detached_axes(size: tuple[float, float] = WIDE) -> Axes:
    """Unknown to pyplot, so that they need no display and do not show themselves in a notebook."""
    return Figure(figsize=size, layout="constrained").add_subplot()


def label(ax: Axes, title: str, x: str = "", y: str = "", *, extrapolated: bool = False) -> None:
    ax.set_title(title + f"\n{EXTRAPOLATED}" * extrapolated, loc="left", fontsize=11, fontweight="bold", color=INK)
    ax.set_xlabel(x, color=INK)
    ax.set_ylabel(y, color=INK)


def as_chart(ax: Axes, values: Axis) -> None:
    """Open on two sides, with rules across the axis of values."""
    ax.spines[["top", "right"]].set_visible(False)
    values.grid(color=RULE)
    ax.set_axisbelow(True)


def legend_below(ax: Axes, columns: int = 4) -> None:
    """Outside the axes, where it hides no data."""
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=columns, frameon=False, fontsize=9)


def shortened(name: str, length: int = _MAX_LABEL_LENGTH) -> str:
    """A user's name on one line. Both ends are kept, since the names of hosts often differ only at the end."""
    name = printable(name).replace("\n", " ")
    return name if len(name) <= length else f"{name[: length // 2]}…{name[1 - length // 2 :]}"


def plain(name: str, length: int = _MAX_LABEL_LENGTH) -> str:
    """A user's name as a label: matplotlib would read dollar signs as mathematics."""
    return shortened(name, length).replace("$", r"\$")


def in_units(axis: Axis, formatter: Callable[[float], str]) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: formatter(value)))
    axis.set_minor_formatter(NullFormatter())


def whole_numbers(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 4, 5, 10]))
    in_units(axis, "{:,.0f}".format)


def named_ticks(axis: Axis, positions: Sequence[float], names: Sequence[str], most: int = 16) -> None:
    """Of many names, evenly spaced ones are shown."""
    step = math.ceil(len(names) / most)
    labels = [plain(name, 16) for name in names[::step]]
    axis.set_ticks(positions[::step], labels)
    if axis is axis.axes.xaxis and len(labels) * (max(map(len, labels)) + 1) > 44:
        axis.set_tick_params(labelrotation=90)


def colour_bar(ax: Axes, colours: ScalarMappable, box: tuple[float, float, float, float]) -> Colorbar:
    """`box` is in fractions of `ax`."""
    bar = ax.figure.colorbar(colours, cax=ax.inset_axes(box))
    bar.ax.spines[:].set_visible(False)
    bar.ax.tick_params(which="both", color=GREY, labelcolor=INK, labelsize=8)
    return bar
