"""Finds the rules that one trace follows, if its ranks lie on a grid of a given shape."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import get_args

import numpy as np

from topomap.base.values import Floats, Int64s
from topomap.trace.extrapolation.partners import (
    Axes,
    Butterfly,
    Everybody,
    Hub,
    Neighbour,
    Opposite,
    Partners,
    RankGrid,
    Ring,
    Shape,
    Strides,
    Survivors,
    Transpose,
)
from topomap.trace.extrapolation.sample import Sample
from topomap.trace.grids import shifted_pairs

# A rule is followed if this share of its pairs is in use, each with more than `_TRICKLE` of their mean.
_FULL = 0.9
_TRICKLE = 0.1
# A pair that carries more than this multiple of its rule's weight has something left for another rule.
_SURPLUS = 1.5
# The reach of an eighth-order stencil.
_MAX_REACH = 4


def discover(sample: Sample, shape: Shape, periodic: tuple[bool, ...] | None = None) -> tuple[RankGrid, list[Partners]]:
    """Without `periodic`, it is read from the traffic, and an axis that is too short to show it counts as open."""
    search = _Search(sample, RankGrid(shape, periodic or (False,) * len(shape)))
    if len(sample.src):
        search.all_to_alls()
        if periodic is None:
            search.periodic_ends()
        search.sparse_rules()
    return search.grid, search.rules


class _Search:
    """Each rule that is found takes its bytes out of what is left, so that no later one claims the same pairs."""

    def __init__(self, sample: Sample, grid: RankGrid) -> None:
        self.grid = grid
        self.rules: list[Partners] = []
        self._sample = sample
        self._all = np.r_[sample.bytes, 0]
        self._left: Floats = self._all.copy()

    def all_to_alls(self) -> None:
        grid = self.grid
        for count in range(len(grid.shape), 0, -1):
            for axes in itertools.combinations(grid.axes, count):
                rule, longest = Everybody(axes), max(grid.shape[axis] for axis in axes)
                # On sides of up to 3, everybody is a neighbour.
                if longest < 4 or _FULL * rule.pair_count(grid) > np.count_nonzero(self._left):
                    continue
                [rows] = self._rows(rule)
                if np.mean(self._left[rows] > 0) >= _FULL and (longest > 5 or self._is_even(rows)):
                    self._take([rule], quantile=0.5)

    def _is_even(self, rows: Int64s) -> bool:
        """A wide stencil reaches everybody on a periodic side of 4 or 5 too, but not evenly."""
        counts = [] if self._sample.messages is None else [np.r_[self._sample.messages, 0][rows]]
        return all(np.abs(each - each.mean()).mean() < 0.2 * each.mean() for each in (self._left[rows], *counts))

    def periodic_ends(self) -> None:
        self.grid = replace(self.grid, periodic=tuple(map(self._wraps, self.grid.axes)))

    def _wraps(self, axis: int) -> bool:
        shape = self.grid.shape

        def carried(step: int) -> Floats:
            offset = [step * (other == axis) for other in self.grid.axes]
            return self._left.take(self._sample.rows_of(shifted_pairs(shape, offset, [False] * len(shape))))

        if shape[axis] <= 2:
            return False
        ways = [(carried(sign), carried(-sign * (shape[axis] - 1))) for sign in (1, -1)]
        return any(_is_full(steps) and _is_full(ends) and ends.mean() > _TRICKLE * steps.mean() for steps, ends in ways)

    def sparse_rules(self) -> None:
        grid, offsets = self.grid, self._common_offsets()
        nearest = self._followed(Neighbour(offset) for offset in offsets if max(map(abs, offset)) == 1)
        self._take(nearest)
        for survivors in get_args(Survivors):
            self._strides([rule for rule in self.rules if isinstance(rule, Neighbour)], survivors)
        further = [Neighbour(offset) for offset in offsets if max(map(abs, offset)) > 1]
        # A partner half a side away may be the last stage of a butterfly.
        halfway = [each for each in further if (2 * np.abs(each.offset) == np.maximum(grid.shape, 3)).any()]
        self._widen([each for each in further if each not in halfway])
        lines: list[Axes] = [(axis,) for axis in grid.axes if len(grid.shape) > 1]
        for axes in (grid.axes, *lines):
            self._butterfly(Butterfly(axes))
        self._widen(halfway)
        slices = [axes for axes in (grid.axes, *lines) if grid.size(axes) >= 4]
        for rule in (
            *(Opposite(axes) for axes in slices),
            *self._transposes(),
            *(Hub(axes, root, sends) for axes in slices for root in (0, -1) for sends in (True, False)),
            *(Ring(grid.axes, step) for step in (1, -1) if lines),
        ):
            if self._left.any() and self._is_mostly_left(rule):
                self._take([rule])

    def _is_mostly_left(self, rule: Partners) -> bool:
        """Some of its pairs may be those of an earlier rule, which then took its bytes with its own."""
        rows = self._rows(rule)
        return bool(rows) and _is_full(self._all[rows[0]], 0) and bool(np.mean(self._left[rows[0]] > 0) > 0.6)

    def _common_offsets(self) -> list[tuple[int, ...]]:
        """The short offsets at which nearly every rank that could have a partner has one."""
        shape, used = self.grid.shape, self._left[:-1] > 0
        sides, wraps = np.array(shape)[:, None], np.array(self.grid.periodic)[:, None]
        src, dst = (np.array(np.unravel_index(end[used], shape)) for end in (self._sample.src, self._sample.dst))
        apart = dst - src
        apart = np.where(wraps, (apart + sides // 2) % sides - sides // 2, apart)
        apart = apart[:, (np.abs(apart) <= np.clip(sides // 2, 1, _MAX_REACH)).all(axis=0)]
        box = (2 * _MAX_REACH + 1,) * len(shape)
        cells, counts = np.unique(np.ravel_multi_index(apart + _MAX_REACH, box), return_counts=True)
        offsets = np.array(np.unravel_index(cells, box)) - _MAX_REACH
        possible = np.where(wraps, sides, sides - np.abs(offsets)).prod(axis=0)
        found: list[tuple[int, ...]] = []
        for offset in offsets[:, counts >= _FULL * possible].T.tolist():
            # Half-way round a periodic axis, forwards and backwards are the same rank.
            both = wraps[:, 0] & (2 * np.abs(offset) == shape)
            found += itertools.product(*({d, -d} if twice else {d} for d, twice in zip(offset, both, strict=True)))
        return sorted(found)

    def _widen(self, further: list[Neighbour]) -> None:
        """A stencil has no holes. A long step without the shorter ones is the stride of another axis."""
        for reach in range(2, _MAX_REACH + 1):
            ring = [each for each in further if each.complexity == reach]
            nearer = [Neighbour(tuple(np.clip(each.offset, 1 - reach, reach - 1).tolist())) for each in ring]
            self._take(self._followed(each for each, inner in zip(ring, nearer, strict=True) if inner in self.rules))

    def _strides(self, directions: list[Neighbour], survivors: Survivors) -> None:
        if not self._left.any():
            return
        depths, to_the_end = {}, True
        for rule in (Strides(direction.offset, survivors) for direction in directions):
            # A few ranks' pairs are in use too if those of all are.
            if survivors != "all" and self._followed([replace(rule, survivors="all")]):
                continue
            full = [_is_full(self._left[rows]) for rows in self._rows(rule)]
            if depth := [*full, False].index(False):
                depths[rule] = depth
                to_the_end &= all(full)
        if survivors == "all" and not any(self._is_ladder(rule) for rule in depths if depths[rule] > 1):
            return
        deepest = max(depths.values(), default=0)
        self._take([replace(rule, depth=None if to_the_end and deepest > 1 else deepest) for rule in depths])

    def _is_ladder(self, rule: Strides) -> bool:
        """A wide stencil has strides of 2 and 4 too: with 3 between them, or where 4 ahead is 2 behind."""
        short = any(self.grid.periodic[axis] and self.grid.shape[axis] < 8 for axis in rule.along(self.grid))
        return not short and not self._followed([Neighbour(tuple(3 * step for step in rule.offset))])

    def _butterfly(self, rule: Butterfly) -> None:
        if not self._left.any():
            return
        levels = self._rows(rule)
        left = {bit: self._left[rows].mean() for bit, rows in enumerate(levels) if _is_full(self._left[rows])}
        if len(left) < 2 or not all(_is_full(self._all[rows], 0) for rows in levels):
            return
        # Stages carry the same, or grow or shrink by a steady factor. A step among them is the end of an axis.
        bits, sizes = np.array(list(left)), np.log(list(left.values()))
        if np.ptp(sizes - np.polyval(np.polyfit(bits, sizes, 1), bits)) < math.log(1.25):
            self._take([rule])

    def _transposes(self) -> Iterable[Transpose]:
        for one, other in itertools.combinations(self.grid.axes, 2):
            if self.grid.shape[one] == self.grid.shape[other]:
                yield Transpose((one, other), "square")
            else:
                yield from (Transpose((one, other), "blocks"), Transpose((one, other), "columns"))

    def _rows(self, rule: Partners) -> list[Int64s]:
        return [self._sample.rows_of(links) for links in rule.levels_if_any(self.grid)]

    def _followed(self, rules: Iterable[Partners]) -> list[Partners]:
        return [rule for rule in rules if (rows := self._rows(rule)) and _is_full(self._left[rows[0]])]

    def _take(self, rules: list[Partners], quantile: float = 0.25) -> None:
        self.rules += rules
        for rows in itertools.chain.from_iterable(map(self._rows, rules)):
            left = self._left[rows]
            weight = np.partition(left, at := int(quantile * len(left)))[at]
            self._left[rows] = np.where(left > _SURPLUS * weight, left - weight, 0)


def _is_full(carried: Floats, trickle: float = _TRICKLE) -> bool:
    return bool(np.count_nonzero(carried > trickle * carried.mean()) >= _FULL * len(carried))
