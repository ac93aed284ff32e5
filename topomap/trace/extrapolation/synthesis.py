"""Makes the traffic of a grid from the rules and their laws, in time and memory linear in its pairs."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from topomap.base.errors import TopomapError
from topomap.base.values import Floats
from topomap.trace.extrapolation.groups import GroupWriter
from topomap.trace.extrapolation.partners import Everybody, Links, Partners, RankGrid
from topomap.trace.extrapolation.reading import Reading
from topomap.trace.extrapolation.volumes import Volumes
from topomap.trace.tables import UNKNOWN, Kind, Pairs, merged
from topomap.trace.traffic import Traffic

# A larger all-to-all is written as a collective.
_MAX_LISTED_PAIRS = 1 << 20
# A kind or phase with less than this share of a rule's bytes only happens to use some of the same pairs.
_MIN_SHARE = 0.01
# Rows are sorted in blocks of about so many, which stay in the cache.
_BLOCK_ROWS = 1 << 17
_MAX_COUNT = 2.0**56

_KindAndPhase = tuple[Kind, int]


@dataclass(frozen=True)
class _Level:
    """Pairs in the order of their senders, which all carry the same."""

    links: Links
    bytes: int
    messages: int


def synthesise(
    largest: Reading, volumes: Volumes, grid: RankGrid, max_listed_pairs: float = _MAX_LISTED_PAIRS
) -> Traffic:
    """With the phases and the library of the `largest` trace. Rules that `volumes` never saw are left out."""
    traced, writer = largest.sample.traffic, GroupWriter(grid)
    levels: dict[_KindAndPhase, list[_Level]] = collections.defaultdict(list)
    shares = _shares_of_layers(largest)
    for rule in filter(volumes.knows, largest.bytes):
        if isinstance(rule, Everybody) and rule.pair_count(grid) > max_listed_pairs:
            sent, counts = volumes.pairs(rule, grid, 1)
            for (_, phase), (of_bytes, of_messages) in shares[rule].items():
                messages = 1 if counts is None else counts[0] * of_messages
                writer.add_all_to_all(rule.axes, phase, _count(sent[0] * of_bytes), messages)
            continue
        links = [_by_sender(each) for each in rule.levels_if_any(grid)]
        sent, counts = volumes.pairs(rule, grid, len(links))
        for layer, (of_bytes, of_messages) in shares[rule].items():
            for level in np.flatnonzero(sent).tolist():
                messages = UNKNOWN if counts is None else _count(counts[level] * of_messages)
                levels[layer].append(_Level(links[level], _count(sent[level] * of_bytes), messages))
    for group_rule, calls, size_factor, count_factor in volumes.collectives(grid):
        if group_rule.phase in traced.phases:
            writer.add(group_rule, traced.phases.index(group_rule.phase), calls, size_factor, count_factor)
    if largest.sample.one_sided:
        levels = {layer: [half for level in own for half in _upwards(level)] for layer, own in levels.items()}
    return Traffic(
        grid.ranks,
        _rows(levels, grid.ranks),
        traced.phases,
        tuple(writer.groups),
        tuple(writer.collectives),
        mpi_library=traced.mpi_library,
        directed=not largest.sample.one_sided,
    )


def _count(value: float) -> int:
    if value > _MAX_COUNT:
        raise TopomapError(f"one pair would carry {value:.3g} bytes or messages", hint="scale the weights down")
    return max(round(value), 1)


def _shares_of_layers(reading: Reading) -> dict[Partners, dict[_KindAndPhase, tuple[float, float]]]:
    """How each rule's bytes and messages are divided among the kinds and phases."""
    layers, incidence = reading.sample.layers(), reading.incidence
    if len(layers) <= 1:
        return {rule: {(layer.kind, layer.phase): (1, 1) for layer in layers} for rule in reading.bytes}
    fits = [[incidence.by_rule(incidence.fit(column)) for column in (each.bytes, each.messages)] for each in layers]
    shares = {}
    for rule in reading.bytes:
        totals: Floats = np.array([[weights[rule].sum() for weights in fit] for fit in fits]) + 1e-300
        used = np.flatnonzero(totals[:, 0] >= _MIN_SHARE * totals[:, 0].max())
        parts = (totals / totals[used].sum(axis=0)).tolist()
        shares[rule] = {(layers[at].kind, layers[at].phase): (parts[at][0], parts[at][1]) for at in used}
    return shares


def _by_sender(links: Links) -> Links:
    src, dst = links
    if (src[1:] >= src[:-1]).all():
        return links
    order = np.argsort(src, kind="stable")
    return src[order], dst[order]


def _upwards(level: _Level) -> Iterator[_Level]:
    """With the lower rank of each pair first."""
    src, dst = level.links
    yield replace(level, links=(src[src < dst], dst[src < dst]))
    yield replace(level, links=_by_sender((dst[src > dst], src[src > dst])))


def _rows(levels: dict[_KindAndPhase, list[_Level]], ranks: int) -> Pairs:
    """Sorted and merged, a block of senders at a time."""
    room = sum(len(level.links[0]) for own in levels.values() for level in own)
    columns = {name: np.empty(room, column.dtype) for name, column in Pairs.empty().columns().items()}
    filled = 0
    for (kind, phase), own in sorted(levels.items()):
        blocks = 1 + sum(len(level.links[0]) for level in own) // _BLOCK_ROWS
        edges = np.linspace(0, ranks, blocks + 1).astype(np.int32)
        starts = np.array([np.searchsorted(level.links[0], edges) for level in own]).reshape(len(own), blocks + 1)
        sent, messages = np.array([(level.bytes, level.messages) for level in own], np.int64).reshape(-1, 2).T
        for first, end in zip(starts.T[:-1], starts.T[1:], strict=True):
            src, dst = (
                np.concatenate([level.links[side][a:b] for level, a, b in zip(own, first, end, strict=True)])
                for side in (0, 1)
            )
            rows = merged(Pairs.of(src, dst, sent.repeat(end - first), messages.repeat(end - first), kind, phase))
            for name, column in rows.columns().items():
                columns[name][filled : filled + len(rows)] = column
            filled += len(rows)
    return Pairs(**{name: column[:filled] for name, column in columns.items()})
