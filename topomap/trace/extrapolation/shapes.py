"""The rules by which programs choose the shape of their grid, and which of them the traces leave standing."""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from topomap.base.values import Floats
from topomap.system.mpi.detection import family_of
from topomap.trace.extrapolation.boxes import Growth, all_shapes, least_surface
from topomap.trace.extrapolation.partners import Shape

# A contrived rule is believed only if no plain one gives the traced shapes too. Either may come with a fixed axis.
_PLAIN, _CONTRIVED, _FIXED, _FIXED_AND_CONTRIVED = range(4)
# With fewer traces, an axis that keeps its side may be fixed whatever the others do.
ENOUGH_TRACES = 3

_DIMS_CREATE = "MPI_Dims_create"
_CUBE = "least surface of a cube"


@dataclass(frozen=True)
class ShapeRule:
    """`at` gives the shape for a number of ranks, or None if the rule does not allow that number."""

    name: str
    at: Callable[[int], Shape | None]
    tier: int = _PLAIN

    @property
    def fixes_an_axis(self) -> bool:
        return self.tier >= _FIXED


Choices = dict[Shape, list[ShapeRule]]
"""Shapes for one number of ranks, each with the rules that give it."""


def shape_rules(growth: Growth) -> list[ShapeRule]:
    """All that give the traced shapes."""
    readings = growth.readings
    shapes = [each.grid.shape for each in readings]
    if len(shapes[0]) == 1:
        return [ShapeRule("one axis", lambda ranks: (ranks,))]
    library = readings[-1].sample.traffic.mpi_library
    rules = list(_free_rules(shapes, family_of(library) if library else ""))
    if all(any(grid.shape == each.grid.shape for grid in each.sample.declared) for each in readings):
        rules = _as_declared(rules, shapes)
    return [*rules, *_box_rules(growth.boxes), *_fixed_axes(shapes)]


def choices_at(rules: Sequence[ShapeRule], ranks: int, traces: int) -> Choices:
    """What the best rules give, and those with a fixed axis: a plan for the wrong one costs more than none."""
    answers = [(rule, shape) for rule in rules if (shape := rule.at(ranks))]
    best = min((rule.tier for rule, _ in answers), default=_PLAIN)
    choices: Choices = collections.defaultdict(list)
    for rule, shape in answers:
        if rule.tier == best or (
            rule.fixes_an_axis and (rule.tier - _FIXED <= best % _FIXED or traces < ENOUGH_TRACES)
        ):
            choices[shape].append(rule)
    return dict(choices)


def fixed_rivals(rules: Sequence[ShapeRule], ranks: int, chosen: Shape) -> Choices:
    """The other shapes that a fixed axis would give. No trace so far excludes them."""
    fixed = [rule for rule in rules if rule.fixes_an_axis]
    return {shape: own for shape, own in choices_at(fixed, ranks, ENOUGH_TRACES).items() if shape != chosen}


def settling_size(choices: Choices, ranks: int, traced: Sequence[int]) -> tuple[int, bool] | None:
    """A smaller size at which to trace, and whether it would leave one shape or only fewer. None if none would help."""
    rules = choices.values()
    sizes = {*all_shapes(ranks, 2)[:, 0].tolist(), *(each * factor for each in traced for factor in (2, 3, 4, 8))}
    best, least = None, 1.0
    # A program that was only ever given powers of two may take nothing else.
    doubles = all(each.bit_count() == 1 for each in (*traced, ranks))
    untried = (each for each in sizes - set(traced) if max(min(traced) / 4, 4) < each < ranks)
    for size in sorted(untried, key=lambda each: (doubles and each.bit_count() > 1, each)):
        # A trace does not show which of its axes has a side of 1.
        seen = [
            {tuple(side for side in shape if side > 1) for rule in own if (shape := rule.at(size))} for own in rules
        ]
        if not all(seen) or any(max(shape) <= 2 for own in seen for shape in own):
            continue
        confused = np.mean([len(one & other) / len(one | other) for one, other in itertools.combinations(seen, 2)])
        if not confused:
            return size, True
        if confused < 0.8 * least:
            best, least = size, float(confused)
    return None if best is None else (best, False)


def _prime_factors(number: int) -> list[int]:
    """Largest first."""
    factors, prime = [], 2
    while prime * prime <= number:
        while number % prime == 0:
            factors.append(prime)
            number //= prime
        prime += 1
    return ([number] if number > 1 else []) + factors[::-1]


def _greedy(ranks: int, axes: int) -> Shape:
    """Each prime factor goes to the side that is shortest so far, as in Open MPI."""
    sides = [1] * axes
    for prime in _prime_factors(ranks):
        sides[sides.index(min(sides))] *= prime
    return tuple(sorted(sides, reverse=True))


def _descending(ranks: int, axes: int) -> list[Shape]:
    shapes = all_shapes(ranks, axes)
    return list(map(tuple, shapes[(np.diff(shapes) <= 0).all(axis=1)].tolist()))


def _closest(ranks: int, axes: int) -> Shape:
    """The longest and the shortest side differ least, as in MPICH."""
    return min(_descending(ranks, axes), key=lambda shape: (shape[0] - shape[-1], -shape[-1], sum(shape)))


def _most_cubic(ranks: int, axes: int) -> Shape:
    return min(_descending(ranks, axes), key=lambda shape: (sum(shape), shape))


_DIMS_CREATE_OF = {"openmpi": _greedy, "mpich": _closest}


def _free_rules(shapes: Sequence[Shape], family: str) -> Iterator[ShapeRule]:
    """Those that give these shapes, and need no box and no fixed axis."""
    axes = len(shapes[0])
    libraries = [_DIMS_CREATE_OF[family]] if family in _DIMS_CREATE_OF else _DIMS_CREATE_OF.values()
    factorings = [
        (name, functools.cache(each))
        for name, own in ((_DIMS_CREATE, libraries), (_CUBE, [_most_cubic]))
        for each in own
    ]
    tier = _PLAIN if len(shapes) > 1 else _CONTRIVED
    rules = [ShapeRule("all sides in proportion", functools.partial(_in_proportion, shapes[-1]), tier)]
    for order in itertools.permutations(range(axes)):
        tier = _PLAIN if order in (tuple(range(axes)), tuple(range(axes))[::-1]) else _CONTRIVED
        for name, factoring in factorings:
            rules.append(ShapeRule(name + _order_name(order), functools.partial(_ordered, factoring, order), tier))
        for start in dict.fromkeys([(1,) * axes, shapes[0]]):
            doubling = functools.partial(_doubled, start, order)
            rules.append(ShapeRule("doubling the axes in turn", doubling, tier if max(start) == 1 else _CONTRIVED))
    return (rule for rule in rules if all(rule.at(math.prod(shape)) == shape for shape in shapes))


def _order_name(order: Shape) -> str:
    if order == tuple(sorted(order)):
        return ""
    return " with the longest side last" if order == tuple(sorted(order, reverse=True)) else " with its axes exchanged"


def _ordered(factoring: Callable[[int, int], Shape], order: Shape, ranks: int) -> Shape:
    sides = factoring(ranks, len(order))
    return tuple(sides[place] for place in order)


def _doubled(start: Shape, order: Shape, ranks: int) -> Shape | None:
    """`order` has the turn of each axis."""
    steps = round(math.log2(ranks / math.prod(start)))
    sides = [
        side * 2.0 ** ((steps - turn + len(order) - 1) // len(order)) for side, turn in zip(start, order, strict=True)
    ]
    return _whole(sides, ranks)


def _in_proportion(shape: Shape, ranks: int) -> Shape | None:
    return _whole([side * (ranks / math.prod(shape)) ** (1 / len(shape)) for side in shape], ranks)


def _whole(sides: Sequence[float], ranks: int) -> Shape | None:
    shape = tuple(map(round, sides))
    return shape if math.prod(shape) == ranks and np.allclose(shape, sides) else None


def _as_declared(rules: list[ShapeRule], shapes: Sequence[Shape]) -> list[ShapeRule]:
    """A declared grid has the program's own order of axes, so it shows whether MPI_Dims_create was used.

    A program that compares surfaces itself does so in floating point. Where equal surfaces are made of different
    prime factors, rounding decides between them, and the order of one tie says nothing about the next.
    """
    if all(len(set(shape)) == 1 for shape in shapes):
        return rules
    if by_library := [rule for rule in rules if rule.name == _DIMS_CREATE]:
        return by_library
    cubes = [rule for rule in rules if rule.name.startswith(_CUBE)]
    if not cubes or any(map(_has_odd_tie, shapes)):
        return rules
    orders = itertools.permutations(range(len(shapes[0])))
    tied = [functools.partial(_if_odd_tie, cubes[0], order) for order in orders]
    return rules + [ShapeRule(f"{_CUBE}, with a tie left to rounding", each, cubes[0].tier) for each in tied]


def _has_odd_tie(shape: Shape) -> bool:
    return len({side // (side & -side) for side in shape}) > 1


def _if_odd_tie(rule: ShapeRule, order: Shape, ranks: int) -> Shape | None:
    shape = rule.at(ranks)
    return tuple(shape[place] for place in order) if shape and _has_odd_tie(shape) else shape


def _box_rules(boxes: Floats) -> list[ShapeRule]:
    if not len(boxes):
        return []
    typical = np.exp(np.log(boxes).mean(axis=0))
    name = f"least surface of a box of about {':'.join(f'{side:.2g}' for side in typical / typical.min())}"
    table = functools.cache(functools.partial(least_surface, boxes))

    def shape_of(box: int, ranks: int) -> Shape:
        return table(ranks)[box]

    return [ShapeRule(name, functools.partial(shape_of, box)) for box in range(len(boxes))]


def _fixed_axes(shapes: Sequence[Shape]) -> Iterator[ShapeRule]:
    # That a fixed side should equal all the others in the only trace is too great a coincidence.
    if len(shapes) == 1 and len(set(shapes[0])) == 1:
        return
    axes = range(len(shapes[0]))
    steady = [axis for axis in axes if len({shape[axis] for shape in shapes}) == 1]
    for count in range(1, min(len(steady), len(axes) - 1) + 1):
        for fixed in itertools.combinations(steady, count):
            sides = {axis: shapes[0][axis] for axis in fixed}
            name = " and ".join(f"axis {axis + 1} fixed at {side}" for axis, side in sides.items())
            rest = list(_free_rules([tuple(shape[a] for a in axes if a not in fixed) for shape in shapes], ""))
            tier = min((rule.tier for rule in rest), default=_PLAIN)
            for rule in rest:
                if rule.tier == tier:
                    yield ShapeRule(name, functools.partial(_with_fixed, sides, rule), _FIXED + tier)


def _with_fixed(sides: dict[int, int], rule: ShapeRule, ranks: int) -> Shape | None:
    rest, left_over = divmod(ranks, math.prod(sides.values()))
    if left_over or (free := rule.at(rest)) is None:
        return None
    others = iter(free)
    return tuple(sides.get(axis) or next(others) for axis in range(len(free) + len(sides)))
