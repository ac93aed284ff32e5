"""Programs that write down what they would send, rank by rank, as an application's own code would decide it.

They share nothing with topomap's rules: each cuts up a real domain, finds its partners from its own coordinates, and
sizes its messages by the cells that it holds. Axes are in the program's order, which may have the first one fastest.
"""

import collections
import itertools
import math
import random
from dataclasses import dataclass, field, replace

import numpy as np

from topomap.trace.tables import NO_ROOT, CartesianTopology, Collective, Group, Pairs, merged
from topomap.trace.traffic import Traffic


def products(ranks, axes):
    if axes == 1:
        return [(ranks,)]
    sides = [side for side in range(1, ranks + 1) if ranks % side == 0]
    return [(side, *rest) for side in sides for rest in products(ranks // side, axes - 1)]


def balanced(ranks, axes):
    """The contract of MPI_Dims_create: as close together as possible, and not increasing."""
    return min(
        (shape for shape in products(ranks, axes) if list(shape) == sorted(shape, reverse=True)),
        key=lambda shape: (np.std(shape), shape),
    )


def doubling(ranks, axes):
    sides = [1] * axes
    for turn in range(ranks.bit_length() - 1):
        sides[turn % axes] *= 2
    return tuple(sides)


def least_surface(box):
    def decompose(ranks, axes):
        def surface(shape):
            part = [length / side for length, side in zip(box, shape, strict=True)]
            return round(sum(math.prod(part) / length for length in part), 9)

        return min(products(ranks, axes), key=surface)

    return decompose


def fixed_axis(axis, side):
    def decompose(ranks, axes):
        rest = list(balanced(ranks // side, axes - 1))
        return (*rest[:axis], side, *rest[axis:])

    return decompose


class Run:
    """What the ranks of one run have sent so far."""

    def __init__(self, shape, *, first_fastest=False):
        self.shape, self.ranks, self.first_fastest = shape, math.prod(shape), first_fastest
        self.phases, self.phase = ["main"], 0
        self._rows, self._groups, self._calls = [], {}, []

    def everybody(self):
        return itertools.product(*map(range, self.shape))

    def rank(self, place):
        number = 0
        for at, side in list(zip(place, self.shape, strict=True))[:: -1 if self.first_fastest else 1]:
            number = number * side + at
        return number

    def lines(self, axis):
        lines = collections.defaultdict(list)
        for place in self.everybody():
            lines[place[:axis] + place[axis + 1 :]].append(self.rank(place))
        return list(lines.values())

    def begin(self, phase):
        self.phases.append(phase)
        self.phase += 1

    def send(self, src, dst, size, times):
        self._rows.append((src, dst, round(size * times), times, 0, self.phase))

    def call(self, operation, members, size, times, root=NO_ROOT):
        sent = np.array([round(size) * times])
        self._calls.append(Collective(operation, self._group(members), root, self.phase, times, sent))

    def _group(self, members):
        return self._groups.setdefault(tuple(members), len(self._groups))

    def traffic(self, declared_periodic=None):
        grids = ()
        if declared_periodic is not None:
            grids = (CartesianTopology(self._group(range(self.ranks)), self.shape, declared_periodic),)
        pairs = merged(Pairs(*np.array(self._rows, np.int64).reshape(-1, 6).T))
        groups = tuple(Group(np.array(members)) for members in self._groups)
        return Traffic(self.ranks, pairs, tuple(self.phases), groups, tuple(self._calls), grids=grids)


@dataclass(frozen=True)
class Stencil:
    """`cells` are those of the whole domain, or with `weak` of one rank. `moved` is how many axes a step may cross."""

    cells: tuple
    periodic: tuple
    decompose: object = balanced
    first_fastest: bool = False
    weak: bool = False
    moved: int = 1
    reach: int = 1
    forwarded_ghosts: float = 0
    levels: int = 1
    idle_on_coarse_levels: bool = False
    declares: bool = False
    noise: float = 0
    weight_of_rank: object = field(default=lambda place, shape: 1)

    def shape(self, ranks):
        """Slowest axis first."""
        return self.decompose(ranks, len(self.cells))[:: -1 if self.first_fastest else 1]

    def run(self, ranks, steps=10):
        run = Run(self.decompose(ranks, len(self.cells)), first_fastest=self.first_fastest)
        self.exchange(run, steps)
        run.call("allreduce", range(ranks), 8, steps)
        run.call("bcast", range(ranks), 200, 1, root=0)
        return run.traffic(self.periodic if self.declares else None)

    def exchange(self, run, steps):
        chance = random.Random(run.ranks)
        around = itertools.product((-1, 0, 1), repeat=len(self.cells))
        directions = [each for each in around if 0 < np.count_nonzero(each) <= self.moved]
        for place, direction, level in itertools.product(run.everybody(), directions, range(self.levels)):
            stride = 2**level
            if self.idle_on_coarse_levels and any(at % stride for at in place):
                continue
            if any(step and stride >= side for step, side in zip(direction, run.shape, strict=True)):
                continue
            for hop in range(1, self.reach + 1):
                if (other := self._moved(place, [step * stride * hop for step in direction], run.shape)) is not None:
                    size = 8 * self._cells_towards(place, direction, run.shape) / 3**level / hop
                    size *= self.weight_of_rank(place, run.shape) * (1 + chance.uniform(-self.noise, self.noise))
                    run.send(run.rank(place), run.rank(other), size, steps)

    def _moved(self, place, offset, shape):
        other = []
        for at, step, side, wraps in zip(place, offset, shape, self.periodic, strict=True):
            if not wraps and not 0 <= at + step < side:
                return None
            other.append((at + step) % side)
        return other

    def _cells_towards(self, place, direction, shape):
        count, first_moved = 1, next(axis for axis, step in enumerate(direction) if step)
        for axis, (cells, at, side) in enumerate(zip(self.cells, place, shape, strict=True)):
            own = cells if self.weak else cells * (at + 1) // side - cells * at // side
            count *= 2 if direction[axis] else own + 2 * self.forwarded_ghosts * (axis < first_moved)
        return count


@dataclass(frozen=True)
class Pencils:
    """A 3D FFT on a table of ranks, which transposes within its rows and then within its columns."""

    points: int = 1 << 24
    decompose: object = balanced
    first_fastest: bool = False
    weak: bool = False
    by_hand: bool = False

    def shape(self, ranks):
        return self.decompose(ranks, 2)[:: -1 if self.first_fastest else 1]

    def run(self, ranks, steps=10):
        run = Run(self.decompose(ranks, 2), first_fastest=self.first_fastest)
        own_bytes = 16 * self.points / (64 if self.weak else ranks)
        for line in run.lines(0) + run.lines(1):
            if not self.by_hand:
                run.call("alltoall", line, own_bytes / len(line), steps)
            for src, dst in itertools.permutations(line if self.by_hand else [], 2):
                run.send(src, dst, own_bytes / len(line), steps)
        run.call("reduce", range(ranks), 16, steps, root=0)
        return run.traffic()


@dataclass(frozen=True)
class MatrixProduct:
    """SUMMA: each rank in turn broadcasts its panels along its row, and along its column."""

    order: int = 7680
    panel: int = 16
    decompose: object = balanced

    def shape(self, ranks):
        return self.decompose(ranks, 2)

    def run(self, ranks, steps=1):
        run = Run(self.shape(ranks))
        for axis in (0, 1):
            for line, root in itertools.product(run.lines(axis), range(run.shape[axis])):
                size = 8 * self.panel * self.order / run.shape[1 - axis]
                run.call("bcast", line, size, steps * self.order // self.panel // len(line), root)
        return run.traffic()


@dataclass(frozen=True)
class SparseProduct:
    """Sums along the rows by recursive doubling, and hands the result to the transposed rank."""

    unknowns: int = 1 << 20

    def shape(self, ranks):
        return doubling(ranks, 2)[::-1]

    def run(self, ranks, steps=10):
        run = Run(self.shape(ranks))
        rows, columns = run.shape
        for me in range(ranks):
            size, distance = 8 * self.unknowns / columns, 1
            while distance < columns:
                run.send(me, me + distance if me // distance % 2 == 0 else me - distance, size, steps)
                distance *= 2
            pair, odd = divmod(me, columns // rows)
            run.send(me, (pair % rows * rows + pair // rows) * (columns // rows) + odd, size, steps)
        return run.traffic()


@dataclass(frozen=True)
class OnALine:
    """`partners(me, ranks)` gives the ranks that one sends to, with the bytes."""

    partners: object

    def shape(self, ranks):
        return (ranks,)

    def run(self, ranks, steps=10):
        run = Run((ranks,))
        for me in range(ranks):
            for other, size in self.partners(me, ranks):
                run.send(me, other, size, steps)
        return run.traffic()


def _stages(ranks):
    return [1 << bit for bit in range((ranks - 1).bit_length())]


ON_A_LINE = {
    "ring": OnALine(lambda me, ranks: [((me + 1) % ranks, 1e7 / ranks)]),
    "chain": OnALine(lambda me, ranks: [(other, 4096) for other in (me - 1, me + 1) if 0 <= other < ranks]),
    "hypercube": OnALine(lambda me, ranks: [(me ^ stage, 1e8 / ranks) for stage in _stages(ranks)]),
    "halving, near first": OnALine(lambda me, ranks: [(me ^ stage, 2**20 / stage) for stage in _stages(ranks)]),
    "halving, far first": OnALine(lambda me, ranks: [(me ^ stage, 2**20 * stage / ranks) for stage in _stages(ranks)]),
    "dissemination": OnALine(lambda me, ranks: [((me + stage) % ranks, 1000) for stage in _stages(ranks)]),
    "master": OnALine(lambda me, ranks: [(0, 9000)] if me else [(other, 400) for other in range(1, ranks)]),
    "buddy": OnALine(lambda me, ranks: [((me + ranks // 2) % ranks, 1e6), ((me + 1) % ranks, 3e5)]),
    "all to all": OnALine(lambda me, ranks: [(other, 1e9 / ranks**2) for other in range(ranks)]),
}


def random_program(seed):
    """A regular program, the sizes to trace it at, and a larger size."""
    chance = random.Random(seed)
    powers, either = [2**power for power in range(3, 12)], (False, True)
    if chance.random() < 0.25:
        program = chance.choice(
            [
                Pencils(first_fastest=chance.choice(either), weak=chance.choice(either), by_hand=chance.choice(either)),
                Pencils(decompose=fixed_axis(chance.randrange(2), 4)),
                MatrixProduct(),
                SparseProduct(),
                *chance.sample(list(ON_A_LINE.values()), 3),
            ]
        )
        return program, chance.choice([(16, 32, 64), (16, 64, 128), (32, 64, 128)]), chance.choice((256, 512))
    axes, weak = chance.choice((2, 2, 3, 3, 3, 4)), chance.random() < 0.35
    cells = tuple(chance.randrange(20, 60) if weak else chance.randrange(400, 1600) for _ in range(axes))
    sizes, target = chance.choice([powers[1:4], powers[2:5], powers[1:5], [16, 64, 128]]), chance.choice(powers[5:8])
    decompose = chance.choice([balanced, doubling, fixed_axis(chance.randrange(axes), chance.choice((2, 4)))])
    if not weak and chance.random() < 0.4:
        decompose = least_surface(cells)
    if decompose is not doubling and chance.random() < 0.4:
        sizes, target = chance.choice([(24, 48, 96), (36, 64, 120)]), chance.choice((216, 384, 600, 720))
    if axes == 4:
        sizes, target = [2 * size for size in sizes], 2 * target
    periodic = chance.choice([(True,) * axes, (False,) * axes, tuple(chance.choice(either) for _ in range(axes))])
    program = Stencil(cells, periodic, decompose, chance.choice(either), weak, noise=chance.choice((0, 0.05, 0.1)))
    more = chance.choice(
        [
            {},
            {"forwarded_ghosts": min(cells) / 30},
            {"moved": 2},
            {"moved": min(axes, 3)},
            {"reach": 2},
            {"levels": 12, "idle_on_coarse_levels": chance.choice(either)},
        ]
    )
    return replace(program, declares=not program.first_fastest and chance.random() < 0.4, **more), sizes, target


def unstructured(ranks, seed):
    """Parts of a mesh: each has a place of its own, and shares faces of any size with those nearest to it."""
    chance, run = np.random.default_rng([seed, ranks]), Run((ranks,))
    places = chance.random((ranks, 2 + seed % 2))
    # A partitioner numbers near parts alike.
    places = places[np.lexsort((places[:, 1], (places[:, 0] * ranks**0.4).astype(int)))]
    for me in range(ranks):
        for other in np.argsort(np.linalg.norm(places - places[me], axis=1))[1:6].tolist():
            size = chance.uniform(500, 9000)
            run.send(me, other, size, 10)
            run.send(other, me, size, 10)
    return run.traffic()


def by_pair(traffic):
    """Bytes by sender and receiver, and those that collectives deliver by operation and members, as plain counters."""
    sums = collections.Counter()
    for src, dst, sent in zip(
        *(getattr(traffic.pairs, name).tolist() for name in ("src", "dst", "bytes")), strict=True
    ):
        if src != dst:
            sums[src, dst] += sent
    for each in traffic.collectives:
        members = frozenset(traffic.groups[each.group].members.tolist())
        blocks = len(members) if each.operation.startswith("alltoall") else 1
        sums[each.operation, members] += int(each.bytes[0]) * blocks * (len(members) - 1)
    return sums


def agreement(guess, truth):
    """The share of the bytes that are in the same place, and the ratio of the totals."""
    guessed, true = by_pair(guess), by_pair(truth)
    totals = guessed.total(), true.total()
    return sum(min(guessed[key] / totals[0], true[key] / totals[1]) for key in true), totals[0] / totals[1]
