"""An Open MPI rankfile in words, as CSV and as plain data."""

from collections.abc import Iterator

from topomap.base.indexes import format_list
from topomap.base.summary import Grid, Summary
from topomap.base.units import counted
from topomap.place.rankfile import Rankfile, evident_overlaps
from topomap.report.csv_tables import csv_line

_SAMPLE = 8


def summarise_rankfile(rankfile: Rankfile) -> Summary:
    by_host = rankfile.ranks_by_host()
    least, most = min(map(len, by_host.values())), max(map(len, by_host.values()))
    each = f"{least}" if least == most else f"{least} to {most}"
    unit = rankfile.unit or "cores, unless mpirun is told to use hardware threads"
    summary: Summary = [
        f"An Open MPI rankfile: {counted(rankfile.ranks, 'rank')} on {counted(len(by_host), 'host')}, "
        f"{each} per node. Slots are logical {unit}."
    ]
    if shared := list(evident_overlaps(rankfile)):
        first, second = shared[0]
        more = f" In all, {len(shared):,} ranks overlap an earlier one." * (len(shared) > 1)
        summary.append(f"Ranks {first} and {second} overlap: their slots on {rankfile.hosts[first]} share CPUs.{more}")
    hosts = tuple((host, _cut(format_list(ranks))) for host, ranks in list(by_host.items())[:_SAMPLE])
    ranks = tuple(
        (str(rank), rankfile.hosts[rank], rankfile.slots[rank]) for rank in range(min(rankfile.ranks, _SAMPLE))
    )
    whole = len(ranks) == rankfile.ranks
    return [
        *summary,
        Grid("Hosts" if len(hosts) == len(by_host) else "The first hosts", ("host", "ranks"), hosts, labels=2),
        Grid("Ranks" if whole else "The first ranks (--csv lists them all)", ("rank", "host", "slot"), ranks, labels=3),
        "`topomap place TRAFFIC --baseline FILE` scores a plan against a rankfile.",
    ]


def _cut(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else text[:limit].rpartition(",")[0] + ",..."


def rankfile_csv(rankfile: Rankfile) -> Iterator[str]:
    yield "rank,host,slot\n"
    for row in zip(range(rankfile.ranks), rankfile.hosts, rankfile.slots, strict=True):
        yield csv_line(row) + "\n"


def rankfile_data(rankfile: Rankfile) -> dict[str, object]:
    position = {host: index for index, host in enumerate(dict.fromkeys(rankfile.hosts))}
    return {
        "type": "rankfile",
        "ranks": rankfile.ranks,
        "hosts": list(position),
        "host": [position[host] for host in rankfile.hosts],
        "slot": rankfile.slots,
        "unit": rankfile.unit,
        "overlaps": list(evident_overlaps(rankfile)),
    }
