"""How many ranks each host, and each part of a host, should hold."""

from collections.abc import Sequence

from topomap.base.errors import TopomapError, quoted
from topomap.base.units import counted
from topomap.machine.cluster import Host
from topomap.place.options import Options


def apportion(count: int, weights: Sequence[float], limits: Sequence[int]) -> list[int]:
    """Splits `count` in proportion to `weights`, with no part above its limit. The limits must add up to enough."""
    parts = [0] * len(weights)
    while remaining := count - sum(parts):
        open_parts = [index for index, limit in enumerate(limits) if parts[index] < limit]
        total = sum(weights[index] for index in open_parts)
        due = {i: remaining * (weights[i] / total if total else 1 / len(open_parts)) for i in open_parts}
        whole = {index: min(int(due[index]), limits[index] - parts[index]) for index in open_parts}
        if any(parts[index] + due[index] > limits[index] for index in open_parts):
            # What a full part cannot take is shared out again among the others.
            whole = {i: limits[i] - parts[i] for i in open_parts if parts[i] + due[i] > limits[i]}
        else:
            by_remainder = sorted(open_parts, key=lambda index: whole[index] - due[index])
            for index in by_remainder[: remaining - sum(whole.values())]:
                whole[index] += 1
        for index, more in whole.items():
            parts[index] += more
    return parts


def host_capacities(ranks: int, hosts: Sequence[Host], units: Sequence[int], options: Options) -> list[int]:
    """The most ranks that each host may take, given its number of usable cores. Together they hold all the ranks."""
    room = [count // (options.threads_per_rank or 1) for count in units]
    for host, count, fit in zip(hosts, units, room, strict=True):
        if not fit:
            raise TopomapError(
                f"a rank of {options.threads_per_rank} threads does not fit the {counted(count, 'usable core')} of "
                f"{quoted(host.name)}",
                hint="lower --threads-per-rank, or count hardware threads with --hwthreads",
            )
    if options.ranks_per_node:
        return _fixed_capacities(ranks, hosts, room, options.ranks_per_node, options.oversubscribe)
    offered = [fit if host.slots is None else host.slots for host, fit in zip(hosts, room, strict=True)]
    capacities = [min(pair) for pair in zip(offered, room, strict=True)]
    if sum(capacities) >= ranks:
        return capacities
    if not options.oversubscribe:
        limit = "the hosts' slots" if sum(offered) < sum(room) else "the usable cores"
        raise TopomapError(
            f"rank {sum(capacities)} has no slot: {limit} hold {sum(capacities):,} of the {ranks:,} ranks",
            hint="describe the compute nodes with --node and --hosts or --node-count, or pass --hwthreads or "
            "--oversubscribe",
        )
    return apportion(ranks, offered, [ranks] * len(hosts))


def ranks_by_host(ranks: int, capacities: Sequence[int], options: Options) -> list[int]:
    """Fills hosts in turn when the user fixed their load or asked for packing, and otherwise loads them evenly."""
    if not fills_hosts(options):
        return apportion(ranks, capacities, capacities)
    counts = []
    for capacity in capacities:
        counts.append(min(capacity, ranks))
        ranks -= counts[-1]
    return counts


def fills_hosts(options: Options) -> bool:
    return options.pack or options.ranks_per_node is not None


def _fixed_capacities(ranks: int, hosts: Sequence[Host], room: list[int], each: int, oversubscribe: bool) -> list[int]:
    if each * len(hosts) < ranks:
        raise TopomapError(
            f"rank {each * len(hosts)} has no slot: {counted(len(hosts), 'host')} at {counted(each, 'rank')} each "
            f"cannot hold {ranks:,} ranks",
            hint="give more hosts with --hosts or --node-count, or raise --ranks-per-node",
        )
    for host, fit in zip(hosts, room, strict=True):
        limit = fit if host.slots is None else min(fit, host.slots)
        if min(each, ranks) > limit and not oversubscribe:
            raise TopomapError(
                f"--ranks-per-node is {each}, and {quoted(host.name)} has room for {limit}",
                hint="lower it or --threads-per-rank, or pass --hwthreads or --oversubscribe",
            )
    return [each] * len(hosts)
