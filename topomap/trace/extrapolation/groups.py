"""Collectives whose groups are the lines or planes of a grid, or the whole job. They stay symbolic."""

import collections
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from topomap.base.values import Int32s, Int64s
from topomap.trace.extrapolation.partners import Axes, RankGrid
from topomap.trace.extrapolation.sample import Sample
from topomap.trace.tables import NO_ROOT, Collective, Group

# Calls of at most this many bytes hold counts and norms, which do not shrink with a rank's part of the problem.
_SCALAR_BYTES = 64
# The root goes round the group if this share of the members takes a turn.
_MOST_MEMBERS = 0.75

Roots = Literal["fixed", "in turn", "diagonal"]


@dataclass(frozen=True)
class GroupRule:
    """An operation that is called on every slice along `axes`, or `only_first` on the slice that has rank 0."""

    axes: Axes
    operation: str
    phase: str
    only_first: bool

    def on(self, grid: RankGrid) -> "GroupRule":
        """As it appears on this grid, where an axis with a side of 1 cannot be seen."""
        axes = grid.split(self.axes)
        whole = grid.size(axes) == grid.ranks
        return replace(self, axes=grid.axes if whole else axes, only_first=self.only_first and not whole)

    def name(self, grid: RankGrid) -> str:
        return f"{self.operation} {grid.where(self.axes)}" + " at rank 0" * self.only_first


@dataclass(frozen=True)
class Calls:
    """What a rule stands for in one trace. `records` are those of its first group, of `members` ranks.

    `delivered_bytes` is summed over all its groups, and `uneven_bytes` of them depart from the mean.
    """

    records: tuple[Collective, ...]
    members: int
    roots: Roots
    delivered_bytes: float
    uneven_bytes: float

    @property
    def count(self) -> int:
        return sum(record.calls for record in self.records)

    @property
    def call_bytes(self) -> float:
        """Of the size of call that moves most. A mean would depend on the length of the run."""
        heaviest = max(self.records, key=lambda record: float(record.bytes.mean()))
        return float(heaviest.bytes.mean()) / heaviest.calls


class GroupReader:
    """Sorts the collectives of one trace by the slices of any grid."""

    def __init__(self, sample: Sample) -> None:
        self._sample, traffic = sample, sample.traffic
        # Groups that are translations of each other are judged together: a job may have thousands.
        by_pattern: dict[bytes, list[int]] = collections.defaultdict(list)
        self._sorted = [np.sort(group.members) for group in traffic.groups]
        self._first = np.array([members[0] for members in self._sorted], np.int64)
        patterns = [(members - members[0]).tobytes() for members in self._sorted]
        for index, each in enumerate(traffic.collectives):
            if len(self._sorted[each.group]) > 1 and not traffic.groups[each.group].first_side:
                by_pattern[patterns[each.group]].append(index)
        self._patterns = [(np.frombuffer(pattern, np.int32), indexes) for pattern, indexes in by_pattern.items()]
        self._families = functools.cache(self._find_families)

    def strides(self) -> set[int]:
        """The steps of rank within the groups, and the spans of the groups: where an axis may begin or end."""
        found = set()
        for offsets, _ in self._patterns:
            step = int(offsets[1])
            run = int(np.argmax(np.r_[np.diff(offsets) != step, True])) + 1
            found |= {step, step * run, int(offsets[run % len(offsets)]), int(offsets[-1] + step)}
        return found

    def read(self, grid: RankGrid) -> dict[GroupRule, Calls]:
        """Collectives on other groups are left out."""
        found = {}
        for pattern, (offsets, _) in enumerate(self._patterns):
            axes = tuple(np.flatnonzero(np.unravel_index(offsets[-1], grid.shape)).tolist())
            if grid.size(axes) != len(offsets) or not np.array_equal((slices := grid.slices(axes))[0], offsets):
                continue
            for (operation, phase), (firsts, calls) in self._families(pattern).items():
                if (everywhere := np.array_equal(firsts, slices[:, 0])) or firsts.tolist() == [0]:
                    found[GroupRule(axes, operation, phase, not everywhere).on(grid)] = calls
        return found

    def _find_families(self, pattern: int) -> dict[tuple[str, str], tuple[Int64s, Calls]]:
        """By operation and phase: the lowest rank of each group that calls it, and the calls."""
        traffic, (offsets, indexes) = self._sample.traffic, self._patterns[pattern]
        by_call: dict[tuple[str, str], list[int]] = collections.defaultdict(list)
        for index in indexes:
            by_call[traffic.collectives[index].operation, traffic.phases[traffic.collectives[index].phase]].append(
                index
            )
        return {call: self._family(own, len(offsets)) for call, own in by_call.items()}

    def _family(self, indexes: list[int], members: int) -> tuple[Int64s, Calls]:
        records = [self._in_rank_order(self._sample.traffic.collectives[index]) for index in indexes]
        delivered = self._sample.collective_bytes[indexes]
        firsts, group = np.unique(self._first[[record.group for record in records]], return_inverse=True)
        by_group = np.bincount(group, delivered)
        uneven = np.abs(by_group - by_group.mean()).sum() + delivered @ [_spread(each.bytes) for each in records]
        own = tuple(record for record, at in zip(records, group.tolist(), strict=True) if at == 0)
        roots: Roots = "fixed"
        if len({record.root for record in own}) >= max(2, _MOST_MEMBERS * members):
            roots = "in turn"
        elif len(firsts) > 1 and all(each.root == at % members for each, at in zip(records, group, strict=True)):
            roots = "diagonal"
        return firsts, Calls(own, members, roots, float(delivered.sum()), float(uneven))

    def _in_rank_order(self, record: Collective) -> Collective:
        if record.root == NO_ROOT:
            return record
        root = self._sample.traffic.groups[record.group].members[record.root]
        return replace(record, root=int(np.searchsorted(self._sorted[record.group], root)))


def _spread(values: Int64s) -> float:
    return float(np.abs(values - values.mean()).mean() / (values.mean() or 1)) if len(values) > 1 else 0.0


class GroupWriter:
    """Collects the groups and collectives of traffic that is being made."""

    def __init__(self, grid: RankGrid) -> None:
        self._grid = grid
        self.groups: list[Group] = []
        self.collectives: list[Collective] = []
        self._start: dict[tuple[Axes, bool], range] = {}

    def indexes(self, axes: Axes, *, only_first: bool = False) -> range:
        """Of the groups that are the slices along `axes`."""
        if (key := (self._grid.split(axes), only_first)) not in self._start:
            slices: Int32s = self._grid.slices(axes)[: 1 if only_first else None]
            self._start[key] = range(len(self.groups), len(self.groups) + len(slices))
            self.groups += map(Group, slices)
        return self._start[key]

    def add(self, rule: GroupRule, phase: int, calls: Calls, size_factor: float, count_factor: float) -> None:
        """The traced calls, so many times as large and as frequent."""
        if (members := self._grid.size(rule.axes)) == 1:
            return
        records = list(_resized(calls, members, size_factor, count_factor))
        for at, group in enumerate(self.indexes(rule.axes, only_first=rule.on(self._grid).only_first)):
            for each in records:
                root = at % members if calls.roots == "diagonal" else each.root
                self.collectives.append(Collective(each.operation, group, root, phase, each.calls, each.bytes))

    def add_all_to_all(self, axes: Axes, phase: int, pair_bytes: float, pair_messages: float) -> None:
        """For pairs too many to list. Every model sends an alltoallv straight from each member to each other."""
        sent, calls = np.array([max(round(pair_bytes), 1)]), max(round(pair_messages), 1)
        self.collectives += [
            Collective("alltoallv", group, NO_ROOT, phase, calls, sent) for group in self.indexes(axes)
        ]


def _resized(calls: Calls, members: int, size_factor: float, count_factor: float) -> Iterator[Collective]:
    def record(like: Collective, root: int, count: int, call_bytes: float) -> Collective:
        if call_bytes > _SCALAR_BYTES or call_bytes == calls.call_bytes:
            call_bytes = max(call_bytes * size_factor, min(call_bytes, 1))
        return Collective(like.operation, 0, root, like.phase, count, np.array([round(call_bytes * count)]))

    if calls.roots == "in turn":
        count = max(round(calls.count * count_factor), 1)
        mean_bytes = sum(float(each.bytes.mean()) for each in calls.records) / calls.count
        for root in range(min(members, count)):
            yield record(calls.records[0], root, count // members + (root < count % members), mean_bytes)
        return
    for each in calls.records:
        root = members - 1 if each.root == calls.members - 1 else min(each.root, members - 1)
        yield record(each, root, max(round(each.calls * count_factor), 1), float(each.bytes.mean()) / each.calls)
