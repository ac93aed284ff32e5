"""A network probe's result in words and tables."""

import math
from collections.abc import Callable

import numpy as np

from topomap.base.summary import Grid, Summary
from topomap.base.units import counted, format_rate, format_seconds
from topomap.base.values import Floats
from topomap.machine.fabric import Fabric
from topomap.machine.fit import describe_misfit, fit_tree
from topomap.machine.probed import NetworkProbe, Route
from topomap.system.hostlist import compress_hostlist

_WIDEST_MATRIX = 12
_MOST_LINKS = 40


def summarise_network(probe: NetworkProbe) -> Summary:
    fabric = probe.fabric
    summary: Summary = [
        f"The network between {counted(len(fabric.hosts), 'host')}, measured with {probe.mpi or 'MPI'} in "
        f"{format_seconds(probe.part.seconds)}, looks like {counted(len(fabric.switches), 'switch', 'switches')}. "
        + describe_misfit(probe.misfit),
        *(f"Slow: {finding}." for finding in probe.slow),
        _links_grid(fabric),
        _routes_grid(probe),
    ]
    if probe.uplinks:
        rows = tuple(
            (up.switch, str(up.streams), format_rate(up.together_bytes_per_s), format_rate(up.alone_bytes_per_s))
            for up in probe.uplinks[:_MOST_LINKS]
        )
        summary.append(Grid("Uplinks", ("out of", "streams", "together", "sum of each alone"), rows))
    if probe.routes and len(fabric.hosts) <= _WIDEST_MATRIX:
        route = probe.routes[0]
        summary.append(_matrix_grid("Latency through MPI", fabric, route, route.latency_ns, _time))
        summary.append(_matrix_grid("Bandwidth through MPI", fabric, route, route.bandwidth_bytes_per_s, format_rate))
    if probe.overlap_ratio is not None:
        summary.append(
            f"A transfer and an equally long computation together take {probe.overlap_ratio:.2f} times as long as "
            "either alone, where 1 is perfect overlap and 2 is none."
        )
    if probe.part.doubtful:
        summary.append(f"Other work disturbed {probe.part.disturbed:.0%} of the samples, so these may read too slow.")
    return summary + [f"network: {note}." for note in probe.part.notes]


def summarise_fit(fabric: Fabric) -> Summary:
    """For a network that is given as a whole matrix of latencies."""
    if fabric.matrix is None or np.isnan(fabric.matrix.latency_ns).any():
        return []
    return [describe_misfit(fit_tree(fabric.matrix.latency_ns).misfit)]


def _time(nanoseconds: float) -> str:
    return format_seconds(nanoseconds / 1e9)


def _links_grid(fabric: Fabric) -> Grid:
    """The hosts of a switch share a row, with their medians."""
    links, hosts, names = fabric.links, len(fabric.hosts), fabric.hosts + fabric.switches
    to_host = links.a < hosts
    groups = [np.flatnonzero(to_host & (links.b == switch)) for switch in np.unique(links.b[to_host])]
    groups += [np.array([row]) for row in np.flatnonzero(~to_host)]
    rows = tuple(
        (
            compress_hostlist([names[vertex] for vertex in sorted(links.a[group])]),
            names[links.b[group[0]]],
            _time(float(np.median(links.latency_ns[group]))),
            format_rate(float(np.median(links.bandwidth_bytes_per_s[group]))),
        )
        for group in groups[:_MOST_LINKS]
    )
    title = "Links" + (f" (the first of {len(groups):,})" if len(groups) > _MOST_LINKS else "")
    return Grid(title, ("from", "to", "latency", "bandwidth"), rows, labels=2)


def _routes_grid(probe: NetworkProbe) -> Grid:
    def span(values: Floats, text: Callable[[float], str]) -> str:
        return " to ".join(dict.fromkeys((text(values.min()), text(values.max()))))

    rows = tuple(
        (
            route.name,
            route.transport,
            f"{len(route.src) // 2:,}",
            span(route.latency_ns, _time),
            span(route.bandwidth_bytes_per_s, format_rate),
            span(route.first_message_ns, _time),
        )
        for route in probe.routes
    )
    return Grid("Rails", ("rail", "by", "pairs", "latency", "bandwidth", "first message"), rows, labels=2)


def _matrix_grid(title: str, fabric: Fabric, route: Route, values: Floats, text: Callable[[float], str]) -> Grid:
    matrix = route.matrix(values, len(fabric.hosts)).tolist()
    rows = tuple(
        (host, *("-" if math.isnan(value) else text(value) for value in row))
        for host, row in zip(fabric.hosts, matrix, strict=True)
    )
    return Grid(title, ("from \\ to", *fabric.hosts), rows)
