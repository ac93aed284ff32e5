"""Probe results in words and tables."""

import collections
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from topomap.base.summary import Grid, Summary
from topomap.base.units import counted, format_rate, format_seconds, format_size
from topomap.base.values import Floats
from topomap.machine.fabric import Fabric
from topomap.machine.fit import describe_misfit
from topomap.machine.probe_folder import Probes, alike, typical_profile
from topomap.machine.probed import NetworkProbe, NodeProbe, Part, Route
from topomap.machine.profile import COPY_METHODS, DOUBLE_COPY, DevicePath, MemoryPath, Profile
from topomap.system.hostlist import compress_hostlist

# Healthy nodes of one build differ by a few percent; a missing memory channel of eight costs 12%.
_SLOWER = 0.1
_MEMORY_MATRICES = {
    "latency_ns": "latency",
    "loaded_latency_ns": "latency under load",
    "read_bytes_per_s": "read, one thread",
    "loaded_read_bytes_per_s": "read, one thread under load",
    "saturated_read_bytes_per_s": "read, all cores",
    "write_bytes_per_s": "write, one thread",
    "saturated_write_bytes_per_s": "write, all cores",
}
_DEVICE_COLUMNS = {
    "latency_ns": "latency",
    "send_bytes_per_s": "send",
    "receive_bytes_per_s": "receive",
    "loaded_send_bytes_per_s": "send under load",
    "loaded_receive_bytes_per_s": "receive under load",
}
_WIDEST_CORE_MATRIX = 16
_WIDEST_HOST_MATRIX = 12
_MOST_LINKS = 40


def summarise_probes(probes: Probes) -> Summary:
    summary: Summary = [*slow_nodes(probes.nodes)]
    for group in alike(probes.nodes):
        summary += _summarise_alike(group)
    return summary + (summarise_network(probes.network) if probes.network else [])


def slow_nodes(probes: Sequence[NodeProbe]) -> list[str]:
    """A sentence for each host that is slower than its like, about its worst figure.

    Its like are the hosts of which the job had the same CPUs, even if they differ in a NIC that has failed.
    """
    rivals: dict[tuple[str, str, object], dict[str, float]] = collections.defaultdict(dict)
    for probe in probes:
        like = probe.node.model, len(probe.node.cores), probe.allowed.cpus
        for name, field, value in _comparable_figures(probe.node.profile):
            rivals[name, field, like][probe.host] = value
    worst: dict[str, tuple[float, str]] = {}
    for (name, field, _), values in rivals.items():
        latency = field.endswith("_ns")
        usual = (statistics.median_low if latency else statistics.median_high)(values.values())
        for host, value in values.items():
            loss = 1 - (usual / value if latency else value / usual)
            if loss > worst.get(host, (_SLOWER, ""))[0]:
                worst[host] = loss, f"{name} is {_figure(field, value)}, against {_figure(field, usual)}"
    disturbed = {probe.host for probe in probes if any(part.doubtful for part in probe.parts.values())}
    return [
        f"{host} is slower than its like: {text}{' (but other work disturbed its probe)' * (host in disturbed)}."
        for host, (_, text) in sorted(worst.items())
    ]


def _comparable_figures(profile: Profile) -> Iterator[tuple[str, str, float]]:
    """Each with its name and field. Those under load or between cores scatter too much to judge a host by."""
    for memory in profile.memory:
        for field, title in _MEMORY_MATRICES.items():
            if (value := getattr(memory, field)) and not field.startswith("loaded"):
                yield f"node {memory.cpu_node} to memory {memory.memory_node} ({title})", field, value
    for path in profile.devices:
        for field in () if path.inferred else ("send_bytes_per_s", "receive_bytes_per_s"):
            name = f"{path.device} with memory {path.memory_node} ({_DEVICE_COLUMNS[field]})"
            yield name, field, getattr(path, field)


def _summarise_alike(group: Sequence[NodeProbe]) -> Summary:
    first, profile = group[0], typical_profile([probe.node.profile for probe in group])
    hosts = compress_hostlist([probe.host for probe in group])
    medians = " The figures are their medians." if len(group) > 1 else ""
    tables = [
        *_memory_grids(profile.memory),
        _sweep_grid(first),
        _levels_grid(profile),
        _core_grid(first),
        _copy_grid(profile),
        _device_grid(profile.devices),
        _parts_grid(group),
    ]
    return [
        f"{counted(len(group), 'host')} with {first.node.model.strip() or 'an unnamed CPU'}: {hosts}.{medians}",
        *(table for table in tables if table.rows),
        *_notes(group),
    ]


def _figure(field: str, value: float | None) -> str:
    return "-" if value is None else format_seconds(value / 1e9) if field.endswith("_ns") else format_rate(value)


def _matrix(title: str, corner: str, cells: Mapping[tuple[int, int], str]) -> Grid:
    rows, columns = (sorted({cell[axis] for cell in cells}) for axis in (0, 1))
    body = tuple((str(row), *(cells.get((row, column), "-") for column in columns)) for row in rows)
    return Grid(title, (corner, *map(str, columns)), body)


def _memory_grids(paths: Sequence[MemoryPath]) -> list[Grid]:
    measured = {field: title for field, title in _MEMORY_MATRICES.items() if any(getattr(p, field) for p in paths)}
    if len(paths) == 1:
        rows = tuple((title, _figure(field, getattr(paths[0], field))) for field, title in measured.items())
        return [Grid("Memory", ("access", f"node {paths[0].memory_node}"), rows)]
    return [
        _matrix(
            f"Memory: {title}",
            "CPUs \\ memory",
            {(path.cpu_node, path.memory_node): _figure(field, getattr(path, field)) for path in paths},
        )
        for field, title in measured.items()
    ]


def _sweep_grid(probe: NodeProbe) -> Grid:
    rows = tuple(
        (format_size(point.size_bytes), _figure("_ns", point.latency_ns), format_rate(point.read_bytes_per_s))
        for point in probe.sweep
    )
    return Grid(f"One thread by size of buffer, on {probe.host}", ("size", "latency", "read"), rows, labels=0)


def _levels_grid(profile: Profile) -> Grid:
    levels = sorted(profile.levels.items(), key=lambda item: item[1].latency_ns)
    rows = tuple((level, _figure("_ns", s.latency_ns), format_rate(s.bandwidth_bytes_per_s)) for level, s in levels)
    return Grid("Between two CPUs", ("parting at", "latency", "bandwidth"), rows)


def _core_grid(probe: NodeProbe) -> Grid:
    """Empty unless all pairs of a few cores were measured."""
    cpus = {cpu for pair in probe.core_pairs for cpu in (pair.cpu, pair.other)}
    cores = len({probe.node.core_of[cpu] for cpu in cpus})
    whole = 2 < cores <= _WIDEST_CORE_MATRIX and len(probe.core_pairs) >= cores * (cores - 1) // 2
    pairs = [pair for pair in probe.core_pairs if whole and pair.level != "thread"]
    cells = {(pair.other, pair.cpu): f"{pair.latency_ns:.0f}" for pair in pairs}
    return _matrix(f"Latency between cores in ns, on {probe.host}", "CPU", cells)


def _copy_grid(profile: Profile) -> Grid:
    def describe(method: str, level: str, cold: bool) -> str:
        curve = profile.copy_curve(method, level, cold=cold)
        if curve is None:
            return "forbidden" if method in profile.forbidden_copies else "-"
        takeover = profile.takeover_bytes(method, level, cold=cold)
        verdict = (
            "" if method == DOUBLE_COPY else f", wins from {format_size(takeover)}" if takeover else ", never wins"
        )
        return format_rate(max(curve.bytes_per_s)) + verdict

    cases = dict.fromkeys((curve.level, curve.cold) for curve in profile.copies)
    rows = tuple(
        (level, "cold" if cold else "hot", *(describe(method, level, cold) for method in COPY_METHODS))
        for level, cold in cases
    )
    title = "Copies: the best rate, and the size from which a single copy beats two through shared memory"
    return Grid(title, ("parting at", "buffers", *COPY_METHODS), rows, labels=2 + len(COPY_METHODS))


def _device_grid(paths: Sequence[DevicePath]) -> Grid:
    rows = tuple(
        (
            path.device,
            str(path.memory_node),
            "inferred" if path.inferred else "measured",
            *(_figure(field, getattr(path, field)) for field in _DEVICE_COLUMNS),
        )
        for path in paths
    )
    return Grid(
        "Devices, by the NUMA node of the buffer", ("device", "node", "source", *_DEVICE_COLUMNS.values()), rows, 3
    )


def _parts_grid(group: Sequence[NodeProbe]) -> Grid:
    def row(kind: str, parts: list[Part]) -> tuple[str, ...]:
        spreads = [series.spread for part in parts for series in part.series if len(series.samples) > 1]
        return (
            kind,
            format_seconds(max(part.seconds for part in parts)),
            f"{statistics.median(spreads):.1%}" if spreads else "-",
            f"{max(part.disturbed for part in parts):.0%}",
        )

    kinds = dict.fromkeys(kind for probe in group for kind in probe.parts)
    rows = tuple(row(kind, [probe.parts[kind] for probe in group if kind in probe.parts]) for kind in kinds)
    return Grid("How far to trust this", ("probe", "took", "typical spread", "disturbed samples"), rows)


def _notes(group: Sequence[NodeProbe]) -> list[str]:
    hosts = collections.defaultdict(list)
    for probe in group:
        for kind, part in probe.parts.items():
            for note in (*part.notes, *["other work disturbed this probe, so it may read too slow"] * part.doubtful):
                hosts[kind, note].append(probe.host)
    return [
        f"{kind}{f' on {compress_hostlist(names)}' * (len(names) < len(group))}: {note}."
        for (kind, note), names in hosts.items()
    ]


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
    if probe.routes and len(fabric.hosts) <= _WIDEST_HOST_MATRIX:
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
