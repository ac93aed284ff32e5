"""A plan beside the default order: bytes at each level, and on the busiest links."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from topomap.base.arguments import checked
from topomap.base.errors import TopomapError
from topomap.base.units import format_bytes, format_rate
from topomap.place.comparison import Comparison
from topomap.place.plan import Plan
from topomap.report.figures import style
from topomap.report.plan_summary import boundary_name
from topomap.trace.traffic import Traffic

_LINKS_SHOWN = 5


@checked
def levels(plan: Plan, *, ax: Axes | None = None) -> Axes:
    """The bytes between switches, between the hosts of one switch, and so on, in the default order and in the plan."""
    if plan.outcome is None:
        raise TopomapError("this plan was made without traffic", hint="give `make_plan` a trace")
    before, after = plan.outcome.default.crossing_bytes, plan.outcome.plan.crossing_bytes
    crossed = [level for level in after if before[level] or after[level]]
    ax = style.axes(ax)
    names = [style.plain(boundary_name(level)) for level in crossed]
    _paired_bars(ax, names, [before[at] for at in crossed], [after[at] for at in crossed])
    style.label(ax, "Where the bytes go", "bytes", "between")
    return ax


@checked
def links(traffic: Traffic, plan: Plan, *, ax: Axes | None = None) -> Axes:
    """The links that need longest for their load in either order, each in its busier direction."""
    loads = Comparison(traffic, plan).link_loads()
    before, after = (np.maximum(each.out_bytes, each.in_bytes) for each in loads)
    bandwidth = np.nan_to_num(loads[0].bandwidth_bytes_per_s, nan=1)
    # The busiest of the two orders take turns, so that the plan's own bottleneck is never left out.
    in_turn = np.stack([np.argsort(-load / bandwidth, kind="stable") for load in (before, after)], axis=1).ravel()
    rows = [row for row in dict.fromkeys(in_turn[: 2 * _LINKS_SHOWN].tolist()) if before[row] or after[row]]
    rows = rows[:_LINKS_SHOWN]
    ax = style.axes(ax)
    rates = ["" if plan.cluster.abstract else f"\n{format_rate(bandwidth[row])}" for row in rows]
    names = [style.plain(loads[0].names[row]) + rate for row, rate in zip(rows, rates, strict=True)]
    _paired_bars(ax, names, before[rows].tolist(), after[rows].tolist())
    style.label(ax, "The busiest links", "bytes in the busier direction")
    return ax


def _paired_bars(ax: Axes, names: Sequence[str], before: Sequence[float], after: Sequence[float]) -> None:
    rows = np.arange(len(names))
    for values, name, colour, offset in ((before, "default order", style.GREY, -0.2), (after, "plan", style.BLUE, 0.2)):
        bars = ax.barh(rows + offset, values, 0.38, color=colour, label=name)
        ax.bar_label(bars, list(map(format_bytes, values)), padding=3, fontsize=8, color=style.INK)
    ax.set_yticks(rows, names)
    ax.set(ylim=(max(len(names), 1) - 0.4, -0.6), xlim=(0, 1.17 * max(10, 0, *before, *after)))
    ax.xaxis.set_major_locator(MaxNLocator(4))
    style.in_units(ax.xaxis, format_bytes)
    style.as_chart(ax, ax.xaxis)
    if names:
        style.legend_below(ax)
