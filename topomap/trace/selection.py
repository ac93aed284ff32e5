"""The work behind `Traffic.select`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from topomap.base.errors import TopomapError, quoted
from topomap.base.values import Bools, Floats, Int64s
from topomap.trace.tables import BUCKETS, UNKNOWN, Bursts, Collective, Kind, Pairs, Sizes, Timeline, Timing

if TYPE_CHECKING:
    from topomap.trace.traffic import Traffic

Range = tuple[float, float]
_DetailT = TypeVar("_DetailT", Sizes, Timeline, Bursts)

SMALLEST_IN_BUCKET = np.floor(2.0 ** (np.arange(BUCKETS) - 1))


def of_kinds(traffic: "Traffic", kinds: Iterable[Kind | str]) -> "Traffic":
    names = [kind.name.lower() for kind in Kind]
    wanted = [kind if isinstance(kind, Kind) else _index_of(kind, names, "kind") for kind in kinds]
    traffic = _with_rows(traffic, np.isin(traffic.pairs.kind, wanted))
    return traffic if Kind.COLLECTIVE in wanted else replace(traffic, collectives=())


def of_phases(traffic: "Traffic", phases: Iterable[str]) -> "Traffic":
    wanted = [_index_of(phase, list(traffic.phases), "phase") for phase in phases]
    traffic = _with_rows(traffic, np.isin(traffic.pairs.phase, wanted))
    if (timing := traffic.timing) is not None:
        timing = replace(
            timing,
            spans=timing.spans.take(np.isin(timing.spans.phase, wanted)),
            calls=timing.calls.take(np.isin(timing.calls.phase, wanted)),
            gaps=timing.gaps.take(np.isin(timing.gaps.phase, wanted)),
        )
    return replace(traffic, timing=timing, collectives=tuple(c for c in traffic.collectives if c.phase in wanted))


def within(traffic: "Traffic", time_s: Range | None, message_bytes: Range | None) -> "Traffic":
    for name, bounds in (("time_s", time_s), ("message_bytes", message_bytes)):
        if bounds is not None and np.shape(bounds) != (2,):
            raise TopomapError(f"{name} cannot be {quoted(bounds)}", hint="give a start and an end, as in (0, 1024)")
    narrowed = traffic if time_s is None else _in_time(traffic, time_s)
    if message_bytes is not None:
        sized = _of_size(traffic, message_bytes)
        narrowed = replace(
            narrowed,
            pairs=sized.pairs if time_s is None else _in_both(traffic.pairs, narrowed.pairs, sized.pairs),
            sizes=sized.sizes if time_s is None else None,
            collectives=_collectives_of_size(narrowed.collectives, message_bytes),
            timing=None,
        )
    return _with_rows(narrowed, (narrowed.pairs.messages > 0) | (narrowed.pairs.bytes > 0))


def _index_of(name: str, names: list[str], noun: str) -> int:
    if name not in names:
        raise TopomapError(f"there is no {noun} {quoted(name)}", hint=f"choose from {', '.join(map(quoted, names))}")
    return names.index(name)


def _with_rows(traffic: "Traffic", kept: Bools) -> "Traffic":
    """Drops rows of the pairs, and whatever refers to them."""
    new_row = np.cumsum(kept) - 1

    def renumbered(details: _DetailT) -> _DetailT:
        details = details.take(kept[details.pair])
        return replace(details, pair=new_row[details.pair])

    if (timing := traffic.timing) is not None:
        timing = replace(timing, timeline=renumbered(timing.timeline), bursts=renumbered(timing.bursts))
    sizes = None if traffic.sizes is None else renumbered(traffic.sizes)
    return replace(traffic, pairs=traffic.pairs.take(kept), sizes=sizes, timing=timing)


def _in_range(values: Floats, bounds: Range) -> Bools:
    return (bounds[0] <= values) & (values < bounds[1])


def _sum_by_pair(pair: Int64s, values: Int64s, rows: int) -> Int64s:
    sums = np.zeros(rows, np.int64)
    np.add.at(sums, pair, values)
    return sums


def _totals(pairs: Pairs, details: Sizes | Timeline) -> Pairs:
    return replace(
        pairs,
        bytes=_sum_by_pair(details.pair, details.bytes, len(pairs)),
        messages=_sum_by_pair(details.pair, details.messages, len(pairs)),
    )


def require_timing(traffic: "Traffic") -> Timing:
    if traffic.timing is None:
        raise TopomapError("this traffic has no timing", hint="record it with `topomap trace`, without --counts-only")
    return traffic.timing


def _in_time(traffic: "Traffic", time_s: Range) -> "Traffic":
    timing = require_timing(traffic)
    wanted = _in_range((np.arange(timing.intervals) + 0.5) * timing.interval_s, time_s)
    timeline = timing.timeline.take(wanted[timing.timeline.interval])
    collectives = []
    for collective in traffic.collectives:
        if collective.calls_by_interval is not None and (by_interval := collective.calls_by_interval * wanted).any():
            calls = int(by_interval.sum())
            share = np.rint(collective.bytes * (calls / collective.calls))
            collectives.append(replace(collective, calls=calls, bytes=share, calls_by_interval=by_interval))
    return replace(
        traffic,
        pairs=_totals(traffic.pairs, timeline),
        collectives=tuple(collectives),
        sizes=None,
        timing=replace(timing, timeline=timeline),
    )


def _of_size(traffic: "Traffic", message_bytes: Range) -> "Traffic":
    sizes = complete_sizes(traffic)
    sizes = sizes.take(_in_range(SMALLEST_IN_BUCKET, message_bytes)[sizes.bucket])
    return replace(traffic, pairs=_totals(traffic.pairs, sizes), sizes=sizes)


def complete_sizes(traffic: "Traffic") -> Sizes:
    """A histogram with bytes for every pair. A pair that has none counts as messages of its mean size.

    Where only messages were counted, a pair's bytes are shared among its buckets by their messages and sizes.
    """
    pairs, sizes = traffic.pairs, Sizes.empty() if traffic.sizes is None else traffic.sizes
    if (pairs.messages == UNKNOWN).any():
        raise TopomapError(
            "this traffic has no message counts, so its sizes are unknown", hint="record it with `topomap trace`"
        )
    weight = sizes.messages * SMALLEST_IN_BUCKET[sizes.bucket]
    share = weight / np.maximum(np.bincount(sizes.pair, weight, len(pairs)), 1)[sizes.pair]
    shared_bytes = np.rint(pairs.bytes[sizes.pair] * share).astype(np.int64)
    bare = np.setdiff1d(np.arange(len(pairs)), sizes.pair)
    mean_bucket = _bucket_of(pairs.bytes[bare] / np.maximum(pairs.messages[bare], 1))
    return Sizes.concat(
        [
            replace(sizes, bytes=np.where(sizes.bytes == UNKNOWN, shared_bytes, sizes.bytes)),
            Sizes(bare, mean_bucket.astype(np.uint8), pairs.messages[bare], pairs.bytes[bare]),
        ]
    )


def _bucket_of(message_bytes: Floats) -> Int64s:
    return np.searchsorted(SMALLEST_IN_BUCKET, message_bytes, side="right") - 1


def _collectives_of_size(collectives: tuple[Collective, ...], message_bytes: Range) -> tuple[Collective, ...]:
    buckets = _bucket_of(np.array([collective.bytes.mean() / collective.calls for collective in collectives]))
    wanted = _in_range(SMALLEST_IN_BUCKET[buckets], message_bytes)
    return tuple(replace(c, calls_by_interval=None) for c, keep in zip(collectives, wanted, strict=True) if keep)


def _in_both(whole: Pairs, one: Pairs, other: Pairs) -> Pairs:
    """The overlap of two parts of the same rows, if the parts are independent."""
    return replace(
        whole,
        bytes=np.rint(one.bytes * (other.bytes / np.maximum(whole.bytes, 1))),
        messages=np.rint(one.messages * (other.messages / np.maximum(whole.messages, 1))),
    )
