"""The tables of traffic, plans, machines and probes. CSV comes in pieces, so that a long table takes little memory."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from topomap.base.errors import TopomapError
from topomap.base.indexes import format_list
from topomap.machine.cluster import Cluster
from topomap.machine.fabric import Fabric
from topomap.machine.probe_folder import Probes
from topomap.place.levels import group_ranks, levels_of
from topomap.place.plan import Binding, Plan
from topomap.place.rankfile import Rankfile
from topomap.trace.analysis.character import size_histogram
from topomap.trace.analysis.phases import activity
from topomap.trace.collectives import pair_blocks
from topomap.trace.selection import SMALLEST_IN_BUCKET, require_timing
from topomap.trace.tables import UNKNOWN, Call, Kind
from topomap.trace.traffic import Traffic

Columns = Mapping[str, Any]

_ROWS_A_PIECE = 1 << 16
_BINDING_COLUMNS = ("cpus", "mems", "nics", "gpus", "memory_policy", "nic_weights", "progress_cpus")


def text_cell(text: str) -> str:
    """Keeps a spreadsheet from taking a name for a formula."""
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def csv_line(cells: Iterable[object]) -> str:
    """Without its line end."""
    line = io.StringIO()
    csv.writer(line).writerow(text_cell(cell) if isinstance(cell, str) else cell for cell in cells)
    return line.getvalue().removesuffix("\r\n")


def plan_csv(plan: Plan) -> Iterator[str]:
    yield csv_line(("rank", "host", "slot", *_BINDING_COLUMNS)) + "\n"
    hosts = [csv_line([host.name]) for host in plan.cluster.hosts]
    bindings = [_binding_cells(binding) for binding in plan.bindings]
    unbound = "," * len(_BINDING_COLUMNS)
    for first in range(0, plan.ranks, _ROWS_A_PIECE):
        piece = slice(first, first + _ROWS_A_PIECE)
        slots = enumerate(plan.slot[piece].tolist(), first)
        if plan.cluster.abstract:
            yield "".join(f"{rank},,{slot}{unbound}\n" for rank, slot in slots)
        else:
            rows = zip(slots, plan.host[piece].tolist(), plan.binding[piece].tolist(), strict=True)
            yield "".join(f"{rank},{hosts[host]},{slot},{bindings[binding]}\n" for (rank, slot), host, binding in rows)


def _binding_cells(binding: Binding) -> str:
    return csv_line(
        (
            format_list(binding.cpus),
            format_list(binding.mems),
            ",".join(binding.nics),
            ",".join(binding.gpus),
            binding.memory_policy,
            ",".join(f"{weight:.3g}" for weight in binding.nic_weights),
            format_list(binding.progress_cpus),
        )
    )


def traffic_csv(traffic: Traffic, collective_model: str | None = None) -> Iterator[str]:
    """One row a pair. An unknown message count is an empty cell."""
    yield "src,dst,bytes,messages\n"
    for block in pair_blocks(traffic, collective_model):
        for first in range(0, len(block), _ROWS_A_PIECE):
            pairs = block.take(slice(first, first + _ROWS_A_PIECE))
            rows = zip(
                *(column.tolist() for column in (pairs.src, pairs.dst, pairs.bytes, pairs.messages)), strict=True
            )
            yield "".join(f"{src},{dst},{size},{'' if count == UNKNOWN else count}\n" for src, dst, size, count in rows)


def cluster_csv(cluster: Cluster) -> Iterator[str]:
    """One row for each core of each node type. `package` and `l3` count from 0 in hwloc's order."""
    if cluster.abstract:
        raise TopomapError("an abstract machine has no cores to list", hint="leave out --csv")
    yield "type,core,cpus,kind,package,l3,mems\n"
    for index, node in enumerate(cluster.types):
        levels = [[domain for domain in node.domains if domain.level == level] for level in ("package", "l3")]
        for position, core in enumerate(node.cores):
            places = [next((at for at, d in enumerate(level) if core.cpus[0] in d.cpus), "") for level in levels]
            homes = format_list(memory.os_index for memory in node.homes(core.cpus))
            yield csv_line((index, position, format_list(core.cpus), core.kind, *places, homes)) + "\n"


def rankfile_csv(rankfile: Rankfile) -> Iterator[str]:
    yield "rank,host,slot\n"
    for row in zip(range(rankfile.ranks), rankfile.hosts, rankfile.slots, strict=True):
        yield csv_line(row) + "\n"


def collectives(traffic: Traffic) -> Columns:
    calls = traffic.collectives
    return {
        "operation": [call.operation for call in calls],
        "ranks": [len(traffic.groups[call.group].members) for call in calls],
        "phase": [traffic.phases[call.phase] for call in calls],
        "calls": [call.calls for call in calls],
        "mean_bytes": [call.bytes.mean() / call.calls for call in calls],
    }


def sizes(traffic: Traffic) -> Columns:
    if (histogram := size_histogram(traffic)) is None:
        raise TopomapError("this traffic has no message counts", hint="record it with `topomap trace`")
    used = histogram[0] > 0
    messages, sent = np.rint(histogram[:, used]).astype(np.int64)
    return {"from_bytes": SMALLEST_IN_BUCKET[used].astype(np.int64), "messages": messages, "bytes": sent}


def timeline(traffic: Traffic) -> Columns:
    timing = require_timing(traffic)
    sent = activity(traffic, timing)
    start_s = np.arange(timing.intervals) * timing.interval_s
    return {"start_s": start_s, **{f"{kind.name.lower()}_bytes": sent[kind] for kind in Kind}}


def times(traffic: Traffic) -> Columns:
    timing = require_timing(traffic)
    mpi_s = timing.mpi_s(traffic.ranks)
    by_call = {f"{call.name.lower()}_s": mpi_s[:, call] for call in Call}
    return {"rank": np.arange(traffic.ranks), "wall_s": timing.wall_s(traffic.ranks), **by_call}


def ranks(plan: Plan) -> Columns:
    columns: dict[str, Any] = {"rank": np.arange(plan.ranks), "slot": plan.slot}
    for level in levels_of(plan):
        grouping = group_ranks(plan, level)
        columns[level] = np.array(grouping.names, object)[grouping.of_rank]
    if not plan.cluster.abstract:
        cells = [(format_list(b.cpus), format_list(b.mems), ",".join(b.nics), ",".join(b.gpus)) for b in plan.bindings]
        columns |= zip(("cpus", "mems", "nics", "gpus"), np.array(cells, object)[plan.binding].T, strict=True)
    return columns


def levels(plan: Plan) -> Columns:
    if (outcome := plan.outcome) is None:
        raise TopomapError("this plan was made without traffic", hint="give `make_plan` a trace")
    levels = list(outcome.plan.crossing_bytes)
    scores = {"default_bytes": outcome.default, "plan_bytes": outcome.plan}
    return {"level": levels, **{name: [s.crossing_bytes[level] for level in levels] for name, s in scores.items()}}


def of_hosts(records: Callable[[Any], Any]) -> Callable[[Probes], list[Columns]]:
    return lambda probes: [{"host": probe.host, **vars(record)} for probe in probes.nodes for record in records(probe)]


def copies(probes: Probes) -> list[Columns]:
    return [
        {"host": probe.host, "method": c.method, "level": c.level, "cold": c.cold, "bytes": size, "bytes_per_s": rate}
        for probe in probes.nodes
        for c in probe.node.profile.copies
        for size, rate in zip(c.sizes_bytes, c.bytes_per_s, strict=True)
    ]


def network(probes: Probes) -> list[Columns]:
    hosts = fabric_of(probes).hosts
    return [
        {"route": route.name, "src": hosts[src], "dst": hosts[dst], "latency_ns": ns, "bandwidth_bytes_per_s": rate}
        for route in (probes.network.routes if probes.network else ())
        for src, dst, ns, rate in zip(route.src, route.dst, route.latency_ns, route.bandwidth_bytes_per_s, strict=True)
    ]


def fabric_of(value: Cluster | Fabric | Probes) -> Fabric:
    holder = value.network if isinstance(value, Probes) else value
    fabric = holder if isinstance(holder, Fabric) else getattr(holder, "fabric", None)
    if not isinstance(fabric, Fabric):
        raise TopomapError("there is no network in this", hint="measure one with `topomap probe network`")
    return fabric
