"""The one set of rules that all traces of a program follow, and the grid that each trace then lies on."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from topomap.base.errors import FailedCheck
from topomap.base.units import listed
from topomap.trace.analysis.patterns import pattern_of
from topomap.trace.extrapolation.discovery import discover
from topomap.trace.extrapolation.groups import GroupReader
from topomap.trace.extrapolation.partners import Butterfly, Everybody, Neighbour, RankGrid, Shape
from topomap.trace.extrapolation.reading import MAX_STRAY, Reading, read
from topomap.trace.extrapolation.sample import Sample
from topomap.trace.flows import flows_of
from topomap.trace.grids import MAX_DIMENSIONS, shape_name

MAX_AXES = 6
# Readings whose misfits are closer than this are equally good.
_AS_GOOD = 0.01
# A rule with this share of one trace's bytes must have a trace of itself in every other that has room for it.
_HEAVY, _VISIBLE = 0.1, 0.002
# Shapes times pairs that are tried on one trace. It bounds the time spent on dense traffic that has no rule.
_MAX_WORK = 3e7
_MAX_READINGS = 6

OWN_SIZE = "trace the job at its own size, or keep the default order"


@dataclass(frozen=True)
class Structure:
    """For each trace, its readings on every shape that suits it: it cannot show which of its axes has a side of 1.

    All readings have the same rules for pairs and the same periodic axes. Those in `assumed_ends` never had a side
    above 2, so the traffic does not show whether they are periodic.
    """

    readings: tuple[tuple[Reading, ...], ...]
    assumed_ends: tuple[int, ...] = ()


def find_structure(samples: Sequence[Sample], axes: int | None = None) -> Structure:
    """The simplest, or if possible one with so many `axes`. Raises FailedCheck with the reason if there is none."""
    readers = [_Reader(sample) for sample in samples]
    for reader in reversed(readers):
        found = [each for base in reader.own_readings() if (each := _shared(base, readers))]
        if found:
            return _simplest([each for each in found if len(each.readings[0][0].grid.shape) == axes] or found)
    for reader in reversed(readers):
        if not reader.own_readings():
            raise FailedCheck(reader.why_no_rule(), hint=OWN_SIZE)
    raise changing_pattern([reader.own_readings()[0] for reader in readers])


def changing_pattern(readings: Sequence[Reading], evidence: str = "") -> FailedCheck:
    lines = [f"\n  {_grid_in_words(each.grid)}: {listed(each.describe())}" for each in readings]
    return FailedCheck(
        f"the pattern changes with the size{evidence}{''.join(lines)}",
        hint=f"check that these are runs of one program and input; if so, {OWN_SIZE}",
    )


def _grid_in_words(grid: RankGrid) -> str:
    sides = f" as {shape_name(grid.shape)}" * (len(grid.split(grid.axes)) > 1)
    return f"{grid.ranks:,} ranks{sides}{', periodic' * any(grid.periodic)}"


class _Reader:
    def __init__(self, sample: Sample) -> None:
        if not sample.total_bytes:
            raise FailedCheck(f"no bytes pass between the ranks in {sample}", hint="keep the default order")
        self.sample, self._groups = sample, GroupReader(sample)
        self._strides = self._possible_strides()
        self._tried: list[Reading] = []

    def _possible_strides(self) -> list[int]:
        """The steps of rank along an axis. Partners or groups show them, and a transpose's is about the job's root."""
        sample, ranks = self.sample, self.sample.ranks
        apart = np.abs(sample.dst - sample.src)
        count, carried = np.bincount(apart, minlength=ranks + 1), np.bincount(apart, sample.bytes, ranks + 1)
        common = (count >= ranks / 5) & (carried >= 1e-3 * carried.max())
        roots = {math.isqrt(int(ranks * factor)) for factor in (0.5, 1, 2)}
        # A stencil may have only diagonals.
        between = np.flatnonzero(common[:-2] & common[2:]) + 1
        # The replicas of an ensemble lie along an axis that has no partners, and the first one ends at its stride.
        replica = _first_closed_block(sample)
        strides = {*np.flatnonzero(common).tolist(), *between.tolist(), *self._groups.strides(), *roots, replica}
        return sorted((each for each in strides if 1 < each < ranks and ranks % each == 0), reverse=True)

    def _shapes(self, axes: int, outer: int = 0) -> Iterator[Shape]:
        """Those without a side of 1."""
        outer = outer or self.sample.ranks
        if axes == 1:
            yield (outer,)
            return
        for stride in self._strides:
            if stride < outer and outer % stride == 0:
                yield from ((outer // stride, *inner) for inner in self._shapes(axes - 1, stride))

    def _read_afresh(self, shape: Shape, periodic: tuple[bool, ...] | None = None) -> Reading:
        grid, rules = discover(self.sample, shape, periodic)
        self._tried.append(read(self.sample, grid, rules, self._groups.read(grid)))
        return self._tried[-1]

    def own_readings(self) -> list[Reading]:
        """Those that hold and fit best, simplest first."""
        if not self._tried:
            self._search()
        holding = [each for each in self._tried if each.holds]
        # An all-to-all's scatter can always be lessened by more rules.
        least = min((each.stray + each.uneven / 4 for each in holding), default=0)
        best = [each for each in holding if each.stray + each.uneven / 4 <= least + _AS_GOOD]
        return sorted(best, key=lambda each: each.complexity + 500 * each.stray)[:_MAX_READINGS]

    def _search(self) -> None:
        sample = self.sample
        for grid in sample.declared:
            # A program may declare an axis as periodic and send nothing round it, or the other way round.
            seen = discover(sample, grid.shape)[0].periodic
            ends = zip(grid.shape, seen, grid.periodic, strict=True)
            reading = self._read_afresh(grid.shape, tuple(shown if side > 2 else said for side, shown, said in ends))
            if reading.stray <= MAX_STRAY and _uses_its_axes(reading):
                return
        self._tried = [each for each in self._tried if not each.holds]
        for axes in range(1, MAX_AXES + 1):
            for shape in self._shapes(axes):
                if len(self._tried) * (len(sample.src) + sample.ranks) > _MAX_WORK:
                    return
                self._read_afresh(shape)
            exact = [each for each in self._tried if each.holds and each.stray < _AS_GOOD / 2]
            if any(axes >= MAX_DIMENSIONS or not _may_hide_axes(each) for each in exact):
                return

    def readings_like(self, base: Reading) -> tuple[Reading, ...]:
        """Under the rules of another trace's reading, on each shape where they hold best."""
        rules, axes = list(base.bytes), len(base.grid.shape)
        declared = [grid.shape for grid in self.sample.declared if len(grid.shape) == axes]
        trusted = any(grid.shape == base.grid.shape for grid in base.sample.declared)
        shapes = [base.grid.shape] if base.sample is self.sample else declared if trusted else []
        readings = []
        for shape in shapes or self._padded_shapes(axes):
            grid = replace(base.grid, shape=shape)
            dense = [rule.pair_count(grid) for rule in rules if isinstance(rule, Everybody)]
            if base.unsuited(grid) or max(dense, default=0) > 20 * len(self.sample.src) + 1e5:
                continue
            wanted = {rule.on(grid) for rule in base.calls}
            calls = {rule: each for rule, each in self._groups.read(grid).items() if rule in wanted}
            reading = read(self.sample, grid, rules, calls, base.bytes)
            if reading.holds and _has_the_heavy_rules(reading, base) and _has_the_heavy_rules(base, reading):
                readings.append(reading)
        least = min((each.misfit for each in readings), default=0)
        return tuple(each for each in readings if each.misfit <= least + _AS_GOOD)

    def _padded_shapes(self, axes: int) -> Iterator[Shape]:
        for split in range(axes, 0, -1):
            for sides, places in itertools.product(self._shapes(split), itertools.combinations(range(axes), split)):
                yield tuple(sides[places.index(axis)] if axis in places else 1 for axis in range(axes))

    def why_no_rule(self) -> str:
        sample = self.sample
        if with_partners := [each for each in self._tried if each.stray <= MAX_STRAY]:
            best = min(with_partners, key=lambda each: each.complexity)
            return (
                f"{sample} has regular partners on a grid of {shape_name(best.grid.shape)}, but what they send departs "
                f"from the mean by {best.uneven:.0%}, as when load is balanced or the work is uneven"
            )
        pattern = pattern_of(flows_of(sample.traffic))
        best = min(self._tried, key=lambda each: each.stray)
        whole_grid = pattern.kind == "grid" and math.prod(pattern.shape) == sample.ranks
        if whole_grid and min(pattern.shape) > 2 and pattern.share > max(0.9, 1.1 - best.stray):
            return (
                f"{sample} forms a grid of {shape_name(pattern.shape)}, but its ranks are not numbered along the axes"
            )
        return (
            f"no rule gives the partners in {sample}: the best one is wrong about {min(best.stray, 1):.0%} of the "
            "bytes, as with an unstructured mesh or a load balancer"
        )


def _first_closed_block(sample: Sample) -> int:
    """The fewest ranks from rank 0 on that have no partner among the others."""
    furthest = np.arange(sample.ranks)
    np.maximum.at(furthest, np.minimum(sample.src, sample.dst), np.maximum(sample.src, sample.dst))
    return int(np.argmax(np.maximum.accumulate(furthest) == np.arange(sample.ranks))) + 1


def _uses_its_axes(reading: Reading) -> bool:
    """A grid that was only declared says nothing."""
    grid = reading.grid
    return any(isinstance(rule, Neighbour) or rule.along(grid) != grid.axes for rule in reading.bytes) or any(
        rule.axes != grid.axes for rule in reading.calls
    )


def _may_hide_axes(reading: Reading) -> bool:
    """The stages of a butterfly are also neighbours on axes with sides of 2."""
    stages = [len(own) for rule, own in reading.bytes.items() if isinstance(rule, Butterfly)]
    return bool(stages) and len(reading.grid.shape) + sum(stages) - len(stages) <= MAX_DIMENSIONS


def _has_the_heavy_rules(reading: Reading, other: Reading) -> bool:
    """Whether each rule for pairs that matters in `other` is used here too, if it has any pairs here."""
    return all(
        reading.shares[rule] >= _VISIBLE or not len(reading.bytes[rule])
        for rule in other.bytes
        if other.shares[rule] >= _HEAVY
    )


def _shared(base: Reading, readers: Sequence[_Reader]) -> Structure | None:
    grid, declared = base.grid, any(each.shape == base.grid.shape for each in base.sample.declared)
    with_neighbours = {axis for rule in base.bytes if isinstance(rule, Neighbour) for axis in rule.along(grid)}
    short = [] if declared else [axis for axis in sorted(with_neighbours) if grid.shape[axis] == 2]
    likely = tuple(_looks_periodic(base, axis) if axis in short else ends for axis, ends in enumerate(grid.periodic))
    # A smaller trace may have a longer side there, which overrules the guess.
    for flipped in ([], *([axis] for axis in short), short):
        periodic = tuple(ends != (axis in flipped) for axis, ends in enumerate(likely))
        attempt = replace(base, grid=replace(grid, periodic=periodic))
        readings = list(itertools.takewhile(bool, (reader.readings_like(attempt) for reader in readers)))
        if len(readings) == len(readers):
            unseen = [axis for axis in short if all(own[0].grid.shape[axis] <= 2 for own in readings)]
            return Structure(tuple(readings), tuple(unseen))
        if not short:
            break
    return None


def _looks_periodic(reading: Reading, axis: int) -> bool:
    """On a periodic side of 2, one partner is both neighbours and gets twice the messages."""
    grid = reading.grid
    long = [other for other in grid.axes if grid.shape[other] > 2]
    faces = [rule for rule in reading.bytes if isinstance(rule, Neighbour) and rule.is_face]
    if reading.messages is not None:
        here, there = (
            [reading.messages[rule][0] for rule in faces if rule.along(grid)[0] in axes] for axes in ([axis], long)
        )
        if here and there and np.ptp(there) < 0.3 * np.mean(there):
            ratio = np.mean(here) / np.mean(there)
            if 0.75 < ratio < 1.25 or 1.7 < ratio < 2.5:
                return bool(ratio > 1.5)
    return bool(long) and all(grid.periodic[other] for other in long)


def _simplest(found: list[Structure]) -> Structure:
    """A halo on a grid with short sides is commoner than a butterfly of as few stages."""
    if not _may_hide_axes(found[0].readings[-1][0]):
        return found[0]
    for structure in found:
        largest = structure.readings[-1][0]
        only_halo = all(isinstance(rule, Neighbour) for rule in largest.bytes)
        pure = len(found[0].readings[-1][0].bytes) == 1
        if only_halo and (pure or len(largest.grid.shape) <= 3 or 1 not in structure.readings[0][0].grid.shape):
            return structure
    return found[0]
