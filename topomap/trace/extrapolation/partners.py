"""Rules that say who sends to whom on a grid of ranks of any shape.

A new kind of partner is a subclass of `Partners` here, and a line in `discovery` that tries it.
"""

import abc
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from topomap.base.units import listed
from topomap.base.values import Int32s
from topomap.trace.grids import shifted_pairs

Shape = tuple[int, ...]
Axes = tuple[int, ...]
Links = tuple[Int32s, Int32s]
"""Senders and their receivers."""

Survivors = Literal["all", "first", "last", "first along", "last along"]
"""Who is left on a coarser level: everybody, or one rank of each block, or one plane of each along the stride."""


@dataclass(frozen=True)
class RankGrid:
    """Ranks in row-major order. A program whose first axis runs fastest has its axes here in reverse."""

    shape: Shape
    periodic: tuple[bool, ...]

    @property
    def ranks(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> Axes:
        return tuple(range(len(self.shape)))

    def size(self, axes: Axes) -> int:
        return math.prod(self.shape[axis] for axis in axes)

    def split(self, axes: Axes) -> Axes:
        """Those of `axes` that have more than one rank along them."""
        return tuple(axis for axis in axes if self.shape[axis] > 1)

    def slices(self, axes: Axes) -> Int32s:
        """A row for each set of ranks that differ only along `axes`: lines, planes, or the whole job."""
        others = [axis for axis in self.axes if axis not in axes]
        ranks = np.arange(self.ranks, dtype=np.int32).reshape(self.shape)
        return ranks.transpose(*others, *axes).reshape(-1, self.size(axes))

    def where(self, axes: Axes) -> str:
        """In words, with axes counted from 1."""
        if axes == self.axes:
            return "among all ranks"
        return f"along {'axis' if len(axes) == 1 else 'axes'} {listed(axis + 1 for axis in axes)}"


class Partners(abc.ABC):
    """One rule. Its pairs come in levels, and all pairs of a level carry the same."""

    complexity = 2.0
    """What it takes to state the rule. Of two readings of a trace, the simpler one is believed."""

    @abc.abstractmethod
    def levels(self, grid: RankGrid) -> list[Links]:
        """None of them is empty, and no rank is its own partner."""

    @abc.abstractmethod
    def along(self, grid: RankGrid) -> Axes:
        """The axes on which partners differ."""

    @abc.abstractmethod
    def name(self, grid: RankGrid) -> str: ...

    def suits(self, grid: RankGrid) -> bool:
        """Whether the rule has a meaning on this shape."""
        return True

    def levels_if_any(self, grid: RankGrid) -> list[Links]:
        return self.levels(grid) if self.suits(grid) else []


@dataclass(frozen=True)
class Halo(Partners):
    """Partners in one direction, which exchange the face, edge or corner of their parts that looks that way."""

    offset: tuple[int, ...]

    def along(self, grid: RankGrid) -> Axes:
        return tuple(axis for axis, step in enumerate(self.offset) if step)


@dataclass(frozen=True)
class Neighbour(Halo):
    @property
    def complexity(self) -> float:  # type: ignore[override]
        return max(map(abs, self.offset))

    @property
    def is_face(self) -> bool:
        return sum(map(abs, self.offset)) == 1

    def levels(self, grid: RankGrid) -> list[Links]:
        return _used([shifted_pairs(grid.shape, self.offset, grid.periodic)])

    def name(self, grid: RankGrid) -> str:
        if self.complexity > 1:
            return "further neighbours"
        return "neighbours" if self.is_face else "diagonal neighbours"


@dataclass(frozen=True)
class Strides(Halo):
    """Partners at 2, 4, 8… times the offset, as on the levels of multigrid: `depth` of them, or as many as fit."""

    survivors: Survivors
    depth: int | None = None

    def levels(self, grid: RankGrid) -> list[Links]:
        fitting = max((min(grid.shape[axis] for axis in self.along(grid)) - 1).bit_length() - 1, 0)
        return _used([self._level(grid, 2 << level) for level in range(min(fitting, self.depth or fitting))])

    def _level(self, grid: RankGrid, stride: int) -> Links:
        src, dst = shifted_pairs(grid.shape, [step * stride for step in self.offset], grid.periodic)
        if self.survivors == "all":
            return src, dst
        kept = np.ones(len(src), bool)
        for axis in self.along(grid) if "along" in self.survivors else grid.axes:
            side = grid.shape[axis]
            survivor = 0 if "first" in self.survivors else min(stride, side) - 1
            kept &= src // math.prod(grid.shape[axis + 1 :]) % side % stride == survivor
        return src[kept], dst[kept]

    def name(self, grid: RankGrid) -> str:
        return "neighbours at doubling strides"


@dataclass(frozen=True)
class _InSlices(Partners):
    axes: Axes

    def along(self, grid: RankGrid) -> Axes:
        return self.axes

    def levels(self, grid: RankGrid) -> list[Links]:
        members = grid.slices(self.axes)
        positions = self._positions(np.arange(members.shape[1], dtype=np.int32))
        return _used([(members[:, src].ravel(), members[:, dst].ravel()) for src, dst in positions])

    @abc.abstractmethod
    def _positions(self, everybody: Int32s) -> list[Links]:
        """The levels within one slice."""


class Butterfly(_InSlices):
    """Positions in a slice that differ in one bit, with a level for each bit."""

    complexity = 3.0

    def _positions(self, everybody: Int32s) -> list[Links]:
        return [(everybody, everybody ^ (1 << bit)) for bit in range(len(everybody).bit_length() - 1)]

    def suits(self, grid: RankGrid) -> bool:
        return grid.size(self.axes).bit_count() == 1

    def name(self, grid: RankGrid) -> str:
        return f"a butterfly {grid.where(self.axes)}"


class Everybody(_InSlices):
    def _positions(self, everybody: Int32s) -> list[Links]:
        src, dst = np.repeat(everybody, len(everybody)), np.tile(everybody, len(everybody))
        return [(src[src != dst], dst[src != dst])]

    def pair_count(self, grid: RankGrid) -> int:
        return grid.ranks * (grid.size(self.axes) - 1)

    def name(self, grid: RankGrid) -> str:
        return f"an all-to-all {grid.where(self.axes)}"


class Opposite(_InSlices):
    """The partner is half-way round the slice."""

    def _positions(self, everybody: Int32s) -> list[Links]:
        return [(everybody, np.roll(everybody, len(everybody) // 2))] if len(everybody) > 1 else []

    def suits(self, grid: RankGrid) -> bool:
        return grid.size(self.axes) % 2 == 0 or grid.size(self.axes) == 1

    def name(self, grid: RankGrid) -> str:
        return f"a partner half-way round {grid.where(self.axes)}"


@dataclass(frozen=True)
class Ring(_InSlices):
    """The next rank or the previous one, across the ends of the grid's lines."""

    step: int

    def _positions(self, everybody: Int32s) -> list[Links]:
        return [(everybody, np.roll(everybody, -self.step))] if len(everybody) > 1 else []

    def name(self, grid: RankGrid) -> str:
        return f"a ring {grid.where(self.axes)}"


@dataclass(frozen=True)
class Hub(_InSlices):
    """The first (0) or the last (-1) rank of a slice sends to all the others, or they send to it."""

    root: int
    sends: bool

    def _positions(self, everybody: Int32s) -> list[Links]:
        others = np.delete(everybody, self.root)
        hub = np.full_like(others, everybody[self.root])
        return [(hub, others) if self.sends else (others, hub)]

    def name(self, grid: RankGrid) -> str:
        return f"a hub {grid.where(self.axes)}"


@dataclass(frozen=True)
class Transpose(Partners):
    """Two axes change places.

    Programs differ in what that means where the sides differ. They transpose `blocks` of ranks along the longer axis,
    or number the ranks again by `columns`. A trace on a `square` does not tell which.
    """

    axes: tuple[int, int]
    manner: Literal["square", "blocks", "columns"]

    def along(self, grid: RankGrid) -> Axes:
        return self.axes

    def suits(self, grid: RankGrid) -> bool:
        short, long = sorted(grid.shape[axis] for axis in self.axes)
        return {"square": short == long, "blocks": long % short == 0, "columns": True}[self.manner]

    def levels(self, grid: RankGrid) -> list[Links]:
        rows, columns = (grid.shape[axis] for axis in self.axes)
        members, short = grid.slices(self.axes), min(rows, columns)
        if self.manner == "columns":
            src, dst = members.reshape(-1, rows, columns).swapaxes(1, 2).ravel(), members.ravel()
        else:
            src = members.ravel()
            dst = members.reshape(-1, short, rows // short, short, columns // short).swapaxes(1, 3).ravel()
        return _used([(src[src != dst], dst[src != dst])])

    def name(self, grid: RankGrid) -> str:
        return f"a transpose of axes {listed(axis + 1 for axis in self.axes)}"


def _used(levels: list[Links]) -> list[Links]:
    return [links for links in levels if len(links[0])]
