"""Plans, traffic and machines as CSV, in pieces, so that a table of any length takes little memory."""

import csv
import io
from collections.abc import Iterable, Iterator

from topomap.base.errors import TopomapError
from topomap.base.indexes import format_list
from topomap.machine.cluster import Cluster
from topomap.place.plan import Binding, Plan
from topomap.trace.collectives import pair_blocks
from topomap.trace.tables import UNKNOWN
from topomap.trace.traffic import Traffic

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
