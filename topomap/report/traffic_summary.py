"""Traffic in words."""

import collections

import numpy as np

from topomap.base.summary import Grid, Summary
from topomap.base.units import counted, format_bytes, format_size
from topomap.report.analysis import summarise_analysis
from topomap.trace.analysis.overview import analyse
from topomap.trace.tables import UNKNOWN, Kind, Pairs
from topomap.trace.traffic import Traffic

KIND_NAMES = {Kind.P2P: "point-to-point", Kind.RMA: "one-sided", Kind.COLLECTIVE: "collective, as pairs"}
_HEAVIEST_PAIRS = 5


def summarise_traffic(traffic: Traffic) -> Summary:
    return [*introduce_traffic(traffic), *summarise_analysis(analyse(traffic)), *traffic_tables(traffic)]


def introduce_traffic(traffic: Traffic) -> Summary:
    facts = [f"Traffic of {counted(traffic.ranks, 'rank')}"]
    if traffic.binding is not None:
        facts.append(f"on {counted(len(traffic.binding.hosts), 'host')}")
    if traffic.mpi_library:
        facts.append(f"under {traffic.mpi_library}")
    summary: Summary = [" ".join(facts) + ("." if traffic.directed else ", as undirected edges.")]
    if traffic.partial:
        summary.append("The trace is partial: it lacks the end of the job, or some ranks.")
    return summary


def traffic_tables(traffic: Traffic) -> Summary:
    summary: Summary = []
    if len(traffic.pairs):
        summary += [_totals(traffic), _heaviest(traffic.pairs)]
    if traffic.collectives:
        summary.append(_collectives(traffic))
    return [*summary, *(f"Note: {note}" for note in traffic.notes)]


def _messages(pairs: Pairs) -> str:
    return "unknown" if (pairs.messages == UNKNOWN).any() else f"{pairs.messages.sum(dtype=float):,.0f}"


def _totals(traffic: Traffic) -> Grid:
    pairs = traffic.pairs
    starts = np.flatnonzero(np.r_[True, (np.diff(pairs.kind) != 0) | (np.diff(pairs.phase) != 0)]).tolist()
    parts = [pairs.take(slice(start, stop)) for start, stop in zip(starts, [*starts[1:], None], strict=True)]
    rows = tuple(
        (
            KIND_NAMES[Kind(part.kind[0])],
            traffic.phases[part.phase[0]],
            f"{len(part):,}",
            _messages(part),
            format_bytes(part.bytes.sum(dtype=float)),
        )
        for part in parts
    )
    return Grid("Totals", ("kind", "phase", "pairs", "messages", "bytes"), rows, labels=2)


def _heaviest(pairs: Pairs) -> Grid:
    tops = [pairs.take(slice(row, row + 1)) for row in np.argsort(-pairs.bytes, kind="stable")[:_HEAVIEST_PAIRS]]
    rows = tuple(
        (KIND_NAMES[Kind(top.kind[0])], str(top.src[0]), str(top.dst[0]), _messages(top), format_bytes(top.bytes[0]))
        for top in tops
    )
    return Grid("The heaviest pairs", ("kind", "from", "to", "messages", "bytes"), rows)


def _collectives(traffic: Traffic) -> Grid:
    calls: collections.Counter[tuple[str, int]] = collections.Counter()
    sizes: collections.defaultdict[tuple[str, int], float] = collections.defaultdict(float)
    for collective in traffic.collectives:
        key = (collective.operation, len(traffic.groups[collective.group].members))
        calls[key] += collective.calls
        sizes[key] += float(collective.bytes.mean())
    rows = tuple(
        (operation, f"{members:,}", f"{count:,}", format_size(sizes[operation, members] / max(1, count)))
        for (operation, members), count in calls.most_common()
    )
    return Grid("Collectives", ("operation", "ranks", "calls", "mean size"), rows)
