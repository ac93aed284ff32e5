"""Cuts one host's cores into equal shares, one a rank, before it is known which rank gets which."""

import itertools
from collections.abc import Callable, Sequence

from topomap.base.indexes import Indexes
from topomap.model.devices import LOCAL_DISTANCE, distance_table
from topomap.model.host import Branch, cpus_of, hierarchy
from topomap.place.options import Options
from topomap.place.slots.devices import choose_gpus
from topomap.place.slots.resources import Resources
from topomap.place.slots.spread import apportion

Share = tuple[Indexes, ...]
"""The units of one rank, in hwloc's order."""


def widest_share(resources: Resources, ranks: int, options: Options) -> int:
    """The most units that each rank can have without straddling NUMA nodes or leaving its GPU behind."""
    widths = range(len(_units(resources, ranks, 1, options)) // ranks, 0, -1)
    tests: list[Callable[[Resources, list[Share]], bool]] = [_respects_numa]
    if _follows_gpus(resources, ranks, options):
        tests.append(_near_gpus)
    for required in (tests, tests[:1]):
        for width in widths:
            shares = carve(resources, ranks, width, options)
            if all(test(resources, shares) for test in required):
                return width
    return 1


def carve(resources: Resources, ranks: int, width: int, options: Options) -> list[Share]:
    """`ranks` shares of `width` units each. They are disjoint unless there are too few units."""
    units = _units(resources, ranks, width, options)
    distinct = min(ranks, len(units) // width)
    weights = _unit_weights(resources, units, _follows_gpus(resources, ranks, options))

    def cut(branch: Branch, count: int) -> list[tuple[int, ...]]:
        if not count or not branch.parts:
            return [branch.items] * count
        room = [len(part.items) // width for part in branch.parts]
        if sum(room) >= count:
            counts = apportion(count, [sum(weights[item] for item in part.items) for part in branch.parts], room)
            return [share for part, fit in zip(branch.parts, counts, strict=True) for share in cut(part, fit)]
        whole = [share for part, fit in zip(branch.parts, room, strict=True) for share in cut(part, fit)]
        taken = {item for share in whole for item in share}
        leftovers = [[item for item in part.items if item not in taken] for part in branch.parts]
        return whole + _from_leftovers(leftovers, count - len(whole), width)

    if options.pack:
        chosen = [tuple(range(first, first + width)) for first in range(0, distinct * width, width)]
    else:
        chosen = sorted(cut(hierarchy(resources.node, units), distinct))
    return [tuple(units[item] for item in chosen[rank * distinct // ranks]) for rank in range(ranks)]


def _from_leftovers(leftovers: list[list[int]], count: int, width: int) -> list[tuple[int, ...]]:
    """Shares that must span several parts. Each starts where a part does, if that leaves enough for the rest."""
    pool = [item for part in leftovers for item in part]
    starts = [0, *itertools.accumulate(map(len, leftovers))]
    shares, position = [], 0
    for index in range(count):
        latest = len(pool) - (count - index) * width
        even = index * len(pool) / count
        position = min((s for s in starts if position <= s <= latest), key=lambda s: abs(s - even), default=position)
        shares.append(tuple(pool[position : position + width]))
        position += width
    return shares


def _units(resources: Resources, ranks: int, width: int, options: Options) -> tuple[Indexes, ...]:
    """The slowest rank sets the pace, so slower cores stay idle when the fastest are enough."""
    enough = options.core_kind == "auto" and len(resources.fastest_units) >= ranks * width
    return resources.fastest_units if enough else resources.units


def _follows_gpus(resources: Resources, ranks: int, options: Options) -> bool:
    return bool(resources.gpus) and (options.gpus_per_rank is not None or ranks == len(resources.gpus))


def _unit_weights(resources: Resources, units: Sequence[Indexes], follow_gpus: bool) -> list[float]:
    """Ranks are spread evenly over the cores, or over the GPUs. Being near a device settles ties."""
    tie = 1e-6
    weights = [tie if follow_gpus else 1.0] * len(units)
    pulls = [(gpu.near_cpus, 1.0 if follow_gpus else tie) for gpu in resources.gpus]
    for near_cpus, pull in pulls + [(nic.near_cpus, tie) for nic in resources.nics]:
        near = [index for index, unit in enumerate(units) if unit[0] in near_cpus]
        for index in near:
            weights[index] += pull / len(near)
    return weights


def _respects_numa(resources: Resources, shares: list[Share]) -> bool:
    """Whether each share either lies in one NUMA node or has its nodes to itself."""
    homes = [set(resources.node.homes(cpus_of(share))) for share in shares]
    return all(len(own) <= 1 or sum(not own.isdisjoint(other) for other in homes) == 1 for own in homes)


def _near_gpus(resources: Resources, shares: list[Share]) -> bool:
    distances = distance_table(resources.node, [cpus_of(share) for share in shares], resources.gpus)
    return all(distances[share, gpus[0]] <= LOCAL_DISTANCE for share, gpus in enumerate(choose_gpus(distances, 1)))
